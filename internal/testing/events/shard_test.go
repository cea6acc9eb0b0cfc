package events

import (
	"slices"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A shard is a primary that does not hold the log, and the items on and off it.
type shard struct {
	node    *testserver.Redis
	key     string // one of its keys
	on, off []int
}

func (f *fleet) shardWithoutTheLog(c *testserver.Cluster) (s shard) {
	logNode := c.PrimaryFor(f.logKey())
	for _, id := range f.ids {
		if s.key = f.entryKey(service.Item, id); c.PrimaryFor(s.key) != logNode {
			break
		}
	}
	s.node = c.PrimaryFor(s.key)
	held, err := s.node.Client().Keys(f.tb.Context(), f.namespace+":"+service.Item+":*").Result()
	must(f.tb, err)
	slices.Sort(held)
	for _, id := range f.ids {
		if _, found := slices.BinarySearch(held, f.entryKey(service.Item, id)); found {
			s.on = append(s.on, id)
		} else {
			s.off = append(s.off, id)
		}
	}
	return s
}

func TestAShardWithoutTheLogCostsOnlyItsOwnEntries(t *testing.T) {
	parallel(t)
	// The Cluster is told to go on without the shard, and not to replace it unasked.
	c := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: 1, Args: []string{
		"--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes",
	}})
	start := func(t *testing.T) (*fleet, []*member, shard) {
		c.Heal()
		f := newFleet(t, c.URL(), size(300, 10_000))
		readAll(items, f.join())
		f.cfg = larder.Config{MaxLag: size(3*time.Second, time.Second), Timeout: size(time.Second, 250*time.Millisecond)}
		return f, f.warm(service.Item), f.shardWithoutTheLog(c)
	}
	for _, how := range []struct {
		name string
		harm func(*testserver.Redis)
	}{{"dead", (*testserver.Redis).Kill}, {"frozen", (*testserver.Redis).Freeze}} {
		t.Run(how.name, func(t *testing.T) {
			f, members, s := start(t)
			writer := f.join() // with nothing in its local tier
			do(t, s.node, "save")
			how.harm(s.node)
			time.Sleep(f.cfg.MaxLag)
			loads := 0
			for _, m := range members {
				loads += m.read(f.ids, service.Item)
			}
			outcome{event: "One of three shards is " + how.name + " for longer than `MaxLag`", entries: len(f.ids), loads: loads}.judge(t)

			f.source.Commit(service.Key(service.Item, s.on[0]))
			_ = writer.caches[service.Item].Invalidate(t.Context(), s.on[0]) // it may be left pending
			writer.read(s.on[:2], service.Item)
			if loads := writer.read(s.off, service.Item); loads > 0 {
				t.Errorf("%d loads of entries on other shards, after an invalidation and a read on the %s one", loads, how.name)
			}
			for _, m := range members {
				testserver.Eventually(t, "the invalidation to reach every process", func() bool {
					value, err := m.caches[service.Item].Get(t.Context(), s.on[0])
					return err == nil && value == 1
				})
			}
			if loads := f.open(f.url).read(s.off, service.Item); loads > 0 {
				t.Errorf("a new process made %d loads of entries on other shards", loads)
			}

			// The shard comes back with the entry that could not be deleted.
			c.Heal()
			writer.sync()
			do(t, c.PrimaryFor(f.logKey()), "xtrim", f.logKey(), "maxlen", 0)
			if loads := readAll(items, f.join()); loads > len(s.on) {
				t.Errorf("%d loads once the shard was back; it holds %d entries", loads, len(s.on))
			}
		})
	}

	for _, how := range []struct {
		name             string
		snapshot, goBack func(*testing.T, shard)
	}{
		{"restarts from an old snapshot", func(t *testing.T, s shard) { do(t, s.node, "save") }, func(_ *testing.T, s shard) { s.node.Restart() }},
		{"fails over", func(_ *testing.T, s shard) { c.StallReplication(s.key) }, func(_ *testing.T, s shard) { c.Failover(s.key) }},
	} {
		t.Run(how.name, func(t *testing.T) {
			f, members, s := start(t)
			how.snapshot(t, s)
			members[0].change(itemKeys(s.on[:20])...)
			for _, m := range members {
				m.sync()
			}
			// With the records gone, a new process has only the shard's own epoch to go by.
			do(t, c.PrimaryFor(f.logKey()), "xtrim", f.logKey(), "maxlen", 0)
			how.goBack(t, s)
			c.Heal()
			awaitEveryShard(members)
			outcome{event: "That shard " + how.name, entries: len(f.ids), changed: 20, loads: readAll(items, members...)}.judge(t)

			how.snapshot(t, s.again(c))
			members[0].change(itemKeys(s.on[20:40])...)
			for _, m := range members {
				m.sync()
			}
			do(t, c.PrimaryFor(f.logKey()), "xtrim", f.logKey(), "maxlen", 0)
			how.goBack(t, s.again(c))
			c.Heal()
			outcome{"The same, and a new process reads first", len(f.ids), 20, readAll(items, f.join()), len(s.on) - 20}.judge(t)
		})
	}
}

// again returns s with the node that is its primary now.
func (s shard) again(c *testserver.Cluster) shard {
	s.node = c.PrimaryFor(s.key)
	return s
}

func TestAddingAShardCausesNoLoad(t *testing.T) {
	parallel(t)
	c := testserver.StartCluster(t, testserver.ClusterOptions{})
	f := newFleet(t, c.URL(), size(100, 3000))
	members := f.warm(allCaches...)
	moved := []string{f.logKey()}
	for _, id := range f.ids[:size(10, 100)] {
		moved = append(moved, f.entryKey(service.Item, id), f.entryKey(service.Page, id))
	}
	added := c.AddShard()
	c.MoveSlots(added, moved[1:]...)
	loads := readAll(allCaches, append(members, f.join())...)
	c.MoveSlots(added, moved[0])
	loads += readAll(allCaches, append(members, f.join())...)
	outcome{event: "A shard is added and given slots, the log's too", entries: 3 * len(f.ids), loads: loads}.judge(t)
}

// awaitEveryShard returns once the members have found each primary. Until then a
// replaced one counts as dead, and each member loads for itself what it misses there.
func awaitEveryShard(members []*member) {
	for _, m := range members {
		testserver.Eventually(m.tb, "a member to use every shard", func() bool {
			m.sync()
			return addon.Of(m.client).Store().Topology().Unhealthy() == 0
		})
	}
}
