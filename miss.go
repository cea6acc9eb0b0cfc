package larder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/work"
)

// A job is flights that run together, and what they have in common. Each
// goroutine has its own copy.
type job struct {
	cache   *cacheCore
	call    load.Call
	ctx     context.Context // for its values only
	session breaker.Session
	kind    work.Kind // of the goroutines that it starts

	// With a quota, each load queues for a place in it, until unwanted is closed.
	quota    flight.Quota
	unwanted <-chan struct{}

	alone      bool // it keeps away from Redis, since another load of its keys was private
	background bool // it is a refresh or an audit
}

// errUnwanted ends a flight whose caller has given up: one that was still queued for a
// batch, or one whose loader was that caller's own. Reads that had joined it go again.
var errUnwanted = errors.New("larder: the load is no longer wanted")

// miss takes open flights through the steps that docs/architecture.md numbers. It
// returns after the second, and leaves the rest to goroutines that outlive the caller.
// It stops waiting for Redis when caller ends, and starts again in the background for
// the reads that have joined its flights.
func (j job) miss(caller context.Context) {
	// 2. Read Redis.
	if !j.alone {
		j.session = j.cache.newSession(j.call.Required)
	}
	if j.session.Open() && !j.expectsMiss() {
		j.session.Caller = caller
		j.call.Flights = j.readRedis()
		j.session.Caller = nil
	}
	if j.session.Abandoned {
		j.missInBackground()
		return
	}

	for rest := j.call.Flights; len(rest) > 0; {
		part := j
		part.call.Flights = rest
		if !j.call.Batch {
			part.call.Flights = rest[:1]
		}
		rest = rest[len(part.call.Flights):]
		if !j.cache.client.work.Start(j.kind, part.leaseAndLoad) {
			j.cache.flights.Fail(part.call.Flights, ErrClosed)
		}
	}
}

func (j job) missInBackground() {
	kind := j.kind
	j.kind, j.session = work.Part, breaker.Session{}
	if !j.cache.client.work.Go(kind, func() { j.miss(context.Background()) }) {
		j.cache.flights.Fail(j.call.Flights, ErrClosed)
	}
}

// leaseAndLoad is the rest of a miss, for one key or one batch. It ends a piece of work.
func (j *job) leaseAndLoad() {
	for began := time.Now(); len(j.call.Flights) > 0; {
		// 3. Take a turn. It comes before the lease, so that no process waits for a
		// load that is queued.
		queued := time.Now()
		if err := j.takeTurn(); err != nil {
			j.cache.flights.Fail(j.call.Flights, fmt.Errorf("%w (cache %s)", err, j.cache.name))
			break
		}
		began = began.Add(time.Since(queued))

		// 4. Ask for the leases.
		theirs, asked := []*flight.Flight(nil), j.cache.now()
		if j.session.Open() && time.Since(began) < j.cache.opts.LoadTimeout {
			j.call.Flights, theirs = j.requestLeases()
		}
		switch {
		case len(j.call.Flights) == 0:
			j.call.Turn.End()
		case len(theirs) == 0:
			j.load()
			return
		default: // the loader may read one of theirs, so the wait goes on beside it
			j.cache.client.work.Start(work.Part, new(*j).load)
		}
		j.call.Flights = theirs
		if len(theirs) > 0 {
			j.cache.node.Wakes.Wait(theirs[0].Lease.Holder(), asked, flight.PollDelay(time.Since(began)))
			j.session.Refill()
		}
	}
	j.cache.client.work.End()
}

// renewLeases has the load that follows keep its leases alive.
func (j *job) renewLeases() {
	if slices.ContainsFunc(j.call.Flights, func(f *flight.Flight) bool { return f.Lease.Held }) {
		j.call.RenewEvery = j.cache.node.Store().LeaseTime() / 3
		j.call.Renew = func() { flight.RenewLeases(j.cache.node.Store(), &j.session, leasesOf(j.call.Flights)) }
	}
}

// load takes the last two steps.
func (j *job) load() {
	j.renewLeases()
	// 5. Load, and store in Redis. 6. Install locally, and answer.
	j.runLoader(func(loaded load.Load) {
		// A GetWith's loader may have read memory that was no longer its caller's:
		//
		//	caller: times out and returns, and its server reuses the request's buffer
		//	loader: reads another request's id from that buffer
		if j.call.Flights[0].Abandoned.Load() {
			loaded.Fail(1, errUnwanted)
		}
		leftover := j.store(&loaded)
		j.install(&loaded)
		j.cache.node.Breaker.BestEffort(leftover...)
	})
}

// runLoader is Loader.Run between the hooks. It ends a piece of work once then has
// returned, so that Close does not wait for a loader that hangs.
func (j *job) runLoader(then func(load.Load)) {
	ctx, endHooks := j.startHooks(context.WithoutCancel(j.ctx))
	j.cache.loader.Run(ctx, j.call, func(loaded load.Load) {
		defer j.cache.client.work.End()
		j.cache.counts.addLoad(len(j.call.Flights), &loaded)
		endHooks(loaded.Took, loaded.Err)
		then(loaded)
	})
}

// loadInTx is miss for a caller inside a transaction, whose connection only its own
// goroutine may use.
func (j job) loadInTx() {
	size := len(j.call.Flights)
	if !j.call.Batch {
		size = 1
	}
	for j.call.Flights = range slices.Chunk(j.call.Flights, size) {
		ctx, endHooks := j.startHooks(j.ctx)
		loaded := j.cache.loader.RunInTx(ctx, j.call)
		j.cache.counts.addLoad(size, &loaded)
		endHooks(loaded.Took, loaded.Err)
		j.install(&loaded)
	}
}

// newSession begins a use of Redis, if this cache may trust what it finds there.
func (c *cacheCore) newSession(bound *view.Bound) breaker.Session {
	if !c.inRedis {
		return breaker.Session{}
	}
	s := c.node.Breaker.Session()
	if s.Open() && !c.redis.LogSuffices(bound, c.now(), s.View) {
		return breaker.Session{}
	}
	return s
}

// coldAfter is how many leases in a row make a cache cold.
const coldAfter = 32

// expectsMiss reports whether to leave the look in Redis to the request for the lease.
// That saves a cold cache a round trip. It takes a free turn, or a value that is in
// Redis after all would wait behind loads.
func (j *job) expectsMiss() bool {
	return j.cache.leasesInARow.Load() >= coldAfter && len(j.call.Flights) == 1 && j.quota == nil && j.cache.client.turns.HasFree()
}

// noteLease counts a key for which Redis had nothing and gave the lease. Any other
// answer starts the count again.
func (c *cacheCore) noteLease(granted bool) {
	if n := c.leasesInARow.Load(); granted && n < coldAfter {
		c.leasesInARow.Add(1)
	} else if !granted && n > 0 {
		c.leasesInARow.Store(0)
	}
}

// readRedis finishes the flights that Redis can answer, and returns the others.
func (j *job) readRedis() (missed []*flight.Flight) {
	ops, from := j.cache.redis.Read(&j.session, j.call.Flights)
	if ops == nil {
		return j.call.Flights
	}
	return j.accept(j.call.Flights, from, func(i int) []byte { return ops[i].Value() })
}

// accept finishes the flights whose value from Redis will do, and returns the others.
func (j *job) accept(flights []*flight.Flight, from store.Role, value func(int) []byte) (missed []*flight.Flight) {
	found := make([]*entry.Entry, len(flights))
	j.cache.redis.Open(&j.session, flights, from, value, found)
	now := j.cache.now()
	for i, f := range flights {
		e := found[i]
		if e != nil && now < e.Stale && (f.Replaces == 0 || e.Version > f.Replaces && now < e.Fresh) {
			j.cache.noteLease(false)
			j.cache.install(f, e)
			j.cache.flights.Finish(f, flight.Answer{Entry: e, From: flight.Redis})
			continue
		}
		if e != nil && j.cache.opts.StaleIfError > 0 {
			f.Expired.Store(e)
		}
		if from == store.Primary { // the primary's copy may pass where a replica's could not
			f.Lease.Seen = value(i)
		}
		missed = append(missed, f)
	}
	return missed
}

// takeTurn queues for a place in the job's quota, if it has one, and then for a turn.
func (j *job) takeTurn() (err error) {
	in := j.quota
	if in != nil {
		select {
		case in <- struct{}{}:
		case <-j.cache.flights.Urgent(j.call.Flights[0]):
			in = nil
		case <-j.unwanted:
			return errUnwanted
		case <-j.cache.node.Done():
			return ErrClosed
		}
	}
	j.call.Turn, err = j.cache.client.turns.Take(in, j.call.Depth, j.cache.opts.LoadTimeout)
	return err
}

func leasesOf(flights []*flight.Flight) []*flight.Lease {
	leases := make([]*flight.Lease, len(flights))
	for i, f := range flights {
		leases[i] = &f.Lease
	}
	return leases
}

// requestLeases finishes the flights that now find a value. Of the others, mine
// are to be loaded now, and theirs are being loaded elsewhere.
func (j *job) requestLeases() (mine, theirs []*flight.Flight) {
	for asking := j.call.Flights; len(asking) > 0; {
		flight.RequestLeases(j.cache.node.Store(), &j.session, leasesOf(asking))
		var found []*flight.Flight
		for _, f := range asking {
			j.cache.noteLease(f.Lease.Held)
			switch f.Lease.Outcome {
			case flight.LoadNow:
				mine = append(mine, f)
			case flight.WaitForHolder:
				theirs = append(theirs, f)
			case flight.FoundValue:
				found = append(found, f)
			}
		}
		asking = j.accept(found, store.Primary, func(i int) []byte { return found[i].Lease.Seen })
	}
	return mine, theirs
}

// store ends the leases of a load, and puts in Redis the results that may be kept.
func (j *job) store(loaded *load.Load) (leftover []store.Op) {
	return flight.EndLeases(j.cache.node.Store(), &j.session, leasesOf(j.call.Flights), func(i int, token string) store.Op {
		r, at := loaded.Results[i], j.call.Flights[i].At.Place
		if r.Err != nil {
			return store.Release(at, token)
		}
		if r.Share && !r.Entry.Bound.Outlived(loaded.Stamp) {
			if op, ok := j.cache.redis.Fill(&j.call.Flights[i].At, token, r, r.Entry.Header(loaded.Stamp, loaded.Took)); ok {
				return op
			}
		}
		return store.Discard(at, token)
	})
}

// install puts the results of a load in the local tier, and finishes the flights.
func (j *job) install(loaded *load.Load) {
	for i, f := range j.call.Flights {
		r := loaded.Results[i]
		if r.Keep {
			j.cache.install(f, r.Entry)
		} else if r.Err == nil && !j.alone {
			j.cache.local.Drop(f.Key) // what was there is outdated, with nothing to replace it
		}
		j.cache.flights.Finish(f, flight.Answer{Entry: r.Entry, Err: r.Err, ErrBasis: loaded.ErrBasis, Private: loaded.Private})
	}
}
