package larder

import (
	"context"
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/work"
)

// An inlineReader is a cache's addon.InlineReader. Its misses take the steps of job.miss,
// but all on the caller's goroutine. They take no turn, since what the caller lends to
// its load, such as a connection, limits them already.
type inlineReader struct{ cache *cacheCore }

// errImpatient ends the wait of an inline read for another's load.
var errImpatient = errors.New("larder: another load of the key is taking too long")

func (in inlineReader) Local(ctx context.Context, key entry.Key) *entry.Entry {
	r := in.cache.newRequest(ctx)
	found := in.cache.local.Find(key)
	if !r.servable(found) {
		return nil
	}
	r.deliver(key, flight.Answer{Entry: found, From: flight.Local})
	return found
}

func (in inlineReader) Fetch(ctx context.Context, key entry.Key, patience time.Duration, load addon.InlineLoader) *entry.Entry {
	r, loaded := in.cache.newRequest(ctx), false
	r.giveUp = r.start.Add(patience)
	r.ownLoader = func(ctx context.Context) (entry.Value, error) {
		loaded = true
		return load(ctx)
	}
	defer r.resume()
	for {
		w := r.join(key)
		if w.opened {
			j := r.newJob([]*flight.Flight{w.flight})
			outcome, pending := j.missInline(r.giveUp.Sub(r.cache.now()))
			// Only a calling loader needs the entry, so others need not wait while it is stored.
			if pending && (outcome.Err != nil || r.caller != nil || r.foreign != nil || !j.finishInBackground(outcome)) {
				j.finishInline(&outcome)
			} else if pending {
				r.count(flight.Answer{})
				return nil
			}
			if !loaded && w.flight.Answer.Err != nil {
				return nil
			}
		}
		a, final := r.await(w)
		switch {
		case loaded:
			r.deliver(key, a)
			return a.Entry
		case !final:
		case a.Err != nil || a.Entry.Transient:
			return nil
		default:
			r.deliver(key, a)
			return a.Entry
		}
	}
}

func (in inlineReader) Holds(key entry.Key, e *entry.Entry) bool {
	held := in.cache.local.Peek(key)
	return held != nil && held.Version == e.Version && in.cache.now() < held.Stale
}

func (in inlineReader) EncryptWith(secret [32]byte) {
	c := in.cache
	if c.node.Sealer().Encrypts() {
		return
	}
	sealer, _ := envelope.NewSealer([]envelope.Key{{ID: "derived", Secret: secret[:]}}, c.client.cfg.CompressAbove) // the key is valid
	c.redis.OwnSealer.Store(sealer)
}

// missInline finishes one flight, unless it has had to load: then storing the outcome is
// pending. It waits up to patience for another process's load.
func (j *job) missInline(patience time.Duration) (loaded load.Load, pending bool) {
	c, f := j.cache, j.call.Flights[0]
	defer func() {
		if !pending && !f.Finished.Load() { // the caller has left, or its loader has panicked
			c.flights.Fail([]*flight.Flight{f}, errUnwanted)
		}
	}()
	if !j.alone {
		j.session = c.newSession(j.call.Required)
	}
	if j.session.Open() && c.inlineMisses.Load() <= 0 {
		j.session.Caller = j.ctx
		if len(j.readRedis()) == 0 || j.session.Abandoned {
			c.noteInlineMiss(false)
			return loaded, false
		}
		j.session.Caller = nil
	}
	for began := time.Now(); j.session.Open() && time.Since(began) < patience; j.session.Refill() {
		asked := c.now()
		mine, theirs := j.requestLeases()
		c.noteInlineMiss(f.Lease.Held)
		if len(mine) > 0 {
			break
		}
		if len(theirs) == 0 || j.ctx.Err() != nil {
			return loaded, false
		}
		c.node.Wakes.Wait(f.Lease.Holder(), asked, flight.PollDelay(time.Since(began)))
	}

	j.renewLeases()
	ctx, endHooks := j.startHooks(j.ctx)
	loaded = c.loader.RunInline(ctx, j.call)
	counted := loaded
	if errors.Is(j.ctx.Err(), context.Canceled) {
		counted.Err = nil // its caller has left, which is no fault of the source
	}
	c.counts.addLoad(1, &counted)
	endHooks(loaded.Took, loaded.Err)
	return loaded, true
}

// noteInlineMiss counts a key for which Redis gave the lease, or else any other answer. While
// more than a third get it, the look in Redis is left to the request for the lease.
func (c *cacheCore) noteInlineMiss(granted bool) {
	const limit = 16
	step := int32(-1)
	if granted {
		step = 2
	}
	c.inlineMisses.Store(min(max(c.inlineMisses.Load()+step, -limit), limit)) // a lost update does no harm
}

func (j job) finishInBackground(loaded load.Load) bool {
	return j.cache.client.work.Go(work.Part, func() { j.finishInline(&loaded) })
}

// finishInline shares no error, since the next caller has a connection and a context of its own.
func (j *job) finishInline(loaded *load.Load) {
	if loaded.Err != nil && j.ctx.Err() != nil {
		loaded.Private = false // one of those that wait loads for the rest
		loaded.Fail(1, errUnwanted)
	} else if loaded.Err != nil {
		loaded.Private = true
	}
	leftover := j.store(loaded)
	j.install(loaded)
	j.cache.node.Breaker.BestEffort(leftover...)
}
