package larder_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestTTLsSpreadByATenthEitherWay(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(_ context.Context, key int) (int, error) { return key, nil }, larder.Options[int, int]{TTL: 100 * time.Second})
		for key := range 500 {
			wantGet(t, cache, key, key)
		}
		cachedAfter := func(d time.Duration) (n int) {
			pass(d)
			for key := range 500 {
				if _, err := cache.Peek(t.Context(), key); err == nil {
					n++
				}
			}
			return n
		}
		wantEqual(t, "entries at 89s", cachedAfter(89*time.Second), 500)
		if n := cachedAfter(11 * time.Second); n < 150 || n > 350 {
			t.Errorf("%d of 500 entries are left at the TTL, want about half", n)
		}
		wantEqual(t, "entries at 111s", cachedAfter(11*time.Second), 0)
		pass(time.Minute)
		wantEqual(t, "entries after a sweep", cache.Stats().Entries, 0)
	})
}

func TestAStaleEntryIsServedWhileOneRefreshRuns(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := db.cache(t, client, options{TTL: time.Minute, Stale: time.Hour})
		wantGet(t, cache, "k", 1)
		pass(2 * time.Minute)
		db.set("k", 2)
		stall := db.stallNext(t)
		for range 10 {
			value, info, _ := cache.GetInfo(t.Context(), "k")
			wantEqual(t, "the value", value, 1)
			wantEqual(t, "the info", info, larder.Info{Source: larder.FromLocal, Age: 2 * time.Minute, Stale: true})
			synctest.Wait()
		}
		stall.release()
		synctest.Wait()
		wantFrom(t, cache, "k", 2, larder.FromLocal)
		wantEqual(t, "loads", db.loads("k"), 2)
		wantEqual(t, "stale hits", cache.Stats().StaleHits, 10)
	})
}

func TestAnInvalidationBeatsAStaleEntryAndItsRefresh(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := db.cache(t, client, options{TTL: time.Minute, Stale: time.Hour})
		wantGet(t, cache, "k", 1)
		pass(2 * time.Minute)
		stall := db.stallNext(t)
		wantGet(t, cache, "k", 1)
		<-stall.reached
		db.set("k", 2)
		must(t, cache.Invalidate(t.Context(), "k"))
		wantGet(t, cache, "k", 2)
		stall.release()
		synctest.Wait()
		wantGet(t, cache, "k", 2)
	})
}

func TestFailingRefreshesBackOffAndLeaveTheHardDeadline(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := db.cache(t, client, options{TTL: time.Minute, Jitter: -1, Stale: 10 * time.Second})
		wantGet(t, cache, "k", 1)
		db.failWith(errSource)
		pass(time.Minute)
		for range 1000 {
			wantGet(t, cache, "k", 1)
			pass(10 * time.Millisecond)
		}
		if n := db.loads("k"); n < 5 || n > 12 {
			t.Errorf("%d loads in ten seconds, want about one a second", n)
		}
		wantIs(t, errorOf(cache.Get(t.Context(), "k")), errSource)
	})
}

func TestARefreshThatFindsNothingEndsTheEntry(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := db.cache(t, client, options{TTL: time.Minute, Stale: time.Hour})
		wantGet(t, cache, "k", 1)
		db.failWith(larder.ErrNotFound)
		pass(2 * time.Minute)
		wantGet(t, cache, "k", 1)
		synctest.Wait()
		wantIs(t, errorOf(cache.Get(t.Context(), "k")), larder.ErrNotFound)
	})
}

func TestAHotKeyIsRefreshedBeforeItExpires(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(context.Context, string) (int, error) {
			time.Sleep(300 * time.Millisecond)
			return 1, nil
		}, options{TTL: 10 * time.Second})
		wantGet(t, cache, "k", 1)
		for range 1000 {
			pass(100 * time.Millisecond)
			wantFrom(t, cache, "k", 1, larder.FromLocal)
		}
		if s := cache.Stats(); s.StaleHits != 0 || s.Loads > 16 {
			t.Errorf("%d stale hits and %d loads over ten TTLs", s.StaleHits, s.Loads)
		}
	})
}

func TestAFleetRefreshesAStaleKeyOnce(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	var caches []*larder.Cache[string, int]
	for _, tier := range []larder.Tier{larder.Both, larder.Both, larder.RedisOnly} {
		ttl := time.Hour
		if caches == nil {
			ttl = time.Millisecond // so that the entry they start with is stale
		}
		caches = append(caches, db.cache(t, open(t, server.URL(), calm), options{Tier: tier, TTL: ttl, Stale: time.Hour}))
	}
	wantGet(t, caches[0], "k", 1)
	db.set("k", 2)
	stall := db.stallNext(t)
	testserver.Eventually(t, "stale answers that do not wait for the refresh", func() bool {
		wantGet(t, caches[1], "k", 1)
		wantGet(t, caches[2], "k", 1)
		return caches[1].Stats().StaleHits > 3 && caches[2].Stats().StaleHits > 3
	})
	receive(t, stall.reached)
	stall.release()
	for _, cache := range caches[1:] {
		testserver.Eventually(t, "the new value", func() bool { value, _ := cache.Get(t.Context(), "k"); return value == 2 })
	}
	wantEqual(t, "loads", db.loads("k"), 2)
}

func TestALoaderMaySetItsTTLOrDeclineToBeStored(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		inner := newCache(t, client, "item", func(ctx context.Context, key string) (int, error) {
			switch key {
			case "token":
				larder.SetTTL(ctx, time.Hour)
			case "expired":
				larder.SetTTL(ctx, -time.Second)
			case "private":
				larder.DoNotStore(ctx)
			}
			return 1, nil
		}, options{TTL: time.Minute, Stale: 24 * time.Hour})
		outer := newCache(t, client, "outer", inner.Get, options{TTL: 24 * time.Hour})
		for _, key := range []string{"token", "expired", "private"} {
			wantGet(t, outer, key, 1)
		}
		cached := func(key string, want error) {
			t.Helper()
			wantIs(t, errorOf(inner.Peek(t.Context(), key)), want)
			wantIs(t, errorOf(outer.Peek(t.Context(), key)), want)
		}
		cached("expired", larder.ErrNotCached)
		cached("private", larder.ErrNotCached)
		pass(time.Hour - 1)
		cached("token", nil)
		pass(1)
		cached("token", larder.ErrNotCached)
	})
}

func TestStaleIfErrorAnswersForAFailingLoaderButNeverWithAnInvalidatedValue(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"a": 1, "b": 1})
		cache := db.cache(t, client, options{TTL: time.Minute, StaleIfError: time.Hour})
		wantGet(t, cache, "a", 1)
		wantGet(t, cache, "b", 1)
		db.failWith(errSource)
		pass(10 * time.Minute)
		value, info, err := cache.GetInfo(t.Context(), "a")
		wantEqual(t, "the stand-in", outcome[int]{value, err}, outcome[int]{value: 1})
		wantEqual(t, "Stale", info.Stale, true)

		must(t, cache.Invalidate(t.Context(), "b"))
		wantIs(t, errorOf(cache.Get(t.Context(), "b")), errSource)
		pass(time.Hour)
		wantIs(t, errorOf(cache.Get(t.Context(), "a")), errSource)
	})
}

func TestStaleIfErrorFindsAnExpiredEntryInRedis(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	opts := options{TTL: time.Minute, StaleIfError: time.Hour}
	wantGet(t, db.cache(t, open(t, server.URL(), calm), opts), "k", 1)
	db.failWith(errSource)
	client := open(t, server.URL(), calm)
	larder.NodeOf(client).State.Clock.Advance(10 * time.Minute)
	cache := db.cache(t, client, opts)
	wantFrom(t, cache, "k", 1, larder.FromRedis)
	wantEqual(t, "loads", db.loads("k"), 2)

	// Not if it is invalidated before the load has failed.
	stall := db.stallNext(t)
	got := goGet(t.Context(), cache, "k")
	receive(t, stall.reached)
	must(t, cache.Invalidate(t.Context(), "k"))
	stall.release()
	wantIs(t, receive(t, got).err, errSource)
}

func TestSoftTimeoutAnswersWithTheExpiredValueWhileTheLoadGoesOn(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1, "cold": 3})
		cache := db.cache(t, client, options{TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: 50 * time.Millisecond})
		wantGet(t, cache, "k", 1)
		pass(2 * time.Minute)
		db.set("k", 2)
		stall, began := db.stallNext(t), time.Now()
		wantGet(t, cache, "k", 1)
		wantEqual(t, "the wait", time.Since(began), 50*time.Millisecond)
		stall.release()
		synctest.Wait()
		wantFrom(t, cache, "k", 2, larder.FromLocal)

		time.AfterFunc(time.Second, db.stallNext(t).release)
		wantGet(t, cache, "cold", 3) // with nothing to stand in, it waits
	})
}

func TestWhatALaggingSourceGaveLastsOnlyUntilItHasCaughtUp(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		replica := newSource(map[string]int{"k": 1})
		cache := replica.cache(t, client, options{TTL: time.Hour, Stale: time.Hour, SourceLag: 5 * time.Second})
		must(t, cache.Invalidate(t.Context(), "k"))
		pass(time.Second)
		wantFrom(t, cache, "k", 1, larder.FromLoader)
		wantFrom(t, cache, "k", 1, larder.FromLocal)
		replica.set("k", 2)
		pass(4*time.Second + time.Microsecond)
		wantFrom(t, cache, "k", 2, larder.FromLoader)
		pass(time.Minute)
		wantFrom(t, cache, "k", 2, larder.FromLocal)
	})
}

func TestCommitLagTrustsEntriesOnlyWhileTheWatermarkAdvances(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db, n := newSource(map[string]int{"k": 1}), larder.NodeOf(client)
		cache := db.cache(t, client, options{CommitLag: 2 * time.Second})
		wantFrom(t, cache, "k", 1, larder.FromLoader)
		for range 5 {
			pass(time.Second)
			now, err := n.Sources.Outbox("").Now(t.Context())
			must(t, err)
			must(t, n.Sources.Outbox("").SetWatermark(t.Context(), now))
			wantFrom(t, cache, "k", 1, larder.FromLocal)
		}
		db.set("k", 2)
		pass(2*time.Second + time.Millisecond)
		wantGet(t, cache, "k", 2)
	})
}
