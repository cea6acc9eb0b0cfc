package events

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// traffic has members read items, by Zipf's law, and change 20 a second. The
// sequence is always the same, and no call waits for another.
func (f *fleet) traffic(members []*member, readsPerSecond int, d time.Duration) (changes int) {
	const tick = 10 * time.Millisecond
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(len(f.ids)-1))
	var calls sync.WaitGroup
	defer calls.Wait()
	for step := range int(d / tick) {
		for i := range readsPerSecond / int(time.Second/tick) {
			cache, id := members[i%len(members)].caches[service.Item], int(zipf.Uint64())
			calls.Go(func() {
				if _, err := cache.Get(f.tb.Context(), id); err != nil {
					f.tb.Error(err)
				}
			})
		}
		if step%5 == 0 {
			// Each change is of another item, so how many loads are needed does not depend on timing.
			cache, id := members[changes%len(members)].caches[service.Item], changes
			changes++
			f.source.Commit(service.Key(service.Item, id))
			calls.Go(func() { _ = cache.Invalidate(f.tb.Context(), id) }) // one that fails is retried
		}
		time.Sleep(tick)
	}
	return changes
}

// Nearby, each change costs one load, and nothing else does.
func TestADistantRedisCausesAsFewLoadsAsANearOne(t *testing.T) {
	testserver.SkipIfShort(t)
	server := testserver.StartRedis(t)
	for _, distance := range size([]int{40}, []int{0, 40, 80}) {
		bestOfThree(t, func() outcome {
			f := newFleet(t, server.URL(), size(1000, 10_000))
			filler := f.join()
			defer filler.close()
			readAll(items, filler)
			link := testserver.StartProxy(t, server.Addr())
			link.Delay(time.Duration(distance) * time.Millisecond)
			f.url, f.cfg, f.localEntries = link.URL(), larder.Config{}, len(f.ids)/10
			members := f.openAtOnce(4)

			changes := f.traffic(members, size(400, 4000), size(3*time.Second, 10*time.Second))
			loads := 0
			for _, m := range members {
				m.sync()
				m.close()
				loads += m.loads()
			}
			loads += readAll(items, filler) // the changed items that no one has read since
			return outcome{fmt.Sprintf("Redis is %d ms away, under traffic", distance), len(f.ids), changes, loads, changes / 10}
		})
	}
}

func TestTheLogSaysWhyReadsAreKeptFromRedisAndNotTooOften(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	for name, harm := range map[string]func(*testserver.Proxy){
		"every reply is late": func(link *testserver.Proxy) { link.Delay(2 * time.Second) },
		"one read is held":    func(link *testserver.Proxy) { link.HoldReply(testserver.Contains(service.Item + ":")) },
	} {
		t.Run(name, func(t *testing.T) {
			link := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
			f := newFleet(t, link.URL(), 12)
			f.cfg = larder.Config{}
			m := f.join()
			m.log.take()
			for _, id := range f.ids {
				harm(link)
				m.read([]int{id}, service.Item)
				link.Heal()
				m.sync()
			}
			lines := m.log.take()
			if text := strings.Join(lines, ""); !strings.Contains(text, "level=WARN") || !strings.Contains(text, "Redis") || len(lines) >= len(f.ids)/2 {
				t.Errorf("reads were kept from Redis %d times, and the log has %d lines:\n%s", len(f.ids), len(lines), text)
			}
		})
	}
}
