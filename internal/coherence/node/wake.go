package node

import (
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

const (
	// lookBack covers the error in a View's idea of the server's time.
	lookBack = 20 * time.Millisecond

	retryAfter = 100 * time.Millisecond
)

// A WakeListener ends a wait for another process's load as soon as that load has
// ended. It is safe for concurrent use.
//
// A holder sends a wake only if its lease was awaited, and a process listens only
// while it waits. A wake is a hint: each wait also has a limit, for a holder that
// has died or sends none.
type WakeListener struct {
	state *view.State
	store *store.Store
	start chan clock.Time // has room for one; it is when the first waiter asked

	mu        sync.Mutex // protects what follows; no I/O under it
	listening bool
	signals   map[int64]*signal // by holder
	recent    [64]wake
	next      int // the oldest of recent
}

type signal struct {
	woken   chan struct{}
	waiters int
}

type wake struct {
	holder int64
	heard  clock.Time
}

// newWakeListener returns a WakeListener. With Redis, run its Run.
func newWakeListener(state *view.State, s *store.Store) *WakeListener {
	return &WakeListener{state: state, store: s, start: make(chan clock.Time, 1), signals: map[int64]*signal{}}
}

// Wait returns when holder has finished, or after limit. asked is from before the
// request that found holder with the lease.
func (l *WakeListener) Wait(holder int64, asked clock.Time, limit time.Duration) {
	s := l.subscribe(holder, asked)
	if s == nil {
		return
	}
	select {
	case <-s.woken:
	case <-time.After(limit):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.waiters--; s.waiters == 0 && l.signals[holder] == s {
		delete(l.signals, holder)
	}
}

// subscribe returns nil if the wake has come already:
//
//	waiter:   is told that the lease is held
//	holder:   stores, and sends the wake
//	listener: reads it, while it listens for another waiter
//	waiter:   subscribes
func (l *WakeListener) subscribe(holder int64, asked clock.Time) *signal {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.recent {
		if w.holder == holder && w.heard > asked {
			return nil
		}
	}
	s := l.signals[holder]
	if s == nil {
		s = &signal{woken: make(chan struct{})}
		l.signals[holder] = s
	}
	if s.waiters++; !l.listening {
		l.listening = true
		l.start <- asked
	}
	return s
}

// Run listens whenever there are waiters, until the client closes.
func (l *WakeListener) Run() {
	for life := l.state.Life; l.store.CanWaitForWakes(); {
		select {
		case <-life.Done():
			return
		case asked := <-l.start:
			l.listen(store.WakeIDAt(l.state.View().ServerTime(asked.Add(-lookBack))))
		}
	}
}

func (l *WakeListener) listen(after store.WakeID) {
	for life := l.state.Life; life.Err() == nil; {
		holders, last, err := l.store.Wakes(life, after)
		if after = last; err != nil {
			clock.Sleep(life, retryAfter) // waiters poll meanwhile, and report the failure
		}
		if !l.deliver(holders) {
			return
		}
	}
}

// deliver wakes the waiters of holders, and reports whether others are left.
func (l *WakeListener) deliver(holders []int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, holder := range holders {
		l.recent[l.next], l.next = wake{holder, l.state.Clock.Now()}, (l.next+1)%len(l.recent)
		if s := l.signals[holder]; s != nil {
			close(s.woken)
			delete(l.signals, holder)
		}
	}
	l.listening = len(l.signals) > 0
	return l.listening
}
