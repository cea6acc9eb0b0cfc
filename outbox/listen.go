package outbox

import "context"

// listen puts a value in wake whenever a trigger announces a row, until ctx ends.
// What it misses while it reconnects is found by the next poll.
func (r *Relay) listen(ctx context.Context, wake chan<- struct{}) {
	listening := trouble{log: r.node.Logger(), what: "listen for notifications"}
	for ctx.Err() == nil {
		listening.note(ctx, r.listenOnce(ctx, wake, &listening))
		sleep(ctx, listening.pause(), nil)
	}
}

func (r *Relay) listenOnce(ctx context.Context, wake chan<- struct{}, listening *trouble) error {
	connecting, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	pooled, err := r.pool.Acquire(connecting)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	if _, err := conn.Exec(connecting, "LISTEN "+channel); err != nil {
		return err
	}
	listening.note(ctx, nil)

	for ours := true; ; {
		if ours {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		// It is nil if the pool's own OnNotification took it.
		ours = notification == nil || notification.Payload == r.node.Namespace()
	}
}
