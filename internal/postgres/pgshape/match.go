package pgshape

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
)

const (
	// MaxShapes limits the shapes in use.
	MaxShapes = 4096

	// MaxTableShapes limits those on one table.
	MaxTableShapes = 256

	// namedPerSecond is how many Refs with values one table may cause in a second, and
	// in one transaction. Past it, the shapes that its rows affect are ended whole.
	namedPerSecond = 20_000
)

// A Registered shape is one in use.
type Registered struct {
	Shape Shape
	Asked clock.Time // when a process last asked for it
}

// A Matcher holds the shapes in use. The zero Matcher has none.
type Matcher struct {
	// DoubtOldNulls says that a NULL in an old row may stand for any value.
	DoubtOldNulls bool

	shapes map[string]Registered // by group
	tables map[uint32]*table
	added  uint64 // how many shapes have ever been added

	segment *Unfinished // nil unless the messages are part of one
}

type table struct {
	relation *pglogrepl.RelationMessage // nil until the stream has described it
	shapes   []boundShape

	allowance int // of Refs with values
	filled    clock.Time

	changed []bool // scratch, by column
}

func (m *Matcher) table(oid uint32) *table {
	if m.tables == nil {
		m.tables, m.shapes = map[uint32]*table{}, map[string]Registered{}
	}
	if m.tables[oid] == nil {
		m.tables[oid] = &table{}
	}
	return m.tables[oid]
}

// Register adds a shape or renews it, and reports false if there is no room.
func (m *Matcher) Register(r Registered) bool {
	if _, known := m.shapes[r.Shape.Group()]; !known {
		if len(m.shapes) >= MaxShapes {
			return false
		}
		t := m.table(r.Shape.Table)
		if len(t.shapes) >= MaxTableShapes {
			return false
		}
		m.added++
		t.shapes = append(t.shapes, bind(r.Shape, m.added, t.relation))
	}
	m.shapes[r.Shape.Group()] = r
	return true
}

// Shapes returns the shapes in use.
func (m *Matcher) Shapes() []Registered { return slices.Collect(maps.Values(m.shapes)) }

// Expire drops the shapes last asked for before a moment, and ends their entries.
func (m *Matcher) Expire(before clock.Time, out *Changes) {
	for group, r := range m.shapes {
		if r.Asked < before {
			delete(m.shapes, group)
			t := m.tables[r.Shape.Table]
			t.shapes = slices.DeleteFunc(t.shapes, func(b boundShape) bool { return b.shape.Group() == group })
			out.End(group)
		}
	}
}

// Apply adds to out what a message of the stream ends. began is the same for all
// the messages of a transaction, or of a segment of one.
func (m *Matcher) Apply(msg pglogrepl.Message, began clock.Time, out *Changes) error {
	var oid uint32
	var c change
	switch msg := msg.(type) {
	case *pglogrepl.RelationMessage:
		m.describe(msg.RelationID, msg)
		return nil
	case *pglogrepl.TruncateMessage:
		for _, oid := range msg.RelationIDs {
			if m.Written(oid) {
				out.End(TableGroup(oid))
			}
		}
		return nil
	case *pglogrepl.InsertMessage:
		oid, c = msg.RelationID, change{after: columns(msg.Tuple), whole: true}
	case *pglogrepl.UpdateMessage:
		oid, c = msg.RelationID, change{before: columns(msg.OldTuple), after: columns(msg.NewTuple), update: true}
		c.whole = msg.OldTupleType == pglogrepl.UpdateMessageTupleTypeOld
	case *pglogrepl.DeleteMessage:
		oid, c = msg.RelationID, change{before: columns(msg.OldTuple), whole: msg.OldTupleType == pglogrepl.DeleteMessageTupleTypeOld}
	default:
		return nil
	}
	m.Written(oid)
	t := m.table(oid)
	if t.relation == nil || !c.fits(len(t.relation.Columns)) {
		return fmt.Errorf("a row of table %d does not match its description in the stream", oid)
	}
	if m.DoubtOldNulls {
		c.before.doubtNulls()
	}
	elapsed := min(began.Sub(t.filled), time.Second)
	t.allowance, t.filled = min(t.allowance+int(elapsed*namedPerSecond/time.Second), namedPerSecond), began
	t.apply(c, out)
	return nil
}
