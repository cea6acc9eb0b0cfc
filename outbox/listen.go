package outbox

import (
	"context"
	"errors"
)

var errPooled = errors.New("the connection goes through a pooler")

// listen puts a value in wake whenever a trigger announces a row, until ctx ends.
// What it misses while it reconnects is found by the next poll.
func (r *Relay) listen(ctx context.Context, wake chan<- struct{}) {
	failures := failureLog{log: r.core.Logger(), action: "listen for notifications"}
	for ctx.Err() == nil {
		err := r.listenOnce(ctx, wake, &failures)
		if errors.Is(err, errPooled) {
			r.core.Logger().WarnContext(ctx, "larder: the outbox relay is behind a pooler, so it polls instead of listening; connect it directly")
			// PollInterval may have been set long, counting on notifications.
			for ctx.Err() == nil {
				wakeUp(wake)
				sleep(ctx, defaultPollInterval, nil)
			}
			return
		}
		failures.record(ctx, err)
		sleep(ctx, failures.backoff(), nil)
	}
}

func (r *Relay) listenOnce(ctx context.Context, wake chan<- struct{}, failures *failureLog) error {
	connecting, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	pooled, err := r.pool.Acquire(connecting)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)

	// A pooler would leave the LISTEN on a server connection that its other clients
	// then use. It shows itself by making up the process id that it gives at login.
	var backend uint32
	if err := conn.QueryRow(connecting, "SELECT pg_backend_pid()", unprepared).Scan(&backend); err != nil {
		return err
	}
	if backend != conn.PgConn().PID() {
		return errPooled
	}
	if _, err := conn.Exec(connecting, "LISTEN "+channel); err != nil {
		return err
	}
	failures.record(ctx, nil)

	wakeUp(wake)
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		// It is nil if the pool's own OnNotification took it.
		if notification == nil || notification.Payload == r.core.Namespace() {
			wakeUp(wake)
		}
	}
}

func wakeUp(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
