// Package breaker decides whether readers may use Redis, and limits what a
// failing one can cost them.
package breaker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// An Event is something that went wrong, for status reports.
type Event struct {
	Err error
	At  clock.Time
}

// A Breaker is safe for concurrent use.
type Breaker struct {
	Errors      atomic.Int64 // calls to Redis that failed
	LastRefusal atomic.Pointer[Event]
	ProbeNow    chan struct{} // asks the follower for a probe; it has room for one

	state        *view.State
	store        *store.Store // nil without Redis
	timeout      time.Duration
	replicasBack atomic.Int64 // a clock.Time
	logged       sync.Map     // of *rate.Sometimes, by message
}

// New returns a Breaker that lets readers through once a probe has succeeded.
func New(state *view.State, s *store.Store, timeout time.Duration) *Breaker {
	return &Breaker{
		ProbeNow: make(chan struct{}, 1), state: state, store: s, timeout: timeout,
	}
}

// KeptAway is the message for a Redis that is there, but too slow.
const KeptAway = "larder: Redis did not answer within Config.Timeout; misses go to the loaders until it does"

// Warn logs a constant message, at most once a minute.
func (b *Breaker) Warn(message string, args ...any) {
	limit, ok := b.logged.Load(message)
	if !ok {
		limit, _ = b.logged.LoadOrStore(message, &rate.Sometimes{Interval: time.Minute})
	}
	limit.(*rate.Sometimes).Do(func() { b.state.Logger().Warn(message, args...) })
}

// NoteShard reports the failure of a shard that does not hold the log.
func (b *Breaker) NoteShard(addr string, err error) {
	b.Count(err)
	b.Warn("larder: a shard of Redis does not answer; misses of its keys go to the loaders", "shard", addr, "error", err)
}

// AskForProbe has the follower probe Redis soon.
func (b *Breaker) AskForProbe() {
	select {
	case b.ProbeNow <- struct{}{}:
	default:
	}
}

// trip keeps readers away from Redis until a probe sent from now on is answered
// in time. They wait for that until one Timeout after since, when the trouble
// began, so a call that timed out is not followed by a second wait.
func (b *Breaker) trip(since clock.Time) *view.View {
	if v := b.state.View(); v.Tripped != 0 {
		return v
	}
	defer b.AskForProbe()
	return b.state.Update(func(v *view.View) {
		if v.Tripped == 0 {
			v.Tripped, v.WaitUntil = b.state.Clock.Now(), since.Add(b.timeout)
		}
	})
}

// Count counts a call that failed.
func (b *Breaker) Count(err error) {
	if b.Errors.Add(1); store.IsRefusal(err) {
		b.LastRefusal.Store(&Event{err, b.state.Clock.Now()})
	}
}

// NoteError acts on the failure of a call that was made at since.
func (b *Breaker) NoteError(err error, since clock.Time) {
	if b.state.Life.Err() != nil {
		return
	}
	if b.Count(err); !store.IsRefusal(err) {
		b.trip(since)
		if !b.state.View().Closed && b.state.View().Failure == nil {
			b.Warn(KeptAway, "cause", err)
		}
	}
	if explained := b.store.Explain(err); store.IsRefusal(err) || !errors.Is(err, explained) {
		b.Warn("larder: Redis refused a command", "error", explained)
	}
}

// BestEffort runs ops that no one waits for and that do no harm if they are lost.
func (b *Breaker) BestEffort(ops ...store.Op) {
	if v := b.state.View(); len(ops) > 0 && v.Failure == nil && !v.Closed {
		_ = b.store.Do(context.Background(), b.timeout, store.Primary, ops) // what they release expires anyway
	}
}

// Consult runs read, which must obey its context, within the limits of a Session.
// It is for what a reader needs from Redis beside entries.
func (b *Breaker) Consult(ctx context.Context, read func(context.Context) error) error {
	began, s := b.state.Clock.Now(), b.Session()
	if !s.Open() {
		return errors.New("the client is not using Redis just now")
	}
	limited, cancel := context.WithTimeout(ctx, s.left)
	defer cancel()
	err := read(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		b.NoteError(err, began)
	}
	return err
}
