package outbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/format/ref"
)

const (
	// format is the version of the tables, of the text in their rows, and of the
	// description that each trigger carries.
	format = 1

	pendingTable  = "larder_outbox.pending"
	setAsideTable = "larder_outbox.set_aside"

	// refsPerRow is how many Refs triggers and Enqueue put in one row.
	refsPerRow = 1000

	// bulkRefs is how many Refs a trigger finds in one transaction before it clears
	// its cache instead of naming keys. A relay publishes that many in a fraction of
	// a second; more would hold back the watermark, on which other caches depend.
	bulkRefs = 25_000

	// unprepared makes pgx use the unnamed statement. That leaves no session state,
	// which a transaction pooler would lose, and PostgreSQL plans it afresh: a plan
	// kept from when the outbox was empty takes minutes on a backlog.
	unprepared = pgx.QueryExecModeExec
)

// ErrNotInstalled is wrapped by errors about a database that has no outbox.
var ErrNotInstalled = errors.New("the outbox is not installed in this database")

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

// querier is a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// queryAll returns the rows of a query, each as a struct with one field per column.
func queryAll[T any](ctx context.Context, q querier, sql string, args ...any) ([]T, error) {
	rows, err := q.Query(ctx, sql, append([]any{unprepared}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// readOnly runs fn in a read-only transaction on behalf of a namespace.
func readOnly[T any](ctx context.Context, db DB, namespace string, fn func(pgx.Tx) (T, error)) (T, error) {
	var result T
	if err := checkNamespace(namespace); err != nil {
		return result, err
	}
	opts := pgx.TxOptions{BeginQuery: "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL jit = off"}
	err := pgx.BeginTxFunc(ctx, db, opts, func(tx pgx.Tx) (err error) {
		result, err = fn(tx)
		return err
	})
	if err != nil {
		return result, fmt.Errorf("outbox: %w", err)
	}
	return result, nil
}

func checkNamespace(namespace string) error {
	if err := ref.CheckName(namespace); err != nil {
		return fmt.Errorf("outbox: the namespace %w", err)
	}
	return nil
}

// A setupError is one that a person has to correct, as opposed to an outage.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func setupErrorf(text string, args ...any) error { return setupError{fmt.Errorf(text, args...)} }

// SQLSTATE codes that get an explanation.
const (
	undefinedTable   = "42P01"
	lockNotAvailable = "55P03"
)

// A stateError is an error from PostgreSQL, through any of the usual drivers.
type stateError interface {
	error
	SQLState() string
}

// sqlState returns the SQLSTATE code of err, or "".
func sqlState(err error) string {
	if stateErr, ok := errors.AsType[stateError](err); ok {
		return stateErr.SQLState()
	}
	return ""
}

// isInstalled reports whether the outbox exists, and refuses one of another format.
func isInstalled(ctx context.Context, q querier) (bool, error) {
	// Unlike to_regclass, the catalogs answer a role that has no rights on the schema.
	const sql = `
		SELECT (SELECT count(*) = 2 FROM pg_class
		         WHERE relnamespace = n.oid AND relname IN ('pending', 'set_aside')),
		       (SELECT prosrc FROM pg_proc WHERE pronamespace = n.oid AND proname = 'format_version')
		  FROM (SELECT to_regnamespace('larder_outbox')::oid) n (oid)`
	var tables bool
	var source *string
	if err := q.QueryRow(ctx, sql, unprepared).Scan(&tables, &source); err != nil || source == nil {
		return false, err
	}
	if found := strings.TrimPrefix(strings.TrimSpace(*source), "SELECT "); found != fmt.Sprint(format) {
		return false, setupErrorf("the outbox has format %q and this release reads format %d; upgrade Larder", found, format)
	}
	return tables, nil
}

func quoteName(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// quoteText returns a literal that means text whatever standard_conforming_strings says.
func quoteText(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// quoteBody returns body between dollar quotes that do not occur in it.
func quoteBody(body string) string {
	tag := "$larder"
	for strings.Contains(body, tag) {
		tag += "_"
	}
	return tag + "$" + body + tag + "$"
}
