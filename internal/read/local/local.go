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
type Tier struct {
	index   *index
	marks   *marks.Table
	round   atomic.Uint32
	entries *otter.Cache[uint64, *resident] // by the key's hash; keys with one hash replace each other
	types   Types
	_       [16]byte // installs stay off the line that hits use

	installs  atomic.Int64 // in this round
	Evictions atomic.Int64
}

// A resident is an entry in the local tier. It is the start of a typedResident.
type resident struct {
	entry    entry.Entry
	hash     uint32        // the low half of its key's
	reported atomic.Uint32 // the last round in which otter was told of a hit
	link     marks.Link
}

// Open makes room for maxEntries entries or, if that is 0, for maxBytes.
func (l *Tier) Open(types Types, maxEntries int, maxBytes int64, table *marks.Table) (err error) {
	l.index, l.marks, l.types = newIndex(), table, types
	l.round.Store(1)
	o := &otter.Options[uint64, *resident]{
		MaximumSize: maxEntries,
		OnAtomicDeletion: func(event otter.DeletionEvent[uint64, *resident]) {
			table.Unlink(&event.Value.link)
			l.index.remove(event.Value)
			if event.WasEvicted() {
				l.Evictions.Add(1)
			}
		},
	}
	if maxBytes > 0 {
		o.MaximumWeight, o.Weigher = uint64(maxBytes), weigh
	}
	l.entries, err = otter.New(o)
	return err
}

func weigh(_ uint64, r *resident) uint32 {
	weight := entryOverhead + r.entry.Size
	for _, dep := range r.entry.Deps.Refs() {
		weight += uint32(depOverhead + len(dep))
	}
	return weight
}

// hit is Hit, but for comparing the key.
//
// The bound is looked at before the link. The other way round:
//
//	reader:   finds the entry alive
//	follower: catches up after an outage, kills it, and extends the bound
//	reader:   finds it within the bound, and serves it
func (l *Tier) hit(hash uint64, now clock.Time) *resident {
	r := l.index.find(uint32(hash))
	if r == nil || r.reported.Load() != l.round.Load() {
		return nil
	}
	if e := &r.entry; now < e.RefreshAt && !e.NotFound && now <= e.Bound.Until() && l.marks.Alive(&r.link) {
		return r
	}
	return nil
}

// get is Get, but for comparing the key.
func (l *Tier) get(hash uint64) *resident {
	if l.index == nil {
		return nil
	}
	r := l.index.find(uint32(hash))
	if round := l.round.Load(); r == nil || r.reported.Load() != round {
		r, _ = l.entries.GetIfPresent(hash) // which counts as a use
		if r == nil {
			return nil
		}
		r.reported.Store(round)
	}
	if !l.marks.Alive(&r.link) {
		return nil
	}
	return r
}

// Find is Get for a boxed key.
func (l *Tier) Find(key entry.Key) *entry.Entry {
	if r := l.get(key.Hash); r != nil && l.types.hasKey(r, key) {
		return &r.entry
	}
	return nil
}

// Peek is Get for a second look, which does not count as a use.
func (l *Tier) Peek(key entry.Key) *entry.Entry {
	if l.entries == nil {
		return nil
	}
	found, ok := l.entries.GetEntryQuietly(key.Hash)
	if !ok || !l.types.hasKey(found.Value, key) || !l.marks.Alive(&found.Value.link) {
		return nil
	}
	return &found.Value.entry
}

// Install stores a copy of e, unless its subject may have been invalidated after since.
func (l *Tier) Install(key entry.Key, e *entry.Entry, subject marks.Subject, since clock.Time) {
	if l.entries == nil {
		return
	}
	r := l.types.newResident(key, e)
	r.hash, subject.Tracked = uint32(key.Hash), e.Bound.TrackedOnly()
	if !l.marks.Link(&r.link, subject, since) {
		return
	}
	l.index.add(r) // first, so that otter cannot evict it before it is there to remove
	l.entries.Set(key.Hash, r)
	if l.installs.Add(1) > int64(l.entries.EstimatedSize()/roundsPerTurnover) {
		l.installs.Store(0)
		l.round.Add(1)
	}
}

// Drop removes key's entry.
func (l *Tier) Drop(key entry.Key) {
	if l.entries != nil {
		l.entries.Invalidate(key.Hash)
	}
}

// Size returns what the Tier holds. bytes is known only if that is what bounds it.
func (l *Tier) Size() (entries int, bytes int64) {
	if l.entries == nil {
		return 0, 0
	}
	return l.entries.EstimatedSize(), int64(l.entries.WeightedSize())
}

// Sweep frees the entries that can never be served again.
func (l *Tier) Sweep(now clock.Time) {
	if l.entries == nil {
		return
	}
	for hash, r := range l.entries.All() {
		if now < r.entry.Keep && l.marks.Alive(&r.link) {
			continue
		}
		l.entries.ComputeIfPresent(hash, func(current *resident) (*resident, otter.ComputeOp) {
			if current != r {
				return current, otter.CancelOp
			}
			return nil, otter.InvalidateOp
		})
	}
}
