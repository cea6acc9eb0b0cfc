// Package pginstall prepares a PostgreSQL database for tracking, and undoes that.
//
// It makes one publication, adds the tables that hold rows to it one by one, and
// sets their replica identity. It makes no table of its own, which another
// publication FOR ALL TABLES would pick up.
package pginstall

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Publication is the name of the publication. Every namespace shares it.
const Publication = "larder_tracking"

const (
	// unprepared leaves no state in the session, so a pooler may be in between.
	unprepared = pgx.QueryExecModeExec

	// lockTimeout limits how long other sessions queue behind a wait for a table's lock.
	lockTimeout = "2s"

	// planLock is the advisory lock that keeps two plans from both rewriting the record.
	planLock = 0x6c61726465725f74 // "larder_t"
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

// A Plan is the SQL that an installation or removal needs in a database as it is now.
type Plan struct {
	// Tables are those that the plan is about, as it leaves them. One with a
	// Problem is passed over.
	Tables []Table

	// Notes say what the user should know, one sentence each.
	Notes []string

	// Each statement is atomic and may be repeated. Those of first run before any table changes.
	first, last []string
	steps       []step
}

type step struct{ table, sql string }

// Script returns the plan as SQL, or "" if there is nothing to do.
func (p Plan) Script() string {
	var script strings.Builder
	write := func(statements ...string) {
		for _, sql := range statements {
			script.WriteString(sql + ";\n")
		}
	}
	write(p.first...)
	for _, s := range p.steps {
		write(s.sql)
	}
	write(p.last...)
	return script.String()
}

// A planner makes a Plan from the state of a database.
type planner func(context.Context, pgx.Tx, State) (Plan, error)

// run makes a plan, and carries it out unless dry is set.
func (plan planner) run(ctx context.Context, db DB, dry bool) (Plan, error) {
	var p Plan
	err := transact(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", unprepared, planLock); err != nil {
			return err
		}
		state, err := read(ctx, tx)
		if err != nil {
			return err
		}
		if p, err = plan(ctx, tx, state); err != nil || dry {
			return err
		}
		return execAll(ctx, tx, p.first)
	})
	if err != nil || dry {
		return p, explain(err)
	}
	var busy []string
	for _, s := range p.steps {
		err := transact(ctx, db, func(tx pgx.Tx) error { return execAll(ctx, tx, []string{s.sql}) })
		if sqlState(err) == "55P03" { // lock_not_available
			busy = append(busy, s.table)
		} else if err != nil {
			return p, fmt.Errorf("table %s: %w", s.table, explain(err))
		}
	}
	if busy != nil {
		return p, fmt.Errorf("open transactions kept %s locked for %s; the other tables are done, and running this again finishes the job",
			strings.Join(busy, ", "), lockTimeout)
	}
	return p, explain(transact(ctx, db, func(tx pgx.Tx) error { return execAll(ctx, tx, p.last) }))
}

func transact(ctx context.Context, db DB, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off"}, fn)
}

func execAll(ctx context.Context, tx pgx.Tx, statements []string) error {
	for _, sql := range statements {
		if _, err := tx.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func explain(err error) error {
	if sqlState(err) == "42501" { // insufficient_privilege
		return fmt.Errorf("%w; use a role that has CREATE on the database, and owns the tables and publication %s", err, Publication)
	}
	return err
}

// block returns statements as one, which waits only briefly for locks.
func block(statements ...string) string {
	body := "\nBEGIN\n  SET LOCAL lock_timeout = '" + lockTimeout + "';\n  " + strings.Join(statements, ";\n  ") + ";\nEND\n"
	return "DO " + dollarQuote(body)
}

// dollarQuote returns a literal that means text whatever standard_conforming_strings says.
func dollarQuote(text string) string {
	tag := "$q"
	for strings.Contains(text, tag) {
		tag += "q"
	}
	return tag + "$" + text + tag + "$"
}

// isPublished returns an SQL condition that holds if a table is in the publication.
func isPublished(table string) string {
	return "EXISTS (SELECT FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid\n" +
		"    WHERE p.pubname = '" + Publication + "' AND r.prrelid = " + dollarQuote(table) + "::regclass)"
}

func unpublish(table string) string {
	return "IF " + isPublished(table) + " THEN\n    ALTER PUBLICATION " + Publication + " DROP TABLE ONLY " + table + ";\n  END IF"
}
