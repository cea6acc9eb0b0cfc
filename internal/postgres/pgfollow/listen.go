package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/coherence/source"
)

// maxHeld is how many notifications of unknown senders wait for the next census.
const maxHeld = 1000

// A listener applies the leader's messages, and moves the watermark up to its beat. It
// runs on one goroutine.
//
// Any role can notify on any channel, so a notification counts only if a census has shown its
// sender among the speakers. One from an unknown sender is held until the next census, since
// it may be a new leader's, and is then believed or dropped.
//
// Invariant: the watermark passes a commit only once its Refs, or All, have been applied.
// A leader that came and went between two censuses is dropped like a stranger. So each message
// names the one before it, and after a drop one that does not follow on ends every local entry.
//
// A secret shared by the group would have been simpler, but by default there is none.
type listener struct {
	follower *Follower
	session  *session
	conn     *connection

	// The speakers of the last two censuses. What one sent just before it went may come after the census.
	speakers, lastSpeakers []uint32

	held    []*pgconn.Notification
	parts   assembler
	dropped bool // a notification has been dropped since the last message of a leader

	lastStamp   int64
	lockChecked time.Time
}

func (l *listener) listen(ctx context.Context) error {
	for {
		untilPoll, cancel := context.WithTimeout(ctx, l.follower.tick())
		var err error
		for err == nil {
			err = l.conn.pg.PgConn().WaitForNotification(untilPoll)
		}
		due := untilPoll.Err() != nil && ctx.Err() == nil && !l.conn.pg.IsClosed()
		cancel()
		if !due {
			return err
		}
		if err := l.poll(ctx); err != nil {
			return err
		}
	}
}

// notified is called in the order of the senders' commits.
func (l *listener) notified(_ *pgconn.PgConn, n *pgconn.Notification) {
	switch {
	case l.believes(n.PID):
		// Those that are held are older, and must not be applied after this one.
		l.dropped, l.held = l.dropped || l.held != nil, nil
		l.assemble(n.Payload)
	case len(l.held) < maxHeld:
		l.held = append(l.held, n)
	default:
		l.dropped, l.held = true, nil
	}
}

func (l *listener) believes(pid uint32) bool {
	return slices.Contains(l.speakers, pid) || slices.Contains(l.lastSpeakers, pid) || pid == l.session.candidatePID.Load()
}

// judgeHeld takes the speakers of a new census.
func (l *listener) judgeHeld(speakers []uint32) {
	l.speakers, l.lastSpeakers = speakers, l.speakers
	for _, n := range l.held {
		if l.believes(n.PID) {
			l.assemble(n.Payload)
		} else {
			l.dropped = true
		}
	}
	l.held = nil
}

func (l *listener) assemble(payload string) {
	m, complete, err := l.parts.add(payload)
	switch {
	case err != nil: // its first parts were dropped
		l.dropped = true
	case complete:
		l.apply(m)
	}
}

func (l *listener) apply(m message) {
	f, s := l.follower, l.session
	last := s.lastHeard()
	missed := m.Term != "" && l.dropped && !m.follows(last)
	if missed {
		l.hear([]string{f.src.All()}, source.Position{})
	}
	if slices.Contains(m.Refs, f.src.All()) {
		f.gaps.Add(1)
	}
	var position source.Position
	if m.Logged {
		position = m.Position
	}
	l.hear(m.Refs, position)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range m.Answers {
		s.finish(a.ID, &a)
	}
	if m.Term == "" {
		return
	}
	if missed || m.Term != last.Term {
		for id := range s.waiting {
			s.finish(id, nil) // the answer may be lost, or the new leader may have begun after the request
		}
	}
	l.dropped = false
	s.spoke = f.core.Now()
	s.ledger.record(m, s.spoke)
}

func (l *listener) hear(refs []string, at source.Position) {
	l.follower.forgetIfNeeded(refs)
	l.follower.src.Hear(refs, at)
}

// poll takes a census, and moves the watermark up to the leader's beat.
func (l *listener) poll(ctx context.Context) error {
	f, s := l.follower, l.session
	c, err := f.takeCensus(ctx, l.conn)
	if err != nil {
		return err
	}
	l.judgeHeld(c.speakers)

	s.mu.Lock()
	s.latest = c
	last := s.ledger.last
	s.expire(c.at)
	s.mu.Unlock()

	switch {
	case !c.led():
	case c.beat.Term != last.Term || c.beat.Seq > last.Seq && l.dropped:
		s.enqueue(request{}) // its answer will say where the term's messages have got to
	case c.beat.Seq <= last.Seq && c.beat.Stamp != l.lastStamp && c.beat.Stamp <= c.serverTime:
		// Each beat counts once, so a server clock that is set back cannot make an old one young.
		l.lastStamp = c.beat.Stamp
		s.heardUntil(c.at.Add(-c.beat.age(c.serverTime)))
	}
	switch {
	case f.lag() <= f.stallLimit():
	case c.led():
		f.report(errors.New("the leader is not keeping up: it is frozen, or waits for a large transaction or a synchronous standby"))
	case time.Since(l.lockChecked) > f.cfg.Patience/10:
		l.lockChecked = time.Now()
		return l.reportLockHolder(ctx)
	}
	return nil
}

// reportLockHolder names a stranger who holds one of the group's locks. That keeps any
// process from leading, so nothing is cached; it cannot make two lead.
func (l *listener) reportLockHolder(ctx context.Context) error {
	const sql = `
		SELECT coalesce(min(pid), 0) FROM pg_locks JOIN pg_stat_activity USING (pid)
		 WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND database = datid AND datname = current_database()
		   AND classid::int8 << 32 | objid::int8 IN (hashtextextended($1, 0), hashtextextended($2, 0))
		   AND pid <> ALL (coalesce($3::int[], '{}')) AND application_name <> $4`
	group := l.follower.group
	var pid int
	err := l.conn.scan(ctx, sql, []any{group + leaderLock, group + standbyLock, l.speakers, group + " " + roleCandidate}, &pid)
	if err == nil && pid != 0 {
		l.follower.report(fmt.Errorf("server process %d, which is not Larder's, holds Larder's advisory lock; end it with pg_terminate_backend", pid))
	}
	return err
}
