package pgplan

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// returned describes a scan whose key is in the query's result. Columns that
// only pass through to the result then matter only in the rows returned: a page
// of a list outlives a change to the stock of a product on another page.
type returned struct {
	key      *column
	field    int // of the result
	deciding set // columns that decide which rows are returned, or their order
	rows     *TableShapes
}

func (a *analysis) findReturned(s *scan) {
	if s.readsAll || s.isUnique() || s.alias == "" {
		return
	}
	path, limited := pathToResult(s.node)
	if path == nil || !limited && !s.filtered {
		return
	}
	r := &returned{deciding: set{}}
	output := a.tree.expressions["Output"]
	for i, e := range output[:min(len(output), len(a.results))] { // the rest is what the query only sorts by
		if len(e) == 1 && e[0].IsName() && len(a.scans) == 1 && len(path) == len(slices.Collect(a.tree.all())) {
			e = pgtext.Tokens{{Kind: pgtext.Quoted, Text: s.alias}, {Kind: pgtext.Mark, Text: "."}, e[0]}
		}
		// In parentheses it is a lateral subquery's copy, which an outer join may make NULL.
		if _, plain := asReference(e); !plain || e[0].Is("(") || r.key != nil {
			continue
		}
		c := a.comparable(s, e)
		if c == nil || c.Type != a.results[i].DataTypeOID { // an output's implicit cast is not shown
			continue
		}
		if k := c.kind(); (k == pgshape.Integer || k == pgshape.UUID || k == pgshape.Text) && s.tables[0].uniqueWithin([]string{c.Name}) != nil {
			r.key, r.field = c, i
		}
	}
	if r.key == nil || !a.keepsApart(s.node, a.tree) {
		return
	}
	for n := range a.tree.all() {
		if a.hidesTest(n) {
			return
		}
		inScan := n.within(s.node) && tableScans[n.kind()] && (n == s.node || n.parent == s.node && n.isInput())
		for key, e := range n.each() {
			if key == "Output" && (inScan || slices.Contains(path, n)) {
				continue
			}
			for _, ref := range references(e) {
				if ref.alias == "" || ref.alias == s.alias || s.whole && withoutSuffix(ref.alias) == s.alias {
					for _, t := range s.tables { // each may generate the column from other inputs
						t.addColumn(r.deciding, ref.column)
					}
				}
			}
		}
	}
	for column := range s.read {
		if !r.deciding[column] && column != r.key.Name {
			r.rows = s.newShapes([]string{r.key.Name}, s.read, "in the rows returned")
			s.returned = r
			return
		}
	}
}

// pathToResult returns the steps from n to the result, or nil if one of them
// may merge rows or compute on several at once.
func pathToResult(n *node) (path []*node, limited bool) {
	for path = []*node{n}; n.parent != nil; n = n.parent {
		step := n.parent
		if !n.isInput() || !step.isJoin() && !step.is("Limit", "Sort", "Incremental Sort", "Hash", "Materialize", "Result") {
			return nil, false
		}
		path, limited = append(path, step), limited || step.is("Limit")
	}
	return path, limited
}

// details returns the Details of the keys in rows. A field may be in text or in
// binary form; where it could be either, both readings count.
func (r *returned) details(rows [][][]byte) (details []string, ok bool) {
	for _, row := range rows {
		if r.field >= len(row) {
			return nil, false
		}
		field := row[r.field]
		if field == nil {
			details = append(details, pgshape.Detail(nil))
			continue
		}
		before := len(details)
		if value, ok := r.key.kind().Canonical(string(field)); ok {
			details = append(details, pgshape.Detail(value))
		}
		if text, ok := fromBinary(r.key.Type, field); ok {
			details = append(details, pgshape.Detail([]byte(text)))
		}
		if len(details) == before {
			return nil, false
		}
	}
	return details, true
}

func fromBinary(typ uint32, field []byte) (string, bool) {
	switch {
	case typ == pgtype.Int2OID && len(field) == 2:
		return strconv.Itoa(int(int16(binary.BigEndian.Uint16(field)))), true
	case typ == pgtype.Int4OID && len(field) == 4:
		return strconv.Itoa(int(int32(binary.BigEndian.Uint32(field)))), true
	case typ == pgtype.Int8OID && len(field) == 8:
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(field)), 10), true
	case typ == pgtype.UUIDOID && len(field) == 16:
		return uuid.UUID(field).String(), true
	}
	return "", false
}
