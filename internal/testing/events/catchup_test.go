package events

import (
	"sync"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// fullLog is a number of flood's Refs that overfills the log.
const fullLog = 120_000

func sentBy(server *testserver.Redis) int64 { return server.InfoInt("stats", "total_net_output_bytes") }

// openAtOnce starts n members together, and waits until they all use Redis.
func (f *fleet) openAtOnce(n int) []*member {
	members := make([]*member, n)
	var opening sync.WaitGroup
	for i := range members {
		opening.Go(func() { members[i] = f.open(f.url) })
	}
	opening.Wait()
	for _, m := range members {
		m.sync()
	}
	return members
}

func TestClientsOpeningOnAFullLogEvictNothing(t *testing.T) {
	server := testserver.StartRedis(t, "--maxmemory", size("48mb", "256mb"), "--maxmemory-policy", "allkeys-lru")
	f := newFleet(t, server.URL(), size(200, 3000))
	writer := f.join()
	writer.flood(fullLog)
	readAll(allCaches, writer)
	memory, sent := server.InfoInt("memory", "used_memory"), sentBy(server)

	members := f.openAtOnce(size(25, 200))
	grown, each := server.InfoInt("memory", "used_memory_peak")-memory, (sentBy(server)-sent)/int64(len(members))
	t.Logf("Redis grew by %.1f MB at its peak, and sent %.2f MB to each client", float64(grown)/1e6, float64(each)/1e6)
	if limit := size[int64](8e6, 32e6); grown >= limit {
		t.Errorf("Redis grew by %d bytes; want under %d", grown, limit)
	}
	if each > fullLog*unrelatedBytes {
		t.Errorf("Redis sent %d bytes to each client, which is more than the whole log", each)
	}
	if evicted := server.InfoInt("stats", "evicted_keys"); evicted > 0 {
		t.Errorf("Redis evicted %d keys", evicted)
	}
	outcome{event: english.Sprintf("%d clients open on a full log", len(members)), entries: 3 * len(f.ids), loads: readAll(allCaches, members[0])}.judge(t)
}

func TestOneLargeInvalidateIsSentOnceToEachClient(t *testing.T) {
	server := testserver.StartRedis(t)
	f := newFleet(t, server.URL(), size(50, 300))
	members, refs := f.openAtOnce(size(10, 200)), size(30_000, 100_000)
	readAll(allCaches, members[0])
	sent := sentBy(server)
	members[0].flood(refs)
	for _, m := range members {
		m.sync()
	}
	each := (sentBy(server) - sent) / int64(len(members))
	t.Logf("Redis sent %.2f MB to each client", float64(each)/1e6)
	if each > int64(refs*unrelatedBytes*5/4) {
		t.Errorf("Redis sent %d bytes to each client, for %d bytes of Refs", each, refs*unrelatedBytes)
	}
	event := english.Sprintf("%d clients; one `Invalidate` of %d unrelated Refs", len(members), refs)
	outcome{event: event, entries: 3 * len(f.ids), loads: readAll(allCaches, members...)}.judge(t)
}

func TestCatchingUpOnASlowLinkEnds(t *testing.T) {
	testserver.SkipIfShort(t)
	for _, when := range []string{"running", "new"} {
		t.Run(when, func(t *testing.T) {
			server := testserver.StartRedis(t)
			link := testserver.StartProxy(t, server.Addr())
			f := newFleet(t, server.URL(), size(100, 3000))
			writer := f.join()
			readAll(allCaches, writer)

			// The backlog takes three times as long to arrive as one call to Redis may last.
			const backlog = 75_000
			f.cfg = larder.Config{MaxLag: patient.MaxLag, Timeout: size(patient.Timeout/5, 0)}
			var slow *member
			if when == "running" {
				slow = f.open(link.URL())
				readAll(allCaches, slow)
			}
			link.Throttle(1e6)
			_, before := link.Bytes()
			writer.flood(backlog)
			if when == "new" {
				slow = f.open(link.URL())
			}

			slow.change(service.Key(service.Item, 0), service.Tag(1))
			writer.sync()
			loads := writer.read(f.ids[:2], allCaches...)
			slow.sync()
			if _, after := link.Bytes(); after-before > backlog*unrelatedBytes*3/2 {
				t.Errorf("%d bytes arrived, for %d bytes of Refs", after-before, backlog*unrelatedBytes)
			}
			link.Heal()
			loads += readAll(allCaches, slow)
			outcome{event: "A " + when + " process catches up with 3 MB of log at 1 MB/s", entries: 3 * len(f.ids), changed: 4, loads: loads}.judge(t)
		})
	}
}
