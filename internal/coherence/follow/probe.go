package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A probeRound is a probe that has not begun, shared by all who wait for one.
type probeRound struct {
	done chan struct{}
	err  error
}

func newProbeRound() *probeRound { return &probeRound{done: make(chan struct{})} }

// Sync returns once every invalidation acknowledged before the call has a mark.
func (f *Follower) Sync(ctx context.Context) error {
	if f.state.Life.Err() != nil {
		return view.ErrClosed
	}
	if f.store == nil {
		return f.state.View().Failure
	}
	f.mu.Lock()
	round := f.next
	f.mu.Unlock()
	f.breaker.AskForProbe()
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return ctx.Err()
	case <-f.state.Life.Done():
		return view.ErrClosed
	}
}

// Probe runs until the client closes. It alone advances SyncedAt, changes the
// epoch or skips a gap.
func (f *Follower) Probe() {
	timer := time.NewTimer(f.state.MaxLag() / 4)
	defer timer.Stop()
	for {
		select {
		case <-f.state.Life.Done():
			return
		case <-f.breaker.ProbeNow:
		case <-timer.C:
		}
		timer.Reset(f.interval())

		f.mu.Lock()
		round := f.next
		f.next = newProbeRound()
		f.mu.Unlock()

		if round.err = f.store.Explain(f.probe()); f.state.Life.Err() != nil {
			return
		}
		if round.err != nil {
			f.fail(round.err)
		}
		close(round.done)
		if v := f.state.View(); v.Failure != nil || v.Tripped != 0 || f.store.Topology().Unhealthy() > 0 {
			timer.Reset(min(RetryInterval, f.state.MaxLag()/4))
		}
	}
}

// interval returns the time from one probe to the next. Two in a MaxLag are enough
// if they are quick, and no watermark has to come through them as well.
func (f *Follower) interval() time.Duration {
	if maxLag := f.state.MaxLag(); maxLag >= time.Second && f.roundTrip < maxLag/50 && !f.state.HasSources() {
		return maxLag / 2
	}
	return f.state.MaxLag() / 4
}

// noteContact tells the epochs of an error that may be a failover's.
func (f *Follower) noteContact(err error) {
	if !store.IsRefusal(err) {
		f.epochs.lostContact.Store(true)
	}
}

func (f *Follower) fail(err error) {
	f.noteContact(err)
	f.breaker.Count(err)
	if f.state.Update(func(v *view.View) { v.Failure = err }); !f.outageLogged && f.outageLines.Allow() {
		f.outageLogged = true
		f.state.Logger().Warn("larder: Redis is unavailable; reads go to the loaders", "error", err)
	}
}

// probe proves that the process has applied the whole log, starting a new epoch
// if the old one may have lost a write.
func (f *Follower) probe() error {
	var cause error
	for range 6 {
		before, sent := f.state.View(), f.state.Clock.Now()
		head, err := f.store.Head(f.state.Life)
		if err != nil {
			return err
		}
		roundTrip := f.state.Clock.Now().Sub(sent)
		for _, cache := range head.Rekeyed {
			f.state.Logger().Warn("larder: this cache's ids have another number of parts than in a process before it, so neither's "+
				"invalidations of keys reach the other; until one of them has gone, invalidate by tag or Clear", "cache", cache)
		}

		if cause = f.epochs.Check(before, head); cause == nil {
			cause = f.catchUp(head)
		} else if errors.Is(cause, ErrLostRecords) {
			cause = f.resendAfter(head.Pos, head)
		}
		if cause == nil && f.epochs.KeepAcrossFailover {
			cause = f.resendOwn(before.Ahead)
		}
		if errors.Is(cause, ErrAppended) {
			continue
		}
		if broken, ok := errors.AsType[Broken](cause); ok {
			if err := f.epochs.Rotate(head, broken); err != nil {
				return err
			}
			continue
		}
		if cause != nil {
			return cause
		}

		f.epochs.Confirm()
		f.roundTrip = f.state.Clock.Now().Sub(sent)
		f.state.Update(func(v *view.View) {
			v.SyncedAt, v.Offset, v.Failure = sent, head.Time*1000-int64(sent), nil
			for name, micros := range head.Watermarks {
				if micros != 0 && micros <= head.Time {
					v.ChangeSource(name, func(s *view.Source) { s.Logged = max(s.Logged, v.LocalTime(micros)) })
				}
			}
			if head.SecretKnown {
				v.HiddenIDs = head.Secret != ""
			}
			if v.Tripped < sent && roundTrip < f.store.Timeout() {
				v.Tripped = 0
			}
		})
		if f.outageLogged {
			f.outageLogged = false
			f.state.Logger().Info("larder: Redis is back")
		}
		if roundTrip >= f.store.Timeout() && before.Tripped != 0 {
			f.breaker.Warn(breaker.KeptAway, "round_trip", roundTrip)
		}
		return nil
	}
	return fmt.Errorf("no epoch lasts: %w (behind a proxy that hides several servers, set Config.KeepAcrossFailover)", cause)
}
