package pgfollow

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// writeWait limits an own write's wait.
const writeWait = 250 * time.Millisecond

var errDisconnected = errors.New("there is no connection to PostgreSQL")

// An exchange is one request, which concurrent callers share, and its answer.
type exchange struct {
	request request
	began   clock.Time
	done    chan struct{}
	answer  *answer // nil if the request must be sent again
}

// open starts to wait for an answer. The caller holds mu.
func (s *session) open() *exchange {
	e := &exchange{request: request{ID: rand.Text()[:16]}, began: s.follower.core.Now(), done: make(chan struct{})}
	s.waiting[e.request.ID] = e
	return e
}

// finish ends the wait for an answer, if it is this process's. The caller holds mu.
func (s *session) finish(id string, a *answer) {
	e := s.waiting[id]
	if e == nil {
		return
	}
	delete(s.waiting, id)
	for i, unsent := range s.unsent {
		if unsent == e {
			s.unsent[i] = nil
		}
	}
	e.answer = a
	close(e.done)
}

// expire ends waits that no leader will answer. The caller holds mu.
func (s *session) expire(now clock.Time) {
	for id, e := range s.waiting {
		if now.Sub(e.began) > s.follower.maxBehind() {
			s.finish(id, nil)
		}
	}
}

// enqueue adds r to a request that has not been sent yet.
func (s *session) enqueue(r request) *exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	unsent := &s.unsent[0]
	if r.Look {
		unsent = &s.unsent[1]
	}
	if *unsent == nil {
		*unsent = s.open()
	}
	e := *unsent
	merged := &e.request
	merged.Look, merged.List, merged.Wrote = r.Look, merged.List || r.List, merged.Wrote || r.Wrote
	for _, shape := range r.Shapes {
		if !slices.ContainsFunc(merged.Shapes, func(other []byte) bool { return bytes.Equal(other, shape) }) {
			merged.Shapes = append(merged.Shapes, shape)
		}
	}
	signal(s.toSend)
	return e
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// emitSQL writes a logical message. Its commit flushes all the WAL before it.
const emitSQL = "SELECT pg_logical_emit_message(true, $1, $2::text)"

// send writes requests to the WAL.
func (s *session) send(ctx context.Context, conn *connection) error {
	for {
		select {
		case <-s.toSend:
		case <-ctx.Done():
			return nil
		}
		if err := s.readWALEnd(ctx, conn); err != nil {
			return err
		}
		s.mu.Lock()
		unsent := s.unsent
		s.unsent = [2]*exchange{}
		s.mu.Unlock()
		for _, e := range unsent {
			if e == nil {
				continue
			}
			text, _ := json.Marshal(e.request) // strings cannot fail
			if err := conn.exec(ctx, emitSQL, s.follower.group, string(text)); err != nil {
				return fmt.Errorf("writing a request to the WAL: %w", err)
			}
		}
	}
}

// ask returns once this process has heard the Refs of every commit before the call.
func (s *session) ask(ctx context.Context, r request) (*answer, error) {
	for {
		a, err := s.wait(ctx, s.enqueue(r))
		if a != nil || err != nil {
			return a, err
		}
	}
}

func (s *session) wait(ctx context.Context, e *exchange) (*answer, error) {
	select {
	case <-e.done:
		return e.answer, nil
	case <-s.ended:
		return nil, errDisconnected
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Sync returns once this process has applied every commit that ended before the
// call, changes of schema included. It waits out an outage for as long as ctx lets it.
func (f *Follower) Sync(ctx context.Context) error {
	f.src.EndUnfollowed()
	for called := f.core.Now(); f.running.Err() == nil; {
		if s := f.session.Load(); s != nil {
			start := f.core.Now()
			if _, err := s.ask(ctx, request{Look: true}); err == nil {
				s.heardUntil(start)
				// Under RequireRedis the answer is not enough: the log may lack Refs from before the session.
				if err := f.syncLog(ctx); err != nil || f.src.Watermark() >= called {
					return err
				}
			}
		}
		if !clock.Sleep(ctx, 10*time.Millisecond) {
			return f.withProblem(ctx.Err())
		}
	}
	return ErrClosed
}

// syncLog fetches the watermark that lets entries be shared through Redis.
func (f *Follower) syncLog(ctx context.Context) error {
	if !f.src.HasLog() {
		return nil
	}
	if err := f.src.SyncLog(ctx); err != nil && !f.trustsMessages() {
		return err
	}
	return nil
}

func (f *Follower) withProblem(err error) error {
	if problem := f.problem.Load(); problem != nil {
		return fmt.Errorf("%w: %s", err, *problem)
	}
	return err
}

// Wrote is called when a commit of this process has returned. Afterwards the process
// serves nothing that the commit changed, even where another session had just moved the rows
// to another table. schema says that the commit itself may have changed the schema.
func (f *Follower) Wrote(ctx context.Context, schema bool) {
	if f.cfg.NoWriteWait || f.running.Err() != nil {
		return
	}
	f.src.EndUnfollowed()
	// After one wait has run out, writers do not wait again until the leader has caught up.
	// Nor does an answer prove anything until the time before the session is accounted for:
	//
	//	here: commits, and loses the session    leader: sends the Refs    here: listens again, and asks
	if s := f.session.Load(); s != nil && f.heard.Load() > f.gaveUp.Load() && f.src.Watermark() >= s.since {
		// Distrust costs more loads than the wait costs time, so a caller that has gone waits too.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeWait)
		defer cancel()
		if _, err := s.ask(ctx, request{Look: schema, Wrote: true}); err == nil {
			return
		}
		f.gaveUp.Store(int64(f.core.Now()))
	}
	f.lateCommits.Add(1)
	f.lastLateCommit.Store(int64(f.core.Now()))
	f.src.Distrust()
}
