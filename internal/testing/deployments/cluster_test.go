package deployments

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestOnACluster(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{})
	d := deployment{at(c.URL()), c.Nodes()}
	d.keeps(t,
		clause{"braces in keys do not gather entries in one slot", func(t *testing.T, _ deployment, a, _ *instance) {
			keys := numbered(300)
			for i, key := range keys {
				keys[i] = []string{"{x}", "{shop}", "%7Bx}"}[i%3] + key
			}
			_, err := a.items.GetMany(t.Context(), keys)
			must(t, err)
			slots := map[int64]bool{}
			for _, node := range c.Nodes() {
				entries := node.Client().Keys(t.Context(), entryKey("*")).Val()
				if len(entries) < len(keys)/5 {
					t.Errorf("%s has %d of %d entries", node.Addr(), len(entries), len(keys))
				}
				for _, entry := range entries {
					slots[node.Client().ClusterKeySlot(t.Context(), entry).Val()] = true
				}
			}
			if len(slots) < len(keys)*9/10 {
				t.Errorf("%d entries are in %d slots", len(keys), len(slots))
			}
		}},

		clause{"GetMany asks each node for its own keys, once", func(t *testing.T, _ deployment, a, b *instance) {
			keys := numbered(300)
			_, err := a.items.GetMany(t.Context(), keys)
			must(t, err)
			for _, node := range c.Nodes() {
				do(t, node, "config resetstat")
			}
			_, err = b.items.GetMany(t.Context(), keys)
			must(t, err)
			wantEqual(t, "hits in Redis", b.items.Stats().RedisHits, int64(len(keys)))
			for _, node := range c.Nodes() {
				wantEqual(t, "reads of "+node.Addr(), int(node.Calls()["hget"]), len(node.Client().Keys(t.Context(), entryKey("*")).Val()))
				wantEqual(t, "redirects", node.Client().InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_MOVED"), "")
			}
		}},
	)

	t.Run("a client for one server is told that this is a Cluster", func(t *testing.T) {
		for _, node := range c.Nodes() {
			in := newSource().start(t, at(node.URL()), calm)
			elsewhere := keyWhere(func(key string) bool { return c.PrimaryFor(entryKey(key)) != node })
			in.want(elsewhere, 0, larder.FromLoader)
			wantMention(t, in.log, "?cluster=true")
			wantMention(t, in.items.Invalidate(t.Context(), elsewhere), "?cluster=true")
		}
	})
}

func TestReshardingUnderLoadLosesNoInvalidationAndNoEntry(t *testing.T) {
	t.Parallel()
	c, src := testserver.StartCluster(t, testserver.ClusterOptions{}), newSource()
	writer, reader := src.start(t, at(c.URL()), larder.Config{}), src.start(t, at(c.URL()), larder.Config{})
	writer.want("quiet", 0)

	ctx, stop := context.WithCancel(t.Context())
	var (
		load   sync.WaitGroup
		rounds atomic.Int64
	)
	defer load.Wait()
	defer stop()
	keys := numbered(3)
	for _, key := range keys {
		load.Go(func() {
			for version := 1; ctx.Err() == nil && !t.Failed(); version++ {
				src.set(key, version)
				bound := []*instance{writer}
				if err := writer.items.Invalidate(ctx, key); err != nil && !errors.Is(err, larder.ErrPending) {
					t.Error(err)
				} else if err == nil && reader.client.Sync(ctx) == nil {
					bound = []*instance{reader, writer}
					rounds.Add(1)
				}
				for _, in := range bound {
					if got, err := in.items.Get(t.Context(), key); got != version || err != nil {
						t.Errorf("got %d, %v; want %d", got, err, version)
					}
				}
			}
		})
	}
	for _, key := range []string{entryKey("quiet"), entryKey(keys[0]), logKey, entryKey(keys[1]), entryKey(keys[2]), logKey} {
		c.MoveSlot(key)
		enough := rounds.Load() + 20
		testserver.Eventually(t, "traffic after the move", func() bool { return rounds.Load() >= enough || t.Failed() })
	}
	stop()
	load.Wait()
	reader.recover()
	reader.want("quiet", 0, larder.FromRedis)
	wantEqual(t, "resets", writer.client.Stats().Resets+reader.client.Stats().Resets, 0)
}

// A replica holds nothing that a client without ReadReplicas needs.
func TestAFrozenReplicaDoesNotTakeAClusterOutOfUse(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2, Replicas: 1})
	in := newSource().start(t, at(c.URL()), larder.Config{Timeout: 2 * time.Second})
	in.recover()
	c.ReplicaFor(logKey).Freeze()
	for version := range 30 {
		must(t, in.client.Sync(t.Context()))
		in.change("k", version)
	}
}
