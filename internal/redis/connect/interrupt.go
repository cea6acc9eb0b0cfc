package connect

import (
	"sync"
	"time"
)

// A Call is one use of go-redis that another goroutine can interrupt, which go-redis
// itself cannot do. It does not say which connection it takes, but it gives that one the
// deadline of the call's context, and so the connection is known by that deadline.
type Call struct {
	traffic  *Traffic
	deadline time.Time

	mu          sync.Mutex // protects what follows
	conn        *conn
	interrupted bool
	ended       bool
}

// BeginCall returns nil if there is another Call. deadline must be sooner than the client's
// ReadTimeout, and no other use of the client may have it meanwhile.
func (t *Traffic) BeginCall(deadline time.Time) *Call {
	call := &Call{traffic: t, deadline: deadline}
	if t == nil || !t.call.CompareAndSwap(nil, call) {
		return nil
	}
	return call
}

// setReadDeadline notes whether the connection is the call's now. Once go-redis has had
// the call's reply, it may give the connection to another use.
func (call *Call) setReadDeadline(c *conn, deadline time.Time) error {
	call.mu.Lock()
	defer call.mu.Unlock()
	switch {
	case call.deadline.Equal(deadline) && !call.ended:
		call.conn = c
	case call.conn == c:
		call.conn = nil
	}
	if call.conn == c && call.interrupted {
		return c.failRead()
	}
	return c.Conn.SetReadDeadline(deadline)
}

// Interrupt makes the call fail at once. go-redis then closes its connection.
func (call *Call) Interrupt() {
	call.mu.Lock()
	defer call.mu.Unlock()
	call.interrupted = true
	if call.conn != nil {
		_ = call.conn.failRead() // a closed connection fails by itself
	}
}

func (c *conn) failRead() error {
	c.readFor.Store(0)
	return c.Conn.SetReadDeadline(start)
}

// End is called when go-redis has returned.
func (call *Call) End() {
	call.mu.Lock()
	defer call.mu.Unlock()
	call.ended, call.conn = true, nil
	call.traffic.call.Store(nil)
}
