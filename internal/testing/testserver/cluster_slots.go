package testserver

import (
	"context"
	"slices"
	"strings"
)

// AddShard starts a primary that owns no slot, with its replicas, and returns it
// once every node knows them all. Every node must be alive.
func (c *Cluster) AddShard() *Redis {
	c.tb.Helper()
	primary := c.startNode()
	c.introduce(primary)
	for range c.replicas {
		replica := c.startNode()
		c.introduce(replica)
		c.replicate(replica, primary)
		replica.awaitStream(primary)
	}
	c.awaitAgreement("its members", func(viewer *Redis) (string, bool) {
		known := viewer.client.ClusterNodes(context.Background()).Val()
		return "", !slices.ContainsFunc(c.nodes, func(node *Redis) bool { return !strings.Contains(known, c.ids[node]) }) &&
			clusterInfo(viewer, "cluster_state") == "ok"
	})
	return primary
}

// MoveSlot migrates key's slot to another shard, as MoveSlots does.
func (c *Cluster) MoveSlot(key string) {
	c.tb.Helper()
	from := c.PrimaryFor(key)
	others := slices.DeleteFunc(c.primaries(), func(node *Redis) bool { return node == from })
	if len(others) == 0 {
		c.tb.Fatal("MoveSlot needs a second live shard")
	}
	c.MoveSlots(others[0], key)
}

// MoveSlots migrates the slots of keys, with all that they hold, to the primary
// to while the cluster serves, and returns once every live node knows.
func (c *Cluster) MoveSlots(to *Redis, keys ...string) {
	c.tb.Helper()
	c.awaitSameEpoch()
	var moved []int
	for _, key := range keys {
		slot, from := c.slot(key), c.PrimaryFor(key)
		if from != to && !slices.Contains(moved, slot) {
			c.migrate(slot, from, to)
			moved = append(moved, slot)
		}
	}
	for _, slot := range moved {
		c.awaitOwner(slot, to)
	}
}

func (c *Cluster) migrate(slot int, from, to *Redis) {
	c.tb.Helper()
	to.do("cluster", "setslot", slot, "importing", c.ids[from])
	from.do("cluster", "setslot", slot, "migrating", c.ids[to])
	for {
		keys := from.do("cluster", "getkeysinslot", slot, 100).Val().([]any)
		if len(keys) == 0 {
			break
		}
		from.do(append([]any{"migrate", loopback, to.port, "", 0, patience.Milliseconds(), "keys"}, keys...)...)
	}
	to.do("cluster", "setslot", slot, "node", c.ids[to])
	from.do("cluster", "setslot", slot, "node", c.ids[to])
}
