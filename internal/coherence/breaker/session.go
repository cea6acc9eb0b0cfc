package breaker

import (
	"context"
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// replicaRest is how long replicas are left alone after one has failed.
const replicaRest = 5 * time.Second

// A Session is one miss's use of Redis. Its first failure ends it, so a silent
// Redis delays a read by one Timeout. Calls that are answered do not count.
//
// The zero Session is not Open. A Session is not safe for concurrent use; copy it
// to split the work.
type Session struct {
	View *view.View // what the process knew when the Session began

	// If Caller is set, a call returns when it ends. The Session is then Abandoned, and no longer Open.
	Caller    context.Context
	Abandoned bool

	b    *Breaker
	left time.Duration
	open bool
}

// Session begins a Session, which is not Open if Redis should be left alone.
// After a pause or a first failure it waits for the probe that decides; all
// callers together wait one Timeout for that.
func (b *Breaker) Session() Session {
	s := Session{View: b.state.View(), b: b, left: b.timeout}
	if b.store == nil {
		return s
	}
	start := b.state.Clock.Now()
	probeMayHelp := func() bool {
		s.open = s.View.Usable(start)
		return !s.open && s.View.Failure == nil && !s.View.Pending && !s.View.Closed
	}
	if !probeMayHelp() {
		return s
	}
	patience := b.trip(start).WaitUntil.Sub(start)
	if patience <= 0 {
		return s
	}
	for timeout := time.After(patience); probeMayHelp(); s.View = b.state.View() {
		select {
		case <-s.View.Changed:
		case <-timeout:
			b.Warn(KeptAway, "cause", "the process has not caught up with the invalidation log")
			return s
		}
	}
	return s
}

// Open reports whether the Session may still use Redis. Another's failure counts
// too, or loads that are queued would each wait for a timeout of their own.
func (s *Session) Open() bool {
	if !s.open || s.left <= 0 {
		return false
	}
	v := s.b.state.View()
	return v.Tripped == 0 && v.Failure == nil
}

// Refill prepares a Session for more calls after a pause. It ends the Session if Redis has gone out of use meanwhile.
func (s *Session) Refill() {
	v := s.b.state.View()
	s.left, s.open = s.b.timeout, s.open && v.Usable(s.b.state.Clock.Now())
	if v.Epoch != s.View.Epoch {
		s.View = v
	}
}

// Do runs ops on the primary, and reports whether their outcomes may be read.
func (s *Session) Do(ops ...store.Op) bool {
	if !s.Open() {
		return false
	}
	if err := s.run(store.Primary, ops); err != nil && !s.Abandoned {
		s.open = false
		s.b.NoteError(err, s.b.state.Clock.Now().Add(s.left-s.b.timeout))
	}
	return s.open
}

// DoOnReplicas is Do for reads that a replica may answer. If it fails, the
// primary can still be asked.
func (s *Session) DoOnReplicas(ops ...store.Op) bool {
	if !s.Open() || int64(s.b.state.Clock.Now()) < s.b.replicasBack.Load() {
		return false
	}
	err := s.run(store.Replica, ops)
	if err != nil && !s.Abandoned {
		s.b.Errors.Add(1)
		s.b.replicasBack.Store(int64(s.b.state.Clock.Now().Add(replicaRest)))
	}
	return err == nil
}

func (s *Session) run(on store.Role, ops []store.Op) error {
	start, caller := s.b.state.Clock.Now(), s.Caller
	if caller == nil {
		caller = context.Background()
	}
	if err := s.b.store.Do(caller, s.left, on, ops); err != nil {
		if errors.Is(err, store.ErrAbandoned) {
			s.Abandoned, s.open = true, false
		}
		s.left -= s.b.state.Clock.Now().Sub(start)
		return err
	}
	for _, op := range ops {
		if failure, first := op.ShardError(); first {
			s.b.NoteShard(failure.Addr, failure)
			s.b.AskForProbe()
		} else if refusal := op.Err(); refusal != nil && !op.Unanswered() {
			s.b.NoteError(refusal, start)
		}
	}
	return nil
}

// DoOne is Do for one op, and also reports false if that failed.
func (s *Session) DoOne(op store.Op) bool {
	ops := []store.Op{op}
	return s.Do(ops...) && ops[0].Err() == nil
}

// Usable reports whether the process may store entries just now.
func (s *Session) Usable() bool { return s.b.state.View().Usable(s.b.state.Clock.Now()) }
