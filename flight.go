package larder

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/envelope"
	"github.com/larder-cache/larder/internal/node"
)

// A flight is one attempt to get a key from Redis or from the loader, shared by
// the reads that want it meanwhile.
type flight[K comparable, V any] struct {
	vertex
	key    K
	ref    Ref
	place  envelope.Place
	opened clock.Time
	view   *node.View // taken when it opened, before anything was read

	// These belong to the goroutine that is flying it.
	replaces int64  // for a refresh, the version of the entry to improve on
	rejected []byte // the value in Redis that would not do
	token    string // set while it may hold the lease
	leased   bool
	holder   int64 // the last that it found holding the lease
	holders  int

	expired atomic.Pointer[entry[V]] // found in Redis, and good only for StaleIfError

	landed    atomic.Bool
	answer[V] // set before landed

	done   latch // opens when it lands
	urgent latch // opens when a read joins that should not wait for a whole batch
}

// A latch is a channel that is closed once, and made only if someone waits for
// it. flightTable.mu protects it.
type latch struct {
	ch     chan struct{}
	isOpen bool
}

func (l *latch) open() {
	if l.ch != nil && !l.isOpen {
		close(l.ch)
	}
	l.isOpen = true
}

func (l *latch) opening() <-chan struct{} {
	if l.ch == nil {
		if l.ch = make(chan struct{}); l.isOpen {
			close(l.ch)
		}
	}
	return l.ch
}

// flightTable holds the flight that new reads of each key may join.
type flightTable[K comparable, V any] struct {
	mu   sync.Mutex // no I/O and no user code under it
	open map[K]*flight[K, V]
}

// A seat is a read's place on a flight.
type seat[K comparable, V any] struct {
	flight *flight[K, V]
	opened bool // by this read, which must see that it takes off
}

func (c *Cache[K, V]) newFlight(key K, at address) *flight[K, V] {
	f := &flight[K, V]{key: key, ref: at.ref, place: at.place, opened: c.node.Clock.Now(), view: c.node.View()}
	f.hidden = at.hidden
	return f
}

// board finds r a flight for key, or else returns an answer.
func (c *Cache[K, V]) board(r *request[V], key K) (seat[K, V], answer[V]) {
	at, err := c.addressOf(key)
	if err == nil {
		err = r.ctx.Err()
	}
	if err == nil && r.scope != nil && r.scope.depth >= maxNesting {
		err = fmt.Errorf("larder: cache %s: the nesting of loaders is %w of %d", c.name, ErrLimit, maxNesting)
	}
	if err != nil {
		return seat[K, V]{}, answer[V]{err: err}
	}

	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	if f := c.flights.open[key]; f != nil && c.joinable(r, f) {
		// A loader is urgent because it may be what the batch is waiting for.
		if !r.many || r.scope != nil {
			f.urgent.open()
		}
		return seat[K, V]{flight: f}, answer[V]{}
	}
	// A flight installs its entry before it leaves the table. Without this look,
	// a read that missed just before that would load the key again.
	if e := c.local.peek(key); c.servable(r, e) {
		return seat[K, V]{}, answer[V]{entry: e, source: FromLocal}
	}
	f := c.newFlight(key, at)
	c.flights.open[key] = f
	return seat[K, V]{f, true}, answer[V]{}
}

// joinable reports whether f's result can be of use to r. It is not if this
// happened:
//
//	flight: reads the old row
//	writer: commits, invalidates, and starts r
func (c *Cache[K, V]) joinable(r *request[V], f *flight[K, V]) bool {
	return c.withinBound(r.start, r.view, f.opened, f.opened) && !c.overtaken(f, r.view, nil)
}

// overtaken reports whether an invalidation that view knows of may have come too
// late for f.
func (c *Cache[K, V]) overtaken(f *flight[K, V], view *node.View, deps []string) bool {
	return view.Tick > f.view.Tick && c.node.Marks.History(c.subject(f.hidden, deps)).LastAt() > f.view.Tick
}

// land ends a flight, and with keep puts its entry in the local tier.
func (c *Cache[K, V]) land(f *flight[K, V], a answer[V], keep bool) {
	if keep {
		c.local.install(f.key, a.entry, c.subject(f.hidden, a.entry.deps), f.view.Tick)
	}
	f.answer, f.rejected = a, nil
	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	if c.flights.open[f.key] == f {
		delete(c.flights.open, f.key)
	}
	f.landed.Store(true)
	f.done.open()
}

func (c *Cache[K, V]) fail(flights []*flight[K, V], err error) {
	for _, f := range flights {
		c.land(f, answer[V]{err: err}, false)
	}
}

// landing returns a channel that is closed once f has landed.
func (t *flightTable[K, V]) landing(f *flight[K, V]) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return f.done.opening()
}

// urgency returns a channel that is closed once f is urgent.
func (t *flightTable[K, V]) urgency(f *flight[K, V]) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return f.urgent.opening()
}
