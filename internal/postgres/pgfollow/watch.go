package pgfollow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/postgres/pgcatalog"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A watcher makes barriers, and finds the changes of schema that come before each barrier
// and each own write. See [inbox] for the invariant.
type watcher struct {
	follower *Follower
	term     *term
	conn     *connection
	upkeep   *upkeep

	catalog pgcatalog.Watcher
	digest  int64 // as progress.Catalog
	version int64 // of the catalogs, when upkeep was last asked for

	snapshot string // at the last barrier
	lsn      pglogrepl.LSN
}

// work is what the watcher takes from the inbox for one round.
type work struct {
	looks     []look
	writes    []answer
	announced []uint32 // the xids of the announcements
}

// begin makes the first reading, and reports whether the schema is the one that the last leader knew.
func (w *watcher) begin(ctx context.Context, last ledger) (same bool, err error) {
	for _, r := range last.shapes {
		w.catalog.Use(r.Shape.Table)
	}
	ctx, cancel := context.WithTimeout(ctx, w.follower.cfg.Patience)
	defer cancel()
	if _, err := w.catalog.Look(ctx, w.conn.pg); err != nil {
		return false, fmt.Errorf("reading the catalog: %w", err)
	}
	digest, _ := w.catalog.Digest()
	same = digest == last.progress.Catalog
	if same {
		w.catalog.Trust()
	}
	w.noteDigest()
	return same, nil
}

func (w *watcher) watch(ctx context.Context) error {
	patience := w.follower.cfg.Patience
	ticks, slotChecks, listenerChecks := time.NewTicker(w.follower.tick()), time.NewTicker(patience/10), time.NewTicker(patience/2)
	defer ticks.Stop()
	defer slotChecks.Stop()
	defer listenerChecks.Stop()
	err := w.round(ctx, true)
	for err == nil {
		select {
		case <-ticks.C:
			err = w.round(ctx, true)
		case <-w.term.inbox.toWatch:
			err = w.round(ctx, false)
		case <-slotChecks.C:
			err = checkHeldWAL(ctx, w.conn, w.term.slot)
		case <-listenerChecks.C:
			err = w.follower.endFrozenListeners(ctx, w.conn)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// round does what waits in the inbox, and makes a barrier if one is due or asked for.
func (w *watcher) round(ctx context.Context, barrierDue bool) error {
	in := w.term.inbox
	todo, behind := w.takeWork()
	if behind > w.follower.maxBehind() {
		return fmt.Errorf("the stream is %v behind, so its slot is given up", behind.Round(time.Second))
	}
	if !barrierDue && todo.looks == nil && todo.writes == nil {
		return nil
	}
	var b *barrier
	committed := todo.looks != nil || todo.writes != nil
	if barrierDue || todo.looks != nil {
		b = &barrier{began: time.Now()}
		moved, err := w.locate(ctx, b)
		if err != nil {
			return err
		}
		committed = committed || moved
	}
	if err := awaitVisible(ctx, w.conn, slices.Clone(todo.announced)); err != nil {
		return err
	}
	refs, err := w.readCatalog(ctx, todo, b != nil, committed)
	if err != nil {
		return fmt.Errorf("reading the catalog: %w", err)
	}
	for _, l := range todo.looks {
		b.answers = append(b.answers, w.judge(l))
	}
	in.update(func() {
		in.batch.refs, in.batch.catalog = append(in.batch.refs, refs...), w.digest
		in.batch.answers = append(in.batch.answers, todo.writes...)
		in.announcements, in.announced = in.announcements[len(todo.announced):], w.catalog.Announced()
		if b != nil {
			in.barriers = append(in.barriers, *b)
		}
	})
	if version := w.catalog.Version(); version != w.version {
		w.version = version
		signal(w.upkeep.due)
	}
	return nil
}

// takeWork also returns the age of the oldest barrier that has not been reached.
func (w *watcher) takeWork() (todo work, behind time.Duration) {
	in := w.term.inbox
	in.update(func() {
		todo = work{looks: in.looks, writes: in.writes}
		in.looks, in.writes = nil, nil
		for _, a := range in.announcements {
			todo.announced = append(todo.announced, a.xid)
		}
		if len(in.barriers) > 0 {
			behind = time.Since(in.barriers[0].began)
		}
	})
	return todo, behind
}

// judge returns a look's answer, which refuses the shapes whose tables cannot be relied on.
func (w *watcher) judge(l look) answer {
	for _, shape := range l.shapes {
		w.catalog.Use(shape.Table)
		if reason := w.catalog.Refusal(shape.Table); reason != "" {
			l.answer.Refused[shape.Group()] = reason
		}
	}
	return l.answer
}

// locate sets a barrier's times and position, and reports whether any transaction
// has ended since the last one. If none has it writes nothing, so an idle database stays idle.
func (w *watcher) locate(ctx context.Context, b *barrier) (committed bool, err error) {
	if src := w.follower.src; src.HasLog() {
		b.instant, err = src.Now(ctx)
		b.inLog = err == nil
	}
	// The statement's time comes first, then its snapshot, and then the positions.
	const sql = `SELECT (extract(epoch FROM statement_timestamp()) * 1e6)::int8, pg_current_snapshot()::text,
		pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text, current_setting('synchronous_standby_names')`
	var snapshot, synchronous string
	var end, flushed pglogrepl.LSN
	if err := w.conn.scan(ctx, sql, nil, &b.stamp, &snapshot, &end, &flushed, &synchronous); err != nil {
		return false, err
	}
	committed = snapshot != w.snapshot
	if committed {
		w.snapshot, w.lsn = snapshot, end
	}
	// Only flushed WAL is streamed, and with synchronous_commit off a commit is visible
	// before that. This also covers an end that lies just past a page's header.
	if committed && end > flushed {
		if err := w.conn.exec(ctx, emitSQL, w.follower.group, ""); err != nil {
			return false, err
		}
	}
	b.lsn = w.lsn
	return committed, checkSynchronousNames(synchronous)
}

// readCatalog returns the Refs for what has changed in the schema. It looks no further than the round needs.
func (w *watcher) readCatalog(ctx context.Context, todo work, forBarrier, committed bool) (refs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.follower.cfg.Patience)
	defer cancel()
	var change pgcatalog.Change
	switch {
	case todo.announced != nil:
		change, err = w.catalog.Look(ctx, w.conn.pg)
	case forBarrier:
		change, err = w.catalog.Glance(ctx, w.conn.pg, committed)
	default:
		change, err = w.catalog.GlanceAtRelations(ctx, w.conn.pg)
	}
	if err != nil {
		return nil, err
	}
	settled := false
	if forBarrier {
		settled, err = w.catalog.Settle(ctx, w.conn.pg)
	}
	if err != nil || !change.Any && !settled {
		return nil, err
	}
	w.noteDigest()
	// Entries do not yet depend on pgshape.CallGroup and SchemaGroup, so those alone would end nothing.
	return w.refsOf(change.ByRelation()), nil
}

func (w *watcher) refsOf(change pgcatalog.Change) []string {
	src := w.follower.src
	if change.All {
		return []string{src.All()}
	}
	refs := []string{w.follower.schemaRef}
	for _, oid := range change.Relations {
		refs = append(refs, src.Ref(pgshape.TableGroup(oid), ""))
	}
	for _, name := range change.Calls {
		refs = append(refs, src.Ref(pgshape.CallGroup(name), ""))
	}
	for _, name := range change.Schemas {
		refs = append(refs, src.Ref(pgshape.SchemaGroup(name), ""))
	}
	return refs
}

func (w *watcher) noteDigest() {
	digest, settled := w.catalog.Digest()
	w.digest = 0
	if settled {
		w.digest = digest
	}
}
