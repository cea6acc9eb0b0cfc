package larder

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/store"
)

func (c *Cache[K, V]) resolveInBackground(j job[V], flights []*flight[K, V], underWay bool) {
	if !c.client.work.spawn(underWay, func() { c.resolve(j, flights) }) {
		c.fail(flights, ErrClosed)
	}
}

// resolve lands flights that missed: it loads those whose lease it gets, and
// polls for those that another process is loading.
func (c *Cache[K, V]) resolve(j job[V], flights []*flight[K, V]) {
	began := time.Now()
	for {
		// The turn comes first, so that no process waits on a load that is queued.
		queued := time.Now()
		turn, err := c.awaitTurn(&j, flights[0])
		if err != nil {
			c.fail(flights, fmt.Errorf("%w (cache %s)", err, c.name))
			return
		}
		began = began.Add(time.Since(queued))

		mine, theirs := flights, []*flight[K, V](nil)
		if j.session.Open() && time.Since(began) < c.opts.LoadTimeout {
			mine, theirs = c.lease(&j.session, flights)
		}
		switch {
		case len(mine) == 0:
			turn.end()
		case len(theirs) == 0:
			c.runLoad(j, mine, turn)
		default: // the loader may read one of theirs, so polling goes on beside it
			own := j
			c.client.work.spawn(true, func() { c.runLoad(own, mine, turn) })
		}
		if flights = theirs; len(flights) == 0 {
			return
		}
		time.Sleep(c.pollDelay(time.Since(began)))
		j.session.Refill()
	}
}

// errUnwanted ends a flight that was still queued when its batch was given up.
// Reads that had joined it go again.
var errUnwanted = errors.New("larder: the load is no longer wanted")

// awaitTurn queues f for a place in j's share, if it has one, and then for a turn.
func (c *Cache[K, V]) awaitTurn(j *job[V], f *flight[K, V]) (*turn, error) {
	in := j.share
	if in != nil {
		select {
		case in <- struct{}{}:
		case <-c.flights.urgency(f):
			in = nil
		case <-j.unwanted:
			return nil, errUnwanted
		case <-c.node.Done():
			return nil, ErrClosed
		}
	}
	return c.client.awaitTurn(in, j.depth > 0, c.opts.LoadTimeout)
}

// maxHolders is how many loads by other processes a flight waits for. If they
// leave no value, as for a key that is not found, a busy process could take the
// lease again and again between two polls.
const maxHolders = 2

// waitsFor reports whether f should wait for this holder of its lease.
func (f *flight[K, V]) waitsFor(holder int64) bool {
	if f.holders == 0 || holder != f.holder {
		f.holder, f.holders = holder, f.holders+1
	}
	return f.holders <= maxHolders
}

// lease asks for the flights' leases, which takes a second look at each entry.
// It lands those that find a value. Of the others, mine are to be loaded now,
// with or without the lease, and theirs are being loaded elsewhere.
func (c *Cache[K, V]) lease(s *node.Session, flights []*flight[K, V]) (mine, theirs []*flight[K, V]) {
	token := store.NewToken()
	for len(flights) > 0 {
		ops := make([]store.Op, len(flights))
		for i, f := range flights {
			f.token, ops[i] = token, c.node.Store().Lease(f.place, token, f.rejected)
		}
		if !s.Do(ops...) {
			return append(mine, flights...), theirs
		}
		var again []*flight[K, V]
		for i, f := range flights {
			if f.leased = ops[i].Grant() == store.Granted; !f.leased {
				f.token = ""
			}
			switch grant := ops[i].Grant(); {
			case grant == store.HeldByLoader && f.waitsFor(ops[i].Holder()):
				theirs = append(theirs, f)
			case grant != store.NewValue || ops[i].Err() != nil:
				mine = append(mine, f)
			case !c.offer(f, ops[i].Value(), s.View, false):
				again = append(again, f)
			}
		}
		flights = again
	}
	return mine, theirs
}

// pollDelay grows with the wait, so that a long load costs few polls and a short
// one little delay.
func (c *Cache[K, V]) pollDelay(waited time.Duration) time.Duration {
	shortest := 10 * time.Millisecond
	if loads := c.counts.loads.Load(); loads > 0 {
		shortest = min(max(time.Duration(c.counts.loadTime.Load()/loads), time.Millisecond), shortest)
	}
	delay := min(max(waited*3/4, shortest), 100*time.Millisecond)
	return delay*3/4 + rand.N(delay/2)
}

// renew extends the leases of a load under way.
func (c *Cache[K, V]) renew(s *node.Session, flights []*flight[K, V]) {
	var ops []store.Op
	for _, f := range flights {
		if f.leased {
			ops = append(ops, c.node.Store().Renew(f.place, f.token))
		}
	}
	s.Refill()
	s.Do(ops...)
}

// settle ends the leases of a load, storing the results that can be. It returns
// the releases still to be made, which no reader should wait for.
func (c *Cache[K, V]) settle(s *node.Session, flights []*flight[K, V], l *load[V]) (leftover []store.Op) {
	var (
		ops     []store.Op
		holders []*flight[K, V]
	)
	for i, f := range flights {
		switch {
		case f.leased:
			ops, holders = append(ops, c.settlement(f, l.results[i], l)), append(holders, f)
		case f.token != "": // the answer to its request was lost
			leftover = append(leftover, store.Release(f.place, f.token, false))
		}
	}
	answered := len(ops) > 0 && c.node.View().Usable(c.node.Clock.Now()) && s.Do(ops...)
	for i, f := range holders {
		if !answered || ops[i].Err() != nil {
			leftover = append(leftover, store.Release(f.place, f.token, false))
		}
	}
	return leftover
}

func (c *Cache[K, V]) settlement(f *flight[K, V], r result[V], l *load[V]) store.Op {
	if r.keep {
		h := r.entry.header(l.stamp, l.took)
		h.Scoped = c.scoped.Load()
		if op, ok := c.fill(f.place, f.token, r, h); ok {
			return op
		}
	}
	return store.Release(f.place, f.token, r.err == nil)
}
