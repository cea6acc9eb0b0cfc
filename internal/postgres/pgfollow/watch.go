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

// A watcher makes barriers, and finds the changes of schema that come before each barrier.
// See [inbox] for the invariant.
type watcher struct {
	follower *Follower
	term     *term
	conn     *connection // reads the catalogs
	upkeep   *upkeep
	locks    *connection // holds the leader's lock

	catalog pgcatalog.Watcher
	digest  int64             // as progress.Catalog
	roots   map[uint32]uint32 // of the partitions that shapes are on
	version int64             // of the catalogs, when upkeep was last asked for

	snapshot string // at the last barrier
	lsn      pglogrepl.LSN
	end      pglogrepl.LSN // of the WAL, at the last barrier

	flushDue <-chan time.Time // nil unless lsn may not be flushed
}

// work is what the watcher takes from the inbox for one round.
type work struct {
	looks      []look
	writes     []answer
	toRegister []question
	hurried    bool
	announced  []uint32 // the xids of the announcements
}

// begin makes the first reading, and reports whether the schema is the one that the last leader knew.
func (w *watcher) begin(ctx context.Context, last ledger) (same bool, err error) {
	for _, r := range last.shapes {
		w.use(r.Shape)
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
		case <-w.flushDue:
			err = w.flush(ctx)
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
func (w *watcher) round(ctx context.Context, due bool) error {
	f, in := w.follower, w.term.inbox
	todo, behind := w.takeWork()
	if behind > f.maxBehind() {
		return fmt.Errorf("the stream is %v behind, so its slot is given up", behind.Round(time.Second))
	}
	if err := w.passOn(ctx, todo.toRegister); err != nil {
		return err
	}
	// A barrier for writers alone is the least that will do, since it is made for each write.
	full := due || todo.hurried && behind < f.lease/2 || todo.looks != nil
	if !full && todo.writes == nil {
		return nil
	}
	b := barrier{began: time.Now(), answers: todo.writes}
	// Leases that would come too late to be of use would only make writers wait.
	committed, err := w.locate(ctx, &b, full, full && behind < f.lease/2)
	if err != nil {
		return err
	}
	if err := awaitVisible(ctx, w.conn, slices.Clone(todo.announced)); err != nil {
		return err
	}
	refs, err := w.readCatalog(ctx, todo, full, committed || todo.looks != nil || todo.writes != nil)
	if err != nil {
		return fmt.Errorf("reading the catalog: %w", err)
	}
	for _, l := range todo.looks {
		b.answers = append(b.answers, w.judge(l))
	}
	in.update(func() {
		in.batch.refs, in.batch.catalog = append(in.batch.refs, refs...), w.digest
		in.announcements, in.barriers = in.announcements[len(todo.announced):], append(in.barriers, b)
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
		todo = work{looks: in.looks, writes: in.writes, toRegister: in.toRegister, hurried: in.hurried}
		in.looks, in.writes, in.toRegister, in.hurried = nil, nil, nil, false
		for _, a := range in.announcements {
			todo.announced = append(todo.announced, a.xid)
		}
		if len(in.barriers) > 0 {
			behind = time.Since(in.barriers[0].began)
		}
	})
	return todo, behind
}

// passOn writes questions to the WAL, so that the stream registers their shapes between two commits.
func (w *watcher) passOn(ctx context.Context, questions []question) error {
	if questions == nil {
		return nil
	}
	contents := make([][]byte, len(questions))
	for i, q := range questions {
		contents[i] = encode(q)
	}
	return emit(ctx, w.conn, w.follower.group+shapesSuffix, contents...)
}

// judge returns a look's answer, which refuses the shapes whose tables cannot be relied on.
func (w *watcher) judge(l look) answer {
	for _, shape := range l.shapes {
		w.use(shape)
		for _, oid := range shape.Holders() {
			if reason := w.catalog.Refusal(oid); reason != "" {
				l.answer.Refused[shape.Group()] = reason
			}
		}
	}
	return l.answer
}

func (w *watcher) use(shape pgshape.Shape) {
	w.catalog.Use(shape.Table)
	for _, oid := range shape.Parts {
		w.catalog.Use(oid)
		w.roots[oid] = shape.Table
	}
}

// locate sets a barrier's times, position and grants, and reports whether any transaction
// has ended since the last one. If none has it writes nothing, so an idle database stays idle.
//
// Its statement goes through the session that holds the lock, which proves that no other leader
// had begun by then. It also shows the beat. If that came later, with the grants:
//
//	leader: makes a barrier, and stalls    writer: commits, sees that all leases have ended, returns
//	leader: grants the barrier's leases, which do not cover that commit
func (w *watcher) locate(ctx context.Context, b *barrier, forLog, grant bool) (committed bool, err error) {
	if src := w.follower.src; forLog && src.HasLog() {
		b.instant, err = src.Now(ctx)
		b.inLog = err == nil
	}
	grants, members, leasesLast := w.term.coordinator.takeRenewals(grant)
	b.grants = grants
	shown := beat{Term: w.term.slot, Members: members, Watermark: w.term.watermark.Load()}

	// The beat comes before the positions.
	const sql = `SELECT (extract(epoch FROM statement_timestamp()) * 1000)::int8, pg_current_snapshot()::text,
		pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text, current_setting('synchronous_standby_names')
		FROM ` + beatSQL
	var snapshot, synchronous string
	var end, flushed pglogrepl.LSN
	args := []any{shown.start(), leasesLast.Milliseconds() + 1}
	if err := w.locks.scan(ctx, sql, args, &b.stamp, &snapshot, &end, &flushed, &synchronous); err != nil {
		return false, err
	}
	// A statement's snapshot is older than its beat, so it may lack a commit that the positions have.
	if snapshot == w.snapshot && end != w.end {
		if snapshot, err = readSnapshot(ctx, w.locks); err != nil {
			return false, err
		}
		if snapshot != w.snapshot {
			snapshot = "" // it is newer than end, so the next barrier must not compare with it
		}
	}
	committed = snapshot != w.snapshot || snapshot == ""
	if committed {
		w.snapshot, w.lsn = snapshot, end
	}
	if committed && end > flushed && w.flushDue == nil {
		w.flushDue = time.After(flushWait)
	}
	w.end, b.lsn, b.snapshot = end, w.lsn, parseSnapshot(snapshot)
	return committed, checkSynchronousNames(synchronous)
}

// flushWait is how long the end of the WAL is left for another commit to flush.
const flushWait = time.Millisecond

// flush makes sure that the stream gets to the last barrier. Only flushed WAL is streamed, and
// with synchronous_commit off a commit is visible before that. It also covers an end that lies
// just past a page's header.
func (w *watcher) flush(ctx context.Context) error {
	w.flushDue = nil
	in, reached := w.term.inbox, false
	in.update(func() { reached = in.batch.through >= w.lsn })
	if reached {
		return nil
	}
	return emit(ctx, w.conn, w.follower.group, []byte{})
}

// readCatalog returns the Refs for what has changed in the schema. It looks no further than the round needs.
func (w *watcher) readCatalog(ctx context.Context, todo work, full, committed bool) (refs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.follower.cfg.Patience)
	defer cancel()
	var change pgcatalog.Change
	switch {
	case todo.announced != nil:
		change, err = w.catalog.Look(ctx, w.conn.pg)
	case full:
		change, err = w.catalog.Glance(ctx, w.conn.pg, committed)
	case !w.catalog.Announced():
		change, err = w.catalog.GlanceAtRelations(ctx, w.conn.pg)
	}
	if err != nil {
		return nil, err
	}
	settled := false
	if full {
		settled, err = w.catalog.Settle(ctx, w.conn.pg)
	}
	if err != nil || !change.Any && !settled {
		return nil, err
	}
	w.noteDigest()
	return w.refsOf(change), nil
}

func (w *watcher) refsOf(change pgcatalog.Change) []string {
	src := w.follower.src
	if change.All {
		return []string{src.All()}
	}
	refs := []string{w.follower.schemaRef}
	for _, oid := range change.Relations {
		refs = append(refs, src.Ref(pgshape.TableGroup(oid), ""))
		if root, ok := w.roots[oid]; ok && !slices.Contains(refs, src.Ref(pgshape.TableGroup(root), "")) {
			refs = append(refs, src.Ref(pgshape.TableGroup(root), ""))
		}
	}
	if change.Calls != nil {
		refs = append(refs, src.Ref(pgshape.CallGroup(""), ""))
	}
	for _, name := range change.Calls {
		refs = append(refs, src.Ref(pgshape.CallGroup(name), ""))
	}
	if change.Schemas != nil {
		refs = append(refs, src.Ref(pgshape.SchemaGroup(""), ""))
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
