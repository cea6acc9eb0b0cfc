package node

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestCloseObeysItsContextWhileWitnessesAreOnTheirWay(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	n := Start(Config{
		Store:  store.New(store.Config{Primary: rdb, Namespace: "n", Timeout: time.Hour}),
		MaxLag: time.Hour, Timeout: time.Hour, Marks: 8, MaxPending: 8, Logger: slog.New(slog.DiscardHandler),
	})
	gate := proxy.Hold(testserver.Contains("#tag"))
	defer gate.Release()
	n.Witnesses.Add([]string{"#tag"}, n.State.Clock.Now().Add(time.Hour))
	<-gate.Reached()

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	closed := make(chan error, 1)
	go func() { closed <- n.Close(ended) }()
	testserver.Eventually(t, "Close to return", func() bool { return len(closed) > 0 })
	if !n.State.View().Closed {
		t.Error("the Node is still open")
	}
}

func TestAWitnessIsSentAgainOnlyIfTheLastMayNotDo(t *testing.T) {
	rdb := testserver.StartRedis(t).Client()
	n := Start(Config{
		Store:  store.New(store.Config{Primary: rdb, Namespace: "n", Timeout: time.Minute}),
		MaxLag: time.Hour, Timeout: time.Minute, Marks: 8, MaxPending: 8, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { n.Close(t.Context()) })
	expect := func(after string, keep time.Duration, sent bool) {
		t.Helper()
		n.Witnesses.Add([]string{"#tag"}, n.State.Clock.Now().Add(keep))
		n.Witnesses.Flush(t.Context())
		if got := rdb.Del(t.Context(), "n:{n}:w:#tag").Val() == 1; got != sent {
			t.Errorf("%s: sent is %t", after, got)
		}
	}
	expect("the first", time.Hour, true)
	expect("a shorter one", time.Minute, false)
	expect("a longer one", 2*time.Hour, true)
	expect("one a little longer still", 2*time.Hour+time.Minute, false)
	if _, err := n.Publisher.Invalidate(t.Context(), []string{"#tag"}, nil); err != nil {
		t.Fatal(err)
	}
	expect("an invalidation", time.Minute, true)
	n.State.Clock.Advance(2 * rememberFor)
	expect("a while", time.Second, true)
}

func TestStartDoesNotDependOnTheFirstSeedThatItAsks(t *testing.T) {
	server := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 1}).Nodes()[0]
	proxy := testserver.StartProxy(t, server.Addr())
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{proxy.Addr()}, ReadTimeout: time.Minute, ContextTimeoutEnabled: true})
	defer proxy.Hold(testserver.Contains("shards")).Release()
	n := Start(Config{
		Store:  store.New(store.Config{Primary: rdb, Owned: true, Namespace: "n", Timeout: 10 * time.Second}),
		MaxLag: time.Hour, Timeout: 10 * time.Second, Marks: 8, MaxPending: 8, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { n.Close(t.Context()) })
	if v := n.State.View(); !v.Usable(n.State.Clock.Now()) {
		t.Errorf("Start returned without Redis: %v", v.Failure)
	}
}
