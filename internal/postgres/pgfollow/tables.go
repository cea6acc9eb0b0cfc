package pgfollow

import (
	"slices"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// tablesInUse are those whose writers wait for the fleet.
//
// A table stays in use for a while after its last shape has been dropped. Otherwise:
//
//	leader: drops the shape    writer: hears that, commits, and waits for no one
//	reader: has not heard, still has its lease, and serves the old entry
type tablesInUse struct {
	sorted    []uint32              // never changed in place, since members keep it
	idleSince map[uint32]clock.Time // for those that have no shape
}

// update takes the shapes that a round lists, and reports which way the tables have changed.
func (t *tablesInUse) update(h handover, now clock.Time) (added, removed bool) {
	used := map[uint32]bool{}
	for _, listed := range h.Shapes {
		shape, _ := pgshape.Parse(string(listed.Text)) // the stream wrote it
		used[shape.Table] = true
		delete(t.idleSince, shape.Table)
		if i, found := slices.BinarySearch(t.sorted, shape.Table); !found {
			t.sorted, added = slices.Insert(slices.Clip(t.sorted), i, shape.Table), true
		}
	}
	if h.AllShapes {
		for _, oid := range t.sorted {
			if !used[oid] && t.idleSince[oid] == 0 {
				t.idleSince[oid] = now
			}
		}
	}
	for oid, since := range t.idleSince {
		if now.Sub(since) > MaxLease*5/4 {
			delete(t.idleSince, oid)
			t.sorted, removed = slices.DeleteFunc(slices.Clone(t.sorted), func(other uint32) bool { return other == oid }), true
		}
	}
	return added, removed
}

// inheritedTables returns what a new term begins with, since the last may just have dropped a shape.
func (m *member) inheritedTables() tablesInUse {
	m.mu.Lock()
	defer m.mu.Unlock()
	return tablesInUse{append([]uint32{}, m.tables...), map[uint32]clock.Time{}}
}
