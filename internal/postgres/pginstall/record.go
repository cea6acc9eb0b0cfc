package pginstall

import (
	"encoding/json"
	"fmt"
	"slices"
)

// format is the version of the record.
const format = 1

// A record is the comment on the publication. It says what to put back.
type record struct {
	Format int      `json:"larder"`
	Tables []change `json:"tables"`
}

// A change is the replica identity that a table had before it was installed. The
// OID finds the table after a rename, and the name after a dump and restore.
type change struct {
	OID    uint32   `json:"oid"`
	Name   string   `json:"name"`
	Before identity `json:"before"`
	Index  string   `json:"index,omitempty"` // quoted, if Before is byIndex
}

// parseRecord takes no comment at all for an empty record.
func parseRecord(comment string) (record, error) {
	r := record{Format: format}
	if comment == "" {
		return r, nil
	}
	if err := json.Unmarshal([]byte(comment), &r); err != nil {
		return r, fmt.Errorf("the comment on publication %s is not the one that Larder wrote; put that back, or remove it", Publication)
	}
	if r.Format != format {
		return r, fmt.Errorf("publication %s has format %d and this release reads format %d; upgrade Larder", Publication, r.Format, format)
	}
	return r, nil
}

// changes returns the entries of those tables that still exist, by their present OID and name.
func (r record) changes(tables []Table) map[uint32]change {
	byOID, byName := map[uint32]Table{}, map[string]Table{}
	for _, t := range tables {
		byOID[t.OID], byName[t.Name] = t, t
	}
	// An OID means nothing in a restored database, where no entry matches both ways.
	sameDatabase := slices.ContainsFunc(r.Tables, func(c change) bool { return byOID[c.OID].Name == c.Name })
	found := map[uint32]change{}
	for _, c := range r.Tables {
		t, ok := byName[c.Name]
		if same, exists := byOID[c.OID]; exists && (sameDatabase || !ok && same.published) {
			t, ok = same, true
		}
		if ok {
			c.OID, c.Name = t.OID, t.Name
			found[t.OID] = c
		}
	}
	return found
}

// recordSQL returns the statement that stores changes.
func recordSQL(changes map[uint32]change, tables []Table) string {
	r := record{Format: format, Tables: []change{}}
	for _, t := range tables {
		if c, ok := changes[t.OID]; ok {
			r.Tables = append(r.Tables, c)
		}
	}
	text, _ := json.Marshal(r) // numbers and strings cannot fail
	return "COMMENT ON PUBLICATION " + Publication + " IS " + dollarQuote(string(text))
}
