package deployments

import (
	"net/url"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func single(r *testserver.Redis, connect connector) deployment {
	return deployment{connect, []*testserver.Redis{r}}
}

func borrowing(t *testing.T, rdb redis.UniversalClient) connector {
	t.Cleanup(func() { _ = rdb.Close() })
	return func(cfg larder.Config) (*larder.Client, error) { return larder.NewClient(rdb, cfg) }
}

// with returns a connector that changes each Config first.
func (c connector) with(change func(*larder.Config)) connector {
	return func(cfg larder.Config) (*larder.Client, error) {
		change(&cfg)
		return c(cfg)
	}
}

func addrsOf(nodes []*testserver.Redis) (addrs []string) {
	for _, node := range nodes {
		addrs = append(addrs, node.Addr())
	}
	return addrs
}

func TestTheContractHoldsOn(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(t *testing.T) deployment{
		"one server": func(t *testing.T) deployment {
			r := testserver.StartRedis(t)
			return single(r, at(r.URL()))
		},
		"a Unix socket and another database": func(t *testing.T) deployment {
			socket := filepath.Join(testserver.ShortTempDir(t), "redis.sock")
			return single(testserver.StartRedis(t, "--unixsocket", socket), at("unix://"+socket+"?db=3"))
		},
		"a borrowed client": func(t *testing.T) deployment {
			r := testserver.StartRedis(t)
			return single(r, borrowing(t, redis.NewClient(&redis.Options{Addr: r.Addr()})))
		},
		"Sentinel with two passwords": func(t *testing.T) deployment {
			s := testserver.StartSentinel(t, testserver.SentinelOptions{Password: "for+redis", SentinelPassword: "for/sentinel"})
			return single(s.Primary(), at(s.URL()))
		},
		"a borrowed Sentinel client": func(t *testing.T) deployment {
			s := testserver.StartSentinel(t, testserver.SentinelOptions{})
			return single(s.Primary(), borrowing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName(), SentinelAddrs: []string{s.Addr()}})))
		},
		"Cluster": func(t *testing.T) deployment {
			c := testserver.StartCluster(t, testserver.ClusterOptions{})
			return deployment{at(c.URL()), c.Nodes()}
		},
		"a borrowed Cluster client": func(t *testing.T) deployment {
			c := testserver.StartCluster(t, testserver.ClusterOptions{})
			return deployment{borrowing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrsOf(c.Nodes())})), c.Nodes()}
		},
		"TLS with ca_file": func(t *testing.T) deployment {
			r := testserver.StartRedisTLS(t)
			return single(r, at(r.URL()+"?ca_file="+url.QueryEscape(r.CAFile())))
		},
		"a managed service with TLS and commands removed": func(t *testing.T) deployment {
			args := []string{"--requirepass", "token"}
			for _, command := range []string{"CONFIG", "CLIENT", "KEYS", "WAIT", "SCRIPT", "FUNCTION"} {
				args = append(args, "--rename-command", command, "")
			}
			r := testserver.StartRedisTLS(t, args...)
			return single(r, at(r.URL()).with(func(cfg *larder.Config) { cfg.TLS = r.TLSConfig() }))
		},
		"a managed Cluster endpoint with commands denied": func(t *testing.T) deployment {
			c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2})
			for _, node := range c.Nodes() {
				do(t, node, "acl setuser app on >token ~* +@all -config -client -keys -wait -info")
			}
			return deployment{at("redis://app:token@" + c.Nodes()[0].Addr() + "?cluster=true"), c.Nodes()}
		},
		"an endpoint that hides a Cluster": func(t *testing.T) deployment {
			node := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 1}).Nodes()[0]
			return single(node, at(node.URL())) // it refuses commands that cross slots
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start(t).keeps(t, wholeContract...)
		})
	}
}
