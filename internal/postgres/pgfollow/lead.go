package pgfollow

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
)

// Rounds that no one waits for are limited to a rate, with a burst. So a lone commit
// is published at once, and under load each round has many.
const (
	roundsPerSecond = 200
	roundsAtOnce    = 20
)

// A term is one process's time as the leader. It holds what the stream, the watcher and
// the publisher share; if one of them fails, the term is over.
type term struct {
	slot      string // its name is the term's too
	inbox     *inbox
	published atomic.Uint64 // an LSN; the slot may be confirmed up to it
	busy      atomic.Bool   // rounds are being paced
}

// lead goes on from the last leader's ledger; or, if that is not complete, from a new slot.
func (c *candidate) lead(ctx context.Context, last ledger) error {
	f, t := c.follower, &term{slot: c.slot, inbox: newInbox()}
	from := last.progress.Through
	conn, err := f.connect(ctx, "catalog", nil, nil)
	if err != nil {
		return err
	}
	defer conn.close()
	u := newUpkeep(f)
	w := &watcher{follower: f, term: t, conn: conn, upkeep: u}
	sameSchema, err := w.begin(ctx, last)
	if err != nil {
		return err
	}
	s := newStream(f, t, c.replication.pg.PgConn(), last)
	if err := s.start(ctx, from); err != nil {
		return err
	}

	gap := !last.complete || !sameSchema
	p := &publisher{follower: f, term: t, locks: c.locks, backlog: newBacklog(f.src, f.core.Now, last, gap), predecessor: c.session.lastHeard()}
	t.published.Store(uint64(from))
	t.inbox.batch = batch{through: from, catalog: w.digest}
	s.listShapes()
	if gap {
		t.inbox.batch.refs = []string{f.src.All()}
	}
	f.leading.Store(true)
	defer f.leading.Store(false)
	f.markPlaced()
	f.log.Info("larder: this process now streams PostgreSQL's WAL", "reloads_all", gap)

	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return s.read(ctx) })
	workers.Go(func() error { return w.watch(ctx) })
	workers.Go(func() error { return p.publish(ctx) })
	workers.Go(func() error { return u.run(ctx) })
	return workers.Wait()
}

// A publisher sends out what is in the inbox, in rounds. The order within a round is what
// the models in model/ check:
//
//  1. Wait until new queries see the transactions.
//  2. Append the Refs to the log, or keep them if Redis fails.
//  3. Send them by NOTIFY, with the answers that wait for no barrier.
//  4. Let the slot be confirmed that far.
//  5. Turn the barriers into watermarks: the beat, and the log's unless Refs were kept.
//  6. Send the answers that waited for those.
type publisher struct {
	follower *Follower
	term     *term
	locks    *connection // holds the leader's lock, so nothing is said once that is lost
	backlog  backlog

	predecessor messageID // the last message of the term before
	seq         uint64
	sent        progress
}

func (p *publisher) publish(ctx context.Context) error {
	keepAlive := time.NewTicker(p.follower.cfg.Patience / 4)
	defer keepAlive.Stop()
	rounds := rate.NewLimiter(roundsPerSecond, roundsAtOnce)
	for {
		p.pace(rounds)
		b, reached := p.term.inbox.take()
		if err := p.round(ctx, b, reached); err != nil {
			return err
		}
		select {
		case <-p.term.inbox.toPublish:
		case <-keepAlive.C:
			if err := p.locks.exec(ctx, "SELECT"); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pace waits for a round's turn, or until a process waits for an answer.
func (p *publisher) pace(rounds *rate.Limiter) {
	turn := rounds.Reserve()
	delay := turn.Delay()
	p.term.busy.Store(delay > 0)
	if delay == 0 {
		return
	}
	select {
	case <-time.After(delay):
	case <-p.term.inbox.toAnswer:
		turn.Cancel()
		p.term.busy.Store(false)
	}
}

func (p *publisher) round(ctx context.Context, b batch, reached []barrier) error {
	src := p.follower.src
	if err := awaitVisible(ctx, p.locks, b.xids); err != nil {
		return err
	}
	m := message{Refs: b.refs, Answers: b.answers, Shapes: b.shapes, AllShapes: b.allShapes}
	for group, detail := range b.changes.All() {
		m.Refs = append(m.Refs, src.Ref(group, detail))
	}
	m.Logged = p.backlog.publish(ctx, m.Refs)
	if len(reached) > 0 {
		p.backlog.retry(ctx)
	}
	m.progress = progress{Through: b.through, Catalog: b.catalog, Behind: p.backlog.behind()}
	if m.Refs != nil || m.Answers != nil || m.Shapes != nil || m.AllShapes || m.Behind != p.sent.Behind {
		if err := p.tell(ctx, m); err != nil {
			return err
		}
	}
	p.term.published.Store(uint64(b.through))
	if len(reached) == 0 {
		return nil
	}

	// The beat goes through the session that holds the lock. So it also proves that no
	// other leader, with other shapes, had begun at the moment that becomes the watermark.
	latest := reached[len(reached)-1]
	if err := p.locks.show(ctx, beat{p.term.slot, p.seq, latest.stamp}.String()); err != nil {
		return err
	}
	if latest.inLog && !m.Behind {
		_ = src.SetWatermark(ctx, latest.instant) // the next barrier tries again
	}
	m = message{progress: m.progress}
	for _, b := range reached {
		m.Answers = append(m.Answers, b.answers...)
	}
	if m.Answers == nil {
		return nil
	}
	return p.tell(ctx, m)
}

func (p *publisher) tell(ctx context.Context, m message) error {
	p.seq++
	p.sent = m.progress
	m.Term, m.Seq, m.Position = p.term.slot, p.seq, p.backlog.position
	if p.seq == 1 {
		m.After = p.predecessor
	}
	err := p.follower.notify(ctx, p.locks, m)
	if errors.Is(err, errQueueFull) && len(m.Refs) > 1 { // the queue may be small, and not stuck
		m.Refs, m.Logged = []string{p.follower.src.All()}, false
		return p.follower.notify(ctx, p.locks, m)
	}
	return err
}

// awaitVisible returns once new queries see the transactions. Otherwise:
//
//	writer: commit is flushed, and waits for a standby    leader: publishes
//	reader: loads the old row, and keeps it                writer: becomes visible
func awaitVisible(ctx context.Context, conn *connection, xids []uint32) error {
	const sql = `SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8) FROM pg_current_snapshot() s`
	for pause := time.Duration(0); len(xids) > 0; pause = min(2*pause+100*time.Microsecond, 20*time.Millisecond) {
		if pause > 0 && !clock.Sleep(ctx, pause) {
			return ctx.Err()
		}
		var xmax int64
		var running []int64
		if err := conn.scan(ctx, sql, nil, &xmax, &running); err != nil {
			return err
		}
		xids = slices.DeleteFunc(xids, func(xid uint32) bool { return visible(xid, xmax, running) })
	}
	return nil
}

// visible places a 32-bit xid, which wraps round, in a snapshot of 64-bit ones.
func visible(xid uint32, xmax int64, running []int64) bool {
	full := xmax + int64(int32(xid-uint32(xmax)))
	return full < xmax && !slices.Contains(running, full)
}
