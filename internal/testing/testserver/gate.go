package testserver

import (
	"bytes"
	"slices"
	"sync"
)

type gateAction int

const (
	holdRequest gateAction = iota
	holdReply
	dropReply
)

// Gate stops one request or reply in a [Proxy], so that a test can force an
// order of events.
//
// Its match function sees what clients send, one read at a time, which for a
// short command or pipeline is all of it. It must not keep the slice or set
// another gate. A chunk trips only the oldest gate that matches it.
type Gate struct {
	action   gateAction
	match    func(request []byte) bool
	reached  chan struct{}
	released chan struct{}
	release  sync.Once
}

// Hold keeps the first request that matches from the server until Release. It
// is then delivered even if the client has given up. Other connections go on.
func (p *Proxy) Hold(match func(request []byte) bool) *Gate {
	return p.gates.add(holdRequest, match)
}

// HoldReply lets the first request that matches through, and keeps what the
// server next sends on that connection from the client until Release.
func (p *Proxy) HoldReply(match func(request []byte) bool) *Gate {
	return p.gates.add(holdReply, match)
}

// DropReply lets the first request that matches through and, when the server
// answers, closes that connection instead. The gate needs no Release.
func (p *Proxy) DropReply(match func(request []byte) bool) *Gate {
	return p.gates.add(dropReply, match)
}

// Contains returns a match for requests that contain all of the texts.
func Contains(texts ...string) func(request []byte) bool {
	return func(request []byte) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(request, []byte(text)) })
	}
}

// Reached is closed once the request or reply has arrived at the gate.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Release opens the gate for good. It may be called early, and more than once.
func (g *Gate) Release() { g.release.Do(func() { close(g.released) }) }

// hold waits for Release, and reports false if l is closed first.
func (g *Gate) hold(l *link) bool {
	close(g.reached)
	select {
	case <-g.released:
		return true
	case <-l.closed:
		return false
	}
}

// gates are those of a proxy that no request has matched yet.
type gates struct {
	mu      sync.Mutex // protects waiting, and runs match functions one at a time
	waiting []*Gate
}

func (gs *gates) add(action gateAction, match func([]byte) bool) *Gate {
	g := &Gate{action: action, match: match, reached: make(chan struct{}), released: make(chan struct{})}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.waiting = append(gs.waiting, g)
	return g
}

// claim removes and returns the oldest gate that matches request, or nil.
func (gs *gates) claim(request []byte) *Gate {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for i, g := range gs.waiting {
		if g.match(request) {
			gs.waiting = slices.Delete(gs.waiting, i, i+1)
			return g
		}
	}
	return nil
}
