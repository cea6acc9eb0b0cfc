package larderpg

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/read/scope"
)

// Attach makes connections opened from config report to the Tracker: what a
// loader reads becomes its entry's dependencies, and a commit returns once this
// process has seen it. Call it before connecting, and after setting any tracer
// of your own, which is kept.
//
// SQL sent through [pgx.Conn.PgConn] is not seen.
func (t *Tracker) Attach(config *pgx.ConnConfig) {
	t.markUsed()
	if isAttached(config.Tracer, t.tracer) {
		return
	}
	config.BuildFrontend = t.tracer.taps.wrap(config.BuildFrontend)
	if config.Tracer == nil {
		config.Tracer = t.tracer
		return
	}
	config.Tracer = multitracer.New(config.Tracer, t.tracer)
}

func isAttached(to pgx.QueryTracer, t *tracer) bool {
	if several, ok := to.(*multitracer.Tracer); ok {
		return slices.ContainsFunc(several.QueryTracers, func(to pgx.QueryTracer) bool { return isAttached(to, t) })
	}
	same, _ := to.(*tracer)
	return same == t
}

// A tracer sees each statement on attached connections. Its own SQL runs on the
// same connection just before, so that it needs no other from the pool, and has
// the statement's role and settings.
type tracer struct {
	node     *node.Node
	follower *pgfollow.Follower
	source   *source.Source
	name     string
	key      string // of a connection's session, in its CustomData

	statements *statements
	writers    atomic.Pointer[writers]
	stats      *insight.QueryTable
	taps       taps
	dropped    droppedContexts
	byHand     byHand

	ownChanges atomic.Uint64 // of the schema, which the follower may not have noticed yet
	generation atomic.Pointer[generation]
}

func newTracer(n *node.Node, f *pgfollow.Follower, name string, config *pgx.ConnConfig) *tracer {
	t := &tracer{node: n, follower: f, source: f.Source(), name: name, statements: newStatements(), stats: insight.QueriesOf(n), byHand: byHand{config: config, turn: make(chan struct{}, 1)}}
	t.key = fmt.Sprintf("larder %p", t)
	prefix, stats := t.source.Ref("", ""), t.stats
	t.source.OnRefs(func(refs []string) {
		for _, ref := range refs {
			group, _, _ := strings.Cut(strings.TrimPrefix(ref, prefix), ":")
			stats.Invalidated(name, group)
		}
	})
	return t
}

// loader returns the scope of the loader that ctx belongs to, if that is one of this Client's.
func (t *tracer) loader(ctx context.Context) *scope.Scope {
	if s := scope.From(ctx); s != nil && s.Node == t.node {
		return s
	}
	return nil
}

func (t *tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	t.start(ctx, conn, false, query{sql: data.SQL, args: data.Args})
	return ctx
}

func (t *tracer) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryEndData) {
	if conn.PgConn().IsBusy() {
		return // pgx refused it, since another is being read
	}
	s := t.session(conn)
	if r := s.reading; r != nil {
		s.reading = nil
		r.settle(s.tap.stop(data))
	}
	t.end(ctx, s, data.CommandTag, data.Err)
}

func (t *tracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	if data.Batch == nil {
		return ctx
	}
	queries := make([]query, len(data.Batch.QueuedQueries))
	for i, q := range data.Batch.QueuedQueries {
		queries[i] = query{sql: q.SQL, args: q.Arguments}
	}
	t.start(ctx, conn, true, queries...)
	return ctx
}

func (*tracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

func (t *tracer) TraceBatchEnd(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchEndData) {
	t.end(ctx, t.session(conn), pgconn.CommandTag{}, nil) // part of a batch that failed may have committed
}

func (t *tracer) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromStartData) context.Context {
	t.start(ctx, conn, false, query{sql: "COPY " + data.TableName.Sanitize() + " FROM STDIN"})
	return ctx
}

func (t *tracer) TraceCopyFromEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromEndData) {
	t.end(ctx, t.session(conn), data.CommandTag, data.Err)
}

// A statement that was prepared under a name is then run by that name.
func (t *tracer) TracePrepareStart(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareStartData) context.Context {
	if data.Name != "" && data.Name != data.SQL && !strings.HasPrefix(data.Name, "stmtcache_") {
		t.session(conn).preparing = data
	}
	return ctx
}

func (t *tracer) TracePrepareEnd(_ context.Context, conn *pgx.Conn, data pgx.TracePrepareEndData) {
	s := t.session(conn)
	if s.preparing.Name != "" && data.Err == nil {
		s.named[s.preparing.Name] = s.preparing.SQL
	}
	s.preparing = pgx.TracePrepareStartData{}
}
