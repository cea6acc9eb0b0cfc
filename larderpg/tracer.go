package larderpg

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A tracer is told by pgx of each statement on attached connections. Its own SQL runs
// on the same connection, so that it needs no other from the pool, and has the
// statement's role and settings.
type tracer struct {
	core        addon.Core
	follower    *pgfollow.Follower
	source      *source.Source
	name        string
	commitLag   time.Duration
	noWriteWait bool
	key         string // of a connection's session, in its CustomData

	statements *statements
	plans      *plans
	effects    *memo[server, *effects]
	reaches    *memo[reachKey, *reach]
	primary    *primary
	positions  positions
	stats      *insight.QueryTable
	judge      *pgadmit.Judge
	history    history
	taps       taps

	ownChanges atomic.Uint64 // of the schema, which the follower may not have noticed yet
	generation atomic.Pointer[generation]
}

func newTracer(core addon.Core, f *pgfollow.Follower, config pgfollow.Config, stats *insight.QueryTable, judge *pgadmit.Judge) *tracer {
	t := &tracer{
		core: core, follower: f, source: f.Source(), name: config.Name, commitLag: config.CommitLag, noWriteWait: config.NoWriteWait,
		statements: newStatements(), plans: newPlans(), effects: newEffectsMemo(), reaches: newReachMemo(),
		primary: newPrimary(config.Conn.Copy()), stats: stats, judge: judge, history: newHistory(),
	}
	t.key = fmt.Sprintf("larder %p", t)
	all := t.source.All()
	t.source.OnRefs(func(refs []string) {
		if slices.Contains(refs, all) { // as after a restart or a failover
			t.primary.forget()
		}
	})
	return t
}

// loader returns the scope of the loader of this Client that is making a call with ctx,
// or nil. byContext is false if only the goroutine tells.
func (t *tracer) loader(ctx context.Context) (load *scope.Scope, byContext bool) {
	load, byContext = scope.Find(ctx)
	if !t.core.Owns(load) {
		return nil, false
	}
	return load, byContext
}

// A generation is a time during which the schema is not known to have changed.
type generation struct {
	number uint64
	since  clock.Time
}

func (t *tracer) currentGeneration() *generation {
	for {
		old := t.generation.Load()
		number := t.follower.Schema() + t.ownChanges.Load()
		if old != nil && old.number == number {
			return old
		}
		t.generation.CompareAndSwap(old, &generation{number, t.core.Now()})
	}
}

func (t *tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	c := t.newCall(ctx, conn)
	c.send(ctx, data.SQL, data.Args)
	return c.in(ctx)
}

func (t *tracer) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryEndData) {
	t.callIn(ctx, conn).end(ctx, data.CommandTag, data.Err)
}

func (t *tracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	c := t.newCall(ctx, conn)
	if data.Batch != nil {
		c.sendBatch(ctx, data.Batch)
	}
	return c.in(ctx)
}

func (t *tracer) TraceBatchQuery(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchQueryData) {
	t.callIn(ctx, conn).noteError(data.Err)
}

func (t *tracer) TraceBatchEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchEndData) {
	t.callIn(ctx, conn).end(ctx, pgconn.CommandTag{}, data.Err)
}

func (t *tracer) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromStartData) context.Context {
	c := t.newCall(ctx, conn)
	c.copies = true
	c.send(ctx, "COPY "+data.TableName.Sanitize()+" FROM STDIN", nil)
	return c.in(ctx)
}

func (t *tracer) TraceCopyFromEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromEndData) {
	t.callIn(ctx, conn).end(ctx, data.CommandTag, data.Err)
}

func (t *tracer) TracePrepareStart(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareStartData) context.Context {
	t.session(conn).tap.beginPrepare(data.Name)
	return ctx
}

func (t *tracer) TracePrepareEnd(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareEndData) {
	s := t.session(conn)
	s.tap.endPrepare(data.Err == nil)
	switch {
	case data.Err == nil:
	case s.running != nil && s.running.copies: // pgx then returns without a call of TraceCopyFromEnd
		s.running.end(ctx, pgconn.CommandTag{}, data.Err)
	case !s.tap.inCall(): // a call reports its own failure
		t.failedBeforeQuery(ctx, "(preparing a statement)", data.Err)
	}
}

func (*tracer) TraceConnectStart(ctx context.Context, _ pgx.TraceConnectStartData) context.Context {
	return ctx
}

func (t *tracer) TraceConnectEnd(ctx context.Context, data pgx.TraceConnectEndData) {
	if data.Err != nil {
		t.failedBeforeQuery(ctx, "(getting a connection)", data.Err)
		return
	}
	s := t.session(data.Conn)
	if acquire := acquisitionIn(ctx); acquire != nil && acquire.done != ctx.Done() {
		s.connectHook = ctx.Done()
	}
}

// An acquisition is in the context that a pgxpool gives its hooks, so that their SQL is
// not taken for the loader's. The pool connects under a context that has the same
// values and another Done, which tells AfterConnect from PrepareConn.
type acquisition struct {
	load *scope.Scope // nil unless a loader is acquiring
	done <-chan struct{}
}

type acquisitionKey struct{}

func acquisitionIn(ctx context.Context) *acquisition {
	a, _ := ctx.Value(acquisitionKey{}).(*acquisition)
	return a
}

func (t *tracer) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	load, _ := t.loader(ctx)
	return context.WithValue(ctx, acquisitionKey{}, &acquisition{load, ctx.Done()})
}

func (t *tracer) TraceAcquireEnd(ctx context.Context, pool *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	if data.Err != nil {
		t.failedBeforeQuery(ctx, "(getting a connection)", data.Err)
		return
	}
	s := t.session(data.Conn)
	s.acquired(pool)
	if s.peers != nil {
		s.peers.remove(s)
	}
}

func (t *tracer) TraceRelease(_ *pgxpool.Pool, data pgxpool.TraceReleaseData) {
	if s := t.session(data.Conn); s.peers != nil {
		s.peers.add(s)
	}
}

// failedBeforeQuery keeps the result of a loader that goes on from being stored.
func (t *tracer) failedBeforeQuery(ctx context.Context, step string, err error) {
	if load, _ := t.loader(ctx); load != nil {
		t.refuseLoad(load, step, failure(err))
	}
}

// sawUntracedSQL is called on the goroutine that reads the answer to SQL of which pgx told nothing.
func (t *tracer) sawUntracedSQL() {
	if load := scope.OnThisGoroutine(); t.core.Owns(load) && !dependsByHand(load).Load() {
		t.refuseLoad(load, "(SQL sent through PgConn)", private("Larder cannot follow it; name what it reads with Tracker.Depend, or call larderpg.Untracked"))
	}
}
