package pgfollow

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/clock"
)

// A term is one process's time as the leader. It holds what the stream, the watcher, the
// publisher and the coordinator share; if one of them fails, the term is over.
type term struct {
	slot        string // its name is the term's too
	inbox       *inbox
	coordinator *coordinator
	published   atomic.Uint64 // an LSN; the slot may be confirmed up to it
	watermark   atomic.Int64  // as in a beat
	busy        atomic.Bool   // rounds are being paced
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
	w := &watcher{follower: f, term: t, conn: conn, locks: c.locks, upkeep: u, roots: map[uint32]uint32{}}
	sameSchema, err := w.begin(ctx, last)
	if err != nil {
		return err
	}
	s := newStream(f, t, c.replication.pg.PgConn(), last)
	if err := s.start(ctx, from); err != nil {
		return err
	}

	gap := !last.complete || !sameSchema
	p := &publisher{follower: f, term: t, conn: c.locks, backlog: newBacklog(f.src, f.core.Now, last, gap)}
	t.published.Store(uint64(from))
	t.inbox.batch = batch{through: from, catalog: w.digest}
	s.listShapes()
	if gap {
		t.inbox.batch.refs = []string{f.src.All()}
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	workers, ctx := errgroup.WithContext(ctx)
	t.coordinator, err = c.beginTerm(ctx, t, last, fail)
	if err != nil {
		return err
	}
	f.leading.Store(t.coordinator)
	defer t.coordinator.resign()
	defer f.leading.Store(nil)
	f.log.Info("larder: this process now streams PostgreSQL's WAL", "reloads_all", gap)

	if f.redis != nil {
		c.listenToMembers(ctx, workers, t.coordinator)
	}
	workers.Go(func() error { return t.coordinator.run(ctx) })
	workers.Go(func() error { return s.read(ctx) })
	workers.Go(func() error { return p.publish(ctx) })
	workers.Go(func() error { return u.run(ctx) })
	workers.Go(func() error {
		// Without a ledger it is not known who has a lease from a leader that has just gone. So
		// there is no barrier, and with that no lease and no answer, until all such have ended.
		if !last.complete {
			clock.Sleep(ctx, MaxLease)
		}
		return w.watch(ctx)
	})
	_ = workers.Wait()
	return context.Cause(ctx) // the first failure, of which the others are only the result
}

// beginTerm shows the first beat, and takes over the members of the last leader with their leases.
func (c *candidate) beginTerm(ctx context.Context, t *term, last ledger, fail context.CancelCauseFunc) (*coordinator, error) {
	f := c.follower
	co := &coordinator{
		follower: f, term: t, locks: c.locks, life: ctx, fail: fail, after: last.at,
		roster: roster{}, tables: f.member.inheritedTables(), asked: map[string]asked{}, heldTimer: time.NewTimer(MaxLease), left: map[memberID]clock.Time{},
	}
	for _, id := range last.members {
		co.roster[id] = &seat{leaseEnds: f.core.Now().Add(MaxLease)}
	}
	const sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8 FROM " + beatSQL
	shown := beat{Term: t.slot, Members: max(len(last.members), 1)}
	return co, c.locks.scan(ctx, sql, []any{shown.start(), MaxLease.Milliseconds()}, &co.began)
}

// listenToMembers waits briefly for the subscription, since members answer the term's first message at once.
func (c *candidate) listenToMembers(ctx context.Context, workers *errgroup.Group, co *coordinator) {
	subscribed := make(chan struct{}, 1)
	workers.Go(func() error {
		c.follower.redis.listen(ctx, func() { signal(subscribed) }, func(payload []byte) {
			if r, ok := parse[request](payload); ok {
				co.receive(r, viaRedis)
			}
		}, toLeader)
		return nil
	})
	select {
	case <-subscribed:
	case <-time.After(c.follower.tick() / 4):
	}
}
