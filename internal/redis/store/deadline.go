package store

import (
	"context"
	"time"
)

// A sharedDeadline gives one context to calls that follow each other closely. A
// timer for each would be a twentieth of a hit in Redis. One call at a time uses it.
type sharedDeadline struct {
	ctx    context.Context
	cancel context.CancelFunc
	ends   time.Time
}

// within returns a context that ends in limit, or up to a hundredth sooner.
func (d *sharedDeadline) within(limit time.Duration) context.Context {
	if left := time.Until(d.ends); left > limit || left < limit-limit/100 {
		if d.cancel != nil {
			d.cancel()
		}
		d.ends = time.Now().Add(limit)
		d.ctx, d.cancel = context.WithDeadline(context.Background(), d.ends)
	}
	return d.ctx
}
