package testserver

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// live returns the nodes that can answer. There is at least one.
func (c *Cluster) live() []*Redis {
	c.tb.Helper()
	live := slices.DeleteFunc(c.Nodes(), func(node *Redis) bool { return !node.responsive() })
	if len(live) == 0 {
		c.tb.Fatal("every node of the cluster is dead or frozen")
	}
	return live
}

func (c *Cluster) slot(key string) int {
	c.tb.Helper()
	return int(c.live()[0].do("cluster", "keyslot", key).Val().(int64))
}

// following returns the live nodes whose primary has the given port. An empty
// port selects the primaries.
func (c *Cluster) following(port string) []*Redis {
	c.tb.Helper()
	return slices.DeleteFunc(c.live(), func(node *Redis) bool {
		info, err := node.info("replication")
		must(c.tb, err)
		return info["master_port"] != port
	})
}

func (c *Cluster) primaries() []*Redis { return c.following("") }

func (c *Cluster) replicasOf(primary *Redis) []*Redis { return c.following(primary.port) }

// slotMap returns what viewer would tell a client, or nil while it is loading.
func slotMap(viewer *Redis) []redis.ClusterSlot {
	return viewer.client.ClusterSlots(context.Background()).Val() //nolint:staticcheck // go-redis routes by the same command
}

// owner returns the node that viewer believes to own slot, or nil.
func (c *Cluster) owner(viewer *Redis, slot int) *Redis {
	for _, r := range slotMap(viewer) {
		for node, id := range c.ids {
			if r.Start <= slot && slot <= r.End && r.Nodes[0].ID == id {
				return node
			}
		}
	}
	return nil
}

func clusterInfo(viewer *Redis, field string) string {
	_, rest, _ := strings.Cut(viewer.client.ClusterInfo(context.Background()).Val(), field+":")
	value, _, _ := strings.Cut(rest, "\r\n")
	return value
}

// awaitAgreement waits until every live node is content and has the same view.
func (c *Cluster) awaitAgreement(what string, look func(viewer *Redis) (view string, content bool)) {
	c.tb.Helper()
	Eventually(c.tb, "the cluster to agree on "+what, func() bool {
		views := make(map[string]bool)
		for _, node := range c.live() {
			view, content := look(node)
			if !content {
				return false
			}
			views[view] = true
		}
		return len(views) == 1
	})
}

// awaitSameEpoch precedes a claim on slots made without a vote, which wins only
// if the claimant has heard of the latest epoch.
func (c *Cluster) awaitSameEpoch() {
	c.tb.Helper()
	c.awaitAgreement("the epoch", func(viewer *Redis) (string, bool) {
		return clusterInfo(viewer, "cluster_current_epoch"), true
	})
}

func (c *Cluster) awaitOwner(slot int, owner *Redis) {
	c.tb.Helper()
	c.awaitAgreement("the slot's new owner", func(viewer *Redis) (string, bool) {
		return "", c.owner(viewer, slot) == owner && clusterInfo(viewer, "cluster_state") == "ok"
	})
}

func (c *Cluster) awaitHealthy() {
	c.tb.Helper()
	c.awaitAgreement("its slots and replicas", func(viewer *Redis) (string, bool) {
		var ranges []string
		for _, r := range slotMap(viewer) {
			if len(r.Nodes) != 1+c.replicas {
				return "", false
			}
			ranges = append(ranges, fmt.Sprint(r.Start, r.End, r.Nodes[0].ID))
		}
		slices.Sort(ranges)
		return strings.Join(ranges, ","), len(ranges) > 0 && clusterInfo(viewer, "cluster_state") == "ok"
	})
	for _, primary := range c.primaries() {
		for _, replica := range c.replicasOf(primary) {
			replica.awaitStream(primary)
		}
	}
}
