package faultcheck_test

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// servers is a running Redis deployment. What it cannot do is nil.
type servers struct {
	url        string
	addrs      []string // what a go-redis client is given
	masterName string
	nodes      []*testserver.Redis

	primaryFor func(key string) *testserver.Redis
	heal       func()

	stallReplication, failover, moveSlot, addSlot func(key string)
}

var topologies = map[string]func(testing.TB) servers{
	"single": func(tb testing.TB) servers {
		r := testserver.StartRedis(tb)
		return servers{
			url: r.URL(), addrs: []string{r.Addr()}, nodes: []*testserver.Redis{r},
			primaryFor: func(string) *testserver.Redis { return r }, heal: func() {},
		}
	},
	"sentinel": func(tb testing.TB) servers {
		s := testserver.StartSentinel(tb, testserver.SentinelOptions{})
		return servers{
			url: s.URL(), addrs: []string{s.Addr()}, masterName: s.MasterName(), nodes: []*testserver.Redis{s.Primary(), s.Replica()},
			primaryFor: func(string) *testserver.Redis { return s.Primary() }, heal: s.Heal,
			stallReplication: func(string) { s.StallReplication() }, failover: func(string) { s.Failover() },
		}
	},
	"cluster": func(tb testing.TB) servers {
		c := testserver.StartCluster(tb, testserver.ClusterOptions{Replicas: 1})
		s := servers{
			url: c.URL(), nodes: c.Nodes(), primaryFor: c.PrimaryFor, heal: c.Heal,
			stallReplication: c.StallReplication, failover: c.Failover, moveSlot: c.MoveSlot,
		}
		// One shard is added. It keeps a slot that is never moved, or it would become a replica.
		var added string
		s.addSlot = func(key string) {
			if added == "" {
				added = "a key of the added shard"
				c.MoveSlots(c.AddShard(), added)
			}
			c.MoveSlots(c.PrimaryFor(added), key)
		}
		for _, node := range s.nodes {
			s.addrs = append(s.addrs, node.Addr())
		}
		return s
	},
}
