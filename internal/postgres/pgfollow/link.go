package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/clock"
)

const (
	reconnectPause = 500 * time.Millisecond

	// noRoomPause is how long, on average, a process waits after it found the server too full.
	noRoomPause = 10 * time.Second

	// linkKept is how long a link stays open after its last use.
	linkKept = 2 * time.Second

	// maxUnsent is how many requests wait for the link. Earlier ones are lost.
	maxUnsent = 64
)

const errNoRoom = notice("four fifths of max_connections are in use, so this process leaves the rest to the application; " +
	"it needs no connection while it can reach the leader through Redis")

// A link is a member's own connection to the database, which is open only while it is needed:
// while the leader cannot be heard through Redis, while the process stands for election, and
// for a question that only the database can answer. It is safe for concurrent use.
type link struct {
	follower *Follower
	needed   chan struct{} // wakes run

	mu        sync.Mutex // protects the fields below; no I/O under it
	keepUntil time.Time
	holders   int
	failure   error              // why it is not open, or nil
	interrupt context.CancelFunc // ends the wait for a notification; nil unless there is one
	latest    census             // zero unless it is open

	unsent   [][]byte
	censuses *reading[census]
	walEnds  *reading[walEnd]
}

// A reading is one statement that has not been sent yet, which concurrent callers share.
type reading[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func (r *reading[T]) finish(value T, err error) {
	if r != nil {
		r.value, r.err = value, err
		close(r.done)
	}
}

// read waits for the next reading of one kind. It fails at once if the link cannot be opened.
func read[T any](ctx context.Context, l *link, next **reading[T]) (value T, err error) {
	l.mu.Lock()
	if *next == nil && l.failure == nil {
		*next = &reading[T]{done: make(chan struct{})}
	}
	r, failure := *next, l.failure
	l.keepUntil = time.Now().Add(linkKept)
	l.wake()
	l.mu.Unlock()
	if r == nil {
		return value, failure
	}
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// census returns one that was taken after the call.
func (l *link) census(ctx context.Context) (census, error) { return read(ctx, l, &l.censuses) }

func (l *link) lastCensus() census {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest
}

// A walEnd is the primary's positions at one moment.
type walEnd struct{ flushed, inserted pglogrepl.LSN }

func (l *link) walEnd(ctx context.Context) (walEnd, error) { return read(ctx, l, &l.walEnds) }

// send has a request written to the WAL, where the leader reads it, if the link is open.
func (l *link) send(r request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest.led() {
		l.unsent = append(l.unsent[max(len(l.unsent)-maxUnsent, 0):], encode(r))
		l.wake()
	}
}

// hold keeps the link open until release is called.
func (l *link) hold() (release func()) {
	change := func(by int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holders += by
		l.wake()
	}
	change(1)
	return func() { change(-1) }
}

// reconsider has the link opened at once, if something has happened that needs it.
func (l *link) reconsider() { signal(l.needed) }

// wake tells the link's goroutine of work. The caller holds mu.
func (l *link) wake() {
	if l.interrupt != nil {
		l.interrupt()
	}
	signal(l.needed)
}

func (l *link) isNeeded() bool {
	direct := l.follower.reachesLeaderDirectly()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !direct {
		l.keepUntil = time.Now().Add(l.follower.lease)
	}
	return l.holders > 0 || time.Now().Before(l.keepUntil)
}

// run opens the link whenever it is needed, until ctx ends.
func (l *link) run(ctx context.Context) {
	ticker := time.NewTicker(l.follower.tick() / 4)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if l.isNeeded() {
			l.closed(ctx, l.serve(ctx))
			continue
		}
		select {
		case <-l.needed:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// closed fails the work that waits, and after an error keeps the link closed for a while.
func (l *link) closed(ctx context.Context, err error) {
	f := l.follower
	f.member.forgetLedger()
	l.mu.Lock()
	l.failure, l.latest, l.unsent = err, census{}, nil
	if err != nil {
		l.censuses.finish(census{}, err)
		l.walEnds.finish(walEnd{}, err)
		l.censuses, l.walEnds = nil, nil
	}
	l.mu.Unlock()
	if err == nil || ctx.Err() != nil {
		return
	}
	if !f.reachesLeaderDirectly() {
		f.report(err)
	}
	if errors.Is(err, errNoRoom) {
		pause, cancel := context.WithTimeout(ctx, noRoomPause/2+rand.N(noRoomPause))
		for !l.servesWriters() && clock.Sleep(pause, f.tick()/4) {
			continue // until the pause is over
		}
		cancel()
	} else {
		clock.Sleep(ctx, reconnectPause)
	}
	l.mu.Lock()
	l.failure = nil
	l.mu.Unlock()
}

// servesWriters reports whether the process has lately waited after a commit. It then keeps its link
// however full the server is, since without one each commit would hold a connection for a whole lease.
func (l *link) servesWriters() bool {
	f := l.follower
	last := clock.Time(f.lastWrite.Load())
	return last != 0 && f.core.Now().Sub(last) < noRoomPause
}

// serve opens the link, and returns nil once it is no longer needed.
func (l *link) serve(ctx context.Context) error {
	f := l.follower
	ears := &listener{follower: f}
	conn, err := f.connect(ctx, roleMember, nil, func(c *pgx.ConnConfig) { c.OnNotification = ears.notified })
	if err != nil {
		return err
	}
	defer conn.close()
	if err := f.check(ctx, conn); err != nil {
		return err
	}
	if err := conn.exec(ctx, "LISTEN "+f.group); err != nil {
		return err
	}
	for l.isNeeded() {
		if err := l.work(ctx, conn, ears); err != nil {
			return err
		}
		if err := l.idle(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

// work sends what waits, and takes a census if one is asked for or due.
func (l *link) work(ctx context.Context, conn *connection, ears *listener) error {
	f := l.follower
	l.mu.Lock()
	unsent, censuses, walEnds, last := l.unsent, l.censuses, l.walEnds, l.latest
	l.unsent, l.censuses, l.walEnds = nil, nil, nil
	l.mu.Unlock()

	var err error
	if unsent != nil {
		err = emit(ctx, conn, f.group, unsent...)
	}
	if walEnds != nil {
		var end walEnd
		if err == nil {
			err = conn.scan(ctx, "SELECT pg_current_wal_flush_lsn()::text, pg_current_wal_insert_lsn()::text", nil, &end.flushed, &end.inserted)
		}
		walEnds.finish(end, err)
	}
	if err == nil && (censuses != nil || l.censusDue(last, ears)) {
		last, err = l.takeCensus(ctx, conn, last, ears)
	}
	censuses.finish(last, err)
	return err
}

// censusDue is true at each tick while the leader is in doubt, and else just often enough to keep the session.
func (l *link) censusDue(last census, ears *listener) bool {
	f, age := l.follower, time.Since(last.returned)
	leader := f.member.leaderStatus()
	inDoubt := !last.led() || leader.term != last.beat.Term || leader.silence > f.longestSilence()
	return age > f.cfg.Patience/4 || inDoubt && age > f.tick()/2 || ears.held != nil && age > heldWait
}

func (l *link) takeCensus(ctx context.Context, conn *connection, last census, ears *listener) (census, error) {
	f := l.follower
	c, err := f.takeCensus(ctx, conn, last)
	if err != nil {
		return c, fmt.Errorf("looking for the leader: %w", err)
	}
	l.mu.Lock()
	l.latest = c
	standing := l.holders > 0
	l.mu.Unlock()
	ears.judgeHeld(c.speakers)
	if c.crowded && !standing && !l.servesWriters() && (c.led() || c.waiting || c.standby) { // someone has to lead, however full it is
		return c, errNoRoom
	}
	if c.beat.Term != last.beat.Term {
		signal(f.member.toSend)
	}
	return c, ears.reportLockHolder(ctx, conn, c)
}

// idle waits for a notification or for work, for a tick at most.
func (l *link) idle(ctx context.Context, conn *connection) error {
	waiting, cancel := context.WithTimeout(ctx, l.follower.tick()/2)
	defer cancel()
	l.mu.Lock()
	hasWork := l.unsent != nil || l.censuses != nil || l.walEnds != nil
	l.interrupt = cancel
	l.mu.Unlock()
	if hasWork {
		return nil
	}
	err := conn.pg.PgConn().WaitForNotification(waiting)
	if waiting.Err() != nil && ctx.Err() == nil && !conn.pg.IsClosed() {
		return nil
	}
	return err
}

// emit writes logical messages to the WAL. Its commit flushes all the WAL before them.
func emit(ctx context.Context, conn *connection, prefix string, contents ...[]byte) error {
	const sql = "SELECT count(pg_logical_emit_message(true, $1, content)) FROM unnest($2::bytea[]) content"
	if err := conn.exec(ctx, sql, prefix, contents); err != nil {
		return fmt.Errorf("writing a message to the WAL: %w", err)
	}
	return nil
}
