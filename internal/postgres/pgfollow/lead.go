package pgfollow

import (
	"context"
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

// A leader publishes the stream's changes: first to the log, then by NOTIFY.
type leader struct {
	*candidate
	inbox
	published atomic.Uint64 // an LSN; the slot may be confirmed up to it
	busy      atomic.Bool   // rounds are being paced

	// Only the goroutine that publishes uses these.
	backlog backlog
	seq     uint64
	sent    progress
}

// lead goes on from the last leader's ledger; or, if that is not complete, from a new slot.
func (c *candidate) lead(ctx context.Context, last ledger) error {
	l := &leader{candidate: c, inbox: inbox{
		toPublish: make(chan struct{}, 1), toAnswer: make(chan struct{}, 1), toLook: make(chan struct{}, 1),
	}}
	conn, err := c.connect(ctx, "catalog", nil, nil)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	w := &watcher{leader: l, conn: conn}
	sameSchema, err := w.begin(ctx, last.Catalog)
	if err != nil {
		return err
	}
	s := &stream{leader: l, conn: c.replication.PgConn()}
	s.matcher.DoubtOldNulls = losesDefaults(s.conn.ParameterStatus("server_version"))
	for _, r := range last.shapes {
		s.matcher.Register(r)
	}
	if err := s.start(ctx, last.Through); err != nil {
		return err
	}

	gap := !last.complete || !sameSchema
	l.published.Store(uint64(last.Through))
	l.backlog = newBacklog(c.src, &c.node.Clock, last, gap)
	l.batch = batch{through: last.Through, catalog: w.digest}
	s.listShapes()
	if gap {
		l.batch.refs = []string{c.src.All()}
	}
	c.leading.Store(true)
	defer c.leading.Store(false)
	c.markPlaced()
	c.log.Info("larder: this process now streams PostgreSQL's WAL", "reloads_all", gap)

	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return s.read(ctx) })
	workers.Go(func() error { return w.watch(ctx) })
	workers.Go(func() error { return l.publish(ctx) })
	return workers.Wait()
}

func (l *leader) publish(ctx context.Context) error {
	keepAlive := time.NewTicker(l.cfg.Patience / 4)
	defer keepAlive.Stop()
	rounds := rate.NewLimiter(roundsPerSecond, roundsAtOnce)
	for {
		l.pace(rounds)
		b, reached := l.take()
		if err := l.round(ctx, b, reached); err != nil {
			return err
		}
		select {
		case <-l.toPublish:
		case <-keepAlive.C:
			if err := l.exec(ctx, l.locks, "SELECT"); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pace waits for a round's turn, or until a process waits for an answer.
func (l *leader) pace(rounds *rate.Limiter) {
	turn := rounds.Reserve()
	delay := turn.Delay()
	if l.busy.Store(delay > 0); delay == 0 {
		return
	}
	select {
	case <-time.After(delay):
	case <-l.toAnswer:
		turn.Cancel()
		l.busy.Store(false)
	}
}

func (l *leader) round(ctx context.Context, b batch, reached []barrier) error {
	if err := l.awaitVisible(ctx, b.xids); err != nil {
		return err
	}
	m := message{Refs: b.refs, Answers: b.answers, Shapes: b.shapes, AllShapes: b.allShapes}
	for group, detail := range b.changes.All() {
		m.Refs = append(m.Refs, l.src.Ref(group, detail))
	}
	m.Logged = l.backlog.publish(ctx, m.Refs)
	if len(reached) > 0 {
		l.backlog.retry(ctx)
	}
	m.progress = progress{Through: b.through, Catalog: b.catalog, Behind: l.backlog.behind()}
	if m.Refs != nil || m.Answers != nil || m.Shapes != nil || m.AllShapes || m.Behind != l.sent.Behind {
		if err := l.tell(ctx, m); err != nil {
			return err
		}
	}
	l.published.Store(uint64(b.through))
	if len(reached) == 0 {
		return nil
	}

	// The beat goes through the session that holds the lock. So it also proves that no
	// other leader, with other shapes, had begun at the moment that becomes the watermark.
	latest := reached[len(reached)-1]
	if err := l.show(ctx, beat{l.slot, l.seq, latest.stamp}.String()); err != nil {
		return err
	}
	if latest.inLog && !m.Behind {
		_ = l.src.SetWatermark(ctx, latest.instant) // the next barrier tries again
	}
	m = message{progress: m.progress}
	for _, b := range reached {
		m.Answers = append(m.Answers, b.answers...)
	}
	if m.Answers == nil {
		return nil
	}
	return l.tell(ctx, m)
}

func (l *leader) tell(ctx context.Context, m message) error {
	l.seq++
	m.Term, m.Seq, m.Position, l.sent = l.slot, l.seq, l.backlog.position, m.progress
	return l.notify(ctx, m)
}

// awaitVisible returns once new queries see the transactions. Otherwise:
//
//	writer: commit is flushed, and waits for a standby    leader: publishes
//	reader: loads the old row, and keeps it                writer: becomes visible
func (l *leader) awaitVisible(ctx context.Context, xids []uint32) error {
	const sql = `SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8) FROM pg_current_snapshot() s`
	for pause := time.Duration(0); len(xids) > 0; pause = min(2*pause+100*time.Microsecond, 20*time.Millisecond) {
		if pause > 0 && !clock.Sleep(ctx, pause) {
			return ctx.Err()
		}
		var xmax int64
		var running []int64
		if err := l.scan(ctx, l.locks, sql, nil, &xmax, &running); err != nil {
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
