// Package follow applies the invalidation log to a process's marks, and proves at
// intervals that it has applied all of it.
package follow

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

const (
	// RetryInterval is how often a Redis that has failed is tried again.
	RetryInterval = 100 * time.Millisecond

	tailWait = 5 * time.Second

	// While the log is busy, a reader pauses this long for each Ref that it got, so that
	// the next read brings more. Below 2,000 Refs a second the pauses die away.
	pausePerRef, maxPause = 500 * time.Microsecond, 40 * time.Millisecond
)

// A Follower is safe for concurrent use.
type Follower struct {
	Resets    atomic.Int64 // times that every local entry was dropped
	LastReset atomic.Pointer[breaker.Event]
	Delay     atomic.Int64 // from append to mark, for the last record followed

	state   *view.State
	store   *store.Store // nil without Redis
	breaker *breaker.Breaker
	epochs  *EpochKeeper

	mu   sync.Mutex // protects next
	next *probeRound

	reading sync.Mutex // held to read a page, so that Tail and Probe do not both fetch it
	memory  memory

	// These belong to Probe.
	outageLines  *rate.Limiter
	outageLogged bool
	roundTrip    time.Duration
}

// New returns a Follower. With Redis, run its Probe and Tail.
func New(epochs *EpochKeeper, b *breaker.Breaker) *Follower {
	f := &Follower{state: epochs.State, store: epochs.Store, breaker: b, epochs: epochs, next: newProbeRound()}
	f.outageLines = rate.NewLimiter(rate.Every(30*time.Second), 2)
	return f
}

// Tail applies records as they are appended, until the client closes. It makes
// invalidations quick; the bound rests on Probe alone.
func (f *Follower) Tail() {
	for f.state.Life.Err() == nil {
		v := f.state.View()
		if v.SyncedAt == 0 || v.Failure != nil {
			select {
			case <-v.Changed:
			case <-f.state.Life.Done():
			}
			continue
		}
		records, err := f.store.Tail(f.state.Life, v.Pos, tailWait)
		chained := err == nil && f.applyLive(records)
		if chained && len(records) == store.TailCount { // more may be waiting
			chained, err = f.pollWhileBusy(0)
		} else if crowd := crowding(records); chained && crowd > 0 {
			chained, err = f.pollWhileBusy(crowd)
		}
		if err != nil {
			f.noteContact(err)
			f.breaker.NoteError(err, f.state.Clock.Now())
		}
		if err != nil || !chained && (f.Sync(f.state.Life) != nil || f.state.View().Pos == v.Pos) {
			clock.Sleep(f.state.Life, RetryInterval)
		}
	}
}

// crowding counts the Refs of records, but for one, that came on the heels of others.
// Records alone would not show a busy log: readers that wake for each one slow the
// writers down, whose calls then gather in few records.
func crowding(records []store.Record) (refs int) {
	for _, r := range records {
		if r.Pos-r.Prev < maxPause.Microseconds() {
			refs += len(r.Refs)
		}
	}
	return max(refs-1, 0)
}

// pollWhileBusy reads pages, with pauses, for as long as each is crowded.
func (f *Follower) pollWhileBusy(crowd int) (chained bool, err error) {
	for {
		clock.Sleep(f.state.Life, min(time.Duration(crowd)*pausePerRef, maxPause, f.state.MaxLag()/10))
		f.reading.Lock()
		before := f.state.View().Pos
		records, head, err := f.store.Page(f.state.Life, before)
		chained = err == nil && f.applyLive(records)
		f.reading.Unlock()
		if crowd = crowding(records); chained && len(records) > 0 && f.state.View().Pos < head {
			crowd = 0 // there is more to read already
		} else if !chained || crowd == 0 {
			return chained, err
		}
	}
}

// applyLive is Apply for records that have just been appended.
func (f *Follower) applyLive(records []store.Record) bool {
	if len(records) == 0 {
		return true
	}
	_, chained := f.Apply(records)
	if chained {
		f.Delay.Store(int64(max(f.state.Clock.Now().Sub(f.state.View().LocalTime(records[len(records)-1].Pos)), 0)))
	}
	return chained
}

// ApplyAhead marks a record of this process that does not follow the last one
// applied. It reports false if the record is of another epoch.
func (f *Follower) ApplyAhead(own store.Record) (ok bool) {
	f.state.Update(func(v *view.View) {
		if ok = v.Epoch == own.Epoch; ok && own.Pos > v.Pos {
			if f.state.Mark(v, own.Refs, own.Pos); f.epochs.KeepAcrossFailover {
				f.memory.sent = append(f.memory.sent, own)
			}
		}
	})
	return ok
}

// Apply marks what records name, for as long as each follows the last one
// applied. It returns the first that does not.
func (f *Follower) Apply(records []store.Record) (stray store.Record, chained bool) {
	chained, foreign := true, false
	f.state.Update(func(v *view.View) {
		for _, r := range records {
			if r.Epoch == v.Epoch && r.Pos <= v.Pos {
				continue
			}
			if r.Epoch != v.Epoch || r.Prev != v.Pos {
				stray, chained = r, false
				return
			}
			f.state.Mark(v, r.Refs, r.Pos)
			if v.Pos, foreign = r.Pos, foreign || r.Foreign; f.epochs.KeepAcrossFailover {
				f.memory.add(r)
			}
		}
	})
	if foreign {
		f.breaker.Warn("larder: an invalidation was written with another IDSecret or format, so it cleared every cache")
	}
	return stray, chained
}
