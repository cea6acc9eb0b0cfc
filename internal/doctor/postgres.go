package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/outbox"
)

const (
	postgresPatience      = 30 * time.Second
	insufficientPrivilege = "42501"
)

func (e *exam) checkPostgres(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, postgresPatience)
	defer cancel()

	const sql = `SELECT current_user::text, current_database()::text, current_setting('server_version'),
		current_setting('server_version_num')::int, pg_is_in_recovery()`
	var user, database, version string
	var number int
	var standby bool
	if err := e.Postgres.QueryRow(ctx, sql).Scan(&user, &database, &version, &number, &standby); err != nil {
		e.add("postgres.connection", found(Failed, "%s", oneLine(err)).advise("check DATABASE_URL, and that PostgreSQL is running"))
		return
	}
	if standby {
		e.add("postgres.connection", found(Warning, "database %s is a standby, which a relay cannot drain", database).
			advise("point DATABASE_URL at the primary; if loaders read this one, set Options.SourceLag"))
	} else {
		e.add("postgres.connection", found(OK, "database %s, as %s", database, user))
	}
	if number < 15_00_00 {
		e.add("postgres.version", found(Failed, "PostgreSQL %s is too old for the outbox", version).advise("upgrade to PostgreSQL 15 or later"))
	} else {
		e.add("postgres.version", found(OK, "PostgreSQL %s", version))
	}
	e.checkOutboxRights(ctx, user)
	e.checkOutbox(ctx)
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

func unansweredByPostgres(err error) Finding {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == insufficientPrivilege {
		return found(Unchecked, "%s", oneLine(err))
	}
	return found(Failed, "%s", oneLine(err))
}

func (e *exam) checkOutboxRights(ctx context.Context, user string) {
	// Tables are found in the catalog, since naming one needs rights on its schema.
	const sql = `
		WITH needed AS (
		    SELECT 'USAGE ON SCHEMA larder_outbox' AS what, has_schema_privilege(oid, 'USAGE') AS held
		      FROM pg_namespace WHERE nspname = 'larder_outbox'
		  UNION ALL
		    SELECT privilege || ' ON larder_outbox.' || relname, has_table_privilege(oid, privilege)
		      FROM (VALUES ('pending', 'SELECT'), ('pending', 'UPDATE'), ('pending', 'DELETE'), ('set_aside', 'INSERT')) n (name, privilege)
		      JOIN pg_class ON relname = name AND relnamespace = to_regnamespace('larder_outbox'))
		SELECT count(*) > 0, coalesce(string_agg(what, ', ' ORDER BY what) FILTER (WHERE NOT held), '') FROM needed`
	const check = "postgres.rights"
	var installed bool
	var missing string
	switch err := e.Postgres.QueryRow(ctx, sql).Scan(&installed, &missing); {
	case err != nil:
		e.add(check, unansweredByPostgres(err))
	case missing != "":
		e.add(check, found(Warning, "%s cannot run a relay: it lacks %s", user, missing).advise("grant those, unless relays use another role"))
	case installed:
		e.add(check, found(OK, "%s may run a relay", user))
	}
}

func (e *exam) checkOutbox(ctx context.Context) {
	status, err := outbox.ReadStatus(ctx, e.Postgres, e.Redis.Name, e.LegacyTables...)
	if err != nil {
		e.add("outbox.triggers", unansweredByPostgres(err))
		e.add("outbox.backlog", unansweredByPostgres(err))
		return
	}
	e.needsRelay = len(status.Triggers) > 0 || len(e.LegacyTables) > 0
	for _, trigger := range status.Triggers {
		if len(trigger.Problems) == 0 {
			e.add("outbox.triggers", found(OK, "the trigger on %s is sound", trigger.Table))
		}
		for _, problem := range trigger.Problems {
			e.add("outbox.triggers", found(Failed, "on %s: %s", trigger.Table, problem))
		}
	}
	if !e.needsRelay {
		f := found(Warning, "namespace %s has no triggers, so a change made outside the application invalidates nothing", e.Redis.Name).
			advise("run `larder outbox install --table TABLE --cache NAME --key COLUMNS`")
		if others := status.OtherNamespaces; len(others) > 0 {
			f.Advice += ", or check LARDER_NAMESPACE; this database has " + strings.Join(others, ", ")
		}
		if e.add("outbox.triggers", f); !status.Installed {
			return
		}
	}

	if b := status.Backlog; b.Oldest > overdue {
		e.add("outbox.backlog", found(Failed, "%s waiting, the oldest for %v; caches may be that stale", count(b.Rows, "row"), rounded(b.Oldest)).
			advise("start a relay, or read the log of the one that runs"))
	} else {
		e.add("outbox.backlog", found(OK, "%s waiting", count(b.Rows, "row")))
	}
	if status.SetAside > 0 {
		e.add("outbox.set-aside", found(Warning, "%s held text that is not a Ref", count(status.SetAside, "row")).
			advise("`larder outbox status` gives the reasons"))
	}
}
