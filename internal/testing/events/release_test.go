package events

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// buildReleased compiles the peer against the last release.
func buildReleased(tb testing.TB) (program string) {
	return testserver.BuildReleased(tb, "internal/events/service/peer", "internal/events/service")
}

// spawn starts a member in a process of its own, and waits until it uses Redis.
func (f *fleet) spawn(program string) *member {
	f.tb.Helper()
	stdin, requests, err := os.Pipe()
	must(f.tb, err)
	defer stdin.Close()
	f.tb.Cleanup(func() { _ = requests.Close() })
	cmd := exec.Command(program, f.url, f.namespace)
	cmd.Stdin = stdin
	process := testserver.StartCommand(f.tb, cmd)
	m := &member{fleet: f, do: func(r service.Request) (reply service.Reply) {
		r.Versions = f.source.Versions()
		must(f.tb, json.NewEncoder(requests).Encode(r))
		must(f.tb, json.Unmarshal([]byte(process.WaitForLine(`{"Values":`)), &reply))
		return reply
	}}
	m.sync()
	return m
}

// An upgrade is a fleet with members of two releases. Each case runs both ways round.
type upgrade struct {
	*fleet
	server     *testserver.Redis
	one, other func() *member // start a member of either release
}

// changes are the ways to end the entries of ids 0 to 9, with how many entries each ends.
var changes = []struct {
	name   string
	make   func(*member)
	reload func(ids int) int
}{
	{"keys", func(m *member) { m.change(itemKeys(m.ids[:10])...) }, func(int) int { return 20 }},
	{"tags", func(m *member) { m.change(tags(m.ids[:10])...) }, func(int) int { return 20 }},
	{"Clear", func(m *member) { m.change(service.Clear(service.Tagged)) }, func(ids int) int { return 2 * ids }},
	{"Write", func(m *member) {
		m.source.Commit(itemKeys(m.ids[:10])...)
		m.ask(service.Request{Op: service.Write, Cache: service.Item, IDs: m.ids[:10]})
	}, func(int) int { return 10 }},
}

func TestTheReleaseAndTodaysCodeShareANamespace(t *testing.T) {
	released := buildReleased(t)
	bothWays := func(name string, start func(*testing.T) (url string, server *testserver.Redis), test func(*testing.T, upgrade)) {
		for _, first := range []string{"the release", "today's code"} {
			t.Run(name+"/stored by "+first, func(t *testing.T) {
				url, server := start(t)
				f := newFleet(t, url, 30)
				u := upgrade{f, server, func() *member { return f.spawn(released) }, f.join}
				if first != "the release" {
					u.one, u.other = u.other, u.one
				}
				test(t, u)
			})
		}
	}
	single := func(t *testing.T) (string, *testserver.Redis) {
		server := testserver.StartRedis(t)
		return server.URL(), server
	}
	bothWays("each reads and ends the other's entries", single, shareEntries)
	bothWays("beyond the floor", single, changeBeyondTheFloor)
	bothWays("a restart loses deletes", single, func(t *testing.T, u upgrade) {
		loseDeletes(u, func() { do(t, u.server, "save") }, u.server.Restart)
	})

	sentinel := testserver.StartSentinel(t, testserver.SentinelOptions{})
	bothWays("a failover loses deletes", func(*testing.T) (string, *testserver.Redis) {
		sentinel.Heal()
		return sentinel.URL(), nil
	}, func(_ *testing.T, u upgrade) { loseDeletes(u, sentinel.StallReplication, sentinel.Failover) })

	cluster := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2})
	onCluster := func(*testing.T) (string, *testserver.Redis) { return cluster.URL(), nil }
	bothWays("on a Cluster", onCluster, shareEntries)
	bothWays("a shard without the log loses deletes", onCluster, func(t *testing.T, u upgrade) {
		logNode, shard := cluster.PrimaryFor(u.logKey()), cluster.Nodes()[0]
		if shard == logNode {
			shard = cluster.Nodes()[1]
		}
		loseDeletes(u, func() { do(t, shard, "save") }, func() {
			// With the records gone too, only the new server shows that deletes were lost.
			do(t, logNode, "xtrim", u.logKey(), "maxlen", 0)
			shard.Restart()
			cluster.Heal()
		})
	})
}

func shareEntries(t *testing.T, u upgrade) {
	one, other := u.one(), u.other()
	readAll(allCaches, one)
	if loads := readAll(allCaches, other, one); loads != 0 {
		t.Errorf("%d loads of what the other release had stored", loads)
	}
	for _, change := range changes {
		change.make(other)
		if loads, want := readAll(allCaches, one, other), change.reload(len(u.ids)); loads != want {
			t.Errorf("%s: %d loads; want %d", change.name, loads, want)
		}
	}
}

// Members that start after the log has lost a record have no mark for it. A record of
// the storer's release comes last, so that it cannot pass for the only writer.
func changeBeyondTheFloor(t *testing.T, u upgrade) {
	one, other := u.one(), u.other()
	for _, change := range changes {
		for _, newcomer := range []func() *member{u.one, u.other} {
			readAll(allCaches, one)
			change.make(other)
			one.flood(1)
			other.sync()
			do(t, u.server, "xtrim", u.logKey(), "maxlen", 0)
			one.flood(1)
			readAll(allCaches, newcomer())
		}
	}
}

// loseDeletes has Redis go back to a time before some invalidations.
func loseDeletes(u upgrade, snapshot, goBack func()) {
	one, other := u.one(), u.other()
	readAll(allCaches, one, other)
	snapshot()
	other.change(append(itemKeys(u.ids[:10]), tags(u.ids[10:20])...)...)
	one.sync()
	goBack()
	readAll(allCaches, u.one(), u.other(), one, other)
}
