package pgfollow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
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

// A connection is one of Larder's own. Its methods wait for the server for Patience at most.
type connection struct {
	pg       *pgx.Conn
	pid      uint32 // of the server's process, which a proxy may hide from pg
	patience time.Duration

	mu sync.Mutex // lets several goroutines use scan and exec
}

// connect opens a session that shows as role in pg_stat_activity. The server ends
// it if this process is silent for Patience, unless the settings say otherwise.
func (f *Follower) connect(ctx context.Context, role string, settings map[string]string, adjust func(*pgx.ConnConfig)) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	config := f.cfg.Conn.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = 32
	config.RuntimeParams["client_encoding"] = "UTF8"
	firstName := "larder " + rand.Text()
	config.RuntimeParams["application_name"] = firstName
	if adjust != nil {
		adjust(config)
	}
	pg, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	conn := &connection{pg: pg, patience: f.cfg.Patience}
	patience := strconv.FormatInt(f.cfg.Patience.Milliseconds(), 10)
	all := map[string]string{
		"application_name": f.group + " " + role, "search_path": "pg_catalog", "jit": "off",
		"idle_session_timeout": patience, "wal_sender_timeout": patience, "tcp_user_timeout": patience,
		"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", "synchronous_commit": "local",
		"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	}
	maps.Copy(all, settings)
	if err := conn.configure(ctx, firstName, all); err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

func (c *connection) configure(ctx context.Context, firstName string, settings map[string]string) error {
	row, err := c.simpleRow(ctx, "SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('server_version_num')")
	if err != nil {
		return err
	}
	pid, _ := strconv.ParseUint(row[0], 10, 32) // the server gives numbers
	version, _ := strconv.Atoi(row[1])
	c.pid = uint32(pid)
	// Nothing is set before this is known, since a setting would stay on a connection that others use.
	if err := c.refusePooler(ctx, firstName); err != nil {
		return err
	}
	if version < 15_00_00 {
		return setupError{fmt.Errorf("the server is PostgreSQL %s; tracking needs 15 or later", c.pg.PgConn().ParameterStatus("server_version"))}
	}
	if version >= 17_00_00 {
		settings["transaction_timeout"] = "0" // streaming counts as one transaction
	}
	if c.pg.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		settings["client_encoding"] = "SQL_ASCII" // it converts nothing, and would fail at a byte that is not UTF-8
	}
	var sql strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&sql, "SET %s = '%s';", name, value)
	}
	return c.pg.PgConn().Exec(ctx, sql.String()).Close()
}

// refusePooler returns errPooler unless the server's process was started for this connection.
//
// A pooler makes up the process id that it gives its client, but so do some proxies that pool
// nothing. Those pass on the name with which the connection was opened, which is then what
// RESET would bring back. A pooler can only SET it.
func (c *connection) refusePooler(ctx context.Context, firstName string) error {
	if c.pid == c.pg.PgConn().PID() {
		return nil
	}
	row, err := c.simpleRow(ctx, "SELECT reset_val FROM pg_catalog.pg_settings WHERE name = 'application_name'")
	if err == nil && row[0] != firstName {
		return errPooler
	}
	return err
}

// decodingMemory is how much of open transactions the server holds before it sends the
// largest on. Other commits wait while it does, so this is far below the default.
const decodingMemory = "4MB"

// connectReplication opens a session that can hold a slot and stream it. It takes only simple queries.
func (f *Follower) connectReplication(ctx context.Context) (*connection, error) {
	settings := pgshape.Settings()
	settings["logical_decoding_work_mem"] = decodingMemory
	return f.connect(ctx, roleStream, settings, func(c *pgx.ConnConfig) { c.RuntimeParams["replication"] = "database" })
}

func (c *connection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.pg.Close(ctx) // the socket is closed whatever this returns
	select {
	case <-c.pg.PgConn().CleanupDone(): // of a query that was interrupted
	case <-ctx.Done():
		_ = c.pg.PgConn().Conn().Close()
	}
}

// simpleRow returns the one row that the last statement of sql gives.
func (c *connection) simpleRow(ctx context.Context, sql string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	results, err := c.pg.PgConn().Exec(ctx, sql).ReadAll()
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

func (c *connection) scan(ctx context.Context, sql string, args []any, dest ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	return c.pg.QueryRow(ctx, sql, args...).Scan(dest...)
}

func (c *connection) exec(ctx context.Context, sql string, args ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	_, err := c.pg.Exec(ctx, sql, args...)
	return err
}

// show sets the name under which the session appears in pg_stat_activity.
func (c *connection) show(ctx context.Context, name string) error {
	return c.exec(ctx, "SELECT set_config('application_name', $1, false)", name)
}

// check returns a setupError if the database cannot be followed. It also notes which server it is.
func (f *Follower) check(ctx context.Context, conn *connection) error {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	server, err := ReadServer(ctx, conn.pg)
	if err != nil {
		return err
	}
	uninstalled, err := pginstall.Check(ctx, conn.pg)
	if err != nil {
		return err
	}
	if problem := errors.Join(append(server.Problems(), uninstalled)...); problem != nil {
		return setupError{problem}
	}
	var identifier int64
	err = conn.scan(ctx, "SELECT system_identifier FROM pg_control_system()", nil, &identifier)
	if err != nil && sqlState(err) != "42501" { // a role that may not read it leaves it unknown
		return err
	}
	f.server.Store(uint64(identifier))
	return nil
}
