package larder

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// refreshWindow is how long refreshes gather for one LoadMany call.
	refreshWindow = 10 * time.Millisecond

	// maxSingleRefreshes bounds those that wait for a turn, one key each. A key that
	// finds no room is tried again by its next read.
	maxSingleRefreshes = 256
)

// refreshQueue holds the background refreshes of one cache.
type refreshQueue[K comparable, V any] struct {
	share share

	mu        sync.Mutex     // protects what follows
	due       map[K]struct{} // gathering, loading, or resting after a failure
	gathering []aging[K, V]
}

type aging[K comparable, V any] struct {
	key   K
	entry *entry[V]
}

// refresh replaces e in the background, unless that is under way.
func (c *Cache[K, V]) refresh(r *request[V], key K, e *entry[V]) {
	if !c.canLoad(r) {
		return
	}
	q, j, room := &c.refreshes, c.newJob(r, true), maxSingleRefreshes
	if j.batch {
		room = maxBatchKeys
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, due := q.due[key]; due || len(q.due) >= room {
		return
	}
	q.due[key] = struct{}{}
	if j.batch {
		if q.gathering = append(q.gathering, aging[K, V]{key, e}); len(q.gathering) > 1 {
			return
		}
	}
	c.refreshInBackground(j, aging[K, V]{key, e})
}

func (c *Cache[K, V]) canLoad(r *request[V]) bool {
	return r.load != nil || c.load != nil || c.opts.LoadMany != nil
}

// inBackground detaches j from the read that set it off.
func (c *Cache[K, V]) inBackground(j job[V]) job[V] {
	j.ctx, j.depth, j.background = context.WithoutCancel(j.ctx), 0, true
	if !j.batch {
		j.share, j.unwanted = c.refreshes.share, c.client.work.closing
	}
	return j
}

func (c *Cache[K, V]) refreshInBackground(j job[V], first aging[K, V]) {
	q := &c.refreshes
	j = c.inBackground(j)
	c.client.work.spawn(false, func() {
		entries := []aging[K, V]{first}
		if j.batch {
			time.Sleep(refreshWindow)
			q.mu.Lock()
			entries, q.gathering = q.gathering, nil
			q.mu.Unlock()
		}
		if !c.reload(j, entries) {
			// Without a rest, each read of a hot key would try a failing source again.
			c.client.rest(min(c.opts.TTL/10, time.Second))
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, old := range entries {
			delete(q.due, old.key)
		}
	})
}

// reload sends entries down the path of a miss, and reports whether all are
// fresh again. A failure leaves an entry and its deadlines as they were.
func (c *Cache[K, V]) reload(j job[V], entries []aging[K, V]) (renewed bool) {
	var flights []*flight[K, V]
	for _, old := range entries {
		if f := c.openRefresh(old); f != nil {
			flights = append(flights, f)
		}
	}
	if len(flights) == 0 {
		return true
	}
	c.fly(j, flights, true)
	renewed = true
	for _, f := range flights {
		if <-c.flights.landing(f); f.err != nil && !errors.Is(f.err, errUnwanted) {
			c.warnRefresh.Do(func() { c.log.Warn("larder: a background refresh failed", "error", f.err) })
		}
		renewed = renewed && f.err == nil && c.node.Clock.Now() < f.entry.fresh
	}
	return renewed
}

// openRefresh returns the flight that replaces old, or nil if none is needed.
func (c *Cache[K, V]) openRefresh(old aging[K, V]) *flight[K, V] {
	at, err := c.addressOf(old.key)
	if err != nil {
		return nil
	}
	f := c.newFlight(old.key, at)
	f.replaces = old.entry.version
	if c.local.entries == nil {
		return f // every read of such a cache boards a flight, and none should wait for this one
	}
	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	if held := c.local.peek(old.key); c.flights.open[old.key] != nil || held != nil && held.version > f.replaces {
		return nil
	}
	c.flights.open[old.key] = f
	return f
}

// rest waits for d, and reports false if the Client starts to close first.
func (c *Client) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.work.closing:
		return false
	}
}
