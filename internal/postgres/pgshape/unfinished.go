package pgshape

import (
	"github.com/jackc/pglogrepl"
)

// An Unfinished transaction is a large one whose rows the stream sends in segments before
// its commit, with other transactions in between. The zero value has had no segment.
//
// Its rows are matched as they come and are not kept. Two things can change meanwhile:
//
//   - A shape may be registered. It has missed the earlier rows, so the commit ends it whole.
//   - The transaction may alter a table. Its descriptions of tables hold only within its own
//     segments until it commits, and for all from then on: the stream does not repeat them.
type Unfinished struct {
	descriptions map[uint32]*pglogrepl.RelationMessage
	displaced    map[uint32]*pglogrepl.RelationMessage // what they stand in for during a segment

	// written holds, by table, how many shapes had ever been added when its first row came.
	written map[uint32]uint64
}

// Resume begins a segment of u. Until Suspend, the messages that the Matcher is given are u's.
func (m *Matcher) Resume(u *Unfinished) {
	if u.written == nil {
		u.descriptions, u.written = map[uint32]*pglogrepl.RelationMessage{}, map[uint32]uint64{}
	}
	m.segment, u.displaced = u, map[uint32]*pglogrepl.RelationMessage{}
	for oid, description := range u.descriptions {
		m.describe(oid, description)
	}
}

// Suspend ends the segment.
func (m *Matcher) Suspend() {
	u := m.segment
	if u == nil {
		return
	}
	m.segment = nil
	for oid, description := range u.displaced {
		m.describe(oid, description)
	}
}

// RollBack notes that a part of u was rolled back. What its rows ended stays ended, which is
// more than is needed. The stream describes each table again before u's next row in it.
func (u *Unfinished) RollBack() { clear(u.descriptions) }

// Commit adds to out what u ends beyond what its rows were found to.
func (m *Matcher) Commit(u *Unfinished, out *Changes) {
	for oid, description := range u.descriptions {
		m.describe(oid, description)
	}
	for oid, added := range u.written {
		for _, b := range m.table(oid).shapes {
			if b.number > added {
				out.End(b.shape.Group())
			}
		}
	}
}

// describe sets the columns that a table's next rows have. nil says that they are not known.
func (m *Matcher) describe(oid uint32, description *pglogrepl.RelationMessage) {
	t := m.table(oid)
	if u := m.segment; u != nil {
		if _, noted := u.displaced[oid]; !noted {
			u.displaced[oid] = t.relation
		}
		u.descriptions[oid] = description
	}
	t.relation = description
	if description != nil {
		t.changed = make([]bool, len(description.Columns))
	}
	for i, b := range t.shapes {
		t.shapes[i] = bind(b.shape, b.number, description)
	}
}

// Written notes that a row of a table has changed, and reports whether any shape is on the
// table. If none is, the row need not be parsed or applied.
func (m *Matcher) Written(oid uint32) (watched bool) {
	if u := m.segment; u != nil {
		if _, noted := u.written[oid]; !noted {
			u.written[oid] = m.added
		}
	}
	t := m.tables[oid]
	return t != nil && len(t.shapes) > 0
}
