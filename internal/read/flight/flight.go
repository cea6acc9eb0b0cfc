// Package flight lets concurrent reads of a key share one attempt to get it from
// Redis or from the loader. It also has what such an attempt waits for: a turn in the
// process, and the lease in the fleet.
package flight

import (
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
)

// An Answer is an entry or an error.
type Answer struct {
	Entry    *entry.Entry
	Err      error
	ErrBasis *entry.Lineage // what a loader had read when it returned Err; nil for any other error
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
type Flight struct {
	Target WaitTarget
	At     entry.Address
	Key    entry.Key
	Opened clock.Time
	Bound  *view.Bound // that the read which opened it must keep to

	// These belong to the goroutine that runs it.
	Replaces int64 // for a refresh, the version of the entry to improve on
	Lease    Lease

	Expired   atomic.Pointer[entry.Entry] // found in Redis, and good only for StaleIfError
	Abandoned atomic.Bool                 // the read that opened it has returned, and taken its own loader's data along
	Finished  atomic.Bool
	Answer    Answer // set before Finished

	done   latch // opens when it finishes
	urgent latch // opens when a read joins that should not wait for a whole batch
}

// New returns a Flight that has read nothing yet.
func New(key entry.Key, at entry.Address, bound *view.Bound, now clock.Time) *Flight {
	f := &Flight{Key: key, At: at, Opened: now, Bound: bound}
	f.Target.Name, f.Lease.At = at.Subject.Key, at.Place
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
type Table struct {
	mu   sync.Mutex // no I/O and no user code under it
	open map[name]*Flight
}

// A name is the whole text of a key.
type name struct{ ref, variant string }

func nameOf(at *entry.Address) name { return name{at.Ref, at.Variant} }

// Choose gives choose the Flight of the key at an address, or nil, with no other read
// in between. A Flight that choose returns is the key's from then on.
func (t *Table) Choose(at *entry.Address, choose func(current *Flight) *Flight) *Flight {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[name]*Flight{}
	}
	key := nameOf(at)
	current := t.open[key]
	f := choose(current)
	if f != nil && f != current {
		t.open[key] = f
	}
	return f
}

// Hurry makes f urgent. Call it within Choose.
func (f *Flight) Hurry() { f.urgent.open() }

// Finish gives a to the reads that wait for f.
func (t *Table) Finish(f *Flight, a Answer) {
	f.Answer, f.Lease.Seen = a, nil
	t.mu.Lock()
	defer t.mu.Unlock()
	if key := nameOf(&f.At); t.open[key] == f {
		delete(t.open, key)
	}
	f.Finished.Store(true)
	f.done.open()
}

// Fail finishes flights with err.
func (t *Table) Fail(flights []*Flight, err error) {
	for _, f := range flights {
		t.Finish(f, Answer{Err: err})
	}
}

// Done returns a channel that is closed once f has finished.
func (t *Table) Done(f *Flight) <-chan struct{} { return t.channel(&f.done) }

// Urgent returns a channel that is closed once f is urgent.
func (t *Table) Urgent(f *Flight) <-chan struct{} { return t.channel(&f.urgent) }

func (t *Table) channel(l *latch) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.ch == nil {
		l.ch = make(chan struct{})
		if l.isOpen {
			close(l.ch)
		}
	}
	return l.ch
}
