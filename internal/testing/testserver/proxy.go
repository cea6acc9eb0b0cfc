package testserver

import (
	"net"
	"sync"
	"testing"
	"time"
)

type fault int

const (
	healthy fault = iota
	silent
	droppingReplies
)

// Proxy forwards TCP connections to a server and breaks them on demand.
type Proxy struct {
	tb      testing.TB
	addr    string
	workers sync.WaitGroup
	gates   gates

	requests, replies direction

	mu       sync.Mutex // protects the fields below and link.damaged; no reads or writes of sockets under it
	target   string
	listener net.Listener // nil while cut
	links    map[*link]struct{}
	fault    fault
	delay    time.Duration
	stopped  bool
}

// StartProxy starts a healthy proxy to targetAddr.
func StartProxy(tb testing.TB, targetAddr string) *Proxy {
	tb.Helper()
	p := &Proxy{tb: tb, addr: FreeAddr(tb), target: targetAddr, links: make(map[*link]struct{})}
	tb.Cleanup(func() {
		p.mu.Lock()
		p.stopped = true
		p.mu.Unlock()
		p.Cut()
		p.workers.Wait()
	})
	p.Heal()
	return p
}

// Addr returns the proxy's host and port.
func (p *Proxy) Addr() string { return p.addr }

// URL returns the proxy's address as a redis:// URL.
func (p *Proxy) URL() string { return "redis://" + p.addr }

// Cut closes every connection, with whatever a gate holds on it, and refuses
// new ones until Heal.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for l := range p.links {
		p.closeLocked(l)
	}
}

// Silence discards everything in both directions until Heal. Connections stay
// open and new ones are accepted.
func (p *Proxy) Silence() { p.setFault(silent) }

// DropReplies lets requests through and discards replies until Heal.
func (p *Proxy) DropReplies() { p.setFault(droppingReplies) }

func (p *Proxy) setFault(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = f
}

// Delay makes everything that the server sends arrive d later, until Heal.
func (p *Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// Throttle lets bytesPerSecond through in each direction, over all connections
// together, until Heal.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.requests.limit(bytesPerSecond)
	p.replies.limit(bytesPerSecond)
}

// Bytes returns how much the proxy has forwarded to the server and from it.
func (p *Proxy) Bytes() (requests, replies int64) {
	return p.requests.forwarded.Load(), p.replies.forwarded.Load()
}

// Heal ends Cut, Silence, DropReplies, Delay and Throttle. It closes the connections
// that lost bytes, since TCP never delivers a stream with a gap. Gates are left alone.
func (p *Proxy) Heal() {
	p.tb.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault, p.delay = healthy, 0
	p.Throttle(0)
	for l := range p.links {
		if l.damaged {
			p.closeLocked(l)
		}
	}
	if p.listener != nil || p.stopped {
		return
	}
	// A child process that is starting may briefly hold the old listener open.
	var err error
	if !poll(func() bool { p.listener, err = net.Listen("tcp", p.addr); return err == nil }) {
		p.tb.Errorf("proxy: %v", err)
		return
	}
	listener := p.listener
	p.workers.Go(func() { p.accept(listener) })
}

// Retarget sends new connections to addr. Open ones stay with their server;
// follow with Cut and Heal to end them.
func (p *Proxy) Retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.connect(listener, client) })
	}
}

func (p *Proxy) connect(listener net.Listener, client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, patience)

	p.mu.Lock()
	defer p.mu.Unlock()
	l := &link{client: client, server: server, closed: make(chan struct{})}
	p.links[l] = struct{}{}
	switch {
	case p.listener != listener: // cut while dialling
		p.closeLocked(l)
	case err == nil:
		p.workers.Go(func() { p.forwardRequests(l) })
		p.workers.Go(func() { p.forwardReplies(l) })
	case p.fault == healthy:
		p.closeLocked(l)
	default: // the client does not get to hear that the server is down
		l.damaged = true
	}
}
