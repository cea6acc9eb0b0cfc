package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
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
	e.checkOutbox(ctx, e.checkTracking(ctx))
	e.checkPublications(ctx)
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

func unansweredByPostgres(err error) Finding {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == insufficientPrivilege {
		return found(Unchecked, "%s", oneLine(err))
	}
	return found(Failed, "%s", oneLine(err))
}
