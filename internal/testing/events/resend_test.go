package events

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestKeepAcrossFailoverSendsLostInvalidationsAgain(t *testing.T) {
	parallel(t)
	sentinel := testserver.StartSentinel(t, testserver.SentinelOptions{})
	for _, left := range []string{"sent", "saw"} {
		t.Run("by a process that "+left+" them", func(t *testing.T) {
			sentinel.Heal()
			f := newFleet(t, sentinel.URL(), size(100, 3000))
			f.cfg.KeepAcrossFailover = true
			survivor, gone := f.join(), f.join()
			readAll(allCaches, survivor, gone)
			sentinel.StallReplication()
			sender := map[string]*member{"sent": survivor, "saw": gone}[left]
			sender.change(append(itemKeys(f.ids[:10]), tags(f.ids[10:20])...)...)
			survivor.sync()
			gone.close()
			sentinel.Failover()

			survivor.sync()
			loads := readAll(allCaches, f.join(), survivor)
			outcome{event: "The same with `KeepAcrossFailover`; one process that " + left + " them is left", entries: 3 * len(f.ids), changed: 40, loads: loads}.judge(t)
		})
	}
}

// The new primary's log has moved on, so its head does not show that records are missing.
func TestKeepAcrossFailoverSendsAgainAfterOthersHaveAppended(t *testing.T) {
	parallel(t)
	server := testserver.StartRedis(t)
	link := testserver.StartProxy(t, server.Addr())
	f := newFleet(t, server.URL(), 30)
	f.cfg.KeepAcrossFailover = true
	survivor := f.open(link.URL())
	readAll(allCaches, survivor)
	do(t, server, "save")
	survivor.change(service.Key(service.Item, 0), service.Tag(1))
	link.Cut()
	server.Restart()
	other := f.join()
	other.flood(1)
	link.Heal()

	survivor.sync()
	if loads := readAll(allCaches, other, f.join(), survivor); loads != 4 {
		t.Errorf("%d loads; want those of the 4 entries that changed", loads)
	}
}
