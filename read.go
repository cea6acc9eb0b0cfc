package larder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/work"
)

// A request is one call that reads.
type request[K comparable, V any] struct {
	*Cache[K, V]
	ctx   context.Context
	start clock.Time
	view  *view.View // what the process knew at start

	scope.Context
	bound  *view.Bound                      // of the cache, and of the loader that is calling
	load   func(context.Context) (V, error) // from GetWith
	paused bool                             // the calling loader has given up its turn
	many   bool                             // it is a GetMany
	alone  bool                             // it shares no load
}

func (c *Cache[K, V]) newRequest(ctx context.Context) request[K, V] {
	r := request[K, V]{Cache: c, ctx: ctx, start: c.node.Clock.Now(), view: c.node.View(), Context: scope.Of(ctx), bound: c.loader.Bound}
	if r.alone = r.Tx != nil; r.Loader != nil && r.Loader.Node != c.node {
		r.Loader = nil
	} else if r.Loader != nil {
		r.bound = c.node.Merge(r.bound, r.Loader.Required)
	}
	return r
}

// read answers one key.
func (r *request[K, V]) read(key K) flight.Answer[V] {
	if e := r.local.Get(key); r.servable(e) {
		return flight.Answer[V]{Entry: e, From: flight.Local}
	}
	defer r.resume()
	for {
		w := r.join(key)
		if w.opened {
			r.run([]*flight.Flight[K, V]{w.flight})
		}
		if a, ok := r.await(w); ok {
			return a
		}
	}
}

// servable reports whether a local entry may answer r.
// r.view must have been read before the entry was looked up; see local.Tier.Hit.
func (r *request[K, V]) servable(e *entry.Entry[V]) bool {
	return e != nil && r.Tx == nil && r.start < e.Stale && r.admits(e, r.view)
}

func (r *request[K, V]) admits(e *entry.Entry[V], v *view.View) bool {
	return r.node.Merge(e.Bound, r.bound).Admits(r.start, v, e.Since, e.Committed)
}

// A waiter is a read of one key, with the flight it waits for or else its answer.
type waiter[K comparable, V any] struct {
	flight *flight.Flight[K, V]
	opened bool // by this read, which must see that it runs
	answer flight.Answer[V]
}

// join is the first step of a miss: it joins the key's flight, or opens one.
func (r *request[K, V]) join(key K) (w waiter[K, V]) {
	at, err := r.addressOf(key)
	if err == nil {
		err = r.ctx.Err()
	}
	if err == nil && r.Loader != nil && r.Loader.Depth >= maxNesting {
		err = fmt.Errorf("larder: cache %s: the nesting of loaders is %w of %d", r.name, ErrLimit, maxNesting)
	}
	if w.answer.Err = err; err != nil {
		return w
	}
	if r.alone {
		return waiter[K, V]{flight: flight.New[K, V](key, at, r.bound, r.node.Clock.Now()), opened: true}
	}
	w.flight = r.flights.Choose(key, func(f *flight.Flight[K, V]) *flight.Flight[K, V] {
		// A flight is of no use to r if this happened:
		//
		//	flight: reads the old row
		//	writer: commits, invalidates, and starts r
		if f != nil && r.bound.Admits(r.start, r.view, f.Opened, f.Opened) && !r.overtaken(f, r.view, entry.Deps{}) {
			if !r.many || r.Loader != nil { // a loader may be what the batch is waiting for
				f.Hurry()
			}
			return f
		}
		// A flight installs its entry before it leaves the table. Without this look,
		// a read that missed just before that would load the key again.
		if e := r.local.Peek(key); r.servable(e) {
			w.answer = flight.Answer[V]{Entry: e, From: flight.Local}
			return nil
		}
		w.opened = true
		return flight.New[K, V](key, at, r.bound, r.node.Clock.Now())
	})
	return w
}

// overtaken reports whether an invalidation that v knows of may have come too late for f.
func (r *request[K, V]) overtaken(f *flight.Flight[K, V], v *view.View, deps entry.Deps) bool {
	return v.LastMark > f.View.LastMark && r.node.Marks.History(f.With(deps)).LastAt() > f.View.LastMark
}

// newJob returns a job that loads as r would.
func (r *request[K, V]) newJob(flights []*flight.Flight[K, V]) job[K, V] {
	j := job[K, V]{Cache: r.Cache, ctx: r.ctx, alone: r.alone}
	j.Required = r.bound
	j.Flights, j.Own, j.Batch = flights, r.load, r.load == nil && r.loader.Many != nil && (r.many || r.loader.One == nil)
	if r.Loader != nil {
		j.Depth, j.kind = r.Loader.Depth, work.Part
	}
	return j
}

// run starts the flights that r opened. It reads Redis itself, which saves a
// goroutine for each hit, unless r's context can end meanwhile.
func (r *request[K, V]) run(flights []*flight.Flight[K, V]) {
	j := r.newJob(flights)
	if r.Tx != nil {
		j.loadInTx()
		return
	}
	if r.many && !j.Batch {
		j.quota, j.unwanted = r.client.turns.NewQuota(), r.ctx.Done()
	}
	if !r.inRedis || r.ctx.Done() == nil {
		j.miss()
		return
	}
	part := j
	if part.kind = work.Part; !r.client.work.Go(j.kind, part.miss) {
		r.flights.Fail(flights, ErrClosed)
	}
}

// await waits for w's flight. It returns false if the result is too old for r or
// private; r then joins again.
func (r *request[K, V]) await(w waiter[K, V]) (flight.Answer[V], bool) {
	f := w.flight
	if f == nil {
		return w.answer, true
	}
	if !f.Finished.Load() {
		if a, left := r.waitFor(f); left {
			return a, true
		}
	}
	if f.Answer.Private {
		r.alone = r.alone || !w.opened
		return f.Answer, w.opened
	}
	if f.Answer.Err == nil {
		return f.Answer, w.opened || f.Opened > r.start && f.Bound == r.bound || r.stillGood(f)
	}
	if a, ok := r.fallback(f); ok && !errors.Is(f.Answer.Err, errUnwanted) {
		return a, true
	}
	return f.Answer, !errors.Is(f.Answer.Err, errUnwanted)
}

// waitFor blocks until f finishes, unless r leaves first with an answer of its own.
func (r *request[K, V]) waitFor(f *flight.Flight[K, V]) (a flight.Answer[V], left bool) {
	if r.Loader != nil {
		if a.Err = r.client.waits.Add(&r.Loader.Loader, &f.Target); a.Err != nil {
			return a, true
		}
		defer r.client.waits.Remove(&r.Loader.Loader, &f.Target)
		if !r.paused {
			r.paused = true
			r.Loader.Turn.Pause()
		}
	}
	var soft <-chan time.Time
	if r.opts.SoftTimeout > 0 {
		soft = time.After(r.start.Add(r.opts.SoftTimeout).Sub(r.node.Clock.Now()))
	}
	for done := r.flights.Done(f); ; {
		select {
		case <-done:
			return a, false
		case <-r.ctx.Done():
			return flight.Answer[V]{Err: r.ctx.Err()}, true
		case <-soft:
			if a, ok := r.fallback(f); ok {
				return a, true
			}
		}
	}
}

// resume takes the calling loader's turn back, if r gave it up.
func (r *request[K, V]) resume() {
	if r.paused {
		r.paused = false
		r.Loader.Turn.Resume(r.ctx)
	}
}

// stillGood reports whether the result of a flight that opened before r may
// answer it. Dependencies are known only now, so join could not check them.
//
// Marks that came after r started do not count, or a tag that is invalidated
// during every load would starve its readers: the next flight will do for r.
func (r *request[K, V]) stillGood(f *flight.Flight[K, V]) bool {
	e, v := f.Answer.Entry, r.view
	if !r.admits(e, v) {
		v = r.node.View()
	}
	return r.start < e.Stale && r.admits(e, v) && !r.overtaken(f, v, e.Deps)
}

// fallback returns the expired entry that StaleIfError allows in place of f's
// result. One that is known to be invalidated is never allowed.
func (r *request[K, V]) fallback(f *flight.Flight[K, V]) (flight.Answer[V], bool) {
	if r.opts.StaleIfError == 0 {
		return flight.Answer[V]{}, false
	}
	now := r.node.Clock.Now()
	if e := f.Expired.Load(); e != nil && now < e.Keep && !r.overtaken(f, r.node.View(), e.Deps) {
		return flight.Answer[V]{Entry: e, From: flight.Redis, Fallback: true}, true
	}
	e := r.local.Get(f.Key)
	return flight.Answer[V]{Entry: e, From: flight.Local, Fallback: true}, e != nil && now < e.Keep
}
