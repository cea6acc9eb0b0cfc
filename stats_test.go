package larder_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/larder-cache/larder"
)

func TestStatsCountEachReadOnceAndTheTimeThatHitsSaved(t *testing.T) {
	inProcess(t, larder.Config{Namespace: "shop"}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(_ context.Context, key string) (int, error) {
			time.Sleep(time.Second)
			return 1, map[string]error{"bad": errSource}[key]
		}, options{})
		for range 7 {
			wantGet(t, cache, "k", 1)
		}
		wantIs(t, errorOf(cache.Get(t.Context(), "bad")), errSource)
		must(t, cache.Invalidate(t.Context(), "x", "y"))

		s := client.Stats()
		wantEqual(t, "the cache", s.Caches[0], larder.CacheStats{
			Name: "item", LocalHits: 6, Misses: 2, Loads: 2, LoadErrors: 1, LoadTime: 2 * time.Second, TimeSaved: 6 * time.Second, Entries: 1,
			KeptRightBy: larder.KeptRightBy{Invalidate: 1},
		})
		wantEqual(t, "the hit ratio", s.Caches[0].HitRatio(), 0.75)
		s.Caches = nil
		wantEqual(t, "the client", fmt.Sprint(s), fmt.Sprint(larder.Stats{Namespace: "shop", Invalidations: 2}))
	})
}

func TestHooksSeeLoadsAndInvalidationsAndPassOnTheirContext(t *testing.T) {
	type span struct{}
	var seen []string
	hooks := larder.Hooks{
		LoadStart: func(ctx context.Context, _ larder.LoadEvent) context.Context {
			return context.WithValue(ctx, span{}, 7)
		},
		LoadEnd: func(ctx context.Context, e larder.LoadEvent) {
			seen = append(seen, fmt.Sprint("load ", e.Refs, e.Duration, e.Err, ctx.Value(span{})))
		},
		Invalidate: func(_ context.Context, e larder.InvalidateEvent) {
			seen = append(seen, fmt.Sprint("invalidate ", e.Refs, e.Err))
		},
	}
	inProcess(t, larder.Config{Hooks: []larder.Hooks{{}, hooks}}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(ctx context.Context, _ string) (int, error) {
			time.Sleep(time.Second)
			return ctx.Value(span{}).(int), nil
		}, options{})
		wantGet(t, cache, "k", 7)
		wantGet(t, cache, "k", 7)
		must(t, cache.Clear(t.Context()))
		must(t, errorOf(cache.Write(t.Context(), "k", func(context.Context) (int, error) { return 1, nil })))
		wantEqual(t, "the events", fmt.Sprintf("%q", seen), `["load [item:k] 1s <nil> 7" "invalidate [*item] <nil>" "invalidate [item:k] <nil>"]`)
	})
}
