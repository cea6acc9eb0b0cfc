package connect

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// loginReplies is how many replies a new connection may need before its first command.
	loginReplies = 2

	// writeChunk is how much of a long request is sent under one deadline.
	writeChunk = 64 << 10

	// recentlyUsed is how long after a reply a connection needs no check that it is open.
	recentlyUsed = time.Millisecond
)

var start = time.Now()

// Traffic tells a Redis that is slow to reach from one that is silent. It notes
// the progress of logins, and of requests and replies that move in several pieces.
// A nil Traffic has seen none.
type Traffic struct {
	last      atomic.Int64 // since start
	loggingIn atomic.Int32 // calls of Settings.Credentials under way
	call      atomic.Pointer[Call]
}

// Quiet returns the time since the last progress.
func (t *Traffic) Quiet() time.Duration {
	switch {
	case t == nil || t.last.Load() == 0:
		return time.Hour
	case t.loggingIn.Load() > 0 && time.Since(start)-time.Duration(t.last.Load()) < minDialTimeout:
		return 0
	}
	return time.Since(start) - time.Duration(t.last.Load())
}

func (t *Traffic) note() { t.last.Store(int64(time.Since(start))) }

func (t *Traffic) credentials(ask func(context.Context) (string, string, error)) func(context.Context) (string, string, error) {
	if t == nil || ask == nil {
		return ask
	}
	return func(ctx context.Context) (string, string, error) {
		began := time.Now()
		if t.loggingIn.Add(1) == 1 {
			t.note()
		}
		defer func() {
			if t.loggingIn.Add(-1); time.Since(began) > recentlyUsed {
				t.note()
			}
		}()
		return ask(ctx)
	}
}

func (t *Traffic) dialer(timeout time.Duration, config *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	if t == nil {
		return nil
	}
	dial := redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: config})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		began := time.Now()
		c, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		// The kernel of a frozen server nearby accepts at once, which is no progress.
		if time.Since(began) > 20*time.Millisecond {
			t.note()
		}
		return &conn{Conn: c, traffic: t}, nil
	}
}

// A conn moves its deadlines on for as long as bytes flow.
type conn struct {
	net.Conn
	traffic *Traffic

	readFor, writeFor atomic.Int64 // the durations that the deadlines allowed; 0 for none
	replies, pieces   atomic.Int32 // pieces counts the reads since the last write
	lastRead          atomic.Int64 // since start
}

func allowed(deadline time.Time) int64 {
	if deadline.IsZero() {
		return 0
	}
	return int64(time.Until(deadline))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.readFor.Store(allowed(t))
	if call := c.traffic.call.Load(); call != nil {
		return call.setReadDeadline(c, t)
	}
	return c.Conn.SetReadDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.writeFor.Store(allowed(t))
	return c.Conn.SetWriteDeadline(t)
}

func (c *conn) Read(p []byte) (int, error) {
	if d := c.readFor.Load(); d > 0 && c.pieces.Load() > 0 {
		_ = c.Conn.SetReadDeadline(time.Now().Add(time.Duration(d))) // Read reports a closed connection
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.lastRead.Store(int64(time.Since(start)))
		if c.pieces.Add(1) > 1 || c.replies.Load() < loginReplies && c.replies.Add(1) > 0 {
			c.traffic.note()
		}
	}
	return n, err
}

func (c *conn) Write(p []byte) (sent int, err error) {
	c.pieces.Store(0)
	for {
		n, err := c.Conn.Write(p[sent:min(sent+writeChunk, len(p))])
		if sent += n; err != nil || sent == len(p) {
			return sent, err
		}
		if c.traffic.note(); c.writeFor.Load() > 0 {
			_ = c.Conn.SetWriteDeadline(time.Now().Add(time.Duration(c.writeFor.Load()))) // as in Read
		}
	}
}

// SyscallConn lets go-redis check that an idle connection is still open. That takes
// a system call, which is spared one that has just been used.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	if inner, ok := c.Conn.(syscall.Conn); ok && time.Since(start)-time.Duration(c.lastRead.Load()) > recentlyUsed {
		return inner.SyscallConn()
	}
	return unchecked{}, nil
}

type unchecked struct{}

func (unchecked) Control(func(uintptr)) error    { return nil }
func (unchecked) Read(func(uintptr) bool) error  { return nil }
func (unchecked) Write(func(uintptr) bool) error { return nil }
