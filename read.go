package larder

import (
	"context"
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/tally"
)

// A request is one call that reads.
type request[V any] struct {
	ctx   context.Context
	start clock.Time
	view  *node.View // what the process knew at start

	load   func(context.Context) (V, error) // from GetWith
	scope  *scope                           // of the loader that is calling, if any
	tally  *tally.Tally
	paused bool // the calling loader has given up its turn
	many   bool // it is a GetMany
}

func (c *Cache[K, V]) newRequest(ctx context.Context) request[V] {
	r := request[V]{ctx: ctx, start: c.node.Clock.Now(), view: c.node.View()}
	switch observer := ctx.Value(tally.Key{}).(type) {
	case *tally.Tally:
		r.tally = observer
	case *scope:
		if observer.client == c.client && !observer.over.Load() {
			r.scope = observer
		}
	}
	return r
}

// An answer is an entry or an error.
type answer[V any] struct {
	entry   *entry[V]
	err     error
	source  Source
	standIn bool // the entry replaces a slow or failed load
}

func (a answer[V]) stale(at clock.Time) bool {
	return a.standIn || a.source != FromLoader && at >= a.entry.fresh
}

// read answers one key.
func (c *Cache[K, V]) read(r *request[V], key K) answer[V] {
	if e := c.local.get(key); c.servable(r, e) {
		return answer[V]{entry: e, source: FromLocal}
	}
	defer r.resume()
	for {
		seat, a := c.board(r, key)
		if seat.flight == nil {
			return a
		}
		if seat.opened {
			c.takeOff(r, []*flight[K, V]{seat.flight})
		}
		if a, ok := c.await(r, seat); ok {
			return a
		}
	}
}

// servable reports whether a local entry may answer r.
//
// r.view was read before the entry was looked up. The other way round:
//
//	reader:   finds the entry alive
//	follower: catches up after an outage, kills it, and advances SyncedAt
//	reader:   finds the process in sync, and serves it
func (c *Cache[K, V]) servable(r *request[V], e *entry[V]) bool {
	return e != nil && r.start < e.stale && c.withinBound(r.start, r.view, e.since, e.committed)
}

// withinBound is the serving rule. A value that no mark covers may answer a read
// that started at start if the marks, or else the value itself, are recent enough.
func (c *Cache[K, V]) withinBound(start clock.Time, view *node.View, since, committed clock.Time) bool {
	return start <= max(view.SyncedAt, since).Add(c.node.MaxLag()) &&
		(c.opts.CommitLag == 0 || start <= max(view.Watermark, committed).Add(c.opts.CommitLag))
}

// await waits for a flight. It returns false if the result is too old for r,
// which then boards again.
func (c *Cache[K, V]) await(r *request[V], s seat[K, V]) (answer[V], bool) {
	f := s.flight
	if !f.landed.Load() {
		if a, left := c.waitFor(r, f); left {
			return a, true
		}
	}
	if f.err != nil {
		if errors.Is(f.err, errUnwanted) {
			return answer[V]{}, false
		}
		if a, ok := c.standIn(f); ok {
			return a, true
		}
		return f.answer, true
	}
	return f.answer, s.opened || f.opened > r.start || c.stillGood(r, f)
}

// waitFor blocks until f lands, unless r leaves first with an answer of its own.
func (c *Cache[K, V]) waitFor(r *request[V], f *flight[K, V]) (a answer[V], left bool) {
	if r.scope != nil {
		if err := c.client.waits.add(r.scope, &f.vertex); err != nil {
			return answer[V]{err: err}, true
		}
		defer c.client.waits.remove(r.scope, &f.vertex)
		r.pause()
	}
	var soft <-chan time.Time
	if c.opts.SoftTimeout > 0 {
		soft = time.After(r.start.Add(c.opts.SoftTimeout).Sub(c.node.Clock.Now()))
	}
	for landed := c.flights.landing(f); ; {
		select {
		case <-landed:
			return a, false
		case <-r.ctx.Done():
			return answer[V]{err: r.ctx.Err()}, true
		case <-soft:
			if a, ok := c.standIn(f); ok {
				return a, true
			}
		}
	}
}

// stillGood reports whether the result of a flight that opened before r may
// answer it. Dependencies are known only now, so board could not check them.
//
// Marks that came after r started do not count, or a tag that is invalidated
// during every load would starve its readers: the next flight will do for r.
func (c *Cache[K, V]) stillGood(r *request[V], f *flight[K, V]) bool {
	e, view := f.entry, r.view
	if !c.withinBound(r.start, view, e.since, e.committed) {
		if view = c.node.View(); !c.withinBound(r.start, view, e.since, e.committed) {
			return false
		}
	}
	return r.start < e.stale && !c.overtaken(f, view, e.deps)
}

// standIn returns the expired entry that StaleIfError allows in place of f's
// result. One that is known to be invalidated is never allowed.
func (c *Cache[K, V]) standIn(f *flight[K, V]) (answer[V], bool) {
	if c.opts.StaleIfError == 0 {
		return answer[V]{}, false
	}
	now := c.node.Clock.Now()
	if e := f.expired.Load(); e != nil && now < e.keep && !c.overtaken(f, c.node.View(), e.deps) {
		return answer[V]{entry: e, source: FromRedis, standIn: true}, true
	}
	if e := c.local.get(f.key); e != nil && now < e.keep {
		return answer[V]{entry: e, source: FromLocal, standIn: true}, true
	}
	return answer[V]{}, false
}

// deliver does what follows from an answer, and returns it to the caller.
func (c *Cache[K, V]) deliver(r *request[V], key K, a answer[V]) (V, error) {
	hit := a.entry != nil && a.source != FromLoader
	c.count(r, a, hit)
	if r.scope != nil {
		c.passOn(r, key, a)
	}
	if hit && !a.standIn {
		if r.start >= a.entry.refreshAt {
			c.refresh(r, key, a.entry)
		} else if int64(r.start) >= c.auditAt.Load() {
			c.audit(r, key, a.entry)
		}
	}
	return c.valueOf(a)
}

func (c *Cache[K, V]) valueOf(a answer[V]) (value V, err error) {
	switch {
	case a.err != nil:
		return value, a.err
	case a.entry.notFound:
		return value, ErrNotFound
	case c.opts.Clone != nil:
		return c.opts.Clone(a.entry.value), nil
	}
	return a.entry.value, nil
}

// passOn makes the entry that the calling loader builds depend on this answer.
func (c *Cache[K, V]) passOn(r *request[V], key K, a answer[V]) {
	at, err := c.addressOf(key)
	if err != nil {
		return // no invalidation can name this key
	}
	r.scope.depend(at.hidden, c.clearRef)
	switch {
	case a.entry != nil:
		inner := a.entry.lineage
		inner.since, inner.committed = max(inner.since, r.view.SyncedAt), max(inner.committed, r.view.Watermark)
		inner.transient = inner.transient || a.standIn
		r.scope.inherit(inner)
	case !errors.Is(a.err, ErrNotCached):
		// The loader may turn the error into a default. What the failed load had read
		// is unknown, so that is born expired: it answers no later read.
		r.scope.inherit(lineage{since: r.start, committed: r.start})
	}
}

func (r *request[V]) pause() {
	if !r.paused {
		r.paused = true
		r.scope.turn.pause()
	}
}

func (r *request[V]) resume() {
	if r.paused {
		r.paused = false
		r.scope.turn.resume(r.ctx)
	}
}
