package larderpg

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/read/scope"
)

// options change how a loader's queries are tracked.
type options uint8

const (
	untracked options = 1 << iota
	perKey
	sessionInKey
)

// Options belong to one load: a nested loader gets the context, but not them.
type optionsKey struct{ load *scope.Scope }

func optionsOf(ctx context.Context, load *scope.Scope) options {
	o, _ := ctx.Value(optionsKey{load}).(options)
	return o
}

func withOption(ctx context.Context, o options) context.Context {
	load := scope.From(ctx)
	if load == nil {
		return ctx
	}
	return context.WithValue(ctx, optionsKey{load}, optionsOf(ctx, load)|o)
}

// Untracked returns, in a loader, a context whose SQL gives the entry no
// dependencies and does not keep it from being stored. Use it for a figure that
// may be as old as the TTL, or with [Tracker.Depend] for a function whose reads
// Larder cannot see.
func Untracked(ctx context.Context) context.Context { return withOption(ctx, untracked) }

// PerKey returns, in a LoadMany, a context for queries in which each key's value
// comes only from that key's rows and those joined to them. A query must compare
// a column with exactly the batch's keys, as id = ANY($1) does. Otherwise, and
// without PerKey, every key depends on all that the batch read.
func PerKey(ctx context.Context) context.Context { return withOption(ctx, perKey) }

// SessionInKey returns, in a loader, a context for queries whose results rest on
// row security, the role or a setting. It says that callers who would get
// different results use different keys. Without it such results are not stored.
func SessionInKey(ctx context.Context) context.Context { return withOption(ctx, sessionInKey) }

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
	load := t.tracer.loader(ctx)
	if load == nil {
		return nil
	}
	r := &reading{tracer: t.tracer, load: load, statement: t.tracer.statements.classify(sql)}
	if err := r.resolveByHand(ctx, query{statement: r.statement, sql: sql, args: args}); err != nil {
		r.refuse(err)
		return fmt.Errorf("larderpg: cannot depend on the query: %w", err)
	}
	r.settle(nil, false)
	return nil
}

func (r *reading) resolveByHand(ctx context.Context, q query) error {
	return r.byHand.use(ctx, func(conn *pgx.Conn) error {
		s := r.session(conn)
		s.tx.generation = r.currentGeneration()
		q.readOptions(ctx, s)
		return r.resolve(ctx, s, &q, optionsOf(ctx, r.load))
	})
}

// byHand is the one connection on which Depend plans. It is opened on first use.
type byHand struct {
	config *pgx.ConnConfig
	turn   chan struct{} // full while the fields below are in use
	conn   *pgx.Conn
	closed bool
}

func (b *byHand) use(ctx context.Context, fn func(*pgx.Conn) error) (err error) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return failedPlanning(ctx.Err())
	}
	if b.closed {
		return refusal("the tracker is closed")
	}
	if b.conn == nil || b.conn.IsClosed() {
		if b.conn, err = pgx.ConnectConfig(ctx, b.config); err != nil {
			return failedPlanning(err)
		}
	}
	return fn(b.conn)
}

// close waits for a use to end. If ctx ends first, the connection is closed after that use.
func (b *byHand) close(ctx context.Context) error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		b.turn <- struct{}{}
		defer func() { <-b.turn }()
		if b.closed = true; b.conn != nil {
			b.conn.Close(ctx)
		}
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
