//go:build unix

package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestWatchPrintsEachNewInvalidationOnceAndStopsOnASignal(t *testing.T) {
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.invalidate("product:earlier")
	watch := startLarder(t, a.env, "watch", "--json")
	watch.WaitForLine(`"start"`)
	a.invalidate("product:1", "#category:7")
	a.invalidate("*page")
	watch.WaitForLine("*page")
	watch.Signal(syscall.SIGTERM)
	if status := watch.Wait(); status != 0 {
		t.Errorf("exit status %d: %s", status, watch.Stderr())
	}
	var got []string
	for line := range strings.Lines(watch.Stdout()) {
		e := decodeOutput[watchEvent](t, line)
		if got = append(append(got, e.Event), e.Refs...); time.Since(e.Time).Abs() > time.Hour {
			t.Errorf("the time is wrong in %s", line)
		}
	}
	if want := []string{"start", "invalidate", "product:1", "#category:7", "invalidate", "*page"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWatchFollowsTheLogThroughOutagesGapsAndNewEpochs(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	proxy := testserver.StartProxy(t, server.Addr())
	watch := startLarder(t, []string{"REDIS_URL=" + proxy.URL()}, "watch", "--namespace", "shop")
	watch.WaitForLine("no log yet")
	a := startShopApp(t, server.URL(), larder.Config{})
	a.invalidate("product:first")
	watch.WaitForLine("product:first")

	unseen := func(change func(), lines ...string) {
		t.Helper()
		proxy.Cut()
		watch.WaitForLine("Redis has failed")
		change()
		proxy.Heal()
		for _, line := range append([]string{"Redis is back"}, lines...) {
			watch.WaitForLine(line)
		}
	}
	unseen(func() { a.invalidate("product:meanwhile") }, "product:meanwhile")
	unseen(func() {
		a.invalidate("product:trimmed")
		a.invalidate("product:kept")
		server.Client().XTrimMaxLen(t.Context(), "shop:{shop}:log", 1)
	}, "no longer in the log", "product:kept")

	server.Client().FlushAll(t.Context())
	a.invalidate("product:flushed")
	watch.WaitForLine("a new epoch has begun")
	watch.WaitForLine("product:flushed")

	startShopApp(t, server.URL(), larder.Config{IDSecret: []byte("fedcba9876543210")}).invalidate("product:hidden")
	watch.WaitForLine("another id secret")
	if n := strings.Count(watch.Stdout(), " product:"); n != 4 {
		t.Errorf("%d Refs were printed, want 4:\n%s", n, watch.Stdout())
	}
}

func TestWatchPollsWithoutXREADAndEndsIfItMayNotReadTheLog(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	a := startShopApp(t, server.URL(), larder.Config{})
	redisDoes(t, server, "acl setuser oncall on nopass ~shop:* +@all -xread")
	watch := startLarder(t, []string{"REDIS_URL=redis://oncall:x@" + server.Addr()}, "watch", "--namespace", "shop")
	watch.WaitForLine("watching")
	a.invalidate("product:1")
	watch.WaitForLine("product:1")
	redisDoes(t, server, "acl setuser oncall -xrange")
	a.invalidate("product:2")
	if status := watch.Wait(); status != 1 || !strings.Contains(watch.Stderr(), "xrange") || strings.Contains(watch.Stdout(), "has failed") {
		t.Errorf("exit status %d after\n%s", status, watch.Output())
	}
}
