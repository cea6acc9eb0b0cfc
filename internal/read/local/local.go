// Package local is a cache's tier in the process.
package local

import (
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/read/entry"
)

// What MaxBytes counts beside an entry's encoded value.
const (
	entryOverhead = 300
	depOverhead   = 24
)

// roundsPerTurnover is how many rounds pass while a local tier takes in as many
// entries as it holds. It is twice what otter's frequency counters can count.
const roundsPerTurnover = 32

// A Tier is safe for concurrent use. Otter only bounds its size: entries
// carry their own deadlines, and the marks kill them in place. The zero
// Tier holds nothing.
//
// Most hits leave otter alone. It would reach the entry through a node of its own,
// which is a second cache miss, and report the hit to its eviction policy, which
// runs on another core. So hits go through an index, and each entry reports only
// its first in a round. Rounds advance as entries come in, since only then is
// anything evicted.
type Tier[K comparable, V any] struct {
	index   *Index[K, residence[V]]
	marks   *marks.Table
	round   atomic.Int64
	entries *otter.Cache[K, *resident[K, V]]
	_       [32]byte // installs stay off the line that hits use

	installs  atomic.Int64 // in this round
	Evictions atomic.Int64
}

// A resident is an entry in the local tier.
type resident[K comparable, V any] = Item[K, residence[V]]

type residence[V any] struct {
	link     marks.Link
	reported atomic.Int64 // the last round in which otter was told of a hit
	entry.Entry[V]
}

// Open makes room for maxEntries entries or, if that is 0, for maxBytes.
func (l *Tier[K, V]) Open(maxEntries int, maxBytes int64, table *marks.Table) (err error) {
	l.index, l.marks = newIndex[K, residence[V]](), table
	l.round.Store(1)
	o := &otter.Options[K, *resident[K, V]]{
		MaximumSize: maxEntries,
		OnAtomicDeletion: func(event otter.DeletionEvent[K, *resident[K, V]]) {
			table.Unlink(&event.Value.Value.link)
			l.index.Remove(event.Value)
			if event.WasEvicted() {
				l.Evictions.Add(1)
			}
		},
	}
	if maxBytes > 0 {
		o.MaximumWeight = uint64(maxBytes)
		o.Weigher = func(_ K, r *resident[K, V]) uint32 {
			weight := entryOverhead + r.Value.Size
			for _, dep := range r.Value.Deps.Refs() {
				weight += uint32(depOverhead + len(dep))
			}
			return weight
		}
	}
	l.entries, err = otter.New(o)
	return err
}

// Hit returns key's entry if it may answer a read that started at now, and nothing
// more is to be done about it.
//
// Its bound is looked at before its link. The other way round:
//
//	reader:   finds the entry alive
//	follower: catches up after an outage, kills it, and extends the bound
//	reader:   finds it within the bound, and serves it
func (l *Tier[K, V]) Hit(key K, now clock.Time) *entry.Entry[V] {
	r := l.index.Find(key)
	if r == nil || r.Value.reported.Load() != l.round.Load() {
		if r = l.report(key); r == nil {
			return nil
		}
	}
	if e := &r.Value.Entry; now < e.RefreshAt && !e.NotFound && now <= e.Bound.Until() && l.marks.Alive(&r.Value.link) {
		return e
	}
	return nil
}

// Get returns key's entry, which may have expired, or nil if there is none or it
// has been invalidated.
func (l *Tier[K, V]) Get(key K) *entry.Entry[V] {
	if l.index == nil {
		return nil
	}
	r := l.index.Find(key)
	if r == nil || r.Value.reported.Load() != l.round.Load() {
		r = l.report(key)
	}
	if r == nil || !l.marks.Alive(&r.Value.link) {
		return nil
	}
	return &r.Value.Entry
}

// report finds key through otter, which counts that as a use.
func (l *Tier[K, V]) report(key K) *resident[K, V] {
	r, _ := l.entries.GetIfPresent(key)
	if r != nil {
		r.Value.reported.Store(l.round.Load())
	}
	return r
}

// Peek is Get for a second look, which does not count as a use.
func (l *Tier[K, V]) Peek(key K) *entry.Entry[V] {
	if l.entries == nil {
		return nil
	}
	if found, ok := l.entries.GetEntryQuietly(key); ok && l.marks.Alive(&found.Value.Value.link) {
		return &found.Value.Value.Entry
	}
	return nil
}

// Install stores a copy of e, unless its subject may have been invalidated after since.
func (l *Tier[K, V]) Install(key K, e *entry.Entry[V], subject marks.Subject, since clock.Time) {
	if l.entries == nil {
		return
	}
	r := &resident[K, V]{Key: key, Value: residence[V]{Entry: *e}}
	if subject.Tracked = e.Bound.TrackedOnly(); !l.marks.Link(&r.Value.link, subject, since) {
		return
	}
	l.index.Add(r) // first, so that otter cannot evict it before it is there to remove
	l.entries.Set(key, r)
	if l.installs.Add(1) > int64(l.entries.EstimatedSize()/roundsPerTurnover) {
		l.installs.Store(0)
		l.round.Add(1)
	}
}

// Drop removes key's entry.
func (l *Tier[K, V]) Drop(key K) {
	if l.entries != nil {
		l.entries.Invalidate(key)
	}
}

// Size returns what the Tier holds. bytes is known only if that is what bounds it.
func (l *Tier[K, V]) Size() (entries int, bytes int64) {
	if l.entries == nil {
		return 0, 0
	}
	return l.entries.EstimatedSize(), int64(l.entries.WeightedSize())
}

// Sweep frees the entries that can never be served again.
func (l *Tier[K, V]) Sweep(now clock.Time) {
	if l.entries == nil {
		return
	}
	for key, r := range l.entries.All() {
		if now < r.Value.Keep && l.marks.Alive(&r.Value.link) {
			continue
		}
		l.entries.ComputeIfPresent(key, func(current *resident[K, V]) (*resident[K, V], otter.ComputeOp) {
			if current != r {
				return current, otter.CancelOp
			}
			return nil, otter.InvalidateOp
		})
	}
}
