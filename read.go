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
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/work"
)

// A request is one call that reads.
type request struct {
	cache *cacheCore
	ctx   context.Context
	start clock.Time
	view  *view.View  // what the process knew at start
	bound *view.Bound // of the cache, and of the loader that is calling
	tally *scope.Tally

	caller      *scope.Scope // the loader of this Client that is calling, or nil
	foreign     *scope.Scope // the same for another Client
	callerWaits bool         // it passed its context, so this is not work that it has merely started
	paused      bool         // it has given up its turn

	ownLoader func(context.Context) (entry.Value, error) // from GetWith
	giveUp    clock.Time                                 // when an inline read stops waiting for others; else 0
	inTx      bool
	many      bool // it is a GetMany
	alone     bool // it shares no load
}

func (c *cacheCore) newRequest(ctx context.Context) request {
	told := scope.Of(ctx)
	r := request{cache: c, ctx: ctx, start: c.now(), view: c.state.View(), bound: c.loader.Bound, tally: told.Tally}
	r.inTx, r.alone = told.Tx != nil, told.Tx != nil
	switch caller, byContext := told.Find(); {
	case caller == nil:
	case caller.Node != c.node:
		r.foreign = caller
	default:
		r.caller, r.callerWaits, r.bound = caller, byContext, c.state.Merge(r.bound, caller.Required)
	}
	return r
}

// hit answers with a local entry, which may be nil, if that takes nothing that needs the key.
func (r *request) hit(e *entry.Entry) (flight.Answer, bool) {
	if !r.servable(e) || r.caller != nil || r.foreign != nil || r.start >= e.RefreshAt || int64(r.start) >= r.cache.auditAt.Load() {
		return flight.Answer{}, false
	}
	a := flight.Answer{Entry: e, From: flight.Local}
	r.count(a)
	return a, true
}

// read answers one key. found is its local entry, or nil.
func (r *request) read(key entry.Key, found *entry.Entry) flight.Answer {
	a := flight.Answer{Entry: found, From: flight.Local}
	if !r.servable(found) {
		a = r.fetch(key)
	}
	r.deliver(key, a)
	return a
}

// fetch answers a key that the local tier could not.
func (r *request) fetch(key entry.Key) flight.Answer {
	defer r.resume()
	for {
		w := r.join(key)
		if w.opened {
			r.run([]*flight.Flight{w.flight})
		}
		if a, ok := r.await(w); ok {
			return a
		}
	}
}

// servable reports whether a local entry may answer r.
// r.view must have been read before the entry was looked up; see local.Tier.hit.
func (r *request) servable(e *entry.Entry) bool {
	return e != nil && !r.inTx && r.start < e.Stale && r.admits(&e.Lineage, r.view)
}

func (r *request) admits(e *entry.Lineage, v *view.View) bool {
	return r.cache.state.Merge(e.Bound, r.bound).Admits(r.start, v, e.Since, e.Committed)
}

// A waiter is a read of one key, with the flight it waits for or else its answer.
type waiter struct {
	flight *flight.Flight
	opened bool // by this read, which must see that it runs
	answer flight.Answer
}

// join is the first step of a miss: it joins the key's flight, or opens one.
func (r *request) join(key entry.Key) (w waiter) {
	at, err := r.cache.addressOf(key)
	if err == nil {
		err = r.ctx.Err()
	}
	if err == nil && r.callerWaits && r.caller.Depth >= maxNesting {
		err = fmt.Errorf("larder: cache %s: the nesting of loaders is %w of %d", r.cache.name, ErrLimit, maxNesting)
	}
	if err != nil {
		return waiter{answer: flight.Answer{Err: err}}
	}
	if r.alone {
		return waiter{flight: flight.New(key, at, r.bound, r.cache.now()), opened: true}
	}
	w.flight = r.cache.flights.Choose(&at, func(f *flight.Flight) *flight.Flight {
		// A flight is of no use to r if this happened:
		//
		//	flight: reads the old row
		//	writer: commits, invalidates, and starts r
		if f != nil && r.bound.Admits(r.start, r.view, f.Opened, f.Opened) && !r.overtaken(f, r.view, entry.Deps{}) {
			if !r.many || r.caller != nil { // a loader may be what the batch is waiting for
				f.Hurry()
			}
			return f
		}
		// A flight installs its entry before it leaves the table. Without this look,
		// a read that missed just before that would load the key again.
		if e := r.cache.local.Peek(key); r.servable(e) {
			w.answer = flight.Answer{Entry: e, From: flight.Local}
			return nil
		}
		w.opened = true
		return flight.New(key, at, r.bound, r.cache.now())
	})
	return w
}

// overtaken reports whether an invalidation that v knows of may have come too late for f.
func (r *request) overtaken(f *flight.Flight, v *view.View, deps entry.Deps) bool {
	return v.LastMark > f.At.View.LastMark && r.cache.state.Marks.History(f.At.With(deps)).LastAt() > f.At.View.LastMark
}

// newJob returns a job that loads as r would.
func (r *request) newJob(flights []*flight.Flight) job {
	user := &r.cache.loader.User
	j := job{cache: r.cache, ctx: r.ctx, alone: r.alone, call: load.Call{Flights: flights, Own: r.ownLoader, Required: r.bound}}
	j.call.Batch = r.ownLoader == nil && user.Many != nil && (r.many || user.One == nil)
	if r.caller != nil {
		j.call.Parent, j.kind = r.caller.Call, work.Part
	}
	if r.callerWaits {
		j.call.Depth = r.caller.Depth
	}
	return j
}

// run starts the flights that r opened. It reads Redis itself, which saves a goroutine for each hit.
func (r *request) run(flights []*flight.Flight) {
	j := r.newJob(flights)
	if r.inTx {
		j.loadInTx()
		return
	}
	if r.many && !j.call.Batch {
		j.quota, j.unwanted = r.cache.client.turns.NewQuota(), r.ctx.Done()
	}
	// A wait for the next probe of Redis cannot be cut short, nor a read by SoftTimeout.
	if r.cache.inRedis && r.ctx.Done() != nil && (!r.cache.state.View().Usable(r.start) || r.cache.opts.SoftTimeout > 0) {
		j.missInBackground()
		return
	}
	j.miss(r.ctx)
}

// await waits for w's flight. It returns false if the result is too old for r or
// private; r then joins again.
func (r *request) await(w waiter) (flight.Answer, bool) {
	f := w.flight
	if f == nil {
		return w.answer, true
	}
	if !f.Finished.Load() {
		if a, left := r.waitFor(f); left {
			if w.opened && r.ownLoader != nil && !a.Fallback {
				f.Abandoned.Store(true)
			}
			return a, true
		}
	}
	if f.Answer.Private {
		r.alone = r.alone || !w.opened
		return f.Answer, w.opened
	}
	if f.Answer.Err == nil {
		return f.Answer, r.recentEnough(w, &f.Answer.Entry.Lineage)
	}
	if errors.Is(f.Answer.Err, errUnwanted) {
		return f.Answer, false
	}
	if a, ok := r.fallback(f); ok {
		return a, true
	}
	return f.Answer, f.Answer.ErrBasis == nil || r.recentEnough(w, f.Answer.ErrBasis)
}

// waitFor blocks until f finishes, unless r leaves first with an answer of its own.
func (r *request) waitFor(f *flight.Flight) (a flight.Answer, left bool) {
	if r.callerWaits {
		waits := &r.cache.client.waits
		if err := waits.Add(&r.caller.Waiter, &f.Target); err != nil {
			return flight.Answer{Err: err}, true
		}
		defer waits.Remove(&r.caller.Waiter, &f.Target)
	}
	if r.caller != nil && !r.paused {
		r.paused = true
		r.caller.Turn.Pause()
	}
	var soft, impatient <-chan time.Time
	if r.giveUp != 0 {
		impatient = time.After(r.giveUp.Sub(r.cache.now()))
	}
	if r.cache.opts.SoftTimeout > 0 {
		soft = time.After(r.start.Add(r.cache.opts.SoftTimeout).Sub(r.cache.now()))
	}
	for done := r.cache.flights.Done(f); ; {
		select {
		case <-done:
			return a, false
		case <-r.ctx.Done():
			return flight.Answer{Err: r.ctx.Err()}, true
		case <-impatient:
			return flight.Answer{Err: errImpatient}, true
		case <-soft:
			if a, ok := r.fallback(f); ok {
				return a, true
			}
		}
	}
}

// resume takes the calling loader's turn back, if r gave it up.
func (r *request) resume() {
	if r.paused {
		r.paused = false
		r.caller.Turn.Resume(r.ctx)
	}
}

// recentEnough reports whether the outcome of w's flight, which rests on e, may answer r.
// The flight may have opened before r started. What it read is known only now, so
// join could not check that.
//
// Marks that came after r started do not count, or a tag that is invalidated
// during every load would starve its readers: the next flight will do for r.
func (r *request) recentEnough(w waiter, e *entry.Lineage) bool {
	f, v := w.flight, r.view
	if w.opened || f.Opened > r.start && f.Bound == r.bound {
		return true
	}
	if !r.admits(e, v) {
		v = r.cache.state.View()
	}
	return r.start < e.Stale && r.admits(e, v) && !r.overtaken(f, v, e.Deps)
}

// fallback returns the expired entry that StaleIfError allows in place of f's
// result. One that is known to be invalidated is never allowed.
func (r *request) fallback(f *flight.Flight) (flight.Answer, bool) {
	if r.cache.opts.StaleIfError == 0 {
		return flight.Answer{}, false
	}
	now := r.cache.now()
	if e := f.Expired.Load(); e != nil && now < e.Keep && !r.overtaken(f, r.cache.state.View(), e.Deps) {
		return flight.Answer{Entry: e, From: flight.Redis, Fallback: true}, true
	}
	e := r.cache.local.Peek(f.Key)
	return flight.Answer{Entry: e, From: flight.Local, Fallback: true}, e != nil && now < e.Keep
}
