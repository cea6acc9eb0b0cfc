package larder

import (
	"math/rand/v2"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/envelope"
	"github.com/larder-cache/larder/internal/node"
)

// An entry is a value with what is known about it. It does not change once a
// second goroutine can see it.
type entry[V any] struct {
	refreshAt clock.Time // until then a hit is all there is to do
	notFound  bool
	size      uint32 // of the encoded value
	value     V

	lineage
	born    clock.Time // when its load began
	version int64      // the same in the server's time, which all processes agree on
}

// lineage is what an entry passes on to those that are built from it.
type lineage struct {
	deadlines

	// The value reflects every invalidation acknowledged by since, and every
	// change committed by committed, whether or not this process has their marks.
	since, committed clock.Time

	deps      []string // hidden Refs, other than those of its own key and cache
	transient bool     // it answers the reads that waited for it, and is not stored
}

// deadlines end the stages of an entry's life; see envelope.Header.
type deadlines struct{ fresh, stale, keep clock.Time }

func endingAt(t clock.Time) deadlines { return deadlines{t, t, t} }

func (d deadlines) cappedBy(limit deadlines) deadlines {
	return deadlines{min(d.fresh, limit.fresh), min(d.stale, limit.stale), min(d.keep, limit.keep)}
}

// deadlinesFrom returns those that the options give a value loaded at now.
func (c *Cache[K, V]) deadlinesFrom(now clock.Time, notFound bool) deadlines {
	jittered := func(ttl time.Duration) clock.Time {
		return now.Add(ttl + time.Duration(float64(ttl)*c.opts.Jitter*(2*rand.Float64()-1)))
	}
	if notFound && c.opts.NotFoundTTL > 0 {
		return endingAt(jittered(c.opts.NotFoundTTL))
	}
	fresh := jittered(c.opts.TTL)
	return deadlines{fresh, fresh.Add(c.opts.Stale), fresh.Add(c.opts.Stale + c.opts.StaleIfError)}
}

// scheduleRefresh picks a moment shortly before e stops being fresh, and sooner
// for a slow loader. Each process draws its own, so the first to reach it loads
// and the others find the new value in Redis.
func (e *entry[V]) scheduleRefresh(took time.Duration) {
	life := max(e.fresh.Sub(e.born)-took, 0)
	lead := time.Duration(float64(life/20+2*took) * (1 + rand.Float64()))
	e.refreshAt = e.fresh.Add(-min(lead, life/2))
}

// header describes e for Redis. stamp is the View from before it was loaded.
func (e *entry[V]) header(stamp *node.View, took time.Duration) envelope.Header {
	return envelope.Header{
		Epoch: stamp.Epoch, Stamp: stamp.Pos, KeyStamp: stamp.Pos, Born: e.version,
		Fresh: stamp.ServerTime(e.fresh), Stale: stamp.ServerTime(e.stale), Keep: stamp.ServerTime(e.keep),
		Took: took, NotFound: e.notFound, Deps: e.deps,
	}
}

// entryFrom is the reverse of header, for an entry that was checked under view.
// It counts from the sync it was checked under, not from when it was read.
func entryFrom[V any](h *envelope.Header, view *node.View) *entry[V] {
	e := &entry[V]{notFound: h.NotFound, born: view.LocalTime(h.Born), version: h.Born}
	e.deadlines = deadlines{view.LocalTime(h.Fresh), view.LocalTime(h.Stale), view.LocalTime(h.Keep)}
	e.since, e.committed, e.deps = view.SyncedAt, view.Watermark, h.Deps
	e.scheduleRefresh(h.Took)
	return e
}
