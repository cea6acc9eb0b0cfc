package pgplan

import (
	"slices"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// smallTable is the number of pages below which a probe needs no index.
const smallTable = 128

// isReadable reports whether a probe may read the tables of s, and sees all their rows.
func (s *scan) isReadable() bool {
	return !slices.ContainsFunc(s.tables, func(t *table) bool { return !t.Probeable || t.Partitions > 0 && !s.whole })
}

// isCheap reports whether a probe that tests for some of the conditions, and for ranges of some more
// columns, costs little. It must not cost much more than the query, which may have an index that the probe cannot use.
func (s *scan) isCheap(conditions []*condition, more ...string) bool {
	if s.window != nil && s.window.survival != nil {
		more = append(more, s.window.key.Name)
	}
	return s.isCheapToReadAll(conditions, more...)
}

// isCheapToReadAll is isCheap for a probe that does not stop at the end of a window.
func (s *scan) isCheapToReadAll(conditions []*condition, more ...string) bool {
	return !slices.ContainsFunc(s.tables, func(t *table) bool {
		lacksIndex := func(part selection) bool { return !s.hasIndex(t, part, nil) }
		return t.Pages >= smallTable && !s.hasIndex(t, selection{conditions: conditions, bounds: s.bounds}, more) &&
			(s.either == nil || slices.ContainsFunc(s.either, lacksIndex))
	})
}

func (s *scan) hasIndex(t *table, part selection, more []string) bool {
	isUntested := func(r reference) bool {
		return t.column(r.column) != nil && !slices.Contains(s.filter.columns, reference{s.alias, r.column})
	}
	return slices.ContainsFunc(t.Indexes, func(i index) bool {
		first := i.Columns[0]
		leads := slices.Contains(more, first) || slices.ContainsFunc(part.bounds, func(b bound) bool { return b.column.Name == first }) ||
			slices.ContainsFunc(part.conditions, func(c *condition) bool { return c.folded && first == "" || !c.folded && c.column == first })
		return leads && !slices.ContainsFunc(references(pgtext.Split(i.Predicate)), isUntested)
	})
}

// findsLeast reports whether the least value of a column is found without reading many rows.
func (s *scan) findsLeast(column string) bool {
	return s.isSingle() || !slices.ContainsFunc(s.tables, func(t *table) bool {
		return t.Pages >= smallTable && !s.hasIndex(t, selection{}, []string{column})
	})
}

func (s *scan) hasProbeableWindow() bool {
	return s.window != nil && s.window.survival != nil && s.isReadable() && s.isCheap(s.conditions)
}

// After this many failures in a row, only one probe in as many is tried.
const patience = 16

// A backoff counts the runs since a probe was last of use.
type backoff struct{ failures atomic.Int64 }

// allows reports whether this run should try.
func (b *backoff) allows() bool {
	if n := b.failures.Load(); n > patience && n%patience != 0 {
		b.failures.Add(1)
		return false
	}
	return true
}

func (b *backoff) note(useful bool) {
	if useful {
		b.failures.Store(0)
	} else {
		b.failures.Add(1)
	}
}
