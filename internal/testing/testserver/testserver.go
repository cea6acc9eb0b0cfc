// Package testserver starts real Redis, PostgreSQL and PgBouncer servers for
// tests, and breaks them on demand.
//
// Every server listens on 127.0.0.1, keeps its files in a temporary directory
// and stops when its test ends. On Linux it also dies with the test process.
// A missing program fails the test.
//
// Methods report trouble with Fatal on the test that started the server, so
// call those that start, stop or reconfigure one from that test's goroutine.
// A [Proxy] may be driven from any goroutine.
package testserver

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

const (
	loopback = "127.0.0.1"

	// patience bounds every wait. It is long so that only a hang reaches it,
	// even on a loaded machine.
	patience = 30 * time.Second

	// Servers take ports below the range that Linux and macOS hand to outgoing
	// connections, which could otherwise occupy a port during a restart.
	firstPort, portCount = 20000, 12000
)

// Eventually polls cond until it holds, and fails the test if it has not
// within 30 seconds. what completes the sentence "timed out waiting for".
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	if !poll(cond) {
		tb.Fatalf("timed out waiting for %s", what)
	}
}

func poll(cond func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// FreeAddr returns an address on 127.0.0.1 where nothing listens, and which no
// other user of this package, in any process, gets until the test ends.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	return address(reservePort(tb))
}

// reservePort holds the UDP port of the same number as a lock between test
// processes. That leaves the TCP port free for a server to bind and bind again.
func reservePort(tb testing.TB) string {
	tb.Helper()
	var lastErr error
	for range 1000 {
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
		lock, err := net.ListenPacket("udp", address(port))
		if err != nil {
			lastErr = err
			continue
		}
		if lastErr = checkUnused(port); lastErr != nil {
			_ = lock.Close()
			continue
		}
		tb.Cleanup(func() { _ = lock.Close() })
		return port
	}
	tb.Fatalf("no free port: %v", lastErr)
	return ""
}

func checkUnused(port string) error {
	// A child forked while the probe is open would keep the port until it execs.
	forking.RLock()
	defer forking.RUnlock()
	probe, err := net.Listen("tcp", address(port))
	if err != nil {
		return err
	}
	return probe.Close()
}

func address(port string) string { return net.JoinHostPort(loopback, port) }

// ShortTempDir differs from tb.TempDir in that the path is short enough for a Unix
// socket, and the directory can be handed to another user.
func ShortTempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "larder-test-")
	must(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// findProgram returns the first candidate that can be run.
func findProgram(tb testing.TB, install string, candidates ...string) string {
	tb.Helper()
	for _, name := range candidates {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	tb.Fatalf("found none of %q: install %s (`make test` does so on Debian)", candidates, install)
	return ""
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testserver: %v", err)
	}
}
