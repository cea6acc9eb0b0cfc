package pgfollow

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// An exchange is one question, which concurrent callers share, and its answer.
type exchange struct {
	question question
	opened   clock.Time
	sent     clock.Time // 0 if it is to be sent
	done     chan struct{}
	answer   *answer // nil if the question must be asked again
}

// exchangeLife is how long a question is repeated. A caller that still waits then opens another.
const exchangeLife = 3 * time.Second

// enqueue adds q to a question that has not been sent yet.
func (m *member) enqueue(q question) *exchange {
	m.mu.Lock()
	defer m.mu.Unlock()
	unsent := &m.unsent[0]
	if q.Look {
		unsent = &m.unsent[1]
	}
	if *unsent == nil {
		*unsent = &exchange{question: question{ID: rand.Text()[:16], Look: q.Look}, opened: m.follower.core.Now(), done: make(chan struct{})}
		m.unanswered[(*unsent).question.ID] = *unsent
	}
	merged := &(*unsent).question
	merged.List, merged.Wrote = merged.List || q.List, merged.Wrote || q.Wrote
	merged.Drop = append(merged.Drop, q.Drop...)
	for _, shape := range q.Shapes {
		if !slices.ContainsFunc(merged.Shapes, func(other []byte) bool { return bytes.Equal(other, shape) }) {
			merged.Shapes = append(merged.Shapes, shape)
		}
	}
	signal(m.toSend)
	return *unsent
}

// takeQuestions returns those to be sent. From then on no caller can join them, since
// the answer may be older than that caller. The caller holds mu.
func (m *member) takeQuestions(now clock.Time) (questions []question) {
	m.unsent = [2]*exchange{}
	for _, e := range m.unanswered {
		if e.sent == 0 {
			e.sent, questions = now, append(questions, e.question)
		}
	}
	return questions
}

// askAgain has every question sent again. The caller holds mu.
func (m *member) askAgain() {
	for _, e := range m.unanswered {
		e.sent = 0
	}
	signal(m.toSend)
}

// repeatQuestions has those sent again that may have been lost, and ends the oldest.
func (m *member) repeatQuestions() {
	now := m.follower.core.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, e := range m.unanswered {
		switch {
		case e.sent == 0:
		case now.Sub(e.opened) > exchangeLife:
			m.finish(id, nil)
		case now.Sub(e.sent) > m.follower.tick()/2:
			e.sent = 0
		}
	}
}

// finish ends the wait for an answer. The caller holds mu.
func (m *member) finish(id string, a *answer) {
	if e := m.unanswered[id]; e != nil {
		delete(m.unanswered, id)
		e.answer = a
		close(e.done)
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// ask returns once this process has heard the Refs of every commit before the call.
func (f *Follower) ask(ctx context.Context, q question) (*answer, error) {
	for {
		e := f.member.enqueue(q)
		select {
		case <-e.done:
			if e.answer != nil {
				return e.answer, nil
			}
		case <-f.running.Done():
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Sync returns once this process has applied every commit that ended before the call,
// changes of schema included, and may serve. It waits out an outage for as long as ctx lets it.
func (f *Follower) Sync(ctx context.Context) error {
	for {
		if _, err := f.ask(ctx, question{Look: true}); err != nil {
			return f.withProblem(err)
		}
		if f.src.Leased() {
			f.checkHealth()
			return f.syncLog(ctx)
		}
		clock.Sleep(ctx, 5*time.Millisecond) // if ctx ends, ask says so
	}
}

// syncLog fetches the watermark that lets entries be shared through Redis.
func (f *Follower) syncLog(ctx context.Context) error {
	if !f.src.HasLog() {
		return nil
	}
	if err := f.src.SyncLog(ctx); err != nil && f.cfg.RequireRedis {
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

// Wrote is called when a commit of this process has returned. Afterwards no process of the
// group serves anything that the commit changed, even where another session had just moved
// the rows to another table. schema says that the commit itself may have changed the schema.
//
// It returns on the first of three proofs (model/lease.pml):
//
//   - The leader answers that every member has applied the commit, or has no lease.
//   - The database shows that all leases from before the commit have ended.
//   - The length of a lease has passed. Any later lease covers the commit.
//
// So it takes no context: a caller that has gone must wait too, and never for long.
func (f *Follower) Wrote(schema bool) {
	if f.cfg.NoWriteWait || f.running.Err() != nil {
		return
	}
	f.waits.Add(1)
	committed := time.Now()
	f.lastWrite.Store(int64(f.core.Now()))
	wait := MaxLease
	if !f.src.Leased() { // the leader may be in trouble, and if it has been for a while, so are all leases
		wait = min(wait, f.leasesEnd(committed).Sub(committed))
	}
	ctx, cancel := context.WithDeadline(context.Background(), committed.Add(wait))
	defer cancel()
	if ctx.Err() == nil {
		if _, err := f.ask(ctx, question{Look: schema, Wrote: true}); err == nil {
			return
		}
		<-ctx.Done() // ask also ends when the Follower closes
	}
	f.lateCommits.Add(1)
	f.lastLateCommit.Store(int64(f.core.Now()))
}

// leasesEnd asks the database when the leases that were granted before a commit end.
func (f *Follower) leasesEnd(committed time.Time) time.Time {
	latest := committed.Add(MaxLease)
	ctx, cancel := context.WithTimeout(f.running, MaxLease/4)
	defer cancel()
	c, err := f.link.census(ctx)
	switch {
	case err != nil:
		return latest
	case c.led():
		return c.returned.Add(time.UnixMilli(c.beat.LeasesEnd).Sub(c.serverTime))
	case !c.vacantSince.IsZero():
		return c.vacantSince.Add(MaxLease)
	}
	return latest
}
