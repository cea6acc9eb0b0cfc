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
type refreshQueue struct {
	quota flight.Quota
	warn  rate.Sometimes

	mu   sync.Mutex // protects what follows
	jobs int
	due  map[uint64]struct{} // the hashes of keys that are gathering, loading, or pausing after a failure

	// gathering is by request, since a load runs under the values of one context.
	gathering map[context.Context][]aging
}

func newRefreshQueue(turns *flight.TurnPool) refreshQueue {
	return refreshQueue{quota: turns.NewQuota(), warn: rate.Sometimes{Interval: time.Minute}, due: map[uint64]struct{}{}, gathering: map[context.Context][]aging{}}
}

// aging names an entry that is due for a refresh.
type aging struct {
	key     entry.Key
	version int64
}

// backgroundJob returns a job that is detached from r, and whether it has a loader.
func (r *request) backgroundJob() (job, bool) {
	j := r.newJob(nil)
	j.call.Depth, j.call.Required, j.kind, j.background, j.alone = 0, r.cache.loader.Bound, work.Part, true, false
	return j, j.call.Own != nil || r.cache.loader.User.One != nil || r.cache.loader.User.Many != nil
}

// refresh replaces e in the background, unless that is under way.
func (r *request) refresh(key entry.Key, e *entry.Entry) {
	if r.ownLoader != nil && r.cache.opts.Stale == 0 {
		return // it may use memory that is its caller's, and no option asks for it to run later
	}
	q := &r.cache.refreshes
	j, canLoad := r.backgroundJob()
	j.call.Batch, j.quota, j.unwanted = j.call.Own == nil && r.cache.loader.User.Many != nil, q.quota, r.cache.client.work.Closing
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, due := q.due[key.Hash]; due || len(q.due) >= maxBatchKeys || !canLoad {
		return
	}
	if j.call.Batch && !reflect.ValueOf(j.ctx).Comparable() {
		j.ctx = &struct{ context.Context }{j.ctx}
	}
	joins := j.call.Batch && q.gathering[j.ctx] != nil
	if !joins && q.jobs >= maxRefreshJobs {
		return
	}
	q.due[key.Hash] = struct{}{}
	first := aging{key, e.Version}
	if j.call.Batch {
		q.gathering[j.ctx] = append(q.gathering[j.ctx], first)
	}
	if joins {
		return
	}
	q.jobs++
	own := j
	r.cache.client.work.Go(work.Fresh, func() { own.refresh(first) })
}

func (j job) refresh(first aging) {
	q, entries := &j.cache.refreshes, []aging{first}
	if j.call.Batch {
		time.Sleep(refreshWindow)
		q.mu.Lock()
		entries = q.gathering[j.ctx]
		delete(q.gathering, j.ctx)
		q.mu.Unlock()
	}
	if !j.reload(entries) {
		// Without a pause, each read of a hot key would try a failing source again.
		j.cache.client.work.Sleep(min(j.cache.opts.TTL/10, time.Second))
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs--
	for _, old := range entries {
		delete(q.due, old.key.Hash)
	}
}

// reload sends entries down the path of a miss, and reports whether all are
// fresh again. A failure leaves an entry and its deadlines as they were.
func (j job) reload(entries []aging) (renewed bool) {
	for _, old := range entries {
		if f := j.openRefresh(old); f != nil {
			j.call.Flights = append(j.call.Flights, f)
		}
	}
	renewed = true
	if len(j.call.Flights) > 0 {
		j.miss(context.Background())
	}
	for _, f := range j.call.Flights {
		<-j.cache.flights.Done(f)
		if f.Answer.Err != nil && !errors.Is(f.Answer.Err, errUnwanted) {
			j.cache.refreshes.warn.Do(func() { j.cache.loader.Log.Warn("larder: a background refresh failed", "error", f.Answer.Err) })
		}
		renewed = renewed && f.Answer.Err == nil && j.cache.now() < f.Answer.Entry.Fresh
	}
	return renewed
}

// openRefresh returns the flight that replaces old, or nil if none is needed.
func (j *job) openRefresh(old aging) *flight.Flight {
	at, err := j.cache.addressOf(old.key)
	if err != nil {
		return nil
	}
	f := flight.New(old.key, at, j.call.Required, j.cache.now())
	f.Replaces = old.version
	if !j.cache.hasLocal {
		return f // every read of such a cache joins a flight, and none should wait for this one
	}
	return j.cache.flights.Choose(&at, func(current *flight.Flight) *flight.Flight {
		if held := j.cache.local.Peek(old.key); current != nil || held != nil && held.Version > old.version {
			return nil
		}
		return f
	})
}
