package testserver_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func connect(t *testing.T, url string) *redis.Client {
	t.Helper()
	opts, err := redis.ParseURL(url)
	must(t, err)
	opts.Protocol, opts.MaxRetries, opts.DialerRetries = 2, -1, 1
	opts.ContextTimeoutEnabled, opts.ReadTimeout = true, 30*time.Second
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	must(t, client.Ping(t.Context()).Err())
	return client
}

// briefly is the context for a command that is not going to be answered.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestRedisKeepsDataWhileFrozenAndLosesItOnRestart(t *testing.T) {
	r := testserver.StartRedis(t, "--requirepass", "p@ss word")
	client := connect(t, r.URL())
	must(t, client.Set(t.Context(), "k", "v", 0).Err())
	equal(t, "SET calls", r.Calls()["set"], 1)

	r.Freeze()
	testserver.Eventually(t, "the server to fall silent", func() bool { return client.Ping(briefly(t)).Err() != nil })
	r.Thaw()
	equal(t, "after Thaw", client.Get(t.Context(), "k").Val(), "v")

	r.Restart()
	equal[error](t, "after Restart", r.Client().Get(t.Context(), "k").Err(), redis.Nil)
}

func TestRedisServesTLS(t *testing.T) {
	r := testserver.StartRedisTLS(t)
	equal(t, "URL", r.URL(), "rediss://"+r.Addr())
	must(t, r.Client().Ping(t.Context()).Err())
}

func TestSentinelFailoverLosesExactlyTheStalledWrites(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t, testserver.SentinelOptions{Password: "data", SentinelPassword: "watch"})
	for round := range 2 {
		key, old, next := fmt.Sprint("k", round), s.Primary(), s.Replica()
		must(t, old.Client().Set(t.Context(), key, "kept", 0).Err())
		s.StallReplication()
		must(t, old.Client().Set(t.Context(), key, "lost", 0).Err())
		s.Failover()
		equal(t, "primary", s.Primary().Addr(), next.Addr())
		equal(t, "value on the new primary", next.Client().Get(t.Context(), key).Val(), "kept")
		s.Heal()
		equal(t, "value on the healed node", old.Client().Get(t.Context(), key).Val(), "kept")
	}
}

func TestClusterFailoverLosesExactlyTheStalledWrites(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2, Replicas: 1})
	for range 2 {
		old, next := c.PrimaryFor("k"), c.ReplicaFor("k")
		must(t, c.Client().Set(t.Context(), "k", "kept", 0).Err())
		c.StallReplication("k")
		must(t, c.Client().Set(t.Context(), "k", "lost", 0).Err())
		c.Failover("k")
		equal(t, "primary", c.PrimaryFor("k").Addr(), next.Addr())
		equal(t, "value", c.Client().Get(t.Context(), "k").Val(), "kept")
		c.Heal()
		equal(t, "replica", c.ReplicaFor("k").Addr(), old.Addr())
	}
}

func TestMoveSlotTakesTheKeysToAnotherShard(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{})
	must(t, c.Client().Set(t.Context(), "k", "v", 0).Err())
	for range 2 {
		from := c.PrimaryFor("k")
		c.MoveSlot("k")
		equal(t, "keys left behind", from.Client().DBSize(t.Context()).Val(), 0)
		equal(t, "value", c.PrimaryFor("k").Client().Get(t.Context(), "k").Val(), "v")
	}
}
