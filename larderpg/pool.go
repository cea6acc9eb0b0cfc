package larderpg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/postgres/pgresult"
)

// A Pool is a cached handle with the methods of a [pgxpool.Pool]. Query and QueryRow are
// answered from the cache where that gives what the database would. Everything else, such
// as a transaction, a batch or an acquired connection, goes to the database.
type Pool struct {
	// Pool has the same connections and no cache, for code that needs that very type.
	*pgxpool.Pool

	results *results
	config  *pgxpool.Config // as it was given
	idle    *idleSessions   // nil if a hook may make connections differ in ways that Larder cannot see
}

const kindOfPool = "pgx"

// NewPool is [pgxpool.NewWithConfig] with a cache. Its connections are attached, as by
// [Tracker.Attach]. config is not changed.
func (t *Tracker) NewPool(ctx context.Context, config *pgxpool.Config) (*Pool, error) {
	results, err := t.results()
	if err != nil {
		return nil, err
	}
	given := config.Copy()
	p := &Pool{results: results, config: given}
	config = config.Copy()
	t.Attach(config.ConnConfig)
	config.ShouldPing = func(ctx context.Context, params pgxpool.ShouldPingParams) bool {
		return t.tracer.session(params.Conn).shouldPing(func(idle time.Duration) bool {
			if given.ShouldPing == nil {
				return idleTooLong(idle)
			}
			return given.ShouldPing(ctx, pgxpool.ShouldPingParams{Conn: params.Conn, IdleDuration: idle})
		})
	}
	if given.BeforeConnect == nil && given.AfterConnect == nil && given.AfterRelease == nil && !hasHookForEachCaller(given) {
		p.idle = newIdleSessions()
		config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
			t.tracer.session(conn).peers = p.idle
			return nil
		}
		config.BeforeClose = func(conn *pgx.Conn) {
			if given.BeforeClose != nil {
				given.BeforeClose(conn)
			}
			p.idle.forget(t.tracer.session(conn))
		}
	}
	p.Pool, err = pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Config returns a copy of the config that NewPool was given.
func (p *Pool) Config() *pgxpool.Config { return p.config.Copy() }

// Close is [pgxpool.Pool.Close].
func (p *Pool) Close() {
	if p.idle != nil {
		p.idle.reset(true)
	}
	p.Pool.Close()
}

// Reset is [pgxpool.Pool.Reset].
func (p *Pool) Reset() {
	p.Pool.Reset()
	if p.idle != nil {
		p.idle.reset(false)
	}
}

// QueryRow is [pgxpool.Pool.QueryRow] with a cache.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := p.Query(ctx, sql, args...) // the rows have the error
	return pgresult.Row{Rows: rows}
}

// Query is [pgxpool.Pool.Query] with a cache. The Conn of a hit's rows may be nil.
func (p *Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if p.idle == nil {
		return p.queryAcquired(ctx, read{}, sql, args)
	}
	r, ok := p.results.newRead(ctx, kindOfPool, p.config.ConnConfig.DefaultQueryExecMode, sql, args)
	if !ok {
		return p.Pool.Query(ctx, sql, args...)
	}
	if r.isHopeless() {
		defer r.passed(ctx, time.Now())
		return p.Pool.Query(ctx, sql, args...)
	}
	if id := p.idle.alike.Load(); id != nil {
		scanner := pgresult.DefaultScanner()
		if result := r.local(ctx, id, scanner.Types()); result != pgresult.Unfit && scanner.Reads(result) {
			r.hit(ctx, result)
			return result.Rows(scanner, nil), nil
		}
		scanner.Release()
	}
	return p.queryAcquired(ctx, r, sql, args)
}

// queryAcquired takes a connection first. r is the zero read if the query has not been looked at.
func (p *Pool) queryAcquired(ctx context.Context, r read, sql string, args []any) (pgx.Rows, error) {
	conn, err := p.Acquire(ctx)
	if err != nil {
		return pgresult.Failed(err), err
	}
	s := p.results.tracer.session(conn.Conn())
	if r.text == nil {
		text, mode := sql, s.mode
		if prepared, ok := s.tap.prepared[sql]; ok && sql != "" { // AfterConnect may have given it a name
			text, mode = prepared.sql, pgx.QueryExecModeCacheStatement
		}
		r, _ = p.results.newRead(ctx, kindOfPool, mode, text, args)
	}
	if r.text != nil {
		if rows, answered, err := p.fetch(ctx, &r, conn, s, sql, args); answered {
			return rows, err
		}
	}
	defer r.passed(ctx, time.Now())
	sql, args = r.toSend(sql, args)
	rows, err := conn.Query(ctx, sql, args...)
	if err != nil {
		conn.Release()
		return pgresult.Failed(err), err
	}
	return pgresult.Live(rows, conn), nil
}

// fetch releases the connection, or leaves that to the rows, if it has answered.
func (p *Pool) fetch(ctx context.Context, r *read, conn *pgxpool.Conn, s *session, sql string, args []any) (rows pgx.Rows, answered bool, err error) {
	id := r.identity(ctx, s)
	if id == nil {
		return nil, false, nil
	}
	if s.scanner == nil {
		s.scanner = pgresult.NewScanner(s.conn.TypeMap())
	}
	stored := r.local(ctx, id, s.conn.TypeMap())
	if stored == pgresult.Unfit {
		stored = r.fetch(ctx, s, id, func(ctx context.Context) (pgresult.Result, error) {
			answered = true
			sql, args := r.toSend(sql, args)
			rows, err = conn.Query(ctx, sql, args...)
			if err != nil {
				return pgresult.Unfit, err
			}
			recording := pgresult.Record(rows, s.querySent())
			rows = recording.Replay(s.scanner, conn)
			return recording.Result()
		})
	}
	switch {
	case err != nil:
		conn.Release()
		return pgresult.Failed(err), true, err
	case answered:
		return rows, true, nil
	case stored != pgresult.Unfit && s.scanner.Reads(stored):
		r.hit(ctx, stored)
		return stored.Rows(s.scanner, conn), true, nil
	}
	return nil, false, nil
}
