package pgfollow

import (
	"context"
)

// All of a server's channels share one queue of notifications, which keeps whatever its
// slowest listener has not read. Once it is full, every NOTIFY fails, the application's too.
// So Larder sends nothing that would take the queue past Config.QueueShare. A leader that
// cannot send gives up, and tracked results are not cached until there is room again.

const errQueueFull = notice("PostgreSQL's queue of notifications is filling up, so Larder adds no more to it; " +
	"end the session that has run LISTEN and is idle in a transaction, or does not read")

// notify sends a message to the group, or returns errQueueFull.
func (f *Follower) notify(ctx context.Context, conn *connection, m message) error {
	// A crash that loses this commit loses the slot too, so it need not be flushed. Each
	// payload takes a page of the queue at most, and before PostgreSQL 17 it has 2^20.
	const sql = `
		SELECT set_config('synchronous_commit', 'off', true), count(pg_notify($1, payload)) FROM unnest($2::text[]) payload
		 WHERE (SELECT pg_notification_queue_usage() +
		               cardinality($2) / coalesce(current_setting('max_notify_queue_pages', true)::float8, 2 ^ 20)) <= $3`
	var sent int
	if err := conn.scan(ctx, sql, []any{f.group, m.payloads(), f.cfg.QueueShare}, nil, &sent); err != nil {
		return err
	}
	if sent == 0 {
		return errQueueFull
	}
	return nil
}

// endFrozenListeners ends the sessions of the group's members that have stopped reading.
// A server process that is stuck in a write heeds no idle_session_timeout, and on a Unix
// socket there is no tcp_user_timeout. It can end only sessions of roles whose rights it has.
func (f *Follower) endFrozenListeners(ctx context.Context, conn *connection) error {
	const sql = `
		SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		 WHERE (SELECT pg_notification_queue_usage()) > 0 AND datname = current_database() AND application_name = $1
		   AND wait_event = 'ClientWrite' AND state_change < now() - $2::interval AND pg_has_role(usesysid, 'USAGE')`
	err := conn.exec(ctx, sql, f.group+" "+roleMember, f.cfg.Patience)
	if sqlState(err) == "42501" { // a superuser's, which only another may end
		return nil
	}
	return err
}
