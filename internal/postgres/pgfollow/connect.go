package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A setupError is one that a person has to correct, as opposed to an outage.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func isSetupError(err error) bool {
	if _, ok := errors.AsType[setupError](err); ok {
		return true
	}
	code := sqlState(err)
	return strings.HasPrefix(code, "28") || code == "3D000" || code == "42501" // a bad login; no such database; no right
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

var errPooler = setupError{errors.New("the URL leads to a connection pooler, which cannot carry the WAL stream or LISTEN; give a direct connection to PostgreSQL")}

// connect opens a session that shows as role in pg_stat_activity. The server ends
// it if this process is silent for Patience, unless the settings say otherwise.
func (f *Follower) connect(ctx context.Context, role string, settings map[string]string, adjust func(*pgx.ConnConfig)) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	config := f.cfg.Conn.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = 32
	config.RuntimeParams["client_encoding"] = "UTF8"
	if adjust != nil {
		adjust(config)
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	patience := strconv.FormatInt(f.cfg.Patience.Milliseconds(), 10)
	all := map[string]string{
		"application_name": f.group + " " + role, "search_path": "pg_catalog", "jit": "off",
		"idle_session_timeout": patience, "wal_sender_timeout": patience, "tcp_user_timeout": patience,
		"statement_timeout": "0", "lock_timeout": "0", "synchronous_commit": "local",
		"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	}
	maps.Copy(all, settings)
	if err := configure(ctx, conn.PgConn(), all); err != nil {
		disconnect(conn)
		return nil, err
	}
	return conn, nil
}

func configure(ctx context.Context, conn *pgconn.PgConn, settings map[string]string) error {
	// A pooler makes up the process id that it gives its client. Nothing is set before
	// this is known, since a setting would stay on a connection that others use.
	row, err := simpleRow(ctx, conn, "SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('server_version_num')")
	if err != nil {
		return err
	}
	if row[0] != strconv.FormatUint(uint64(conn.PID()), 10) {
		return errPooler
	}
	if version, _ := strconv.Atoi(row[1]); version < 15_00_00 {
		return setupError{fmt.Errorf("the server is PostgreSQL %s; tracking needs 15 or later", conn.ParameterStatus("server_version"))}
	}
	var sql strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&sql, "SET %s = '%s';", name, value)
	}
	return conn.Exec(ctx, sql.String()).Close()
}

// connectReplication opens a session that can hold a slot and stream it. It takes only simple queries.
func (f *Follower) connectReplication(ctx context.Context) (*pgx.Conn, error) {
	conn, err := f.connect(ctx, roleStream, pgshape.Settings(), func(c *pgx.ConnConfig) { c.RuntimeParams["replication"] = "database" })
	if err != nil || conn.PgConn().ParameterStatus("server_encoding") != "SQL_ASCII" {
		return conn, err
	}
	// Such a database converts nothing, and one byte that is not UTF-8 would end the stream.
	if _, err := f.simpleRow(ctx, conn, "SELECT set_config('client_encoding', 'SQL_ASCII', false)"); err != nil {
		disconnect(conn)
		return nil, err
	}
	return conn, nil
}

func disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever this returns
	select {
	case <-conn.PgConn().CleanupDone(): // of a query that was interrupted
	case <-ctx.Done():
		_ = conn.PgConn().Conn().Close()
	}
}

// simpleRow returns the one row that the last statement of sql gives.
func simpleRow(ctx context.Context, conn *pgconn.PgConn, sql string) ([]string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) == 0 || len(results[len(results)-1].Rows) != 1 {
		return nil, errors.New("PostgreSQL did not answer with one row")
	}
	var row []string
	for _, value := range results[len(results)-1].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

// simpleRow, scan and exec wait for the server for Patience at most.
func (f *Follower) simpleRow(ctx context.Context, conn *pgx.Conn, sql string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	return simpleRow(ctx, conn.PgConn(), sql)
}

func (f *Follower) scan(ctx context.Context, conn *pgx.Conn, sql string, args []any, dest ...any) error {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	return conn.QueryRow(ctx, sql, args...).Scan(dest...)
}

func (f *Follower) exec(ctx context.Context, conn *pgx.Conn, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	_, err := conn.Exec(ctx, sql, args...)
	return err
}

// check returns a setupError if the database cannot be followed.
func (f *Follower) check(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	server, err := ReadServer(ctx, conn)
	if err != nil {
		return err
	}
	problems := server.Problems()
	problem, err := pginstall.Check(ctx, conn)
	if err != nil {
		return err
	}
	if problem = errors.Join(append(problems, problem)...); problem != nil {
		return setupError{problem}
	}
	var identifier int64
	if err := conn.QueryRow(ctx, "SELECT system_identifier FROM pg_control_system()").Scan(&identifier); err != nil && sqlState(err) != "42501" {
		return err
	}
	f.server.Store(uint64(identifier))
	return nil
}
