package node

import (
	"context"
	"errors"

	"github.com/larder-cache/larder/internal/clock"
)

var errSimulated = errors.New("simulated Redis outage")

// SimulateOutage makes a Node without Redis behave as one whose Redis has gone,
// or come back.
func (n *Node) SimulateOutage(down bool) {
	n.update(func(v *View) {
		if down {
			v.SyncedAt, v.failure = min(v.SyncedAt, n.Clock.Now()), errSimulated
		} else {
			v.SyncedAt, v.failure = clock.Never, nil
		}
	})
	if !down {
		_ = n.retry(context.Background()) // cannot fail without Redis
	}
}
