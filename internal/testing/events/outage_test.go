package events

import (
	"fmt"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// This is the price of the bound, which Options.MaxLag and tracking lower.
func TestAnOutageLoadsEachHotKeyOncePerMaxLagInEachProcess(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	link := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	f := newFleet(t, link.URL(), 100)
	f.cfg = larder.Config{Timeout: time.Second}
	members, outage := f.warm(service.Item), size(3*time.Second, 10*time.Second)
	link.Cut()
	loads, began := 0, time.Now()
	for time.Since(began) < outage {
		for _, m := range members {
			loads += m.read(f.ids, service.Item)
		}
		time.Sleep(20 * time.Millisecond)
	}
	rounds := int(time.Since(began)/time.Second) + 1
	link.Heal()
	loads += readAll(items, members...)
	event := fmt.Sprintf("Redis is gone for %d s, and every entry is hot", outage/time.Second)
	outcome{event: event, entries: len(f.ids), loads: loads, allowed: rounds * len(members) * len(f.ids)}.judge(t)
}
