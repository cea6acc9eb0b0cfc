package testserver_test

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func startProxied(t *testing.T) (*testserver.Redis, *testserver.Proxy) {
	t.Helper()
	r := testserver.StartRedis(t)
	return r, testserver.StartProxy(t, r.Addr())
}

// send opens a connection and writes one inline command.
func send(t *testing.T, p *testserver.Proxy, command string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, command+"\r\n")
	must(t, err)
	return conn
}

// hear returns what arrives within d: a reply, "nothing" or "closed".
func hear(conn net.Conn, d time.Duration) string {
	_ = conn.SetReadDeadline(time.Now().Add(d))
	buf := make([]byte, 64)
	switch n, err := conn.Read(buf); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "nothing"
	case err != nil:
		return "closed"
	default:
		return string(buf[:n])
	}
}

const (
	moment = 50 * time.Millisecond
	ages   = 30 * time.Second
)

func counter(t *testing.T, r *testserver.Redis) string {
	return r.Client().Get(t.Context(), "n").Val()
}

func TestCutClosesConnectionsAndRefusesNewOnesUntilHeal(t *testing.T) {
	_, p := startProxied(t)
	conn := send(t, p, "PING")
	equal(t, "before", hear(conn, ages), "+PONG\r\n")
	p.Cut()
	equal(t, "after", hear(conn, ages), "closed")
	_, err := net.Dial("tcp", p.Addr())
	equal(t, "refused", errors.Is(err, syscall.ECONNREFUSED), true)
	p.Heal()
	equal(t, "healed", hear(send(t, p, "PING"), ages), "+PONG\r\n")
}

func TestSilencePassesNothingAndHealSparesIdleConnections(t *testing.T) {
	r, p := startProxied(t)
	idle := connect(t, p.URL()).Conn()
	defer idle.Close()
	must(t, idle.Ping(t.Context()).Err())
	p.Silence()
	equal(t, "reply", hear(send(t, p, "INCR n"), moment), "nothing")
	equal(t, "counter", counter(t, r), "")
	p.Heal()
	must(t, idle.Ping(t.Context()).Err())
}

func TestDropRepliesRunsRequestsAndHealClosesTheirConnections(t *testing.T) {
	r, p := startProxied(t)
	p.DropReplies()
	conn := send(t, p, "INCR n")
	testserver.Eventually(t, "the request to run", func() bool { return counter(t, r) == "1" })
	testserver.Eventually(t, "the reply to be discarded", func() bool { return p.Damaged() == 1 })
	equal(t, "reply", hear(conn, moment), "nothing")
	p.Heal()
	equal(t, "after Heal", hear(conn, ages), "closed")
}

func TestDelayPostponesReplies(t *testing.T) {
	_, p := startProxied(t)
	p.Delay(time.Hour)
	equal(t, "long delay", hear(send(t, p, "PING"), moment), "nothing")
	p.Delay(time.Millisecond)
	equal(t, "short delay", hear(send(t, p, "PING"), ages), "+PONG\r\n")
}

func TestThrottleHoldsBackALongReplyAndLetsAShortOnePast(t *testing.T) {
	r, p := startProxied(t)
	const size = 10 << 20
	must(t, r.Client().SetRange(t.Context(), "long", size, "x").Err())
	p.Throttle(1000)
	long := send(t, p, "GET long")
	equal(t, "the long reply begins", hear(long, ages)[:1], "$")
	short := make([]byte, len("+PONG"))
	_, err := io.ReadFull(send(t, p, "PING"), short)
	must(t, err)
	_, replies := p.Bytes()
	equal(t, "the long reply is still under way", replies < size, true)
	p.Heal()
	must(t, long.SetReadDeadline(time.Now().Add(ages)))
	_, err = io.CopyN(io.Discard, long, size-64)
	must(t, err)
}

func TestRetargetSendsNewConnectionsElsewhere(t *testing.T) {
	_, p := startProxied(t)
	other := testserver.StartRedis(t)
	p.Retarget(other.Addr())
	equal(t, "reply", hear(send(t, p, "INCR n"), ages), ":1\r\n")
	equal(t, "counter", counter(t, other), "1")
}

func TestAHeldRequestIsOvertakenAndStillArrivesAfterItsClientLeft(t *testing.T) {
	r, p := startProxied(t)
	gate := p.Hold(testserver.Contains("INCR"))
	held := send(t, p, "INCR n")
	<-gate.Reached()
	must(t, held.Close())
	equal(t, "later request", hear(send(t, p, "INCR n"), ages), ":1\r\n")
	gate.Release()
	testserver.Eventually(t, "the held request", func() bool { return counter(t, r) == "2" })
}

func TestAHeldReplyArrivesAfterLaterOnes(t *testing.T) {
	_, p := startProxied(t)
	gate := p.HoldReply(testserver.Contains("INCR"))
	held := send(t, p, "INCR n")
	<-gate.Reached()
	equal(t, "later request", hear(send(t, p, "INCR n"), ages), ":2\r\n")
	equal(t, "before Release", hear(held, moment), "nothing")
	gate.Release()
	equal(t, "after Release", hear(held, ages), ":1\r\n")
}

func TestDropReplyLosesOneReplyToARequestThatRan(t *testing.T) {
	_, p := startProxied(t)
	p.DropReply(testserver.Contains("INCR"))
	equal(t, "first", hear(send(t, p, "INCR n"), ages), "closed")
	equal(t, "second", hear(send(t, p, "INCR n"), ages), ":2\r\n")
}
