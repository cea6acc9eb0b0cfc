// Package pginstall prepares a PostgreSQL database for tracking, keeps it so, and undoes that.
//
// Publishing a table, and setting REPLICA IDENTITY FULL, can each make PostgreSQL refuse its UPDATEs
// after a later migration. So an installation looks after itself. It has four parts:
//
//   - The publication larder_tracking has the followed tables. Its comment is the record: what the user
//     asked for, and any identity but the default that a table had before.
//   - The publication larder_tracking_full publishes nothing. It lists the tables that Larder set to FULL.
//   - The schema larder_tracking has functions that compare tables with the record, and change them.
//   - Event triggers call those inside each migration. Where the role may not make any, the leader calls Maintain.
//
// One query, sql/survey.sql, decides what becomes of a table. The functions contain it, and this package
// runs it directly to plan and to report, which needs nothing installed.
//
// Upkeep never writes the record, since migrations would then wait for each other on its one row. Nor is there
// a table for it, which another publication FOR ALL TABLES would send to subscribers that lack it.
package pginstall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// Publication is the name of the publication. Every namespace shares it.
	Publication = "larder_tracking"

	// fullPublication lists the tables that Larder set to REPLICA IDENTITY FULL.
	fullPublication = "larder_tracking_full"

	// SchemaMessage is the prefix of the transactional logical message that the event trigger writes after
	// each change of schema that is not only to temporary objects. The message has no content.
	SchemaMessage = "larder_schema"
)

const (
	// unprepared leaves no state in the session, so a pooler may be in between.
	unprepared = pgx.QueryExecModeExec

	// recordLock is the advisory lock under which the record and the functions are written.
	recordLock = 0x6c61726465725f74 // "larder_t"

	// stall is the longest wait for a lock that reads or writes queue behind, and pause the time between two.
	stall = 50 * time.Millisecond
	pause = 100 * time.Millisecond

	// vacuumWait is the longest wait for a lock that only changes of schema queue behind.
	// Autovacuum gives way to a wait of deadlock_timeout, which is a second by default.
	vacuumWait = 1500 * time.Millisecond

	// patience is how long tables that are in use are tried again.
	patience = 2 * time.Second
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

// A Querier is a connection, a pool or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// transact runs fn in a transaction in which names mean PostgreSQL's own objects.
func transact(ctx context.Context, db DB, fn func(pgx.Tx) error) error {
	const begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; SET LOCAL search_path = pg_catalog, pg_temp"
	return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, fn)
}

func execAll(ctx context.Context, db DB, statements []string) error {
	if len(statements) == 0 {
		return nil
	}
	return transact(ctx, db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, strings.Join(statements, ";\n"))
		return err
	})
}

const (
	insufficientPrivilege = "42501"
	lockNotAvailable      = "55P03"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func explain(err error) error {
	if sqlState(err) == insufficientPrivilege {
		return fmt.Errorf("%w; use a role that has CREATE on the database, and owns the tables and publication %s", err, Publication)
	}
	return err
}

// dollarQuote returns a literal that means text whatever standard_conforming_strings says.
func dollarQuote(text string) string {
	tag := "$q"
	for strings.Contains(text, tag) {
		tag += "q"
	}
	return tag + "$" + text + tag + "$"
}

// oidArray returns the text of an oid[].
func oidArray(oids []uint32) string {
	return "{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(oids), "[]"), " ", ",") + "}"
}
