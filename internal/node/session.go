package node

import (
	"context"
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/store"
)

// A Session is one miss's use of Redis. All its calls share one Timeout, and the
// first failure ends it, so Redis can delay a read by no more than that.
//
// A Session is not safe for concurrent use; copy it to split the work.
type Session struct {
	// View is what the process knew when the Session began.
	View *View

	n    *Node
	left time.Duration
	open bool
}

// Session begins a Session, which is not Open if Redis should be left alone.
// After a pause or a first failure it waits for the probe that decides; all
// callers together wait one Timeout for that.
func (n *Node) Session() Session {
	s := Session{View: n.View(), n: n, left: n.cfg.Timeout}
	if n.cfg.Store == nil {
		return s
	}
	start := n.Clock.Now()
	if s.open = s.View.Usable(start); s.open || s.View.settled() {
		return s
	}
	patience := n.doubt(start).waitUntil.Sub(start)
	if patience <= 0 {
		return s
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for !s.open && !s.View.settled() {
		select {
		case <-s.View.changed:
		case <-timer.C:
			return s
		}
		s.View = n.View()
		s.open = s.View.Usable(start)
	}
	s.left -= n.Clock.Now().Sub(start)
	return s
}

// settled reports whether waiting for a probe would be of no use.
func (v *View) settled() bool { return v.failure != nil || v.pending || v.closed }

// doubt keeps readers away from Redis until a probe sent from now on is
// answered in time. They wait for that until one Timeout after since, when the
// trouble began, so a call that timed out is not followed by a second wait.
func (n *Node) doubt(since clock.Time) *View {
	if v := n.View(); v.doubted != 0 {
		return v
	}
	defer signal(n.probeNow)
	return n.update(func(v *View) {
		if v.doubted == 0 {
			v.doubted, v.waitUntil = n.Clock.Now(), since.Add(n.cfg.Timeout)
		}
	})
}

// noteError acts on the failure of a call that was made at since.
func (n *Node) noteError(err error, since clock.Time) {
	if n.ctx.Err() != nil {
		return
	}
	n.redisErrors.Add(1)
	if !store.IsRefusal(err) {
		n.doubt(since)
	}
	if explained := n.cfg.Store.Explain(err); store.IsRefusal(err) || !errors.Is(err, explained) {
		n.warnRefusal.Do(func() { n.cfg.Logger.Warn("larder: Redis refused a command", "error", explained) })
	}
}

// Open reports whether the Session may still use Redis. Another's failure counts
// too, or loads that are queued would each wait for a timeout of their own.
func (s *Session) Open() bool {
	if !s.open || s.left <= 0 {
		return false
	}
	v := s.n.View()
	return v.doubted == 0 && v.failure == nil
}

// End stops the Session from using Redis.
func (s *Session) End() { s.open = false }

// Refill gives an open Session a whole Timeout again, for calls that poll or
// renew. It ends the Session if Redis has gone out of use meanwhile.
func (s *Session) Refill() {
	v := s.n.View()
	s.left, s.open = s.n.cfg.Timeout, s.open && v.Usable(s.n.Clock.Now())
	if v.Epoch != s.View.Epoch {
		s.View = v
	}
}

// Do runs ops on the primary, and reports whether their outcomes may be read.
func (s *Session) Do(ops ...store.Op) bool {
	if !s.Open() {
		return false
	}
	if err := s.run(false, ops); err != nil {
		s.open = false
		s.n.noteError(err, s.n.Clock.Now().Add(s.left-s.n.cfg.Timeout))
		return false
	}
	return true
}

// replicaRest is how long replicas are left alone after one has failed.
const replicaRest = 5 * time.Second

// DoOnReplicas is Do for reads that a replica may answer. If it fails, the
// primary can still be asked.
func (s *Session) DoOnReplicas(ops ...store.Op) bool {
	if !s.Open() || !s.n.cfg.Store.HasReplicas() || int64(s.n.Clock.Now()) < s.n.replicasBack.Load() {
		return false
	}
	if err := s.run(true, ops); err != nil {
		s.n.redisErrors.Add(1)
		s.n.replicasBack.Store(int64(s.n.Clock.Now().Add(replicaRest)))
		return false
	}
	return true
}

func (s *Session) run(onReplicas bool, ops []store.Op) error {
	if len(ops) == 0 {
		return nil
	}
	start := s.n.Clock.Now()
	err := s.n.cfg.Store.Do(s.left, onReplicas, ops)
	s.left -= s.n.Clock.Now().Sub(start) / time.Duration(store.RoundTrips(len(ops)))
	if err != nil {
		return err
	}
	for _, op := range ops {
		if err := op.Err(); err != nil {
			s.n.noteError(err, start)
		}
	}
	return nil
}

// Tidy runs ops that no one waits for and that do no harm if they are lost.
func (n *Node) Tidy(ops ...store.Op) {
	if v := n.View(); len(ops) > 0 && v.failure == nil && !v.closed {
		_ = n.cfg.Store.Do(n.cfg.Timeout, false, ops) // what they release expires anyway
	}
}

var errBypassed = errors.New("the client is not using Redis just now")

// Consult runs read, which must obey its context, within the limits of a Session.
// It is for what a reader needs from Redis beside entries.
func (n *Node) Consult(ctx context.Context, read func(context.Context) error) error {
	began, s := n.Clock.Now(), n.Session()
	if !s.Open() {
		return errBypassed
	}
	limited, cancel := context.WithTimeout(ctx, s.left)
	defer cancel()
	err := read(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		n.noteError(err, began)
	}
	return err
}

// Outage returns why the last probe failed, or nil.
func (n *Node) Outage() error { return n.View().failure }
