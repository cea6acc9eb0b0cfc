package events

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// Each of these events gives the primary a new replication id, and loses nothing.
func TestBackupsAndReplicasCauseNoLoad(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	server := testserver.StartRedis(t)
	f := newFleet(t, server.URL(), size(100, 3000))
	members := f.warm(allCaches...)
	id := func() string {
		return server.Client().InfoMap(t.Context(), "replication").Item("Replication", "master_replid")
	}
	for _, event := range []struct {
		name   string
		happen func()
	}{
		{"A backup with `redis-cli --rdb`", server.Backup},
		{"The replication backlog expires", func() { expireBacklog(t, server) }},
		{"A first replica connects", func() { server.StartReplica() }},
	} {
		before := id()
		if event.happen(); id() == before {
			t.Fatalf("%s: the replication id did not change", event.name)
		}
		outcome{event: event.name, entries: 3 * len(f.ids), loads: readAll(allCaches, append(members, f.join())...)}.judge(t)
	}
}
