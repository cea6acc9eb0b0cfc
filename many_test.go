package larder_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// batches records the calls of a LoadMany.
type batches struct {
	mu    sync.Mutex
	calls [][]string
}

func (b *batches) over(db *source) func(context.Context, []string) (map[string]int, error) {
	return func(ctx context.Context, keys []string) (map[string]int, error) {
		b.mu.Lock()
		b.calls = append(b.calls, slices.Sorted(slices.Values(keys)))
		b.mu.Unlock()
		found := map[string]int{}
		for _, key := range keys {
			if value, err := db.load(ctx, key); err == nil {
				found[key] = value
			} else if !errors.Is(err, larder.ErrNotFound) {
				return nil, err
			}
		}
		return found, nil
	}
}

func (b *batches) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return fmt.Sprint(b.calls)
}

func numbered(n int) (keys []string, rows map[string]int) {
	rows = map[string]int{}
	for i := range n {
		keys, rows[fmt.Sprint(i)] = append(keys, fmt.Sprint(i)), i
	}
	return keys, rows
}

func TestGetManyAsksEachTierOnlyForWhatTheOneBeforeLacks(t *testing.T) {
	server, db, calls := testserver.StartRedis(t), newSource(map[string]int{"local": 1, "redis": 2, "a": 3, "b": 4}), new(batches)
	client, proxy := openLagging(t, server, calm)
	cache := db.cache(t, client, options{LoadMany: calls.over(db), NotFoundTTL: time.Hour})
	wantGet(t, cache, "local", 1)
	wantGet(t, db.cache(t, open(t, server.URL(), calm), options{}), "redis", 2)

	oneWrite := proxy.Hold(testserver.Contains("hget", "item:redis", "item:a", "item:b", "item:none"))
	go func() { <-oneWrite.Reached(); oneWrite.Release() }()
	for range 2 {
		got, err := cache.GetMany(t.Context(), []string{"local", "redis", "a", "b", "a", "none"})
		if err != nil || !maps.Equal(got, db.rows) {
			t.Fatalf("GetMany = %v, %v", got, err)
		}
	}
	receive(t, oneWrite.Reached())
	wantEqual(t, "calls of LoadMany", calls.String(), "[[a b none]]")
}

func TestOverlappingBatchesLoadEachKeyOnceAcrossProcesses(t *testing.T) {
	server := testserver.StartRedis(t)
	keys, rows := numbered(1200)
	db := newSource(rows)
	opts := options{LoadMany: new(batches).over(db), LoadTimeout: time.Minute}
	a, b := db.cache(t, open(t, server.URL(), calm), opts), db.cache(t, open(t, server.URL(), calm), opts)
	var callers sync.WaitGroup
	many := func(cache *larder.Cache[string, int], keys []string) {
		callers.Go(func() {
			if got, err := cache.GetMany(t.Context(), keys); err != nil || len(got) != len(keys) || got[keys[0]] != rows[keys[0]] {
				t.Errorf("GetMany returned %d of %d keys and %v", len(got), len(keys), err)
			}
		})
	}
	stall := db.stallNext(t)
	many(a, keys[:700])
	receive(t, stall.reached)
	many(a, keys[600:900])
	many(b, keys[500:])
	single := goGet(t.Context(), b, "0")
	testserver.Eventually(t, "the keys that the first call lacks", func() bool { return db.loads("899")+db.loads("1199") == 2 })
	stall.release()
	callers.Wait()
	must(t, receive(t, single).err)
	for _, key := range keys {
		wantEqual(t, "loads of "+key, db.loads(key), 1)
	}
}

func TestWithoutLoadManyABatchLoadsInParallelAndReportsEachFailure(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 16}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(_ context.Context, key int) (int, error) {
			time.Sleep(time.Second)
			return key, map[int]error{3: errSource, 5: errSource, 7: larder.ErrNotFound}[key]
		}, larder.Options[int, int]{LoadTimeout: 2 * time.Second})
		began := time.Now()
		got, err := cache.GetMany(t.Context(), []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
		wantEqual(t, "the time for 16 keys, four at once", time.Since(began), 4*time.Second)
		wantEqual(t, "values", len(got), 13)
		wantIs(t, err, errSource)
		batch, _ := errors.AsType[*larder.BatchError[int]](err)
		wantEqual(t, "the failed keys", fmt.Sprint(slices.Sorted(maps.Keys(batch.Errors))), "[3 5]")
	})
}

func TestErrNotFoundFromLoadManyIsAnErrorAndNotAnAnswer(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", nil, options{NotFoundTTL: time.Hour, LoadMany: func(context.Context, []string) (map[string]int, error) {
			return nil, larder.ErrNotFound
		}})
		wantError(t, errorOf(cache.Get(t.Context(), "k")), "must leave out")
		wantIs(t, errorOf(cache.Peek(t.Context(), "k")), larder.ErrNotCached)
	})
}

func TestABatchThatReadTooMuchIsAnsweredButNotStored(t *testing.T) {
	inProcess(t, larder.Config{Logger: new(logBook).logger()}, func(t *testing.T, client *larder.Client) {
		keys, rows := numbered(1000)
		db := newSource(rows)
		inner := db.cache(t, client, options{LoadMany: new(batches).over(db)})
		outer := newCache(t, client, "outer", nil, options{LoadMany: inner.GetMany})
		got, err := outer.GetMany(t.Context(), keys)
		wantEqual(t, "the answer", outcome[int]{len(got), err}, outcome[int]{value: 1000})
		wantIs(t, errorOf(outer.Peek(t.Context(), "1")), larder.ErrNotCached)
		wantEqual(t, "Unstorable", outer.Stats().Unstorable, 1)
	})
}

func TestRefreshesThatFallDueTogetherShareALoadManyCall(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db, calls := newSource(map[string]int{"a": 1, "b": 1, "c": 1}), new(batches)
		cache := db.cache(t, client, options{TTL: time.Minute, Stale: time.Hour, LoadMany: calls.over(db)})
		for _, wait := range []time.Duration{2 * time.Minute, time.Second} {
			for key := range db.rows {
				wantGet(t, cache, key, 1)
			}
			pass(wait)
		}
		wantEqual(t, "calls of LoadMany", calls.String(), "[[a b c]]")
	})
}

func TestWarmLoadsEveryKeyWithBoundedConcurrencyAndReportsProgress(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		keys, rows := numbered(1050)
		db, calls := newSource(rows), atomic.Int64{}
		load := new(batches).over(db)
		cache := db.cache(t, client, options{LoadMany: func(ctx context.Context, keys []string) (map[string]int, error) {
			calls.Add(1)
			if time.Sleep(time.Second); slices.Contains(keys, "1049") {
				return nil, errSource
			}
			return load(ctx, keys)
		}})
		var last larder.WarmProgress
		began := time.Now()
		err := cache.Warm(t.Context(), slices.Values(keys), larder.WarmOptions{Concurrency: 3, Progress: func(p larder.WarmProgress) { last = p }})
		wantIs(t, err, errSource)
		wantEqual(t, "progress", last, larder.WarmProgress{Done: 1050, Failed: 50})
		wantEqual(t, "calls", calls.Load(), 11)
		wantEqual(t, "the time for 11 calls, three at once", time.Since(began), 4*time.Second)
		wantFrom(t, cache, "999", 999, larder.FromLocal)
	})
}

func TestWarmStopsWhenItsContextEnds(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(context.Context, int) (int, error) { time.Sleep(time.Second); return 0, nil }, larder.Options[int, int]{})
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		endless := func(yield func(int) bool) {
			for key := 0; yield(key); key++ {
				synctest.Wait()
			}
		}
		wantIs(t, cache.Warm(ctx, endless, larder.WarmOptions{}), context.DeadlineExceeded)
	})
}

func TestNestedLoadersOfALargeBatchDoNotTimeOutInTheQueue(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 4}, func(t *testing.T, client *larder.Client) {
		keys, rows := numbered(200)
		inner := newSource(rows).cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			time.Sleep(100 * time.Millisecond)
			return inner.Get(ctx, key)
		}, options{LoadTimeout: time.Second})
		must(t, errorOf(outer.GetMany(t.Context(), keys)))
	})
}

func TestASingleReadDoesNotWaitForABatchAndAnAbandonedBatchStopsLoading(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 4}, func(t *testing.T, client *larder.Client) {
		keys, _ := numbered(100)
		cache := newCache(t, client, "item", func(context.Context, string) (int, error) { time.Sleep(time.Second); return 1, nil }, options{})
		ctx, cancel := context.WithCancel(t.Context())
		abandoned, patient := make(chan error), make(chan error)
		go func() { abandoned <- errorOf(cache.GetMany(ctx, keys)) }()
		synctest.Wait()
		go func() { patient <- errorOf(cache.GetMany(t.Context(), keys[50:53])) }()

		began := time.Now()
		wantGet(t, cache, "70", 1)
		wantEqual(t, "the wait", time.Since(began), time.Second)
		cancel()
		wantIs(t, <-abandoned, context.Canceled)
		must(t, <-patient)
		if pass(time.Hour); cache.Stats().Loads > 6 {
			t.Errorf("%d loads ran", cache.Stats().Loads)
		}
	})
}
