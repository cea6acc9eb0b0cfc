package pginstall

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
)

// format is the version of the record that this release writes. It reads the earlier one too.
const format = 2

// A choice is how the user asked for a table, its partitions and its children to be followed.
type choice string

const (
	followAnyhow choice = "yes"
	followOnKey  choice = "key"
	followFull   choice = "full"
	followNot    choice = "no"
)

// A record is the comment on the publication, as sql/record.sql gives it.
type record struct {
	All    bool             `json:"all"` // every table is to be followed, unless its entry says otherwise
	Tables map[uint32]entry `json:"tables"`
}

type entry struct {
	Follow choice `json:"follow,omitempty"`

	// Before is the replica identity that install replaced, and Index its index, quoted.
	Before string `json:"before,omitempty"`
	Index  string `json:"index,omitempty"`

	// MadeFull says that an installation of format 1 set FULL, and fullPublication does not list the table yet.
	MadeFull bool `json:"made_full,omitempty"`
}

// parseFormat returns the format of a record. No comment at all is an empty record, of format 0.
func parseFormat(comment string) (int, error) {
	if comment == "" {
		return 0, nil
	}
	var r struct {
		Format int `json:"larder"`
	}
	if err := json.Unmarshal([]byte(comment), &r); err != nil || r.Format < 1 {
		return 0, fmt.Errorf("the comment on publication %s is not the one that Larder wrote; put that back, or remove it", Publication)
	}
	if r.Format > format {
		return 0, fmt.Errorf("publication %s has format %d and this release reads format %d; upgrade Larder", Publication, r.Format, format)
	}
	return r.Format, nil
}

func readRecord(ctx context.Context, q Querier) (r record, err error) {
	err = q.QueryRow(ctx, recordSQL, unprepared).Scan(&r)
	return r, err
}

func (r record) clone() record { return record{All: r.All, Tables: maps.Clone(r.Tables)} }

func (r record) set(table uint32, how choice) {
	e := r.Tables[table]
	e.Follow = how
	r.Tables[table] = e
}

// choose makes a choice for a table. It replaces those that were made for its partitions and children.
func (r record) choose(table namedTable, how choice) {
	for _, oid := range table.tree {
		r.set(oid, "")
	}
	inherits := false
	for _, oid := range table.ancestors {
		inherits = inherits || r.Tables[oid].Follow != ""
	}
	if how != followAnyhow || !r.All || inherits {
		r.set(table.oid, how)
	}
}

// rememberSQL returns the statement that turns the choices of was into those of r, and whether any differ.
// It names tables, so that a printed script suits another database.
func (r record) rememberSQL(ctx context.Context, q Querier, was record) (sql string, differs bool, err error) {
	changes := map[uint32]choice{}
	for oid, e := range r.Tables {
		if e.Follow != was.Tables[oid].Follow {
			changes[oid] = e.Follow
		}
	}
	const byName = `SELECT coalesce(jsonb_object_agg(key::oid::regclass::text, jsonb_build_object('follow', nullif(value, ''))), '{}')::text
		FROM jsonb_each_text($1::jsonb)`
	text, _ := json.Marshal(changes) // numbers and strings cannot fail
	var named string
	err = q.QueryRow(ctx, byName, unprepared, string(text)).Scan(&named)
	sql = fmt.Sprintf("SELECT larder_tracking.remember(%t, %s::jsonb)", r.All, dollarQuote(named))
	return sql, len(changes) > 0 || r.All != was.All, err
}
