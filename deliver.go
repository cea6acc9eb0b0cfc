package larder

import (
	"errors"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
)

// deliver does what follows from an answer, and returns it to the caller.
func (r *request[K, V]) deliver(key K, a flight.Answer[V]) (V, error) {
	hit := a.Entry != nil && a.From != flight.Loader
	switch {
	case !hit:
		r.counts.misses.Add(1)
	case a.From == flight.Local:
		r.hits.add()
	default:
		r.counts.redisHits.Add(1)
	}
	if hit && r.stale(a) {
		r.counts.staleHits.Add(1)
	}
	if r.Tally != nil && hit {
		r.Tally.Hits.Add(1)
	} else if r.Tally != nil {
		r.Tally.Misses.Add(1)
	}
	if r.Loader != nil {
		r.passOn(key, a)
	} else if a.Private {
		Private(r.ctx) // for a loader of another Client
	}
	if hit && !a.Fallback && !r.Foreground {
		if r.start >= a.Entry.RefreshAt {
			r.refresh(key, a.Entry)
		} else if int64(r.start) >= r.auditAt.Load() {
			r.audit(key, a.Entry)
		}
	}
	return r.valueOf(a)
}

func (r *request[K, V]) stale(a flight.Answer[V]) bool {
	return a.Fallback || a.From != flight.Loader && r.start >= a.Entry.Fresh
}

func (c *Cache[K, V]) valueOf(a flight.Answer[V]) (value V, err error) {
	switch {
	case a.Err != nil:
		return value, a.Err
	case a.Entry.NotFound:
		return value, ErrNotFound
	case c.opts.Clone != nil:
		return c.opts.Clone(a.Entry.Value), nil
	}
	return a.Entry.Value, nil
}

// passOn makes the entry that the calling loader builds depend on this answer.
func (r *request[K, V]) passOn(key K, a flight.Answer[V]) {
	at, err := r.addressOf(key)
	if err != nil {
		return // no invalidation can name this key
	}
	r.Loader.Depend(at.Subject.Key, r.clearRef)
	switch {
	case a.Entry != nil:
		inner := a.Entry.Lineage
		inner.Since = max(inner.Since, r.view.SyncedAt)
		inner.Committed = max(inner.Committed, r.node.Merge(inner.Bound, r.bound).Committed(r.view))
		if !inner.Bound.Tracked() {
			inner.Bound = r.node.Manual(inner.Bound)
		}
		inner.Transient = inner.Transient || a.Fallback
		r.Loader.Inherit(inner)
	case !errors.Is(a.Err, ErrNotCached):
		// The loader may turn the error into a default. What the failed load had read
		// is unknown, so that is born expired: it answers no later read.
		r.Loader.Inherit(entry.Lineage{Since: r.start, Committed: r.start, Private: a.Private})
	}
}
