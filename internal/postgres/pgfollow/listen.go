package pgfollow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// maxHeld is how many notifications of unknown senders wait for the next census.
	maxHeld = 1000

	// heldWait is the least time between two censuses that such notifications bring about.
	heldWait = 20 * time.Millisecond
)

// A listener passes on the notifications that a link gets. It runs on the link's goroutine.
//
// Any role can notify on any channel, so a notification counts only if a census has shown its
// sender among the speakers. One from an unknown sender is held until the next census, since
// it may be a new leader's, and is then believed or dropped. To drop a leader's does no harm,
// since the news is numbered.
//
// A secret shared by the group would have been simpler, but by default there is none.
type listener struct {
	follower *Follower

	// The speakers of the last two censuses. What one sent just before it went may come after the census.
	speakers, lastSpeakers []uint32

	held        []*pgconn.Notification
	overflowed  bool // one was dropped behind those held
	parts       assembler
	lockChecked time.Time
}

// notified is called in the order of the senders' commits.
func (l *listener) notified(_ *pgconn.PgConn, n *pgconn.Notification) {
	switch {
	case l.believes(n.PID):
		l.assemble(n.Payload)
	case len(l.held) < maxHeld:
		l.held = append(l.held, n)
	default:
		l.overflowed = true
		l.follower.member.forgetLedger() // this one may have been a handover
	}
}

func (l *listener) believes(pid uint32) bool {
	return slices.Contains(l.speakers, pid) || slices.Contains(l.lastSpeakers, pid) || pid == l.follower.candidatePID.Load()
}

// judgeHeld takes the speakers of a new census.
func (l *listener) judgeHeld(speakers []uint32) {
	l.speakers, l.lastSpeakers = speakers, l.speakers
	for _, n := range l.held {
		if l.believes(n.PID) {
			l.assemble(n.Payload)
		}
	}
	if l.overflowed {
		l.follower.member.forgetLedger()
	}
	l.held, l.overflowed = nil, false
}

func (l *listener) assemble(payload string) {
	switch m, complete := l.parts.add(payload); {
	case !complete:
	case m.Marker != "":
		l.follower.member.sawMarker(m.Marker)
	default:
		l.follower.member.receive(m, viaDatabase)
	}
}

// reportLockHolder names a stranger who holds one of the group's locks. That keeps any
// process from leading, so nothing is cached; it cannot make two lead.
func (l *listener) reportLockHolder(ctx context.Context, conn *connection, c census) error {
	f := l.follower
	if c.led() || f.member.leaderStatus().leaseAge <= f.stallLimit() || time.Since(l.lockChecked) < f.cfg.Patience/10 {
		return nil
	}
	l.lockChecked = time.Now()
	const sql = `
		SELECT coalesce(min(pid), 0) FROM pg_locks JOIN pg_stat_activity USING (pid)
		 WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND database = datid AND datname = current_database()
		   AND classid::int8 << 32 | objid::int8 IN (hashtextextended($1, 0), hashtextextended($2, 0))
		   AND pid <> ALL (coalesce($3::int[], '{}')) AND application_name <> $4`
	var pid int
	err := conn.scan(ctx, sql, []any{f.group + leaderLock, f.group + standbyLock, c.speakers, f.group + " " + roleCandidate}, &pid)
	if err == nil && pid != 0 {
		f.report(notice(fmt.Sprintf("server process %d, which is not Larder's, holds Larder's advisory lock; end it with pg_terminate_backend", pid)))
	}
	return err
}
