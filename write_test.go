package larder_test

import (
	"context"
	"errors"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// eachPair runs a test on two caches over one source: in one process without
// Redis, in two processes, and in two releases that do not share entries.
func eachPair(t *testing.T, test func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func())) {
	t.Run("in process", func(t *testing.T) {
		db := newSource(map[string]int{"k": 0})
		cache := db.cache(t, open(t, "", calm), tagged)
		test(t, db, cache, cache, func() {})
	})
	for name, version := range map[string]string{"two processes": "", "two releases": "next"} {
		t.Run(name, func(t *testing.T) {
			server, db, opts := testserver.StartRedis(t), newSource(map[string]int{"k": 0}), tagged
			one, two := open(t, server.URL(), calm), open(t, server.URL(), calm)
			opts.Version = version
			test(t, db, db.cache(t, one, tagged), db.cache(t, two, opts), func() {
				must(t, errors.Join(one.Sync(t.Context()), two.Sync(t.Context())))
			})
		})
	}
}

// writeValue writes the key "k". It reads it first, since Write caches only in place of an entry.
func writeValue(t *testing.T, db *source, cache *larder.Cache[string, int], value int, before, after func()) {
	t.Helper()
	must(t, errorOf(cache.Get(t.Context(), "k")))
	writeUnread(t, db, cache, value, before, after)
}

func writeUnread(t *testing.T, db *source, cache *larder.Cache[string, int], value int, before, after func()) {
	t.Helper()
	got, err := cache.Write(t.Context(), "k", func(context.Context) (int, error) {
		before()
		db.set("k", value)
		after()
		return value, nil
	})
	wantEqual(t, "Write", outcome[int]{got, err}, outcome[int]{value: value})
}

func nothing() {}

func TestWriteCachesItsValueWithItsTags(t *testing.T) {
	eachPair(t, func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func()) {
		wantGet(t, a, "k", 0)
		wantGet(t, b, "k", 0)
		before := db.loads("k")
		writeValue(t, db, a, 1, nothing, nothing)
		wantGet(t, a, "k", 1)
		wantEqual(t, "loads", db.loads("k"), before)
		sync()
		wantGet(t, b, "k", 1)
	})
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	client := open(t, server.URL(), calm)
	cache := db.cache(t, client, tagged)
	writeValue(t, db, cache, 1, nothing, nothing)
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	wantFrom(t, cache, "k", 1, larder.FromLoader)
}

func TestWritersThatOverlapNeverLeaveTheOlderValue(t *testing.T) {
	t.Run("the first to commit ends last", func(t *testing.T) {
		eachPair(t, func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func()) {
			writeValue(t, db, a, 1, nothing, func() { writeValue(t, db, b, 2, nothing, nothing) })
			sync()
			wantGet(t, a, "k", 2)
			wantGet(t, b, "k", 2)
		})
	})
	t.Run("the first to begin commits last", func(t *testing.T) {
		eachPair(t, func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func()) {
			writeValue(t, db, a, 2, func() { writeValue(t, db, b, 1, nothing, nothing) }, nothing)
			sync()
			wantGet(t, a, "k", 2)
			wantGet(t, b, "k", 2)
		})
	})
}

func TestAWriteBeatsALoadThatReadTheOldRow(t *testing.T) {
	eachPair(t, func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func()) {
		stall := db.stallNext(t)
		read := goGet(t.Context(), b, "k")
		receive(t, stall.reached)
		writeUnread(t, db, a, 1, nothing, nothing)
		stall.release()
		must(t, receive(t, read).err)
		sync()
		wantGet(t, a, "k", 1)
		wantGet(t, b, "k", 1)
	})
}

func TestAWriteThatCachesBeatsALoadThatReadTheOldRow(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	one, two := open(t, server.URL(), calm), open(t, server.URL(), calm)
	a, b := db.cache(t, one, options{}), db.cache(t, two, options{})
	wantGet(t, a, "k", 0)
	must(t, server.Client().Del(t.Context(), "larder:item:k").Err()) // evicted, so only the writer has it
	stall := db.stallNext(t)
	read := goGet(t.Context(), b, "k")
	receive(t, stall.reached)
	writeValue(t, db, a, 1, nothing, nothing)
	stall.release()
	must(t, receive(t, read).err)
	must(t, two.Sync(t.Context()))
	wantFrom(t, a, "k", 1, larder.FromRedis)
	wantFrom(t, b, "k", 1, larder.FromRedis)
}

func TestAReadDuringACommitNeitherWaitsForItNorOutlastsIt(t *testing.T) {
	eachPair(t, func(t *testing.T, db *source, a, b *larder.Cache[string, int], sync func()) {
		writeValue(t, db, a, 1, func() { wantGet(t, b, "k", 0) }, nothing)
		sync()
		wantGet(t, b, "k", 1)
	})
}

func TestAnInvalidationDuringACommitBeatsItsValue(t *testing.T) {
	for _, ref := range everyRef {
		for _, url := range []string{"", testserver.StartRedis(t).URL()} {
			client, db := open(t, url, calm), newSource(map[string]int{"k": 0})
			cache := db.cache(t, client, tagged)
			writeValue(t, db, cache, 1, nothing, func() {
				db.set("k", 2)
				must(t, client.Invalidate(t.Context(), parse(t, ref)))
			})
			wantGet(t, cache, "k", 2)
		}
	}
}

func TestACommitThatFailsOrPanicsStillInvalidates(t *testing.T) {
	eachPair(t, func(t *testing.T, db *source, a, _ *larder.Cache[string, int], _ func()) {
		wantGet(t, a, "k", 0)
		_, err := a.Write(t.Context(), "k", func(context.Context) (int, error) { db.set("k", 1); return 9, errSource })
		wantEqual(t, "the error", err, errSource)
		wantFrom(t, a, "k", 1, larder.FromLoader)

		func() {
			defer func() { wantEqual[any](t, "the panic", recover(), "boom") }()
			writeValue(t, db, a, 2, nothing, func() { panic("boom") })
		}()
		wantFrom(t, a, "k", 2, larder.FromLoader)
	})
}

func TestWriteCommitsWhileRedisIsGone(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	cache := db.cache(t, open(t, server.URL(), calm), options{})
	wantGet(t, cache, "k", 0)
	server.Kill()
	value, err := cache.Write(t.Context(), "k", func(context.Context) (int, error) { db.set("k", 1); return 1, nil })
	wantIs(t, err, larder.ErrPending)
	wantEqual(t, "the value", value, 1)
	wantGet(t, cache, "k", 1)
}

func TestWriteOnlyInvalidatesOnceItHasSeenThatTheLoaderAddsDependencies(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	build := func() *larder.Cache[string, int] {
		client := open(t, server.URL(), calm)
		return newCache(t, client, "outer", db.cache(t, client, options{}).Get, options{})
	}
	loader, reader := build(), build()
	wantFrom(t, loader, "k", 0, larder.FromLoader)
	wantFrom(t, reader, "k", 0, larder.FromRedis)
	for _, outer := range []*larder.Cache[string, int]{loader, reader} {
		writeValue(t, db, outer, 1, nothing, nothing)
		wantIs(t, errorOf(outer.Peek(t.Context(), "k")), larder.ErrNotCached)
	}
}

func TestAWriteAcrossTwoEpochsStoresNothingAndLeavesNoLease(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	client := open(t, server.URL(), calm)
	writeValue(t, db, db.cache(t, client, options{}), 1, nothing, func() { must(t, server.Client().Del(t.Context(), metaKey).Err()) })
	must(t, client.Close(t.Context()))
	wantEqual(t, "keys in Redis", server.Client().Exists(t.Context(), "larder:item:k").Val(), 0)
}

func TestAWrittenEntryIsNotTrustedWhereADeleteWasLostDuringItsCommit(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 0})
	cache, other := db.cache(t, open(t, server.URL(), calm), options{}), larder.NodeOf(open(t, server.URL(), calm))
	writeValue(t, db, cache, 1, nothing, func() {
		db.set("k", 2) // by a writer that could not reach the key's shard, and so left the lease
		must(t, errorOf(other.Store().Publish(t.Context(), []string{store.LossRef(store.SlotSet{{Last: store.SlotCount - 1}})}, nil, 0)))
	})
	wantGet(t, cache, "k", 2)
}

func TestWriteDoesNotGuessFromOtherKeys(t *testing.T) {
	for _, url := range []string{"", testserver.StartRedis(t).URL()} {
		client, db := open(t, url, calm), newSource(map[string]int{"k": 1})
		inner := db.cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			if key == "plain" {
				return 0, nil
			}
			return inner.Get(ctx, key)
		}, options{})
		wantGet(t, outer, "plain", 0)
		writeUnread(t, db, outer, 1, nothing, nothing)
		db.set("k", 2)
		must(t, inner.Invalidate(t.Context(), "k"))
		wantGet(t, outer, "k", 2)
	}
}

func TestAValueThatACommitBuiltFromACacheIsNotKept(t *testing.T) {
	client, db := open(t, "", calm), newSource(map[string]int{"k": 1})
	inner, linked := db.cache(t, client, options{}), false
	load := func(ctx context.Context) (int, error) {
		if linked {
			return inner.Get(ctx, "k")
		}
		return 0, nil
	}
	outer := newCache(t, client, "outer", func(ctx context.Context, _ string) (int, error) { return load(ctx) }, options{})
	wantGet(t, outer, "k", 0)
	must(t, errorOf(outer.Write(t.Context(), "k", func(ctx context.Context) (int, error) {
		linked = true
		return load(ctx)
	})))
	db.set("k", 2)
	must(t, inner.Invalidate(t.Context(), "k"))
	wantGet(t, outer, "k", 2)
}
