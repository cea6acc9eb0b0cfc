package events

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestACacheWithALongerMaxLagRidesOutAnOutage(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	server := testserver.StartRedis(t)
	link := testserver.StartProxy(t, server.Addr())
	f := newFleet(t, server.URL(), size(100, 10_000))
	writer := f.join()
	f.cfg = larder.Config{Timeout: patient.Timeout}
	m := f.open(link.URL())
	add := func(m *member, name string, load func(context.Context, int) (int, error)) *larder.Cache[int, int] {
		cache, err := larder.New(m.client, name, load, larder.Options[int, int]{TTL: time.Hour, MaxLag: 5 * time.Minute, MaxEntries: 2 * len(f.ids)})
		must(t, err)
		return cache
	}
	get := func(cache *larder.Cache[int, int], id, want int) {
		t.Helper()
		if got, err := cache.Get(t.Context(), id); got != want || err != nil {
			t.Fatalf("%v is %d, %v; want %d", cache.Ref(id), got, err, want)
		}
	}
	// Items stand for prices, and keep the client's 1 s. An offer reads one, and a shelf reads the catalog.
	catalog := add(m, "catalog", func(_ context.Context, id int) (int, error) { return f.source.Value("catalog", id), nil })
	shelves, offers := add(m, "shelf", catalog.Get), add(m, "offer", m.caches[service.Item].Get)
	m.sync()
	_, err := catalog.GetMany(t.Context(), f.ids)
	must(t, err)
	get(shelves, 0, 0)
	get(offers, 0, 0)

	// This offer comes from Redis, so its bound has to come with it.
	get(add(writer, "offer", writer.caches[service.Item].Get), 1, 0)
	if get(offers, 1, 0); offers.Stats().RedisHits != 1 {
		t.Fatalf("the offer did not come from Redis: %+v", offers.Stats())
	}

	link.Cut()
	writer.change(service.Key(service.Item, 0), service.Key(service.Item, 1), service.Key("catalog", 1))
	time.Sleep(time.Second)
	get(offers, 0, 1)
	get(offers, 1, 1)
	get(m.caches[service.Item], 0, 1)

	outage := size(2*time.Second, 30*time.Second)
	for began := time.Now(); time.Since(began) < outage; time.Sleep(100 * time.Millisecond) {
		_, err := catalog.GetMany(t.Context(), f.ids)
		must(t, err)
		get(shelves, 0, 0)
	}
	link.Heal()
	m.sync()
	for _, id := range f.ids {
		get(catalog, id, f.source.Value("catalog", id))
	}
	loads := int(catalog.Stats().Loads+shelves.Stats().Loads) - len(f.ids) - 1
	event := fmt.Sprintf("Redis is gone for %d s, and the cache's `MaxLag` is longer", outage/time.Second)
	outcome{event: event, entries: len(f.ids), changed: 1, loads: loads}.judge(t)
}
