// Package flight lets concurrent reads of a key share one attempt to get it from
// Redis or from the loader.
package flight

import (
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/cycle"
	"github.com/larder-cache/larder/internal/lease"
	"github.com/larder-cache/larder/internal/read/entry"
)

// An Answer is an entry or an error.
type Answer[V any] struct {
	Entry    *entry.Entry[V]
	Err      error
	From     Tier
	Private  bool // it is only for the read that opened the Flight
	Fallback bool // the entry has expired, and replaces a slow or failed load
}

// A Tier is where an Answer came from.
type Tier uint8

// The Tiers.
const (
	Loader Tier = iota
	Local
	Redis
)

// A Flight is one attempt to get a key.
type Flight[K comparable, V any] struct {
	cycle.Target
	entry.Address
	Key    K
	Opened clock.Time
	Bound  *view.Bound // that the read which opened it must keep to

	// These belong to the goroutine that runs it.
	Replaces int64 // for a refresh, the version of the entry to improve on
	Lease    lease.Lease

	Expired  atomic.Pointer[entry.Entry[V]] // found in Redis, and good only for StaleIfError
	Finished atomic.Bool
	Answer   Answer[V] // set before Finished

	done   latch // opens when it finishes
	urgent latch // opens when a read joins that should not wait for a whole batch
}

// New returns a Flight that has read nothing yet.
func New[K comparable, V any](key K, at entry.Address, bound *view.Bound, now clock.Time) *Flight[K, V] {
	f := &Flight[K, V]{Key: key, Address: at, Opened: now, Bound: bound}
	f.Name, f.Lease.At = at.Subject.Key, at.Place
	return f
}

// A latch is a channel that is closed once, and made only if someone waits for
// it. The Table's mutex protects it.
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

// A Table holds the Flight that new reads of each key may join. The zero Table is empty.
type Table[K comparable, V any] struct {
	mu   sync.Mutex // no I/O and no user code under it
	open map[K]*Flight[K, V]
}

// Choose gives choose the key's Flight, or nil, with no other read in between. A
// Flight that choose returns is the key's from then on.
func (t *Table[K, V]) Choose(key K, choose func(current *Flight[K, V]) *Flight[K, V]) *Flight[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[K]*Flight[K, V]{}
	}
	current := t.open[key]
	f := choose(current)
	if f != nil && f != current {
		t.open[key] = f
	}
	return f
}

// Hurry makes f urgent. Call it within Choose.
func (f *Flight[K, V]) Hurry() { f.urgent.open() }

// Finish gives a to the reads that wait for f.
func (t *Table[K, V]) Finish(f *Flight[K, V], a Answer[V]) {
	f.Answer, f.Lease.Seen = a, nil
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[f.Key] == f {
		delete(t.open, f.Key)
	}
	f.Finished.Store(true)
	f.done.open()
}

// Fail finishes flights with err.
func (t *Table[K, V]) Fail(flights []*Flight[K, V], err error) {
	for _, f := range flights {
		t.Finish(f, Answer[V]{Err: err})
	}
}

// Done returns a channel that is closed once f has finished.
func (t *Table[K, V]) Done(f *Flight[K, V]) <-chan struct{} { return t.channel(&f.done) }

// Urgent returns a channel that is closed once f is urgent.
func (t *Table[K, V]) Urgent(f *Flight[K, V]) <-chan struct{} { return t.channel(&f.urgent) }

func (t *Table[K, V]) channel(l *latch) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.ch == nil {
		if l.ch = make(chan struct{}); l.isOpen {
			close(l.ch)
		}
	}
	return l.ch
}
