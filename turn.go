package larder

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// turnPool hands out the Config.MaxLoads turns, in order of arrival. Work that
// has begun goes first, because its LoadTimeout is running.
type turnPool struct {
	mu           sync.Mutex // protects what follows; nothing blocks under it
	free         int
	begun, fresh list.List // of chan struct{}, closed when the waiter has a turn
}

// take waits for a turn, for as long as wait does. It returns wait's error if it
// got none.
func (p *turnPool) take(begun bool, wait func(granted <-chan struct{}) error) error {
	p.mu.Lock()
	if p.free > 0 {
		p.free--
		p.mu.Unlock()
		return nil
	}
	queue, granted := &p.fresh, make(chan struct{})
	if begun {
		queue = &p.begun
	}
	place := queue.PushBack(granted)
	p.mu.Unlock()

	err := wait(granted)
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-granted:
		return nil
	default:
		queue.Remove(place)
		return err
	}
}

func (p *turnPool) giveBack() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, queue := range []*list.List{&p.begun, &p.fresh} {
		if first := queue.Front(); first != nil {
			close(queue.Remove(first).(chan struct{}))
			return
		}
	}
	p.free++
}

// A share holds one element for each running load of a batch, or of a cache's
// refreshes. It has room for a quarter of the turns, which leaves the rest to
// single reads.
type share chan struct{}

func (c *Client) newShare() share { return make(share, max(c.cfg.MaxLoads/4, 1)) }

func (s share) leave() {
	if s != nil {
		<-s
	}
}

// A turn is the right to run one loader.
//
// A loader gives its turn up while it waits for another load. If it did not,
// MaxLoads outer loads could all wait for an inner one that can never start.
type turn struct {
	pool  *turnPool
	share share // left when the turn ends; may be nil

	mu      sync.Mutex // protects what follows; nothing blocks under it
	held    bool
	waiting int // reads of this loader that wait for other loads
	over    bool
}

// awaitTurn waits up to limit for a turn, for a load that has entered in.
func (c *Client) awaitTurn(in share, nested bool, limit time.Duration) (*turn, error) {
	err := c.turns.take(nested, func(granted <-chan struct{}) error {
		select {
		case <-granted:
			return nil
		case <-time.After(limit):
			return ErrOverloaded
		case <-c.node.Done():
			return ErrClosed
		}
	})
	if err != nil {
		in.leave()
		return nil, err
	}
	return &turn{pool: &c.turns, share: in, held: true}, nil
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
		t.pool.giveBack()
	}
	return needed && !t.held
}

func (t *turn) end() {
	t.settle(func() { t.over = true })
	t.share.leave()
}

func (t *turn) pause() { t.settle(func() { t.waiting++ }) }

// resume undoes pause. If ctx ends first, the loader goes on without a turn.
func (t *turn) resume(ctx context.Context) {
	if !t.settle(func() { t.waiting-- }) {
		return
	}
	err := t.pool.take(true, func(granted <-chan struct{}) error {
		select {
		case <-granted:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return
	}
	t.settle(func() {
		if t.held { // another of the loader's goroutines was quicker
			t.pool.giveBack()
		}
		t.held = true
	})
}
