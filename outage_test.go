package larder_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	logKey  = "larder:{larder}:log"
	metaKey = "larder:{larder}:meta"
)

// brisk is the Config of a client that soon gives up on Redis.
var brisk = larder.Config{MaxLag: 300 * time.Millisecond, Timeout: 250 * time.Millisecond}

// awaitSharing waits until what a loads reaches b through Redis.
func awaitSharing(t *testing.T, db *source, a, b *larder.Cache[string, int]) {
	t.Helper()
	testserver.Eventually(t, "hits in Redis", func() bool {
		key := fmt.Sprint("probe", time.Now().UnixNano())
		db.set(key, 7)
		wantGet(t, a, key, 7)
		_, info, _ := b.GetInfo(t.Context(), key)
		return info.Source == larder.FromRedis
	})
}

func TestASilentlyCutClientStopsServingAtMaxLag(t *testing.T) {
	for _, tier := range []larder.Tier{larder.Both, larder.LocalOnly} {
		server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
		proxy := testserver.StartProxy(t, server.Addr())
		cache := db.cache(t, open(t, proxy.URL(), brisk), options{Tier: tier})
		writer := open(t, server.URL(), calm)
		wantGet(t, cache, "k", 1)
		proxy.Silence()
		db.set("k", 2)
		must(t, writer.Invalidate(t.Context(), cache.Ref("k")))
		time.Sleep(brisk.MaxLag) // the promise is about this very duration
		wantGet(t, cache, "k", 2)
	}
}

func TestReadsSurviveEveryKindOfOutageAndHitsResume(t *testing.T) {
	del := func(keys ...string) func(*testserver.Redis) {
		return func(r *testserver.Redis) { r.Client().Del(context.Background(), keys...) }
	}
	overwrite := func(key string) func(*testserver.Redis) {
		return func(r *testserver.Redis) { r.Client().Set(context.Background(), key, "another program's", 0) }
	}
	for name, fault := range map[string]struct{ start, end func(*testserver.Redis) }{
		"frozen":           {(*testserver.Redis).Freeze, (*testserver.Redis).Thaw},
		"killed":           {(*testserver.Redis).Kill, (*testserver.Redis).Restart},
		"restarted":        {start: (*testserver.Redis).Restart},
		"flushed":          {start: func(r *testserver.Redis) { r.Client().FlushAll(context.Background()) }},
		"scripts flushed":  {start: func(r *testserver.Redis) { r.Client().ScriptFlush(context.Background()) }},
		"log evicted":      {start: del(logKey)},
		"meta evicted":     {start: del(metaKey)},
		"log overwritten":  {start: overwrite(logKey)},
		"meta overwritten": {start: overwrite(metaKey)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1, "cold": 5})
			writer := open(t, server.URL(), brisk)
			a, b := db.cache(t, writer, tagged), db.cache(t, open(t, server.URL(), brisk), tagged)
			wantGet(t, a, "k", 1)
			wantGet(t, b, "k", 1)

			fault.start(server)
			wantGet(t, b, "cold", 5)
			db.set("k", 2)
			if err := writer.Invalidate(t.Context(), larder.Tag("all")); err != nil {
				wantIs(t, err, larder.ErrPending)
			}
			wantGet(t, a, "k", 2)
			if fault.end != nil {
				time.Sleep(brisk.MaxLag)
				wantGet(t, b, "k", 2)
				fault.end(server)
			}
			testserver.Eventually(t, "the retry", func() bool { return writer.Stats().PendingInvalidations == 0 })
			time.Sleep(brisk.MaxLag)
			wantGet(t, b, "k", 2)
			awaitSharing(t, db, a, b)
		})
	}
}

func TestAClientOpenedWhileRedisIsDownConnectsLaterAndLogsEachChangeOnce(t *testing.T) {
	server, db, book := testserver.StartRedis(t), newSource(map[string]int{"k": 1}), new(logBook)
	server.Kill()
	client := open(t, server.URL(), larder.Config{Logger: book.logger()})
	cache := db.cache(t, client, options{Tier: larder.RedisOnly})
	for range 50 {
		wantFrom(t, cache, "k", 1, larder.FromLoader)
	}
	wantError(t, client.Sync(t.Context()), "refused")
	wantEqual(t, "BreakerOpen", client.Stats().BreakerOpen, true)
	server.Restart()
	awaitSharing(t, db, cache, cache)
	must(t, client.Sync(t.Context()))
	wantEqual(t, "lines about the outage", book.count("unavailable"), 1)
	wantEqual(t, "lines about its end", book.count("Redis is back"), 1)
}

func TestTheBreakerKeepsReadsAwayFromARedisThatDoesNotAnswer(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	proxy := testserver.StartProxy(t, server.Addr())
	// A borrowed client with its defaults ignores deadlines and waits for ever.
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	client, err := larder.NewClient(rdb, larder.Config{MaxLag: time.Hour, Timeout: 250 * time.Millisecond, Logger: new(logBook).logger()})
	must(t, err)
	cache := db.cache(t, client, options{Tier: larder.RedisOnly})
	awaitSharing(t, db, cache, cache)

	proxy.DropReplies()
	before := client.Stats().RedisErrors
	for range 50 {
		wantFrom(t, cache, "k", 1, larder.FromLoader)
		wantEqual(t, "BreakerOpen", client.Stats().BreakerOpen, true)
	}
	if n := client.Stats().RedisErrors - before; n > 10 { // the first read, and probes
		t.Errorf("%d calls went to a Redis that had failed to answer", n)
	}
	proxy.Heal()
	awaitSharing(t, db, cache, cache)
	must(t, client.Close(t.Context()))
	must(t, rdb.Ping(t.Context()).Err()) // still open
}

func TestAFailedInvalidationHoldsInItsProcessAndIsRetried(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	rdb, writer, reader := server.Client(), open(t, server.URL(), calm), open(t, server.URL(), calm)
	a, b := db.cache(t, writer, options{}), db.cache(t, reader, options{})
	wantGet(t, a, "k", 1)
	wantGet(t, b, "k", 1)

	// Reads still work, so only the client itself keeps the old entry from coming back.
	must(t, rdb.Do(t.Context(), "acl", "setuser", "default", "-del", "-xadd").Err())
	db.set("k", 2)
	wantIs(t, a.Invalidate(t.Context(), "k"), larder.ErrPending)
	wantGet(t, a, "k", 2)
	wantEqual(t, "pending", writer.Stats().PendingInvalidations, 1)

	must(t, rdb.Do(t.Context(), "acl", "setuser", "default", "+@all").Err())
	testserver.Eventually(t, "the retry", func() bool { return writer.Stats().PendingInvalidations == 0 })
	must(t, reader.Sync(t.Context()))
	wantGet(t, b, "k", 2)
}

func TestTooManyPendingInvalidationsBecomeAClear(t *testing.T) {
	for _, prefix := range []string{"item:", "#"} {
		server, db := testserver.StartRedis(t), newSource(map[string]int{"0": 1})
		proxy := testserver.StartProxy(t, server.Addr())
		writer, reader := open(t, proxy.URL(), larder.WithCapacities(calm, 0, 10)), open(t, server.URL(), calm)
		cache := db.cache(t, reader, options{Tags: func(key string, _ int) []string { return []string{key} }})
		wantGet(t, cache, "0", 1)
		db.set("0", 2)
		proxy.Cut()
		for i := range 100 {
			wantIs(t, writer.Invalidate(t.Context(), parse(t, fmt.Sprint(prefix, i))), larder.ErrPending)
			if n := writer.Stats().PendingInvalidations; n > 10 {
				t.Fatalf("%d invalidations are queued", n)
			}
		}
		proxy.Heal()
		testserver.Eventually(t, "the retry", func() bool { return writer.Stats().PendingInvalidations == 0 })
		must(t, reader.Sync(t.Context()))
		wantGet(t, cache, "0", 2)
	}
}

func TestCloseReportsInvalidationsThatNeverReachedRedis(t *testing.T) {
	server := testserver.StartRedis(t)
	client := open(t, server.URL(), calm)
	server.Kill()
	wantIs(t, client.Invalidate(t.Context(), larder.Tag("all")), larder.ErrPending)
	wantError(t, client.Close(t.Context()), "never reached Redis")
}

func TestAFullRedisStillServesAndInvalidates(t *testing.T) {
	server, db := testserver.StartRedis(t, "--maxmemory-policy", "noeviction"), newSource(map[string]int{"k": 1, "warm": 3, "cold": 4})
	writer, reader := open(t, server.URL(), calm), open(t, server.URL(), calm)
	a, b := db.cache(t, writer, options{}), db.cache(t, reader, options{})
	wantGet(t, a, "warm", 3)
	wantGet(t, b, "k", 1)
	must(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())

	wantFrom(t, b, "warm", 3, larder.FromRedis)
	wantFrom(t, b, "cold", 4, larder.FromLoader)
	db.set("k", 2)
	must(t, a.Invalidate(t.Context(), "k"))
	must(t, reader.Sync(t.Context()))
	wantGet(t, b, "k", 2)
	wantEqual(t, "BreakerOpen", reader.Stats().BreakerOpen, false)
}

func TestARestartFromAnOldSnapshotBringsNothingBack(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	writer := open(t, server.URL(), calm)
	cache := db.cache(t, writer, options{})
	wantGet(t, cache, "k", 1)
	must(t, server.Client().Save(t.Context()).Err())
	db.set("k", 2)
	must(t, cache.Invalidate(t.Context(), "k"))
	must(t, writer.Close(t.Context())) // no process is left that saw the record
	server.Restart()
	wantEqual(t, "keys in Redis", server.Client().Exists(t.Context(), "larder:item:k").Val(), 1)
	wantGet(t, db.cache(t, open(t, server.URL(), calm), options{}), "k", 2)
}

func TestALogThatLostRecordsEndsTheEpoch(t *testing.T) {
	for _, continued := range []bool{false, true} {
		server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
		witness, _ := openLagging(t, server, calm)
		cache, rdb := db.cache(t, witness, options{}), server.Client()
		wantGet(t, cache, "k", 1)
		snapshot := map[string]string{}
		for _, key := range []string{logKey, metaKey, "larder:item:k"} {
			snapshot[key] = rdb.Dump(t.Context(), key).Val()
		}
		db.set("k", 2)
		must(t, cache.Invalidate(t.Context(), "k"))
		for key, dump := range snapshot {
			must(t, rdb.RestoreReplace(t.Context(), key, 0, dump).Err())
		}
		newcomer := open(t, server.URL(), calm)
		if continued {
			must(t, newcomer.Invalidate(t.Context(), larder.Tag("unrelated")))
		}
		must(t, witness.Sync(t.Context()))
		must(t, newcomer.Sync(t.Context()))
		wantGet(t, db.cache(t, newcomer, options{}), "k", 2)
	}
}

func TestAProcessThatMissedPartOfTheLogTrustsOnlyWhatItCanCheck(t *testing.T) {
	for _, ref := range everyRef {
		server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
		reader, _ := openLagging(t, server, calm)
		writer, opts := open(t, server.URL(), calm), options{}
		if strings.HasPrefix(ref, "#") {
			opts = tagged
		}
		cache, bystander := db.cache(t, reader, opts), newCache(t, reader, "other", db.load, options{})
		wantGet(t, cache, "k", 1)
		wantGet(t, bystander, "k", 1)
		db.set("k", 2)
		must(t, writer.Invalidate(t.Context(), parse(t, ref)))
		must(t, writer.Invalidate(t.Context(), larder.Tag("unrelated")))
		must(t, server.Client().XTrimMaxLen(t.Context(), logKey, 1).Err())

		wantIs(t, errorOf(db.cache(t, open(t, server.URL(), calm), opts).Peek(t.Context(), "k")), larder.ErrNotCached)
		must(t, reader.Sync(t.Context()))
		wantGet(t, cache, "k", 2)
		wantFrom(t, bystander, "k", 1, larder.FromRedis)
		wantEqual(t, "resets", reader.Stats().Resets, 1)
	}
}

func TestAPausedProcessSyncsOnceInsteadOfReloading(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1, "changed": 1})
	client, _ := openLagging(t, server, calm)
	cache := db.cache(t, client, options{TTL: 24 * time.Hour})
	wantGet(t, cache, "k", 1)
	wantGet(t, cache, "changed", 1)
	db.set("changed", 2)
	must(t, open(t, server.URL(), calm).Invalidate(t.Context(), cache.Ref("changed")))
	larder.NodeOf(client).State.Clock.Advance(2 * calm.MaxLag)
	wantGet(t, cache, "changed", 2)
	wantGet(t, cache, "k", 1)
	wantEqual(t, "loads", db.loads("k"), 1)
}

func TestAHostWhoseClockIsOffSharesEntriesAndDeadlines(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"a": 1, "b": 2})
	ahead := open(t, server.URL(), calm)
	larder.NodeOf(ahead).State.Clock.Advance(time.Hour)
	must(t, ahead.Sync(t.Context()))
	opts := options{TTL: 10 * time.Minute}
	a, b := db.cache(t, open(t, server.URL(), calm), opts), db.cache(t, ahead, opts)
	wantGet(t, a, "a", 1)
	wantGet(t, b, "b", 2)
	for key, cache := range map[string]*larder.Cache[string, int]{"a": b, "b": a} {
		if _, info, err := cache.GetInfo(t.Context(), key); err != nil || info.Source != larder.FromRedis || info.Age > time.Minute {
			t.Errorf("GetInfo(%s) = %+v, %v", key, info, err)
		}
	}
}

func TestQueuedLoadsDoNotEachTryARedisThatHasFailed(t *testing.T) {
	keys, rows := numbered(20)
	server, db := testserver.StartRedis(t), newSource(rows)
	proxy := testserver.StartProxy(t, server.Addr())
	client := open(t, proxy.URL(), larder.Config{MaxLag: time.Hour, Timeout: time.Second, MaxLoads: 4})
	cache, stall, done := db.cache(t, client, options{}), db.stallNext(t), make(chan error, 1)
	go func() { done <- errorOf(cache.GetMany(t.Context(), keys)) }()
	receive(t, stall.reached)
	proxy.DropReplies()
	wantError(t, client.Sync(t.Context()))
	lease := proxy.Hold(testserver.Contains("larder:item:"))
	stall.release()
	must(t, receive(t, done))
	select {
	case <-lease.Reached():
		t.Error("a queued load went to Redis")
	default:
	}
	if n := client.Stats().RedisErrors; n > 10 {
		t.Errorf("%d calls failed", n)
	}
}

func TestAnInvalidationOnAPrimaryWithASlowClockStillHoldsInItsProcess(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	client, _ := openLagging(t, server, calm)
	cache, rdb := db.cache(t, client, tagged), server.Client()
	head := rdb.HGet(t.Context(), metaKey, "head").Val()
	// The old primary's clock is far ahead, and the new one lacks its last record.
	must(t, rdb.XAdd(t.Context(), &redis.XAddArgs{Stream: logKey, ID: "3000000000000000-0", Values: []string{
		"v", "1", "e", rdb.HGet(t.Context(), metaKey, "epoch").Val(), "p", head, "s", "", "r", "\x00",
	}}).Err())
	must(t, rdb.HSet(t.Context(), metaKey, "head", "3000000000000000").Err())
	must(t, client.Sync(t.Context()))
	wantGet(t, cache, "k", 1)
	must(t, rdb.Del(t.Context(), logKey).Err())
	must(t, rdb.HSet(t.Context(), metaKey, "head", head).Err())

	db.set("k", 2)
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	wantGet(t, cache, "k", 2)
}

func TestWithoutINFOABrokenConnectionIsTakenForAFailover(t *testing.T) {
	t.Parallel()
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	must(t, server.Client().Do(t.Context(), "acl", "setuser", "default", "-info").Err())
	proxy := testserver.StartProxy(t, server.Addr())
	client := open(t, proxy.URL(), calm)
	cache := db.cache(t, client, options{Tier: larder.RedisOnly})
	wantGet(t, cache, "k", 1)
	must(t, client.Sync(t.Context()))
	wantFrom(t, cache, "k", 1, larder.FromRedis)

	// To this process, it is as if the old primary had taken an invalidation with it.
	proxy.Cut()
	db.set("k", 2)
	testserver.Eventually(t, "the outage", func() bool { return client.Sync(t.Context()) != nil })
	proxy.Heal()
	testserver.Eventually(t, "its end", func() bool { return client.Sync(t.Context()) == nil })
	wantGet(t, cache, "k", 2)
	wantFrom(t, cache, "k", 2, larder.FromRedis)
}
