package larder

import (
	"errors"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
)

func isHit(a flight.Answer) bool { return a.Entry != nil && a.From != flight.Loader }

// deliver does what follows from an answer, before the caller gets it.
func (r *request) deliver(key entry.Key, a flight.Answer) {
	r.count(a)
	r.tellCaller(key, a)
	switch {
	case !isHit(a) || a.Fallback || r.cache.addon.Foreground:
	case r.start >= a.Entry.RefreshAt:
		r.refresh(key, a.Entry)
	case int64(r.start) >= r.cache.auditAt.Load():
		r.audit(key, a.Entry)
	}
}

func (r *request) count(a flight.Answer) {
	c, hit := r.cache, isHit(a)
	switch {
	case !hit:
		c.counts.misses.Add(1)
	case a.From == flight.Local:
		c.hits.add()
	default:
		c.counts.redisHits.Add(1)
	}
	if hit && r.stale(a) {
		c.counts.staleHits.Add(1)
	}
	if r.tally != nil && hit {
		r.tally.Hits.Add(1)
	} else if r.tally != nil {
		r.tally.Misses.Add(1)
	}
}

func (r *request) stale(a flight.Answer) bool {
	return a.Fallback || a.From != flight.Loader && r.start >= a.Entry.Fresh
}

// valueOf returns what the caller gets for an answer.
func (c *cacheCore) valueOf(a flight.Answer) (entry.Value, error) {
	switch clone := c.loader.User.Clone; {
	case a.Err != nil:
		return entry.Value{}, a.Err
	case a.Entry.NotFound:
		return entry.Value{}, ErrNotFound
	case clone != nil:
		return clone(a.Entry.Value), nil
	}
	return a.Entry.Value, nil
}

// tellCaller tells the loader that is calling, if one is, what its value now rests on.
func (r *request) tellCaller(key entry.Key, a flight.Answer) {
	if r.caller != nil {
		r.passOn(key, a)
	}
	if r.foreign == nil {
		return
	}
	if a.Private {
		r.foreign.Private()
	}
	// The other Client hears of no invalidation of this one's entries.
	r.foreign.ExpireUnlessAsked(r.foreign.Began())
	r.foreign.Node.Breaker.Warn("larder: a loader read a cache of another Client, so its value is not stored unless it calls SetTTL; "+
		"make both caches on one Client", "cache", r.foreign.Name, "read", r.cache.name)
}

// passOn makes the entry that the calling loader builds depend on this answer.
func (r *request) passOn(key entry.Key, a flight.Answer) {
	c := r.cache
	at, err := c.addressOf(key)
	if err != nil {
		return // no invalidation can name this key
	}
	r.caller.Depend(at.Subject.Key, c.clearRef)
	switch {
	case a.Entry != nil:
		inner := a.Entry.Lineage
		inner.Since = max(inner.Since, r.view.SyncedAt)
		inner.Committed = max(inner.Committed, c.state.Merge(inner.Bound, r.bound).Committed(r.view))
		if !inner.Bound.Tracked() {
			inner.Bound = c.state.Manual(inner.Bound)
		}
		inner.Transient = inner.Transient || a.Fallback
		r.caller.Inherit(inner)
	case !errors.Is(a.Err, ErrNotCached):
		// The loader may turn the error into a default. What the failed load had read
		// is unknown, so that is born expired: it answers no later read.
		r.caller.Inherit(entry.Lineage{Since: r.start, Committed: r.start, Private: a.Private})
	}
}
