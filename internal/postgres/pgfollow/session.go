package pgfollow

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/clock"
)

// A session is a stretch of time in which this process hears every message, or knows that it has not.
type session struct {
	follower *Follower
	ended    <-chan struct{}
	since    clock.Time
	toSend   chan struct{}

	// Of this process's candidate, if it has one.
	candidatePID atomic.Uint32
	hasCopy      atomic.Bool
	warnCopy     sync.Once

	mu        sync.Mutex // protects the fields below; no I/O under it
	ledger    ledger
	latest    census
	spoke     clock.Time   // when a leader's message last came
	unsent    [2]*exchange // without and with Look
	waiting   map[string]*exchange
	unreadEnd *walEnd // nil unless a caller waits for one
}

// attend runs one session, and returns why it ended.
func (f *Follower) attend(ctx context.Context) error {
	workers, ctx := errgroup.WithContext(ctx)
	s := &session{follower: f, ended: ctx.Done(), toSend: make(chan struct{}, 1), waiting: map[string]*exchange{}}
	l := &listener{follower: f, session: s}
	workers.Go(func() (err error) {
		l.conn, err = f.connect(ctx, roleMember, nil, func(c *pgx.ConnConfig) { c.OnNotification = l.notified })
		if err != nil {
			return err
		}
		defer l.conn.close()
		if err := f.check(ctx, l.conn); err != nil {
			return err
		}
		sender, err := f.connect(ctx, roleRequests, map[string]string{"idle_session_timeout": "0"}, nil)
		if err != nil {
			return err
		}
		workers.Go(func() error {
			defer sender.close()
			return s.send(ctx, sender)
		})
		if err := l.conn.exec(ctx, "LISTEN "+f.group); err != nil {
			return err
		}
		if f.trustsMessages() {
			f.src.Listening(true)
			defer f.src.Listening(false)
		}
		s.since = f.core.Now()
		if err := l.poll(ctx); err != nil {
			return err
		}
		f.session.Store(s)
		defer f.forget() // after the session is gone, so that nothing is registered through it
		defer f.session.Store(nil)
		workers.Go(func() error {
			s.elect(ctx)
			return nil
		})
		return l.listen(ctx)
	})
	return workers.Wait()
}

func (f *Follower) trustsMessages() bool { return !f.cfg.RequireRedis || !f.src.HasLog() }

// heardUntil notes that this session has heard the Refs of every commit before t.
func (s *session) heardUntil(t clock.Time) {
	f := s.follower
	if t < s.since {
		return
	}
	for {
		last := f.heard.Load()
		if int64(t) <= last {
			return
		}
		if f.heard.CompareAndSwap(last, int64(t)) {
			break
		}
	}
	if f.trustsMessages() && f.session.Load() == s {
		f.src.HeardUntil(t)
	}
	if f.lag() < f.cfg.CommitLag && f.problem.Swap(nil) != nil {
		f.log.Info("larder: PostgreSQL's changes are being followed again")
	}
}

func (s *session) census() census {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.latest
	c.outdated = s.spoke >= c.at
	return c
}

// lastHeard returns which message came last.
func (s *session) lastHeard() messageID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.last
}

// await returns the first census from now on that satisfies done, or the last within handoverWait.
func (s *session) await(ctx context.Context, done func(census) bool) census {
	ctx, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	start := s.follower.core.Now()
	for {
		c := s.census()
		if c.at >= start && done(c) || s.follower.session.Load() != s || !clock.Sleep(ctx, 5*time.Millisecond) {
			return c
		}
	}
}
