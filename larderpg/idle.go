package larderpg

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"
)

// idleSessions knows the identities of a Pool's idle connections. While they are all the
// same, it does not matter which one a query would get, so a hit needs none.
type idleSessions struct {
	alike atomic.Pointer[identity] // nil unless they are, and no caller has switched them

	mu     sync.Mutex // protects all below
	byOwn  map[*session]*identity
	counts map[[sha256.Size]byte]int
	closed bool
}

// unknownIdentity stands for any that a hit without a connection cannot use.
var unknownIdentity = new(identity)

func newIdleSessions() *idleSessions {
	return &idleSessions{byOwn: map[*session]*identity{}, counts: map[[sha256.Size]byte]int{}}
}

// add is called before the pool can hand the connection to another caller.
func (i *idleSessions) add(s *session) {
	id := s.knownIdentity()
	if id == nil && !s.called && !s.tap.untraced.Load() {
		return // it is as it was made
	}
	if id == nil || id.Switched || id.Locked {
		id = unknownIdentity
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.take(s) // AcquireAllIdle does not tell the tracer
	i.byOwn[s] = id
	i.counts[id.sum]++
	i.compare()
}

// remove is called when the connection is handed out.
func (i *idleSessions) remove(s *session) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.take(s)
	i.compare()
}

// forget is called when the connection is closed. A new one may be different.
func (i *idleSessions) forget(s *session) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.take(s)
	i.alike.Store(nil)
	i.compare()
}

func (i *idleSessions) take(s *session) {
	id, ok := i.byOwn[s]
	if !ok {
		return
	}
	delete(i.byOwn, s)
	if i.counts[id.sum]--; i.counts[id.sum] == 0 {
		delete(i.counts, id.sum)
	}
}

// reset is called when the pool is to close all its connections, which it does in the background.
func (i *idleSessions) reset(closed bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	clear(i.byOwn)
	clear(i.counts)
	i.closed = i.closed || closed
	i.alike.Store(nil)
}

// compare leaves the last verdict while all connections are in use.
func (i *idleSessions) compare() {
	for _, id := range i.byOwn {
		if i.closed || len(i.counts) > 1 || id == unknownIdentity {
			id = nil
		}
		i.alike.Store(id)
		return
	}
}

// idleTooLong is pgx's own rule for when to ping a connection before it is used.
func idleTooLong(idle time.Duration) bool { return idle > time.Second }

// shouldPing applies a rule to the time since the connection last heard from the server. Its
// pool would count from the last hit, and so never notice that it has been cut.
func (s *session) shouldPing(rule func(idle time.Duration) bool) bool {
	now := s.now()
	if !rule(now.Sub(s.heardAt)) {
		return false
	}
	s.heardAt = now
	return true
}
