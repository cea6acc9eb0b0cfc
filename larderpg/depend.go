package larderpg

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// Depend makes a loader's entry depend on what a SELECT would read, without
// running it. Call it before reading the same rows in a way that Larder cannot
// see, such as through a function or another driver:
//
//	tracker.Depend(ctx, "SELECT * FROM rates WHERE currency = $1", currency) // some rows
//	tracker.Depend(ctx, "SELECT * FROM taxes")                               // a table
//
// The SELECT is planned as the role in the Tracker's URL. If it cannot be
// followed, the error says why and the entry is not stored; the loader may go
// on. Outside a loader Depend does nothing.
func (t *Tracker) Depend(ctx context.Context, sql string, args ...any) error {
	t.markUsed()
	load, byContext := t.tracer.loader(ctx)
	if load == nil {
		return nil
	}
	noteDependsByHand()
	r := &reading{tracer: t.tracer, load: load, options: optionsOf(ctx, load, byContext), statement: t.tracer.statements.classify(sql)}
	defer r.report(false)
	err := t.planner.use(ctx, func(conn *pgx.Conn) error { return r.resolveByHand(ctx, conn, sql, args) })
	if err != nil {
		r.refuse(err)
		return fmt.Errorf("larderpg: cannot depend on the query: %w", err)
	}
	r.settle(r.found, nil)
	// The query stands in for one that may call any function, under any search path.
	load.Depend(t.tracer.source.Ref(pgshape.CallGroup(""), ""), t.tracer.source.Ref(pgshape.SchemaGroup(""), ""))
	return nil
}

func (r *reading) resolveByHand(ctx context.Context, conn *pgx.Conn, sql string, args []any) error {
	s := r.tracer.session(conn)
	s.tx.generation = r.tracer.currentGeneration()
	q, rewriter := s.readQuery(sql, args)
	q.neverSent = true
	if rewriter != nil {
		var err error
		q.sql, q.args, err = rewriter.RewriteQuery(ctx, conn, q.sql, q.args)
		if err != nil {
			return refusal("its arguments do not fit its text")
		}
		r.statement = r.tracer.statements.classify(q.sql)
	}
	r.query = q
	return r.resolve(ctx, s)
}

// A planner is the one connection on which Depend plans. It is opened on first use.
type planner struct {
	config *pgx.ConnConfig
	turn   chan struct{} // full while the fields below are in use
	conn   *pgx.Conn
	closed bool
}

func (p *planner) use(ctx context.Context, fn func(*pgx.Conn) error) (err error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return failedPlanning(ctx.Err())
	}
	if p.closed {
		return refusal("the tracker is closed")
	}
	if p.conn == nil || p.conn.IsClosed() {
		p.conn, err = pgx.ConnectConfig(ctx, p.config)
		if err != nil {
			return failedPlanning(err)
		}
	}
	return fn(p.conn)
}

// close waits for a use to end. If ctx ends first, the connection is closed after that use.
func (p *planner) close(ctx context.Context) error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		p.turn <- struct{}{}
		defer func() { <-p.turn }()
		p.closed = true
		if p.conn != nil {
			p.conn.Close(ctx)
		}
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
