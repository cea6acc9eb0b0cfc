package pgfollow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
)

// A session is a stretch of time in which this process hears every message.
type session struct {
	*Follower
	ended   <-chan struct{}
	since   clock.Time
	hasCopy atomic.Bool

	warnCopy sync.Once

	// Only the goroutine that listens uses these.
	parts     assembler
	garbled   error
	lastStamp int64

	toSend chan struct{}

	mu      sync.Mutex // protects the fields below; no I/O under it
	ledger  ledger
	latest  census
	spoke   clock.Time   // when a leader's message last came
	unsent  [2]*exchange // without and with Look
	waiting map[string]*exchange

	unreadEnd *walEnd // nil unless a caller waits for one
}

// attend runs one session, and returns why it ended.
func (f *Follower) attend(ctx context.Context) error {
	workers, ctx := errgroup.WithContext(ctx)
	s := &session{Follower: f, ended: ctx.Done(), toSend: make(chan struct{}, 1), waiting: map[string]*exchange{}}
	workers.Go(func() error {
		listener, err := f.connect(ctx, roleMember, nil, func(c *pgx.ConnConfig) { c.OnNotification = s.notified })
		if err != nil {
			return err
		}
		defer disconnect(listener)
		if err := f.check(ctx, listener); err != nil {
			return err
		}
		sender, err := f.connect(ctx, "requests", map[string]string{"idle_session_timeout": "0"}, nil)
		if err != nil {
			return err
		}
		workers.Go(func() error {
			defer disconnect(sender)
			return s.send(ctx, sender)
		})
		if err := f.exec(ctx, listener, "LISTEN "+f.group); err != nil {
			return err
		}
		if f.trustsMessages() {
			f.src.Listening(true)
			defer f.src.Listening(false)
		}
		s.since = f.node.Clock.Now()
		if err := s.poll(ctx, listener); err != nil {
			return err
		}
		f.session.Store(s)
		defer f.forget() // after the session is gone, so that nothing is registered through it
		defer f.session.Store(nil)
		workers.Go(func() error {
			s.elect(ctx)
			return nil
		})
		return s.listen(ctx, listener)
	})
	return workers.Wait()
}

func (f *Follower) trustsMessages() bool { return !f.cfg.RequireRedis || !f.src.HasLog() }

func (s *session) listen(ctx context.Context, conn *pgx.Conn) error {
	for {
		untilPoll, cancel := context.WithTimeout(ctx, s.tick())
		var err error
		for err == nil && s.garbled == nil {
			err = conn.PgConn().WaitForNotification(untilPoll)
		}
		due := untilPoll.Err() != nil && ctx.Err() == nil && !conn.IsClosed()
		cancel()
		if !due {
			return errors.Join(s.garbled, err)
		}
		if err := s.poll(ctx, conn); err != nil {
			return err
		}
	}
}

// notified runs on the goroutine that listens, in the order of the senders' commits.
func (s *session) notified(_ *pgconn.PgConn, n *pgconn.Notification) {
	m, complete, err := s.parts.add(n.Payload)
	if err != nil {
		s.garbled = err
	}
	if !complete || s.garbled != nil {
		return
	}
	if len(m.Refs) > 0 {
		if slices.Contains(m.Refs, s.src.All()) {
			s.gaps.Add(1)
		}
		s.forgetIfNeeded(m.Refs)
		var position source.Position
		if m.Logged {
			position = m.Position
		}
		s.src.Hear(m.Refs, position)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range m.Answers {
		s.finish(a.ID, &a)
	}
	if m.Term == "" {
		return
	}
	if m.Term != s.ledger.term {
		for id := range s.waiting {
			s.finish(id, nil) // the new leader may have begun after the request
		}
	}
	s.spoke = s.node.Clock.Now()
	s.ledger.record(m, s.spoke)
}

var errNoLeader = setupError{errors.New("no process streams the WAL; give this role REPLICATION, or run `larder postgres follow` with one that has it")}

// poll takes a census, and moves the watermark up to the leader's beat.
func (s *session) poll(ctx context.Context, conn *pgx.Conn) error {
	const sql = `
		SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8, array_agg(DISTINCT application_name),
		       count(*) FILTER (WHERE application_name = $1 || ' ` + roleMember + `')
		  FROM pg_stat_get_activity(NULL)
		 WHERE starts_with(application_name, $1) AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())`
	sent := s.node.Clock.Now()
	var now int64
	var names []string
	var members int
	if err := s.scan(ctx, conn, sql, []any{s.group}, &now, &names, &members); err != nil || s.garbled != nil {
		return errors.Join(s.garbled, err)
	}
	c := newCensus(s.group, names)
	c.at, c.members = sent, members

	s.mu.Lock()
	s.latest = c
	term, seq := s.ledger.term, s.ledger.seq
	s.expire(c.at)
	s.mu.Unlock()

	switch {
	case !c.led():
	case c.beat.Term != term:
		s.enqueue(request{}) // its answer will say where the term's messages have got to
	case c.beat.Seq <= seq && c.beat.Stamp != s.lastStamp && c.beat.Stamp <= now:
		// Each beat counts once, so a server clock that is set back cannot make an old one young.
		s.lastStamp = c.beat.Stamp
		s.heardUntil(c.at.Add(-c.beat.age(now)))
	}
	if c.led() && s.lag() > s.stallLimit() {
		s.report(errors.New("the leader is not keeping up: it is frozen, or waits for a large transaction or a synchronous standby"))
	}
	return nil
}

// stallLimit is the lag past which the leader is not waited for.
func (f *Follower) stallLimit() time.Duration { return f.cfg.CommitLag + registerWait }

// heardUntil notes that this session has heard the Refs of every commit before t.
func (s *session) heardUntil(t clock.Time) {
	if t < s.since {
		return
	}
	for {
		last := s.heard.Load()
		if int64(t) <= last {
			return
		}
		if s.heard.CompareAndSwap(last, int64(t)) {
			break
		}
	}
	if s.trustsMessages() && s.session.Load() == s {
		s.src.HeardUntil(t)
	}
	if s.lag() < s.cfg.CommitLag && s.problem.Swap(nil) != nil {
		s.log.Info("larder: PostgreSQL's changes are being followed again")
	}
}

func (s *session) census() census {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.latest
	c.outdated = s.spoke >= c.at
	return c
}

// await returns the first census from now on that satisfies done, or the last within handoverWait.
func (s *session) await(ctx context.Context, done func(census) bool) census {
	ctx, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	start := s.node.Clock.Now()
	for {
		if c := s.census(); c.at >= start && done(c) || s.session.Load() != s || !clock.Sleep(ctx, 5*time.Millisecond) {
			return c
		}
	}
}
