package flight

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// ErrOverloaded means that a load waited too long for a turn.
var ErrOverloaded = errors.New("larder: too many loads are running")

// A TurnPool limits how many loaders run at once. It hands out turns in order of
// arrival. Work that has begun goes first, because its LoadTimeout is running.
type TurnPool struct {
	size int
	life context.Context

	mu           sync.Mutex // protects what follows; nothing blocks under it
	free         int
	begun, fresh list.List // of chan struct{}, closed when the waiter has a turn
}

// NewTurnPool returns a TurnPool of size turns. Waits end, with its cause, when life does.
func NewTurnPool(life context.Context, size int) *TurnPool {
	return &TurnPool{size: size, life: life, free: size}
}

// HasFree reports whether a turn could be taken at once.
func (p *TurnPool) HasFree() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.free > 0
}

// take waits for a turn until ctx ends or limit, unless that is 0, has passed.
func (p *TurnPool) take(ctx context.Context, queue *list.List, limit time.Duration) (err error) {
	p.mu.Lock()
	if p.free > 0 {
		p.free--
		p.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	place := queue.PushBack(granted)
	p.mu.Unlock()

	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-granted:
	case <-timeout:
		err = ErrOverloaded
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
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

func (p *TurnPool) giveBack() {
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

// A Quota holds one element for each running load of a batch, or of a cache's
// refreshes. It has room for a quarter of the turns, which leaves the rest to
// single reads.
type Quota chan struct{}

// NewQuota returns an empty Quota.
func (p *TurnPool) NewQuota() Quota { return make(Quota, max(p.size/4, 1)) }

func (q Quota) leave() {
	if q != nil {
		<-q
	}
}

// A Turn is the right to run one loader.
//
// A loader gives its turn up while it waits for another load. If it did not,
// MaxLoads outer loads could all wait for an inner one that can never start.
type Turn struct {
	pool  *TurnPool
	quota Quota // left when the turn ends; may be nil

	mu      sync.Mutex // protects what follows; nothing blocks under it
	held    bool
	waiting int // reads of this loader that wait for other loads
	over    bool
}

// Take waits up to limit for a turn, for a load that depth loaders are waiting
// for. in is the Quota that the load has entered, or nil.
func (p *TurnPool) Take(in Quota, depth int, limit time.Duration) (*Turn, error) {
	queue := &p.fresh
	if depth > 0 {
		queue = &p.begun
	}
	if err := p.take(p.life, queue, limit); err != nil {
		in.leave()
		return nil, err
	}
	return &Turn{pool: p, quota: in, held: true}, nil
}

// update applies change, and gives the turn back if it is no longer needed. It
// reports whether the turn is needed and not held.
func (t *Turn) update(change func()) (wanted bool) {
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

// End gives the turn back for good.
func (t *Turn) End() {
	t.update(func() { t.over = true })
	t.quota.leave()
}

// Pause gives the turn back until Resume. A nil Turn has nothing to give.
func (t *Turn) Pause() {
	if t != nil {
		t.update(func() { t.waiting++ })
	}
}

// Resume undoes Pause. If ctx ends first, the loader goes on without a turn.
func (t *Turn) Resume(ctx context.Context) {
	if t == nil || !t.update(func() { t.waiting-- }) || t.pool.take(ctx, &t.pool.begun, 0) != nil {
		return
	}
	t.update(func() {
		if t.held { // another of the loader's goroutines was quicker
			t.pool.giveBack()
		}
		t.held = true
	})
}
