package testserver

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const slotCount = 16384

// ClusterOptions configures [StartCluster].
type ClusterOptions struct {
	Shards   int // zero means 3
	Replicas int // for each shard; zero means none

	// Args are added to each node's command line. Without
	// "--cluster-require-full-coverage", "no", a shard that stays dead for three
	// seconds makes the others refuse every command.
	Args []string
}

// Cluster is a Redis Cluster.
type Cluster struct {
	tb       testing.TB
	replicas int
	args     []string
	nodes    []*Redis
	ids      map[*Redis]string
	client   *redis.ClusterClient
}

// StartCluster starts the nodes, divides the slots evenly and waits until all
// nodes agree. That takes a few seconds, because a new primary refuses commands
// for its first two, so under -short it skips the test.
func StartCluster(tb testing.TB, opts ClusterOptions) *Cluster {
	tb.Helper()
	SkipIfShort(tb)
	shards := cmp.Or(opts.Shards, 3)
	c := &Cluster{tb: tb, replicas: opts.Replicas, args: opts.Args, ids: make(map[*Redis]string)}
	for i := range shards * (1 + opts.Replicas) {
		node := c.startNode()
		node.do("cluster", "set-config-epoch", i+1)
		if i < shards {
			node.do("cluster", "addslotsrange", i*slotCount/shards, (i+1)*slotCount/shards-1)
		}
		c.introduce(node)
	}
	for i, replica := range c.nodes[shards:] {
		c.replicate(replica, c.nodes[i%shards])
	}
	c.awaitHealthy()

	c.client = redis.NewClusterClient(&redis.ClusterOptions{
		Addrs:                    c.addrs(),
		Protocol:                 2,
		DisableIdentity:          true,
		DialerRetries:            1,
		MaxRedirects:             8,
		ReadTimeout:              patience,
		ContextTimeoutEnabled:    true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	tb.Cleanup(func() { _ = c.client.Close() })
	return c
}

func (c *Cluster) startNode() *Redis {
	c.tb.Helper()
	node := StartRedis(c.tb, slices.Concat(replicationArgs, []string{
		"--cluster-enabled", "yes", "--cluster-port", reservePort(c.tb), "--cluster-node-timeout", "3000",
		"--cluster-replica-validity-factor", "0", // a stalled replica stays promotable
		"--cluster-migration-barrier", "1000", // replicas stay with their shard
	}, c.args)...)
	c.ids[node] = node.do("cluster", "myid").Val().(string)
	return node
}

// introduce makes node a member of the cluster.
func (c *Cluster) introduce(node *Redis) {
	c.tb.Helper()
	busPort := node.args[slices.Index(node.args, "--cluster-port")+1]
	for _, other := range c.nodes {
		other.do("cluster", "meet", loopback, node.port, busPort)
	}
	c.nodes = append(c.nodes, node)
}

func (c *Cluster) replicate(replica, primary *Redis) {
	c.tb.Helper()
	Eventually(c.tb, "a replica to learn of its primary", func() bool {
		return replica.client.ClusterReplicate(context.Background(), c.ids[primary]).Err() == nil
	})
}

// URL returns a URL that lists every node.
func (c *Cluster) URL() string {
	addrs := c.addrs()
	// A lone node is named twice, since addr is what marks a Cluster URL.
	return "redis://" + addrs[0] + "?addr=" + strings.Join(addrs[min(1, len(addrs)-1):], "&addr=")
}

func (c *Cluster) addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, node := range c.nodes {
		addrs[i] = node.Addr()
	}
	return addrs
}

// Client returns a client for the whole cluster, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient { return c.client }

// Nodes returns every node, dead or alive. The first primaries come first.
func (c *Cluster) Nodes() []*Redis { return slices.Clone(c.nodes) }

// PrimaryFor returns the node that owns key's slot.
func (c *Cluster) PrimaryFor(key string) *Redis {
	c.tb.Helper()
	return c.owner(c.live()[0], c.slot(key))
}

// ReplicaFor returns a live replica of the node that owns key's slot.
func (c *Cluster) ReplicaFor(key string) *Redis {
	c.tb.Helper()
	replicas := c.replicasOf(c.PrimaryFor(key))
	if len(replicas) == 0 {
		c.tb.Fatalf("key %q has no live replica: set ClusterOptions.Replicas, and Heal after a Failover", key)
	}
	return replicas[0]
}

// AwaitReplication waits until the replicas of key's shard have every write made so far.
func (c *Cluster) AwaitReplication(key string) {
	c.tb.Helper()
	primary := c.PrimaryFor(key)
	for _, replica := range c.replicasOf(primary) {
		replica.catchUp(primary)
	}
}

// StallReplication lets the replicas of key's shard catch up and then keeps
// every later write from them, so that Failover loses those writes. Failover
// and Heal end the stall.
func (c *Cluster) StallReplication(key string) {
	c.tb.Helper()
	primary := c.PrimaryFor(key)
	for _, replica := range c.replicasOf(primary) {
		replica.stall(primary)
	}
}

// Failover kills key's primary, and returns once every live node knows that a
// replica has taken over.
func (c *Cluster) Failover(key string) {
	c.tb.Helper()
	old, next := c.PrimaryFor(key), c.ReplicaFor(key)
	replicas := c.replicasOf(old)
	old.Kill()
	for _, replica := range replicas {
		replica.unstall()
	}
	c.awaitSameEpoch()
	next.do("cluster", "failover", "takeover")
	c.awaitOwner(c.slot(key), next)
	c.client.ReloadState(context.Background())
}

// Heal revives dead and frozen nodes, ends stalls, and waits until every shard
// has its replicas again.
func (c *Cluster) Heal() {
	c.tb.Helper()
	for _, node := range c.nodes {
		node.revive()
		node.unstall()
	}
	c.awaitHealthy()
	c.client.ReloadState(context.Background())
}
