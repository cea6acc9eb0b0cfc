package larderpg

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A session is what is known of one connection. Like the connection, it serves
// one goroutine at a time.
type session struct {
	conn *pgx.Conn
	mode pgx.QueryExecMode
	tap  *tap

	named      map[string]string // the SQL of statements prepared under a name
	preparing  pgx.TracePrepareStartData
	probes     map[string]string // the names under which probes are prepared
	probeCount int

	identity *identity // nil if it may have changed
	tx       transaction
	running  pgtext.Statement // Several and Commits of what was last sent
	reading  *reading
}

// A transaction is the one that is open, or else the statement that is running.
type transaction struct {
	began      clock.Time // 0 if it is not known
	generation *generation
	snapshot   bool // later statements see no later commits
	wrote      bool
	defined    bool // it may have changed the schema
	set        bool // its end may change the identity again
}

// An identity is all about a session that decides what a query's text means.
type identity struct {
	Database string
	Snapshot bool // transactions are REPEATABLE READ or SERIALIZABLE
	Meaning  string
}

const identitySQL = `SELECT json_build_object('Database', current_database(),
	'Snapshot', current_setting('transaction_isolation') NOT LIKE 'read%' OR current_setting('default_transaction_isolation') NOT LIKE 'read%',
	'Meaning', json_build_array(current_user, current_schemas(true), current_setting('search_path'),
		current_setting('TimeZone'), current_setting('DateStyle'),
		current_setting('row_security'), current_setting('transform_null_equals'), CASE WHEN pg_my_temp_schema() <> 0
		THEN ARRAY(SELECT relname FROM pg_catalog.pg_class WHERE relnamespace = pg_my_temp_schema() ORDER BY 1) END)::text)`

func (t *tracer) session(conn *pgx.Conn) *session {
	data := conn.PgConn().CustomData()
	s, ok := data[t.key].(*session)
	if !ok {
		s = &session{
			conn: conn, mode: conn.Config().DefaultQueryExecMode, tap: t.taps.take(conn.PgConn().Frontend()),
			named: map[string]string{}, probes: map[string]string{},
		}
		data[t.key] = s
	}
	return s
}

func (s *session) inTransaction() bool { return s.conn.PgConn().TxStatus() != 'I' }

// safely runs SQL of Larder's own so that its failure aborts nothing, and, if
// it may wait for a lock that the query does not need, so that it waits briefly.
func (s *session) safely(ctx context.Context, mayWait bool, fn func() error) error {
	if mayWait || s.inTransaction() {
		return pgplan.Aside(ctx, s.conn.PgConn(), fn)
	}
	return fn()
}

func (s *session) identify(ctx context.Context) (*identity, error) {
	if s.identity != nil {
		return s.identity, nil
	}
	err := s.safely(ctx, false, func() error {
		result := s.conn.PgConn().ExecParams(ctx, identitySQL, nil, nil, nil, nil).Read()
		if result.Err != nil {
			return result.Err
		}
		return json.Unmarshal(result.Rows[0][0], &s.identity)
	})
	return s.identity, err
}

// start is called before queries are sent, one alone or a batch.
func (t *tracer) start(ctx context.Context, conn *pgx.Conn, batch bool, queries ...query) {
	load := t.loader(ctx)
	if conn.IsClosed() || conn.PgConn().IsBusy() {
		if load != nil {
			load.DoNotStore() // it is about to fail, and the loader may go on
		}
		return
	}
	s := t.session(conn)
	if !s.inTransaction() {
		if s.tx.set {
			s.identity = nil
		}
		s.tx = transaction{began: t.node.Clock.Now(), generation: t.currentGeneration()}
	}
	s.running = pgtext.Statement{Several: len(queries) > 1}
	sets := false
	for i := range queries {
		q := &queries[i]
		q.readOptions(ctx, s)
		q.statement = t.statements.get(q.sql)
		// No SQL of Larder's may come before a SET TRANSACTION earlier in the batch.
		writes := q.Writes || len(q.Calls) > 0 && (sets || q.Several && q.Sets || t.callsWriter(ctx, s, q.statement))
		if load != nil {
			t.track(ctx, load, s, q, batch, sets)
		} else if q.Reads && ctx.Value(scope.Key{}) == nil { // with the key, the context was kept and its load is over
			t.dropped.check(t.node, q.statement)
		}
		// A function that may write may as well change a setting.
		sets = sets || q.Sets || writes && !q.Writes
		s.tx.wrote = s.tx.wrote || writes
		s.tx.defined = s.tx.defined || q.Defines
		s.tx.snapshot = s.tx.snapshot || q.Snapshot
		s.running.Several = s.running.Several || q.Several
		s.running.Commits = s.running.Commits || q.Commits
		if q.Imports {
			s.tx.began = 0
		}
		if sets || s.tx.set && !q.Reads { // ROLLBACK TO undoes a SET
			s.identity, s.tx.set = nil, true
		}
	}
}

// end is called after what start saw, and waits if that committed a write.
func (t *tracer) end(ctx context.Context, s *session, tag pgconn.CommandTag, err error) {
	pg := s.conn.PgConn()
	if !s.tx.wrote || s.inTransaction() && !s.running.Commits && !pg.IsBusy() {
		return
	}
	defined := s.tx.defined
	if !s.inTransaction() && !pg.IsBusy() {
		s.tx.wrote, s.tx.defined = false, false
	}
	_, refused := errors.AsType[*pgconn.PgError](err)
	if pgconn.SafeToRetry(err) {
		return // nothing was sent
	}
	if !s.running.Several && !s.tx.set && !pg.IsClosed() && (refused || tag.String() == "ROLLBACK") {
		return // a procedure, which counts as a SET, may have committed before it failed
	}
	if defined {
		t.ownChanges.Add(1)
	}
	t.follower.Wrote(ctx, defined)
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
		t.generation.CompareAndSwap(old, &generation{number, t.node.Clock.Now()})
	}
}
