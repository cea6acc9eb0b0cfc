package larderpg

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgresult"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A session is what is known of one connection. Like the connection, it serves
// one goroutine at a time.
type session struct {
	conn *pgx.Conn
	now  func() clock.Time
	mode pgx.QueryExecMode
	user string // as whom it logged in
	tap  *tap

	probes     map[string]string // the names under which probes are prepared
	probeCount int

	identity *identity // nil if it may have changed
	server   server    // the last that answered; zero until one has
	replay   replay    // of that server, if it is a standby
	tx       transaction
	running  *call // or nil

	called      bool       // pgx has been given a statement for it
	heardAt     clock.Time // from the server, last
	mayHoldLock bool       // an advisory one

	// For cached handles.
	peers         *idleSessions // of its Pool, or nil
	scanner       *pgresult.Scanner
	handleLoad    *scope.Scope // the load that is running on it, or nil
	handleReading *reading     // of that load

	// switched says that the role or a setting such as search_path may have been set for one
	// caller or another. Only what a pgxpool's AfterConnect sets is known to hold for all.
	switched       bool
	switchedInHook bool   // by a pool's hook that runs for each caller
	setUp          bool   // something was switched before its pool first handed it out
	usual          string // the identity's Settings after that, or ""
	wasAcquired    bool
	connectHook    <-chan struct{} // the Done of the context that its pool gives AfterConnect, or nil
}

// A transaction is the one that is open, or else the statement that is running.
type transaction struct {
	began      clock.Time // 0 if it is not known
	generation *generation
	effects    effect // what its statements may have done
	written    written
	defined    bool // one of them is DDL, by its text
	snapshot   bool // later statements see no later commits
	set        bool // its end may change the identity again
	locked     bool // it may have taken or released an advisory lock
}

func (t *tracer) session(conn *pgx.Conn) *session {
	data := conn.PgConn().CustomData()
	s, ok := data[t.key].(*session)
	if !ok {
		config := conn.Config()
		s = &session{conn: conn, now: t.core.Now, mode: config.DefaultQueryExecMode, user: config.User, probes: map[string]string{}}
		s.heardAt = s.now()
		s.tap = t.taps.take(conn.PgConn().Frontend(), t.core.Now, t.sawUntracedSQL)
		data[t.key] = s
	}
	return s
}

func (s *session) inTransaction() bool { return s.conn.PgConn().TxStatus() != 'I' }

// knownIdentity returns the identity without asking the server, or nil.
func (s *session) knownIdentity() *identity {
	if s.tx.set || s.tx.locked || s.tap.untraced.Load() {
		return nil
	}
	return s.identity
}

// differsByCaller reports whether the session's role or settings may have been set for one caller.
func (s *session) differsByCaller(id *identity) bool {
	return id.Switched && s.switched && id.Settings != s.usual
}

// querySent returns when the query of a handle's load went to the server.
func (s *session) querySent() time.Time {
	if s.handleReading == nil {
		return time.Now() // a trial's second run, whose result is not stored
	}
	return s.handleReading.timing.sent
}

// borrow returns the connection for one step of Larder's own SQL.
func (s *session) borrow(ctx context.Context) pgplan.Borrowed {
	return pgplan.Borrow(s.conn.PgConn(), time.Now().Add(timeToSpare(ctx)))
}

// speaksUTF8 reports whether the server takes text as the WAL stream gives it. SQL_ASCII converts nothing.
func (s *session) speaksUTF8() bool {
	pg := s.conn.PgConn()
	client, stored := pg.ParameterStatus("client_encoding"), pg.ParameterStatus("server_encoding")
	return client == "UTF8" || client == "SQL_ASCII" && (stored == "SQL_ASCII" || stored == "UTF8")
}

// noteSwitch is called for a statement, sent with ctx, that may switch.
func (s *session) noteSwitch(ctx context.Context) {
	s.setUp = s.setUp || !s.wasAcquired
	if s.wasAcquired || s.connectHook == nil || s.connectHook != ctx.Done() {
		s.switched = true
		s.switchedInHook = s.switchedInHook || acquisitionIn(ctx) != nil
	}
}

// acquired is called when a pool hands the connection out. What came before the first time was set-up.
func (s *session) acquired(pool *pgxpool.Pool) {
	if !s.wasAcquired {
		s.switched = s.switchedInHook && hasHookForEachCaller(pool.Config())
	}
	s.wasAcquired = true
}

func hasHookForEachCaller(c *pgxpool.Config) bool {
	return c.PrepareConn != nil || c.BeforeAcquire != nil //nolint:staticcheck // programs still set it
}

// learnUsualSettings reads what set-up has left, before any caller can change it. Otherwise
// a statement that only may have switched, such as a CALL, could not be told from one that has.
func (s *session) learnUsualSettings(ctx context.Context) {
	if !s.setUp || !s.wasAcquired || s.switched || s.usual != "" || s.inTransaction() {
		return
	}
	s.identity = nil
	if id, err := s.identify(ctx, 0); err == nil && !id.pooled {
		s.usual = id.Settings
	}
	s.setUp = s.identity == nil // to try again
}

// An identity is all about a session that decides what a query's text means.
type identity struct {
	Server           server
	PID              uint32
	Snapshot         bool // transactions are REPEATABLE READ or SERIALIZABLE
	Switched         bool // the role or one of pgtext.SwitchedSettings is not what the session began with
	Meaning          string
	Settings         string // the values of the role and of pgtext.SwitchedSettings
	Role, SearchPath string
	Output           string // the other settings that can change a result
	Locked           bool   // it holds an advisory lock

	sum        [sha256.Size]byte // the same for sessions in which a query has the same result
	pathGroups []string          // see pgplan.PathGroups
	pooled     bool              // a pooler stands between, so the next transaction may reach another server
	readAt     clock.Time
}

// outputSettings change how values are written or read, or what an approximate search finds.
var outputSettings = []string{
	"client_encoding", "extra_float_digits", "bytea_output", "xmlbinary", "xmloption", "timezone_abbreviations", "array_nulls",
	"standard_conforming_strings", "quote_all_identifiers", "gin_fuzzy_search_limit",
	"pg_trgm.similarity_threshold", "pg_trgm.word_similarity_threshold", "pg_trgm.strict_word_similarity_threshold",
	"hnsw.ef_search", "hnsw.iterative_scan", "ivfflat.probes", "ivfflat.iterative_scan",
}

// Reading pg_settings and pg_locks is slow, so $1 says whether anything may have been switched, and $3 locked.
var identitySQL = `SELECT json_build_object('Server', ` + serverSQL + `, 'PID', pg_backend_pid(),
	'Snapshot', current_setting('transaction_isolation') NOT LIKE 'read%' OR current_setting('default_transaction_isolation') NOT LIKE 'read%',
	'Switched', CASE WHEN $1 THEN current_user <> $2 OR EXISTS (SELECT FROM pg_catalog.pg_settings
		WHERE source = 'session' AND lower(name) = ANY('{` + strings.Join(pgtext.SwitchedSettings(), ",") + `}')) ELSE false END,
	'Settings', json_build_array(current_user, current_setting('` + strings.Join(pgtext.SwitchedSettings(), "'), current_setting('") + `'))::text,
	'Role', current_user, 'SearchPath', current_setting('search_path'),
	'Output', json_build_array(session_user, current_setting('` + strings.Join(outputSettings, "', true), current_setting('") + `', true))::text,
	'Locked', CASE WHEN $3 THEN EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) ELSE false END,
	'Meaning', json_build_array(current_user, current_schemas(false), current_setting('search_path'),
		current_setting('TimeZone'), current_setting('DateStyle'),
		current_setting('row_security'), current_setting('transform_null_equals'), CASE WHEN pg_my_temp_schema() <> 0
		THEN (SELECT json_agg(relname ORDER BY relname) FROM pg_catalog.pg_class WHERE relnamespace = pg_my_temp_schema()) END)::text)`

// identify returns the session's identity. Behind a pooler it is one read at since or later.
func (s *session) identify(ctx context.Context, since clock.Time) (*identity, error) {
	if id := s.identity; id != nil && (!id.pooled || id.readAt >= since) {
		return id, nil
	}
	id := &identity{readAt: s.now()}
	rows, err := s.borrow(ctx).Query(ctx, identitySQL, strconv.AppendBool(nil, s.switched), []byte(s.user), strconv.AppendBool(nil, s.mayHoldLock))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(rows[0][0], id); err != nil {
		return nil, err
	}
	id.pooled = id.PID != s.conn.PgConn().PID()
	id.pathGroups = pgplan.PathGroups(id.SearchPath, id.Role)
	id.sum = sha256.Sum256(fmt.Appendf(nil, "%v %s %s %s", id.Server, id.Meaning, id.Settings, id.Output))
	s.identity, s.mayHoldLock = id, id.Locked
	s.reached(id.Server)
	return id, nil
}

// reached notes which server has just answered.
func (s *session) reached(answered server) {
	if answered != s.server {
		s.server, s.replay = answered, replay{}
	}
}
