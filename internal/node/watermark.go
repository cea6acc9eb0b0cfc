package node

import "context"

// An Instant is a reading of the log server's clock, in microseconds.
type Instant int64

// Now reads the log server's clock.
func (n *Node) Now(ctx context.Context) (Instant, error) {
	if v := n.View(); v.closed {
		return 0, ErrClosed
	} else if n.cfg.Store == nil {
		return Instant(v.ServerTime(n.Clock.Now())), v.failure
	}
	head, err := n.cfg.Store.Head(ctx)
	return Instant(head.Time), n.cfg.Store.Explain(err)
}

// SetWatermark tells every process that each change committed before t has been
// published. An earlier t than the last is ignored.
func (n *Node) SetWatermark(ctx context.Context, t Instant) error {
	if n.cfg.Store != nil {
		return n.cfg.Store.Explain(n.cfg.Store.SetWatermark(ctx, int64(t)))
	}
	n.update(func(v *View) { v.Watermark = max(v.Watermark, v.LocalTime(int64(t))) })
	return nil
}
