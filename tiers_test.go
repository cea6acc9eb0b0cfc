package larder_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAValueComesFromTheNearestTierThatHasIt(t *testing.T) {
	server := testserver.StartRedis(t)
	for name, tc := range map[string]struct {
		tier         larder.Tier
		again, other larder.Source
	}{
		"Both":      {larder.Both, larder.FromLocal, larder.FromRedis},
		"LocalOnly": {larder.LocalOnly, larder.FromLocal, larder.FromLoader},
		"RedisOnly": {larder.RedisOnly, larder.FromRedis, larder.FromRedis},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, db := larder.Config{Namespace: name, MaxLag: patient}, newSource(map[string]int{"k": 1})
			reader := open(t, server.URL(), cfg)
			a, b := db.cache(t, open(t, server.URL(), cfg), options{Tier: tc.tier}), db.cache(t, reader, options{Tier: tc.tier})
			wantFrom(t, a, "k", 1, larder.FromLoader)
			wantFrom(t, a, "k", 1, tc.again)
			wantFrom(t, b, "k", 1, tc.other)

			db.set("k", 2)
			must(t, a.Invalidate(t.Context(), "k"))
			wantFrom(t, a, "k", 2, larder.FromLoader)
			must(t, reader.Sync(t.Context()))
			wantFrom(t, b, "k", 2, tc.other)

			_, err := a.Write(t.Context(), "k", func(context.Context) (int, error) { db.set("k", 3); return 3, nil })
			must(t, err)
			must(t, reader.Sync(t.Context()))
			wantFrom(t, b, "k", 3, tc.other)

			db.set("k", 4)
			must(t, a.Clear(t.Context()))
			wantFrom(t, a, "k", 4, larder.FromLoader)
		})
	}
}

func TestEightClientsWithAHundredCallersEachLoadAColdKeyOnce(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	var caches []*larder.Cache[string, int]
	for range 8 {
		caches = append(caches, db.cache(t, open(t, server.URL(), larder.Config{MaxLag: patient}), options{LoadTimeout: time.Minute}))
	}
	stall, scripts := db.stallNext(t), server.Calls()["hmget"]
	var callers sync.WaitGroup
	for _, cache := range caches {
		for range 100 {
			callers.Go(func() {
				if value, err := cache.Get(t.Context(), "k"); value != 1 || err != nil {
					t.Errorf("Get = %d, %v", value, err)
				}
			})
		}
	}
	receive(t, stall.reached)
	testserver.Eventually(t, "the other clients to poll", func() bool { return server.Calls()["hmget"] > scripts+40 })
	stall.release()
	callers.Wait()
	if n := db.loads("k"); n != 1 {
		t.Errorf("%d loads, want 1", n)
	}
}

func TestAColdCacheSkipsTheFirstLookUntilRedisHasAValue(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"a": 1, "b": 2, "c": 3, "slow": 4})
	cfg := larder.Config{MaxLag: patient, Timeout: patient, MaxLoads: 1}
	other := db.cache(t, open(t, server.URL(), cfg), options{})
	cache := db.cache(t, open(t, server.URL(), cfg), options{LoadTimeout: time.Minute})
	for key, value := range map[string]int{"a": 1, "b": 2, "c": 3} {
		wantFrom(t, other, key, value, larder.FromLoader)
	}
	next := 0
	chill := func() {
		for range 32 {
			next++
			db.set(strconv.Itoa(next), next)
			wantFrom(t, cache, strconv.Itoa(next), next, larder.FromLoader)
		}
	}
	plainLooks := func(key string, want int) int {
		before := server.Calls()["hget"]
		wantFrom(t, cache, key, want, larder.FromRedis)
		return int(server.Calls()["hget"] - before)
	}

	chill()
	wantEqual(t, "plain looks while cold", plainLooks("a", 1), 0)
	wantEqual(t, "plain looks after a hit", plainLooks("b", 2), 1)

	// With every turn taken, a value in Redis must not wait for one.
	chill()
	stall := db.stallNext(t)
	slow := goGet(t.Context(), cache, "slow")
	receive(t, stall.reached)
	wantEqual(t, "the value behind a slow load", receive(t, goGet(t.Context(), cache, "c")).value, 3)
	stall.release()
	must(t, receive(t, slow).err)
}
