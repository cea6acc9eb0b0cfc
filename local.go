package larder

import (
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/marks"
)

// What MaxBytes counts beside an entry's encoded value.
const (
	entryOverhead = 300
	depOverhead   = 24
)

// localTier is the cache in the process. Otter only bounds its size: entries
// carry their own deadlines, and the marks kill them in place. The zero
// localTier holds nothing.
type localTier[K comparable, V any] struct {
	entries *otter.Cache[K, *entry[V]]
	marks   *marks.Table
}

func newLocalTier[K comparable, V any](opts Options[K, V], table *marks.Table, evictions *atomic.Int64) (localTier[K, V], error) {
	o := &otter.Options[K, *entry[V]]{
		MaximumSize: opts.MaxEntries,
		OnAtomicDeletion: func(event otter.DeletionEvent[K, *entry[V]]) {
			table.Unlink(&event.Value.link)
			if event.WasEvicted() {
				evictions.Add(1)
			}
		},
	}
	if opts.MaxBytes > 0 {
		o.MaximumWeight = uint64(opts.MaxBytes)
		o.Weigher = func(_ K, e *entry[V]) uint32 {
			weight := entryOverhead + e.size
			for _, dep := range e.deps {
				weight += uint32(depOverhead + len(dep))
			}
			return weight
		}
	}
	entries, err := otter.New(o)
	return localTier[K, V]{entries, table}, err
}

// get returns key's entry, which may be expired or invalidated, or nil.
func (l localTier[K, V]) get(key K) *entry[V] {
	if l.entries == nil {
		return nil
	}
	e, _ := l.entries.GetIfPresent(key)
	return e
}

// peek is get for a second look, which does not count as a use.
func (l localTier[K, V]) peek(key K) *entry[V] {
	if l.entries == nil {
		return nil
	}
	found, _ := l.entries.GetEntryQuietly(key)
	return found.Value
}

// install stores e, unless its subject may have been invalidated after since.
func (l localTier[K, V]) install(key K, e *entry[V], subject marks.Subject, since clock.Time) {
	if l.entries != nil && l.marks.Link(&e.link, subject, since) {
		l.entries.Set(key, e)
	}
}

func (l localTier[K, V]) drop(key K) {
	if l.entries != nil {
		l.entries.Invalidate(key)
	}
}

func (l localTier[K, V]) size() (entries int, bytes int64) {
	if l.entries == nil {
		return 0, 0
	}
	return l.entries.EstimatedSize(), int64(l.entries.WeightedSize())
}

// sweep frees the entries that can never be served again.
func (c *Cache[K, V]) sweep() {
	if c.local.entries == nil {
		return
	}
	now := c.node.Clock.Now()
	for key, e := range c.local.entries.All() {
		if now < e.keep && c.local.marks.Alive(&e.link) {
			continue
		}
		c.local.entries.ComputeIfPresent(key, func(current *entry[V]) (*entry[V], otter.ComputeOp) {
			if current != e {
				return current, otter.CancelOp
			}
			return nil, otter.InvalidateOp
		})
	}
}
