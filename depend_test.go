package larder_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAnOuterEntryEndsWithAnythingItsLoaderRead(t *testing.T) {
	server := testserver.StartRedis(t)
	for i, ref := range []string{"item:k", "#all", "*item", "middle:k", "#declared"} {
		db, cfg := newSource(map[string]int{"k": 1}), calm
		cfg.Namespace = fmt.Sprint("n", i)
		build := func(client *larder.Client) (inner, page *larder.Cache[string, int]) {
			inner = db.cache(t, client, tagged)
			middle := newCache(t, client, "middle", func(ctx context.Context, key string) (int, error) {
				larder.DependsOn(ctx, larder.Tag("declared"))
				return inner.Get(ctx, key)
			}, options{})
			return inner, newCache(t, client, "page", middle.Get, options{})
		}
		writer, reader := open(t, server.URL(), cfg), open(t, server.URL(), cfg)
		inner, a := build(writer)
		_, b := build(reader)
		wantGet(t, inner, "k", 1) // so that the loaders read a local hit
		wantFrom(t, a, "k", 1, larder.FromLoader)
		wantFrom(t, b, "k", 1, larder.FromRedis)

		must(t, writer.Invalidate(t.Context(), larder.Tag("unrelated"), inner.Ref("other")))
		wantFrom(t, a, "k", 1, larder.FromLocal)
		must(t, writer.Invalidate(t.Context(), parse(t, ref)))
		must(t, reader.Sync(t.Context()))
		wantIs(t, errorOf(a.Peek(t.Context(), "k")), larder.ErrNotCached)
		wantIs(t, errorOf(b.Peek(t.Context(), "k")), larder.ErrNotCached)
	}
}

func TestAnOuterEntryDependsOnAKeyThatWasNotFound(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{})
		inner := db.cache(t, client, options{})
		count := newCache(t, client, "count", func(ctx context.Context, key string) (int, error) {
			found, err := inner.GetMany(ctx, []string{key})
			return len(found), err
		}, options{})
		wantFrom(t, count, "k", 0, larder.FromLoader)
		wantFrom(t, count, "k", 0, larder.FromLocal)
		db.set("k", 1)
		must(t, inner.Invalidate(t.Context(), "k"))
		wantGet(t, count, "k", 1)
	})
}

func TestVariantsAreSeparateEntriesWithOneRef(t *testing.T) {
	type key struct {
		ID       int
		Currency string `larder:"variant"`
	}
	server, price := testserver.StartRedis(t), "10"
	build := func(client *larder.Client) *larder.Cache[key, string] {
		return newCache(t, client, "price", func(_ context.Context, k key) (string, error) { return price + k.Currency, nil }, larder.Options[key, string]{})
	}
	reader := open(t, server.URL(), calm)
	a, b := build(open(t, server.URL(), calm)), build(reader)
	wantEqual(t, "the Ref", a.Ref(key{42, "EUR"}).String(), "price:42")
	for _, price = range []string{"10", "20"} {
		for _, currency := range []string{"EUR", "USD"} {
			wantFrom(t, a, key{42, currency}, price+currency, larder.FromLoader)
			wantFrom(t, b, key{42, currency}, price+currency, larder.FromRedis)
		}
		wantFrom(t, b, key{42, "EUR"}, price+"EUR", larder.FromLocal)
		must(t, a.Invalidate(t.Context(), key{ID: 42}))
		must(t, reader.Sync(t.Context()))
	}
}

func TestATagThatIsInvalidatedDuringEveryLoadDoesNotStarveItsReaders(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(ctx context.Context, _ string) (int, error) {
			for range 10 {
				time.Sleep(10 * time.Millisecond)
				if err := client.Invalidate(ctx, larder.Tag("all")); err != nil {
					return 0, err
				}
			}
			return 1, nil
		}, tagged)
		var readers sync.WaitGroup
		for range 50 {
			time.Sleep(7 * time.Millisecond)
			readers.Go(func() {
				began := time.Now()
				if _, err := cache.Get(t.Context(), "k"); err != nil || time.Since(began) > 200*time.Millisecond {
					t.Errorf("a read took %v, more than two loads, and ended with %v", time.Since(began), err)
				}
			})
		}
		readers.Wait()
	})
}

func TestForgottenMarksNeverLetAnOutdatedEntryThrough(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1, "slow": 1})
	client := open(t, server.URL(), larder.WithCapacities(calm, 2, 0))
	forget := func() {
		for i := range 10 {
			must(t, client.Invalidate(t.Context(), larder.Tag(fmt.Sprint(i))))
		}
	}
	cache, plain := db.cache(t, client, tagged), newCache(t, client, "plain", db.load, options{Tier: larder.RedisOnly})
	wantGet(t, plain, "k", 1)
	wantGet(t, cache, "k", 1)
	forget()
	wantFrom(t, cache, "k", 1, larder.FromLocal) // invalidations are pushed to it, so it needs no marks
	wantFrom(t, plain, "k", 1, larder.FromRedis) // only a delete or a Clear can end it

	stall := db.stallNext(t)
	read := goGet(t.Context(), cache, "slow")
	receive(t, stall.reached)
	db.set("k", 2)
	db.set("slow", 2)
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	must(t, plain.Clear(t.Context()))
	forget()
	stall.release()
	must(t, receive(t, read).err)
	wantGet(t, cache, "k", 2)
	wantGet(t, cache, "slow", 2)
	wantGet(t, plain, "k", 2)
}

func TestTheLogStaysBoundedUnderAMillionTags(t *testing.T) {
	server := testserver.StartRedis(t)
	client, refs := open(t, server.URL(), larder.WithCapacities(calm, 1000, 0)), make([]larder.Ref, 10_000)
	for round := range 100 {
		for i := range refs {
			refs[i] = larder.Tag(fmt.Sprint("customer:", round*len(refs)+i))
		}
		must(t, client.Invalidate(t.Context(), refs...))
	}
	wantEqual(t, "keys in Redis", server.Client().DBSize(t.Context()).Val(), 2)
	if records := server.Client().XLen(t.Context(), logKey).Val(); records < 200 || records > 320 {
		t.Errorf("the log holds %d of 1000 records of 16 kB, want about 4 MiB of them", records)
	}
}

func TestInvalidatingATagOrACacheTouchesNoEntry(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	client := open(t, server.URL(), calm)
	cache := db.cache(t, client, tagged)
	wantGet(t, cache, "k", 1)
	before := server.Calls()
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	must(t, cache.Clear(t.Context()))
	wantEqual(t, "deletes, which is the tag's witness", server.Calls()["del"]-before["del"], 1)
	wantEqual(t, "entries in Redis", server.Client().Exists(t.Context(), "larder:item:k").Val(), 1)
	for _, command := range []string{"unlink", "hdel", "scan", "keys"} {
		wantEqual(t, command, server.Calls()[command], before[command])
	}
}

func TestNestedLoadsRunAtTheLoadLimit(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 1}, func(t *testing.T, client *larder.Client) {
		var fib *larder.Cache[int, int]
		fib = newCache(t, client, "fib", func(ctx context.Context, n int) (int, error) {
			if n < 2 {
				return n, nil
			}
			both, err := fib.GetMany(ctx, []int{n - 1, n - 2})
			return both[n-1] + both[n-2], err
		}, larder.Options[int, int]{})
		wantGet(t, fib, 20, 6765)
		wantEqual(t, "loads", fib.Stats().Loads, 21)
	})
}

func TestACycleFailsAtOnceAndNamesItsKeys(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		next := map[string]string{"self": "self", "a": "b", "b": "a", "x": "y", "y": "x"}
		var cache *larder.Cache[string, int]
		cache = newCache(t, client, "item", func(ctx context.Context, key string) (int, error) {
			time.Sleep(time.Millisecond)
			return cache.Get(ctx, next[key])
		}, options{})
		began := time.Now()
		wantError(t, errorOf(cache.Get(t.Context(), "self")), `cycle: "item:self" -> "item:self"`)
		wantError(t, errorOf(cache.Get(t.Context(), "a")), `cycle: "item:a" -> "item:b" -> "item:a"`)
		x, y := goGet(t.Context(), cache, "x"), goGet(t.Context(), cache, "y") // each half begun by another caller
		wantError(t, errors.Join((<-x).err, (<-y).err), "cycle", "item:x", "item:y")
		// One millisecond is for the half that joined a failed load, and tried once itself.
		wantEqual(t, "the wait", time.Since(began), 5*time.Millisecond)
	})
}

func TestLimitsGiveClearErrors(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		names := func(n int) (names []string) {
			for i := range n {
				names = append(names, fmt.Sprint(i))
			}
			return names
		}
		var deep *larder.Cache[int, int]
		deep = newCache(t, client, "deep", func(ctx context.Context, n int) (int, error) {
			if n%100 == 1 {
				return 1, nil
			}
			return deep.Get(ctx, n-1)
		}, larder.Options[int, int]{})
		tags := newCache(t, client, "tags", func(context.Context, int) (int, error) { return 1, nil },
			larder.Options[int, int]{Tags: func(n, _ int) []string { return names(n) }})
		deps := newCache(t, client, "deps", func(ctx context.Context, n int) (int, error) {
			for _, name := range names(n) {
				larder.DependsOn(ctx, larder.Tag(name))
			}
			return 1, nil
		}, larder.Options[int, int]{})
		long := strings.Repeat("k", 4096-len("item:"))
		keys := newSource(map[string]int{long: 1}).cache(t, client, options{})

		wantGet(t, deep, 32, 1)
		wantGet(t, tags, 4096, 1)
		wantGet(t, deps, 4096, 1)
		wantGet(t, keys, long, 1)
		for _, cache := range []*larder.Cache[int, int]{tags, deps} {
			wantFrom(t, cache, 4096, 1, larder.FromLocal)
			wantFrom(t, cache, 4097, 1, larder.FromLoader)
			wantFrom(t, cache, 4097, 1, larder.FromLoader)
			wantEqual(t, "Unstorable", cache.Stats().Unstorable, 2)
		}
		for limit, errs := range map[string][]error{
			"32":     {errorOf(deep.Get(t.Context(), 133))},
			"4096":   {errorOf(keys.Get(t.Context(), long+"k")), keys.Invalidate(t.Context(), long+"k")},
			"10000":  {errorOf(deep.GetMany(t.Context(), make([]int, 10_001)))},
			"100000": {client.Invalidate(t.Context(), make([]larder.Ref, 100_001)...)},
		} {
			for _, err := range errs {
				wantIs(t, err, larder.ErrLimit)
				wantError(t, err, "limit of "+limit)
			}
		}
	})
}

func TestABadRefIsReportedAndTheOthersStillTakeEffect(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := db.cache(t, client, options{})
		wantGet(t, cache, "k", 1)
		db.set("k", 2)
		wantError(t, client.Invalidate(t.Context(), larder.Tag(""), cache.Ref("k")), "Ref 1 of 2", "no name")
		wantGet(t, cache, "k", 2)

		careless := newCache(t, client, "careless", func(ctx context.Context, _ string) (int, error) {
			larder.DependsOn(ctx, larder.Ref{})
			return 1, nil
		}, options{})
		wantFrom(t, careless, "k", 1, larder.FromLoader)
		wantFrom(t, careless, "k", 1, larder.FromLoader)
	})
}

func TestADefaultThatStandsForAFailedReadIsNotCached(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		inner := db.cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			value, _ := inner.Get(ctx, key)
			return value, nil
		}, options{})
		db.failWith(errSource)
		wantGet(t, outer, "k", 0)
		db.failWith(nil)
		wantGet(t, outer, "k", 1)
	})
}
