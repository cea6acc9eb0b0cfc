package larder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/lease"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/turn"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/work"
)

// A job is flights that run together, and what they have in common. Each
// goroutine has its own copy.
type job[K comparable, V any] struct {
	*Cache[K, V]
	load.Call[K, V]
	ctx     context.Context // for its values only
	session breaker.Session
	kind    work.Kind // of the goroutines that it starts

	// With a quota, each load queues for a place in it, until unwanted is closed.
	quota    turn.Quota
	unwanted <-chan struct{}

	alone      bool // it keeps away from Redis, since another load of its keys was private
	background bool // it is a refresh or an audit
}

// errUnwanted ends a flight that was still queued when its batch was given up.
// Reads that had joined it go again.
var errUnwanted = errors.New("larder: the load is no longer wanted")

// miss takes open flights through the steps that docs/architecture.md numbers. It
// returns after the second, and leaves the rest to goroutines that outlive the caller.
func (j job[K, V]) miss() {
	// 2. Read Redis.
	if !j.alone {
		j.session = j.newSession(j.Required)
	}
	if j.session.Open() && !j.expectsMiss() {
		j.Flights = j.readRedis()
	}

	for rest := j.Flights; len(rest) > 0; {
		part := j
		if part.Flights = rest; !j.Batch {
			part.Flights = rest[:1]
		}
		if rest = rest[len(part.Flights):]; !j.client.work.Start(j.kind, part.leaseAndLoad) {
			j.flights.Fail(part.Flights, ErrClosed)
		}
	}
}

// leaseAndLoad is the rest of a miss, for one key or one batch. It ends a piece of work.
func (j *job[K, V]) leaseAndLoad() {
	for began := time.Now(); len(j.Flights) > 0; {
		// 3. Take a turn. It comes before the lease, so that no process waits for a
		// load that is queued.
		queued, err := time.Now(), error(nil)
		if j.Turn, err = j.takeTurn(); err != nil {
			j.flights.Fail(j.Flights, fmt.Errorf("%w (cache %s)", err, j.name))
			break
		}
		began = began.Add(time.Since(queued))

		// 4. Ask for the leases.
		theirs, asked := []*flight.Flight[K, V](nil), j.node.Clock.Now()
		if j.session.Open() && time.Since(began) < j.opts.LoadTimeout {
			j.Flights, theirs = j.requestLeases()
		}
		switch {
		case len(j.Flights) == 0:
			j.Turn.End()
		case len(theirs) == 0:
			j.load()
			return
		default: // the loader may read one of theirs, so the wait goes on beside it
			j.client.work.Start(work.Part, new(*j).load)
		}
		if j.Flights = theirs; len(theirs) > 0 {
			j.node.Wakes.Wait(theirs[0].Lease.Holder(), asked, lease.PollDelay(time.Since(began)))
			j.session.Refill()
		}
	}
	j.client.work.End()
}

// load takes the last two steps, and keeps the leases alive meanwhile.
func (j *job[K, V]) load() {
	if slices.ContainsFunc(j.Flights, func(f *flight.Flight[K, V]) bool { return f.Lease.Held }) {
		j.RenewEvery = j.node.Store().LeaseTime() / 3
		j.Renew = func() { lease.Renew(j.node.Store(), &j.session, leasesOf(j.Flights)) }
	}
	// 5. Load, and store in Redis. 6. Install locally, and answer.
	j.runLoader(func(loaded load.Load[V]) {
		leftover := j.store(&loaded)
		j.install(&loaded)
		j.node.BestEffort(leftover...)
	})
}

// runLoader is Loader.Run between the hooks. It ends a piece of work once then has
// returned, so that Close does not wait for a loader that hangs.
func (j *job[K, V]) runLoader(then func(load.Load[V])) {
	ctx, endHooks := j.startHooks(context.WithoutCancel(j.ctx))
	j.loader.Run(ctx, j.Call, func(loaded load.Load[V]) {
		defer j.client.work.End()
		j.counts.addLoad(len(j.Flights), loaded.Took, loaded.Err)
		endHooks(loaded.Took, loaded.Err)
		then(loaded)
	})
}

// loadInTx is miss for a caller inside a transaction, whose connection only its own
// goroutine may use.
func (j job[K, V]) loadInTx() {
	size := len(j.Flights)
	if !j.Batch {
		size = 1
	}
	for j.Flights = range slices.Chunk(j.Flights, size) {
		ctx, endHooks := j.startHooks(j.ctx)
		loaded := j.loader.RunInTx(ctx, j.Call)
		j.counts.addLoad(size, loaded.Took, loaded.Err)
		endHooks(loaded.Took, loaded.Err)
		j.install(&loaded)
	}
}

// newSession begins a use of Redis, if this cache may trust what it finds there.
func (c *Cache[K, V]) newSession(bound *view.Bound) breaker.Session {
	if !c.inRedis {
		return breaker.Session{}
	}
	s := c.node.Session()
	if s.Open() && !c.remote.LogSuffices(bound, c.node.Clock.Now(), s.View) {
		return breaker.Session{}
	}
	return s
}

// coldAfter is how many leases in a row make a cache cold.
const coldAfter = 32

// expectsMiss reports whether to leave the look in Redis to the request for the lease.
// That saves a cold cache a round trip. It takes a free turn, or a value that is in
// Redis after all would wait behind loads.
func (j *job[K, V]) expectsMiss() bool {
	return j.leasesInARow.Load() >= coldAfter && len(j.Flights) == 1 && j.quota == nil && j.client.turns.HasFree()
}

// noteLease counts a key for which Redis had nothing and gave the lease. Any other
// answer starts the count again.
func (c *Cache[K, V]) noteLease(granted bool) {
	if n := c.leasesInARow.Load(); granted && n < coldAfter {
		c.leasesInARow.Add(1)
	} else if !granted && n > 0 {
		c.leasesInARow.Store(0)
	}
}

// readRedis finishes the flights that Redis can answer, and returns the others.
func (j *job[K, V]) readRedis() (missed []*flight.Flight[K, V]) {
	ops, from := j.remote.Read(&j.session, j.Flights)
	if ops == nil {
		return j.Flights
	}
	return j.accept(j.Flights, from, func(i int) []byte { return ops[i].Value() })
}

// accept finishes the flights whose value from Redis will do, and returns the others.
func (j *job[K, V]) accept(flights []*flight.Flight[K, V], from store.Role, value func(int) []byte) (missed []*flight.Flight[K, V]) {
	found := make([]*entry.Entry[V], len(flights))
	j.remote.Open(&j.session, flights, from, value, found)
	now := j.node.Clock.Now()
	for i, f := range flights {
		e := found[i]
		if e != nil && now < e.Stale && (f.Replaces == 0 || e.Version > f.Replaces && now < e.Fresh) {
			j.noteLease(false)
			j.local.Install(f.Key, e, f.With(e.Deps), f.View.LastMark)
			j.flights.Finish(f, flight.Answer[V]{Entry: e, From: flight.Redis})
			continue
		}
		if e != nil && j.opts.StaleIfError > 0 {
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
func (j *job[K, V]) takeTurn() (*turn.Turn, error) {
	in := j.quota
	if in != nil {
		select {
		case in <- struct{}{}:
		case <-j.flights.Urgent(j.Flights[0]):
			in = nil
		case <-j.unwanted:
			return nil, errUnwanted
		case <-j.node.Done():
			return nil, ErrClosed
		}
	}
	return j.client.turns.Take(in, j.Depth, j.opts.LoadTimeout)
}

func leasesOf[K comparable, V any](flights []*flight.Flight[K, V]) []*lease.Lease {
	leases := make([]*lease.Lease, len(flights))
	for i, f := range flights {
		leases[i] = &f.Lease
	}
	return leases
}

// requestLeases finishes the flights that now find a value. Of the others, mine
// are to be loaded now, and theirs are being loaded elsewhere.
func (j *job[K, V]) requestLeases() (mine, theirs []*flight.Flight[K, V]) {
	for asking := j.Flights; len(asking) > 0; {
		lease.Request(j.node.Store(), &j.session, leasesOf(asking))
		var found []*flight.Flight[K, V]
		for _, f := range asking {
			switch j.noteLease(f.Lease.Held); f.Lease.Outcome {
			case lease.Load:
				mine = append(mine, f)
			case lease.Wait:
				theirs = append(theirs, f)
			case lease.Found:
				found = append(found, f)
			}
		}
		asking = j.accept(found, store.Primary, func(i int) []byte { return found[i].Lease.Seen })
	}
	return mine, theirs
}

// store ends the leases of a load, and puts in Redis the results that may be kept.
func (j *job[K, V]) store(loaded *load.Load[V]) (leftover []store.Op) {
	return lease.End(j.node.Store(), &j.session, leasesOf(j.Flights), func(i int, token string) store.Op {
		r, at := loaded.Results[i], j.Flights[i].Place
		if r.Err != nil {
			return store.Release(at, token)
		}
		if r.Keep && !r.Entry.Bound.Outlived(loaded.Stamp) {
			if op, ok := j.remote.Fill(&j.Flights[i].Address, token, r, r.Entry.Header(loaded.Stamp, loaded.Took)); ok {
				return op
			}
		}
		return store.Discard(at, token)
	})
}

// install puts the results of a load in the local tier, and finishes the flights.
func (j *job[K, V]) install(loaded *load.Load[V]) {
	for i, f := range j.Flights {
		r := loaded.Results[i]
		if r.Keep {
			j.local.Install(f.Key, r.Entry, f.With(r.Entry.Deps), f.View.LastMark)
		} else if r.Err == nil && !j.alone {
			j.local.Drop(f.Key) // what was there is outdated, with nothing to replace it
		}
		j.flights.Finish(f, flight.Answer[V]{Entry: r.Entry, Err: r.Err, Private: loaded.Private})
	}
}
