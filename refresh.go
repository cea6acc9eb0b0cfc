package larder

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/turn"
	"github.com/larder-cache/larder/internal/work"
)

const (
	// refreshWindow is how long refreshes gather for one LoadMany call.
	refreshWindow = 10 * time.Millisecond

	// maxRefreshJobs bounds the loads that wait for a turn. A key that
	// finds no room is tried again by its next read.
	maxRefreshJobs = 256
)

// refreshQueue holds the background refreshes of one cache.
type refreshQueue[K comparable, V any] struct {
	quota turn.Quota
	warn  rate.Sometimes

	mu   sync.Mutex // protects what follows
	jobs int
	due  map[K]struct{} // gathering, loading, or pausing after a failure

	// gathering is by request, since a load runs under the values of one context.
	gathering map[context.Context][]aging[K]
}

// aging names an entry that is due for a refresh.
type aging[K comparable] struct {
	key     K
	version int64
}

// backgroundJob returns a job that is detached from r, and whether it has a loader.
func (r *request[K, V]) backgroundJob() (job[K, V], bool) {
	j := r.newJob(nil)
	j.Depth, j.Required, j.kind, j.background, j.alone = 0, r.loader.Bound, work.Part, true, false
	return j, j.Own != nil || r.loader.One != nil || r.loader.Many != nil
}

// refresh replaces e in the background, unless that is under way.
func (r *request[K, V]) refresh(key K, e *entry.Entry[V]) {
	q := &r.refreshes
	j, canLoad := r.backgroundJob()
	j.Batch, j.quota, j.unwanted = j.Own == nil && r.loader.Many != nil, q.quota, r.client.work.Closing
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, due := q.due[key]; due || len(q.due) >= maxBatchKeys || !canLoad {
		return
	}
	if j.Batch && !reflect.ValueOf(j.ctx).Comparable() {
		j.ctx = &struct{ context.Context }{j.ctx}
	}
	joins := j.Batch && q.gathering[j.ctx] != nil
	if !joins && q.jobs >= maxRefreshJobs {
		return
	}
	q.due[key] = struct{}{}
	first := aging[K]{key, e.Version}
	if j.Batch {
		if q.gathering[j.ctx] = append(q.gathering[j.ctx], first); joins {
			return
		}
	}
	q.jobs++
	own := j
	r.client.work.Go(work.Fresh, func() { own.refresh(first) })
}

func (j job[K, V]) refresh(first aging[K]) {
	q, entries := &j.refreshes, []aging[K]{first}
	if j.Batch {
		time.Sleep(refreshWindow)
		q.mu.Lock()
		entries = q.gathering[j.ctx]
		delete(q.gathering, j.ctx)
		q.mu.Unlock()
	}
	if !j.reload(entries) {
		// Without a pause, each read of a hot key would try a failing source again.
		j.client.work.Sleep(min(j.opts.TTL/10, time.Second))
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs--
	for _, old := range entries {
		delete(q.due, old.key)
	}
}

// reload sends entries down the path of a miss, and reports whether all are
// fresh again. A failure leaves an entry and its deadlines as they were.
func (j job[K, V]) reload(entries []aging[K]) (renewed bool) {
	for _, old := range entries {
		if f := j.openRefresh(old); f != nil {
			j.Flights = append(j.Flights, f)
		}
	}
	if renewed = true; len(j.Flights) > 0 {
		j.miss()
	}
	for _, f := range j.Flights {
		if <-j.flights.Done(f); f.Answer.Err != nil && !errors.Is(f.Answer.Err, errUnwanted) {
			j.refreshes.warn.Do(func() { j.loader.Log.Warn("larder: a background refresh failed", "error", f.Answer.Err) })
		}
		renewed = renewed && f.Answer.Err == nil && j.node.Clock.Now() < f.Answer.Entry.Fresh
	}
	return renewed
}

// openRefresh returns the flight that replaces old, or nil if none is needed.
func (j *job[K, V]) openRefresh(old aging[K]) *flight.Flight[K, V] {
	at, err := j.addressOf(old.key)
	if err != nil {
		return nil
	}
	f := flight.New[K, V](old.key, at, j.Required, j.node.Clock.Now())
	if f.Replaces = old.version; !j.hasLocal {
		return f // every read of such a cache joins a flight, and none should wait for this one
	}
	return j.flights.Choose(old.key, func(current *flight.Flight[K, V]) *flight.Flight[K, V] {
		if held := j.local.Peek(old.key); current != nil || held != nil && held.Version > old.version {
			return nil
		}
		return f
	})
}
