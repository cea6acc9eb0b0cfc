package larder

import (
	"context"
	"sync"
	"time"
)

// A turn is the right to run one loader: one of Config.MaxLoads and, for work
// that may not have them all, one of its share.
//
// A loader gives its turn up while it waits for another load. If it did not,
// MaxLoads outer loads could all wait for an inner one that can never start.
type turn struct {
	all, share chan struct{}

	mu      sync.Mutex // protects what follows; nothing blocks under it
	held    bool
	waiting int // reads of this loader that wait for other loads
	over    bool
}

// newShare returns a share of a quarter of the turns, for a batch or for
// refreshes, which leaves the rest to single reads.
func (c *Client) newShare() chan struct{} { return make(chan struct{}, max(c.cfg.MaxLoads/4, 1)) }

// awaitTurn waits for a place in share, which may be nil, and then up to limit
// for a turn.
func (c *Client) awaitTurn(share chan struct{}, limit time.Duration) (*turn, error) {
	t := &turn{all: c.turns, share: share, held: true}
	if !enter(share, c.node.Done()) {
		return nil, ErrClosed
	}
	select {
	case c.turns <- struct{}{}:
		return t, nil
	default:
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case c.turns <- struct{}{}:
		return t, nil
	case <-timer.C:
		leave(share)
		return nil, ErrOverloaded
	case <-c.node.Done():
		leave(share)
		return nil, ErrClosed
	}
}

func enter(room chan<- struct{}, giveUp <-chan struct{}) bool {
	if room == nil {
		return true
	}
	select {
	case room <- struct{}{}:
		return true
	case <-giveUp:
		return false
	}
}

func leave(room <-chan struct{}) {
	if room != nil {
		<-room
	}
}

// settle applies change, and gives the turn back if it is no longer needed. It
// reports whether the turn is needed and not held.
func (t *turn) settle(change func()) (wanted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	needed := !t.over && t.waiting == 0
	if t.held && !needed {
		t.held = false
		t.giveBack()
	}
	return needed && !t.held
}

func (t *turn) giveBack() {
	leave(t.all)
	leave(t.share)
}

func (t *turn) end()   { t.settle(func() { t.over = true }) }
func (t *turn) pause() { t.settle(func() { t.waiting++ }) }

// resume undoes pause. If ctx ends first, the loader goes on without a turn.
func (t *turn) resume(ctx context.Context) {
	if !t.settle(func() { t.waiting-- }) || !enter(t.share, ctx.Done()) {
		return
	}
	if !enter(t.all, ctx.Done()) {
		leave(t.share)
		return
	}
	t.settle(func() {
		if t.held { // another of the loader's goroutines was quicker
			t.giveBack()
		}
		t.held = true
	})
}
