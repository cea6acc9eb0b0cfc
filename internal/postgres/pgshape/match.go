package pgshape

import (
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
)

// namedPerSecond is how many Refs with values one table may cause in a second, and
// in one transaction. Past it, the shapes that its rows affect are ended whole.
const namedPerSecond = 20_000

// bucketsPerSecond is the same for ordered shapes. A value has up to 17 buckets, so they
// have an allowance of their own, and cannot use up that of the other shapes.
const bucketsPerSecond = 30_000

// trigramsPerSecond is the same for shapes that search. A text has more trigrams still, and
// a search that is ended whole loses less than a range does.
const trigramsPerSecond = 5_000

// A Matcher holds the shapes in use. The zero Matcher has none.
type Matcher struct {
	// DoubtOldNulls says that a NULL in an old row may stand for any value.
	DoubtOldNulls bool

	shapes    map[string]Registered // by group
	tables    map[uint32]*table
	displaced map[string]bool // the groups lately dropped to make room
	added     uint64          // how many shapes have ever been added

	segment *Unfinished // nil unless the messages are part of one
}

type table struct {
	relation *pglogrepl.RelationMessage // nil until the stream has described it
	shapes   []boundShape               // its own, and those of what it is a partition of
	own      int                        // how many shapes have it as their Table

	allowance, bucketAllowance, trigramAllowance int // of Refs with values
	filled                                       clock.Time

	changed  []bool           // scratch, by column
	activity map[string]int64 // by Activity.Column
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
				for _, b := range m.table(oid).shapes {
					out.End(TableGroup(b.shape.Table))
				}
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
	refill := func(allowance *int, perSecond int) {
		*allowance = min(*allowance+int(elapsed*time.Duration(perSecond)/time.Second), perSecond)
	}
	refill(&t.allowance, namedPerSecond)
	refill(&t.bucketAllowance, bucketsPerSecond)
	refill(&t.trigramAllowance, trigramsPerSecond)
	t.filled = began
	t.apply(c, out)
	return nil
}
