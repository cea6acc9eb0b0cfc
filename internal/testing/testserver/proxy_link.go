package testserver

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"
)

const chunkSize = 64 << 10

// link is one proxied connection.
type link struct {
	client, server net.Conn // server is nil if it could not be reached
	closed         chan struct{}
	replyGate      atomic.Pointer[Gate] // waits for the server's next chunk
	damaged        bool                 // something was discarded, so nothing more may pass
}

func (p *Proxy) close(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeLocked(l)
}

func (p *Proxy) closeLocked(l *link) {
	if _, open := p.links[l]; !open {
		return
	}
	delete(p.links, l)
	close(l.closed)
	_ = l.client.Close()
	if l.server != nil {
		_ = l.server.Close()
	}
}

// passesRequest reports whether the client's next chunk, or its hanging up, gets through.
func (p *Proxy) passesRequest(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault == silent {
		l.damaged = true
	}
	return !l.damaged || p.fault == droppingReplies
}

// passesReply is passesRequest for the other direction.
func (p *Proxy) passesReply(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault != healthy {
		l.damaged = true
	}
	return !l.damaged
}

func (p *Proxy) forwardRequests(l *link) {
	buf := make([]byte, chunkSize)
	for {
		n, err := l.client.Read(buf)
		if err != nil {
			if p.passesRequest(l) {
				p.close(l)
			}
			return
		}
		if !p.passesRequest(l) {
			continue
		}
		switch gate := p.gates.claim(buf[:n]); {
		case gate == nil:
		case gate.action != holdRequest:
			l.replyGate.Store(gate)
		case !gate.hold(l):
			return
		}
		// If the server has gone, forwardReplies finds out and tells the client.
		p.requests.write(l.server, buf[:n], l.closed)
	}
}

// reply is a chunk on its way to the client.
type reply struct {
	data []byte
	due  time.Time
	gate *Gate
}

// readReplies runs ahead of forwardReplies so that delays overlap, as they do
// on a slow network, instead of adding up.
func (p *Proxy) readReplies(l *link, replies chan<- reply) {
	defer close(replies)
	buf := make([]byte, chunkSize)
	for {
		n, err := l.server.Read(buf)
		if err != nil {
			return
		}
		p.mu.Lock()
		due := time.Now().Add(p.delay)
		p.mu.Unlock()
		select {
		case replies <- reply{data: bytes.Clone(buf[:n]), due: due, gate: l.replyGate.Swap(nil)}:
		case <-l.closed:
			return
		}
	}
}

func (p *Proxy) forwardReplies(l *link) {
	replies := make(chan reply, 256)
	p.workers.Go(func() { p.readReplies(l, replies) })
	for r := range replies {
		if wait := time.Until(r.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-l.closed:
				return
			}
		}
		switch {
		case r.gate == nil:
		case r.gate.action == dropReply:
			close(r.gate.reached)
			p.close(l)
			return
		case !r.gate.hold(l):
			return
		}
		if p.passesReply(l) {
			// If the client has gone, forwardRequests finds out and tells the server.
			p.replies.write(l.client, r.data, l.closed)
		}
	}
	if p.passesReply(l) {
		p.close(l)
	}
}
