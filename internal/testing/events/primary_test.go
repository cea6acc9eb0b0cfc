package events

import (
	"net"
	"testing"

	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// warm starts four members, each of which has read everything in caches.
func (f *fleet) warm(caches ...string) []*member {
	f.tb.Helper()
	members := []*member{f.join(), f.join(), f.join(), f.join()}
	readAll(caches, members...)
	return members
}

func expireBacklog(t *testing.T, server *testserver.Redis) {
	do(t, server, "config", "set", "repl-backlog-ttl", 1)
	testserver.Eventually(t, "the backlog to expire", func() bool { return server.InfoInt("replication", "repl_backlog_active") == 0 })
	do(t, server, "config", "set", "repl-backlog-ttl", 3600)
}

// No process that saw the lost invalidation is left, so only the server can show the loss.
func TestEveryChangeOfPrimaryThatLosesADeleteIsNoticed(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	// demote makes server a replica of an older copy of itself, and then the primary again.
	demote := func(t *testing.T, server *testserver.Redis) (goBack func()) {
		older := server.StartReplica()
		do(t, older, "replicaof", "no", "one")
		return func() {
			host, port, err := net.SplitHostPort(older.Addr())
			must(t, err)
			do(t, server, "replicaof", host, port)
			testserver.Eventually(t, "the older copy to arrive", func() bool {
				return server.Client().InfoMap(t.Context(), "replication").Item("Replication", "master_link_status") == "up"
			})
			do(t, server, "replicaof", "no", "one")
		}
	}
	restart := func(t *testing.T, server *testserver.Redis) (goBack func()) {
		do(t, server, "save")
		return server.Restart
	}
	// After these, the replication id no longer tells that the server was replaced.
	sequels := map[string]func(*testing.T, *testserver.Redis){
		"":                       func(*testing.T, *testserver.Redis) {},
		", then no backlog":      expireBacklog,
		", no backlog, a backup": func(t *testing.T, server *testserver.Redis) { expireBacklog(t, server); server.Backup() },
	}
	for name, snapshot := range map[string]func(*testing.T, *testserver.Redis) func(){"restart": restart, "demotion": demote} {
		for sequelName, sequel := range sequels {
			t.Run(name+sequelName, func(t *testing.T) {
				t.Parallel()
				server := testserver.StartRedis(t)
				f := newFleet(t, server.URL(), 10)
				m := f.join()
				readAll(allCaches, m)
				goBack := snapshot(t, server)
				readAll(allCaches, m)
				m.change(service.Key(service.Item, 0), service.Tag(1))
				m.close()
				goBack()
				sequel(t, server)
				readAll(allCaches, f.join())
			})
		}
	}
}

func TestAFailoverLoadsEachEntryOnce(t *testing.T) {
	parallel(t)
	sentinel := testserver.StartSentinel(t, testserver.SentinelOptions{})
	f := newFleet(t, sentinel.URL(), size(200, 10_000))
	members := f.warm(service.Item)
	sentinel.StallReplication()
	members[0].change(itemKeys(f.ids[:20])...)
	sentinel.Failover()
	loads := readAll([]string{service.Item}, members...)
	outcome{"A failover loses invalidations", len(f.ids), 20, loads, len(f.ids) - 20}.judge(t)
}
