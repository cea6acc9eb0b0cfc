package scope

import "sync/atomic"

// Tally counts the keys that one request read, by whether a cache tier answered.
type Tally struct{ Hits, Misses atomic.Int64 }

// AddTo adds t to outer, unless that is nil, and returns how many reads t counted.
func (t *Tally) AddTo(outer *Tally) int64 {
	hits, misses := t.Hits.Load(), t.Misses.Load()
	if outer != nil {
		outer.Hits.Add(hits)
		outer.Misses.Add(misses)
	}
	return hits + misses
}
