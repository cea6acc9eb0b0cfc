package larderpg

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A call is one Query, Exec, SendBatch or CopyFrom on an attached connection. Before
// pgx sends it, each of its statements is observed: a loader's is tracked, and what
// any may write is noted. After it, a commit of a write waits for the fleet.
type call struct {
	tracer  *tracer
	session *session // nil if the connection is closed or busy, so that pgx will refuse the call
	began   clock.Time

	load      *scope.Scope // nil unless it is a loader's
	byContext bool         // it has the loader's context
	readings  []*reading

	batch     bool
	copies    bool
	rewritten bool // a QueryRewriter decides its text, so it is observed only once it has been sent
	sent      bool
	several   bool // it is more than one statement
	commits   bool
	sets      bool // a statement so far may have changed a setting
	failure   error
	ended     bool
}

type callKey struct{ tracer *tracer }

func (c *call) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, callKey{c.tracer}, c)
}

func (t *tracer) callIn(ctx context.Context, conn *pgx.Conn) *call {
	if c, ok := ctx.Value(callKey{t}).(*call); ok {
		return c
	}
	// A later tracer has replaced the context.
	return cmp.Or(t.session(conn).running, &call{ended: true})
}

func (t *tracer) newCall(ctx context.Context, conn *pgx.Conn) *call {
	c := &call{tracer: t, began: t.core.Now()}
	c.load, c.byContext = t.loader(ctx)
	// A hook may read a cache, and that loader's SQL is not the hook's.
	if a := acquisitionIn(ctx); a != nil && c.load != nil && a.load != nil && a.load.Call == c.load.Call {
		c.load = nil
	}
	if conn.IsClosed() || conn.PgConn().IsBusy() {
		return c
	}
	s := t.session(conn)
	c.session, s.running = s, c
	s.called = true
	t.enter(ctx, s, c.began)
	return c
}

// enter readies a session for SQL, a caller's or Larder's own. tap.leaveCall must follow.
func (t *tracer) enter(ctx context.Context, s *session, now clock.Time) {
	if s.tap.enterCall() { // what was sent through PgConn may have done anything
		s.mayHoldLock = true
		s.identity, s.switched, s.tx.written.anywhere = nil, true, true
	}
	if !s.inTransaction() {
		if s.tx.set || s.tx.locked {
			s.identity, s.mayHoldLock = nil, s.mayHoldLock || s.tx.locked
		}
		s.tx = transaction{began: now, generation: t.currentGeneration()}
	}
	s.learnUsualSettings(ctx)
}

// send is called before one text is sent.
func (c *call) send(ctx context.Context, sql string, args []any) {
	if c.session == nil {
		return
	}
	q, rewriter := c.session.readQuery(sql, args)
	if rewriter == nil || q.rewriteIfPure(ctx, rewriter) {
		c.observe(ctx, &q)
		return
	}
	if !c.session.tap.connected() {
		c.session.tx.effects |= writes
		if c.load != nil {
			c.tracer.refuseLoad(c.load, "(a rewritten query)", private(reasonNoTap))
		}
	}
	c.rewritten = true
	c.prepareForSnapshot(ctx)
	c.session.tap.keepSent()
}

// sendBatch is called before a batch is sent.
func (c *call) sendBatch(ctx context.Context, batch *pgx.Batch) {
	if c.session == nil {
		return
	}
	c.batch, c.several = true, len(batch.QueuedQueries) > 1
	for _, queued := range batch.QueuedQueries {
		if !rewriteQueued(ctx, c.session.conn, queued) {
			return
		}
		q, _ := c.session.readQuery(queued.SQL, queued.Arguments)
		c.observe(ctx, &q)
	}
}

// observe tracks a statement if it is a loader's, and notes what it may do to its session.
func (c *call) observe(ctx context.Context, q *query) {
	s := c.session
	st := c.tracer.statements.get(q.sql)
	does := st.effect
	// No SQL of Larder's may come before a SET TRANSACTION in the same call.
	mayAsk := !c.sets && (!st.kind.Several || !st.kind.Sets)
	if st.kind.Plannable && !does.has(writes) {
		does |= c.tracer.hiddenEffects(ctx, s, st, mayAsk)
	}
	if does.has(writes) {
		c.tracer.noteWrite(ctx, s, st, mayAsk)
	}
	if c.load != nil && (st.kind.Reads || st.kind.Writes) {
		c.track(ctx, q)
	}
	if st.kind.Begins && !c.sent {
		c.prepareForSnapshot(ctx)
	}

	c.sets = c.sets || does.has(sets)
	c.several = c.several || st.kind.Several
	c.commits = c.commits || st.kind.Commits
	s.tx.effects |= does
	s.tx.defined = s.tx.defined || st.kind.Defines
	s.tx.snapshot = s.tx.snapshot || st.kind.Snapshot
	if st.kind.Imports {
		s.tx.began = 0
	}
	if c.sets || s.tx.set && !st.kind.Reads { // ROLLBACK TO undoes a SET
		s.identity, s.tx.set = nil, true
	}
	if st.locks {
		s.identity, s.mayHoldLock, s.tx.locked = nil, true, true
	}
	if does.has(switches) {
		s.noteSwitch(ctx)
	}
}

// prepareForSnapshot finds how far a standby has replayed, while that still says what the
// statements to come will see.
func (c *call) prepareForSnapshot(ctx context.Context) {
	s := c.session
	if c.load == nil || s.inTransaction() {
		return
	}
	// What fails here is reported by the query that needs it.
	if id, err := s.identify(ctx, c.load.Began()); err == nil && id.Server.Standby {
		_ = c.tracer.awaitReplay(ctx, s, c.load, c.began)
	}
}

// track makes the loader's entry depend on q, or keeps it from being stored.
func (c *call) track(ctx context.Context, q *query) {
	s := c.session
	r := &reading{tracer: c.tracer, load: c.load, statement: c.tracer.statements.classify(q.sql), query: *q}
	r.options, r.trail, r.timing.began = optionsOf(ctx, c.load, c.byContext), scope.Of(ctx).Trail, time.Now()
	if c.load == s.handleLoad {
		r.options, s.handleReading = byHandle, r
	}
	if c.sent {
		r.sentAt = c.began
	}
	kind := r.statement.kind
	switch {
	case s.inTransaction() && s.tx.began < c.load.Began():
		r.refuse(private("it ran in a transaction that began before the load"))
	case r.options&untracked != 0:
		return
	case kind.Writes && !kind.Reads && !c.byContext && !c.batch:
		r.refuseIfAwaited()
	case s.tx.effects.has(writes):
		r.refuse(private("its transaction has written"))
	case c.sets:
		r.refuse(private("it follows a change of settings in one batch"))
	default:
		r.follow(ctx, s, !c.batch && !c.sent)
	}
	r.timing.sent = time.Now()
	c.readings = append(c.readings, r)
}

// noteError notes a failure of the database. A query that finds no row has not failed.
func (c *call) noteError(err error) {
	if c.failure == nil && !errors.Is(err, pgx.ErrNoRows) {
		c.failure = err
	}
}

// end is called once the call's results have been read. pgx may call it twice for a batch.
func (c *call) end(ctx context.Context, tag pgconn.CommandTag, err error) {
	if c.ended {
		return
	}
	c.ended = true
	c.noteError(err)
	c.noteError(ctx.Err()) // database/sql then fails the rows, though pgx may have had them all
	s := c.session
	if s != nil {
		defer s.tap.leaveCall()
		c.sent, s.running, s.heardAt = true, nil, s.now()
	}
	if c.rewritten {
		if sent := s.tap.takeSent(); sent != nil {
			c.observe(ctx, &query{sql: sent.sql, bound: sent.bound})
		}
	}
	for _, r := range c.readings {
		r.finish(ctx, s, tag, c.failure)
	}
	if c.load != nil && c.failure != nil && len(c.readings) == 0 {
		c.tracer.refuseLoad(c.load, "(a statement that is not tracked)", failure(c.failure))
	}
	if s != nil {
		c.awaitCommit(tag, err)
	}
}

// awaitCommit waits for the fleet if the call may have committed a write that changes an entry.
func (c *call) awaitCommit(tag pgconn.CommandTag, err error) {
	s, pg := c.session, c.session.conn.PgConn()
	if !s.tx.effects.has(writes) && !s.tx.written.anywhere || s.inTransaction() && !c.commits && !pg.IsBusy() {
		return
	}
	tx := s.tx
	if !s.inTransaction() && !pg.IsBusy() {
		s.tx.effects, s.tx.defined, s.tx.written = 0, false, written{}
	}
	if c.batch {
		err = nil // part of a batch that failed may have committed
	}
	if pgconn.SafeToRetry(err) {
		return // nothing was sent
	}
	// A procedure, which counts as a SET, may have committed before it failed.
	_, refused := errors.AsType[*pgconn.PgError](err)
	if !c.several && !tx.set && !pg.IsClosed() && (refused || tag.String() == "ROLLBACK") {
		return
	}
	if tx.defined {
		c.tracer.ownChanges.Add(1)
	}
	if c.tracer.mayChangeEntries(&tx) {
		began := s.now()
		c.tracer.follower.Wrote(tx.effects.has(defines))
		c.tracer.waited(&tx.written, began)
	}
}
