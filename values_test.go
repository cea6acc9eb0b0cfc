package larder_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// throughTiers returns value as the loader's caller, a local hit and a hit in
// Redis see it, having checked that they are the same.
func throughTiers[V any](t *testing.T, server *testserver.Redis, cfg larder.Config, value V, opts larder.Options[int, V]) V {
	t.Helper()
	cfg.Namespace = uuid.NewString()
	load := func(context.Context, int) (V, error) { return value, nil }
	a, b := newCache(t, open(t, server.URL(), cfg), "item", load, opts), newCache(t, open(t, server.URL(), cfg), "item", load, opts)
	loaded, err := a.Get(t.Context(), 1)
	must(t, err)
	for cache, source := range map[*larder.Cache[int, V]]larder.Source{a: larder.FromLocal, b: larder.FromRedis} {
		if got, info, err := cache.GetInfo(t.Context(), 1); err != nil || info.Source != source || !reflect.DeepEqual(got, loaded) {
			t.Fatalf("got %#v from %s and %v; want %#v from %s", got, info.Source, err, loaded, source)
		}
	}
	return loaded
}

func TestEmptyValuesAreCachedLikeAnyOther(t *testing.T) {
	server := testserver.StartRedis(t)
	wantEqual(t, "0", throughTiers(t, server, calm, 0, larder.Options[int, int]{}), 0)
	wantEqual(t, `""`, throughTiers(t, server, calm, "", larder.Options[int, string]{}), "")
	wantEqual(t, "nil", throughTiers(t, server, calm, nil, larder.Options[int, *int]{}), nil)
	wantEqual(t, "an empty slice is nil", throughTiers(t, server, calm, []int{}, larder.Options[int, []int]{}) == nil, false)
}

func TestAValueThatCannotBeStoredIsReturnedCountedAndLogged(t *testing.T) {
	server, book, cfg := testserver.StartRedis(t), new(logBook), calm
	cfg.Logger = book.logger()
	values := map[string]any{"NaN": math.Inf(1), "huge": strings.Repeat("x", 8<<20)}
	cache := newCache(t, open(t, server.URL(), cfg), "item", func(_ context.Context, key string) (any, error) { return values[key], nil }, larder.Options[string, any]{MaxBytes: 1 << 30})
	for key, value := range values { // MaxBytes cannot count what has no encoding
		wantFrom(t, cache, key, value, larder.FromLoader)
		wantIs(t, errorOf(cache.Peek(t.Context(), key)), larder.ErrNotCached)
		wantEqual(t, "keys in Redis", server.Client().Exists(t.Context(), "larder:item:"+key).Val(), 0)
	}
	wantEqual(t, "Unstorable", cache.Stats().Unstorable, 2)
	wantEqual(t, "log lines", book.count("cannot be cached"), 1)
}

func TestCloneGivesEachCallerItsOwnValue(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(context.Context, int) ([]int, error) { return []int{1}, nil },
			larder.Options[int, []int]{Clone: slices.Clone[[]int]})
		for range 3 {
			got, err := cache.Get(t.Context(), 1)
			wantEqual(t, "the element", outcome[int]{got[0], err}, outcome[int]{value: 1})
			got[0]++
		}
	})
}

func TestAnotherCodecKeepsWhatJSONCannot(t *testing.T) {
	codec := larder.Codec{
		Name: "gob",
		Marshal: func(v any) ([]byte, error) {
			var b bytes.Buffer
			err := gob.NewEncoder(&b).Encode(v)
			return b.Bytes(), err
		},
		Unmarshal: func(data []byte, v any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(v) },
	}
	wantEqual(t, "the value", throughTiers(t, testserver.StartRedis(t), calm, math.Inf(1), larder.Options[int, float64]{Codec: codec}), math.Inf(1))
}

// onlyField returns the name and value of an entry's one field.
func onlyField(t *testing.T, server *testserver.Redis, key string) (name, value string) {
	t.Helper()
	fields := server.Client().HGetAll(t.Context(), key).Val()
	wantEqual(t, "fields of "+key, len(fields), 1)
	name = slices.Collect(maps.Keys(fields))[0]
	return name, fields[name]
}

func TestGarbageInRedisIsAMissThatRepairsTheEntry(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	cache, rdb, ctx := db.cache(t, open(t, server.URL(), calm), options{Tier: larder.RedisOnly}), server.Client(), t.Context()
	wantGet(t, cache, "k", 1)
	field, good := onlyField(t, server, "larder:item:k")
	for name, spoil := range map[string]func(key string) error{
		"another type":   func(key string) error { return rdb.Set(ctx, key, "1", 0).Err() },
		"garbage":        func(key string) error { return rdb.HSet(ctx, key, field, "garbage").Err() },
		"empty":          func(key string) error { return rdb.HSet(ctx, key, field, "").Err() },
		"a later format": func(key string) error { return rdb.HSet(ctx, key, field, "\x09"+good[1:]).Err() },
		"a bad payload":  func(key string) error { return rdb.HSet(ctx, key, field, good+"}").Err() },
		"a bad lease":    func(key string) error { rdb.Del(ctx, key); return rdb.HSet(ctx, key, "l"+field[1:], "garbage").Err() },
	} {
		t.Log(name)
		must(t, spoil("larder:item:k"))
		wantFrom(t, cache, "k", 1, larder.FromLoader)
		wantFrom(t, cache, "k", 1, larder.FromRedis)
		if ttl := rdb.TTL(ctx, "larder:item:k").Val(); ttl <= 0 || ttl > 6*time.Minute {
			t.Errorf("the TTL in Redis is %v", ttl)
		}
	}
	wantEqual(t, "Unreadable", cache.Stats().Unreadable, 3)
}

func TestTwoReleasesKeepTheirOwnShapesAndInvalidateEachOther(t *testing.T) {
	type (
		before struct{ Price int }
		after  struct{ Price, Stock int }
	)
	server, price := testserver.StartRedis(t), 1
	old := newCache(t, open(t, server.URL(), calm), "item", func(context.Context, int) (before, error) { return before{price}, nil },
		larder.Options[int, before]{Tier: larder.RedisOnly})
	next := newCache(t, open(t, server.URL(), calm), "item", func(context.Context, int) (after, error) { return after{price, 9}, nil },
		larder.Options[int, after]{Tier: larder.RedisOnly})
	for _, invalidate := range []func(context.Context, ...int) error{old.Invalidate, next.Invalidate, old.Invalidate} {
		for _, source := range []larder.Source{larder.FromLoader, larder.FromRedis} {
			wantFrom(t, old, 1, before{price}, source)
			wantFrom(t, next, 1, after{price, 9}, source)
		}
		price++
		must(t, invalidate(t.Context(), 1))
	}
}

func TestAwkwardKeysAreDistinctAndInvalidatedAlone(t *testing.T) {
	type key struct{ A, B string }
	keys := []key{{"a:b", "c"}, {"a", "b:c"}, {"a%3Ab", "c"}, {}, {"\xff", ""}, {"\xfe", ""}, {"{x}", ""}, {"%7Bx%7D", ""}, {"*", ""}, {"#", "\x00\n"}}
	server := testserver.StartRedis(t)
	cache := newCache(t, open(t, server.URL(), calm), "item", func(_ context.Context, k key) (int, error) { return slices.Index(keys, k), nil },
		larder.Options[key, int]{Tier: larder.RedisOnly})
	must(t, errorOf(cache.GetMany(t.Context(), keys)))
	for _, name := range server.Client().Keys(t.Context(), "larder:item:*").Val() {
		wantEqual(t, "a hash tag in "+name, strings.Contains(name, "{"), false)
	}
	for _, invalidated := range keys {
		wantEqual(t, "the Ref after ParseRef", parse(t, cache.Ref(invalidated).String()), cache.Ref(invalidated))
		must(t, cache.Invalidate(t.Context(), invalidated))
		for i, k := range keys {
			wantFrom(t, cache, k, i, map[bool]larder.Source{true: larder.FromLoader, false: larder.FromRedis}[k == invalidated])
		}
	}
}

func TestTheLocalTierIsBoundedByEntriesOrBytes(t *testing.T) {
	for _, opts := range []larder.Options[int, string]{{MaxEntries: 100}, {MaxBytes: 130_000}, {MaxBytes: 130_000, Tier: larder.LocalOnly}} {
		cache := newCache(t, open(t, "", calm), "item", func(context.Context, int) (string, error) { return strings.Repeat("x", 1000), nil }, opts)
		for key := range 1000 {
			must(t, errorOf(cache.Get(t.Context(), key)))
		}
		testserver.Eventually(t, fmt.Sprintf("evictions with %+v", opts), func() bool {
			s := cache.Stats()
			return s.Entries > 50 && s.Entries <= 100 && s.Bytes <= opts.MaxBytes && s.Evictions >= 900
		})
	}
}

func TestALocalHitMakesNoAllocation(t *testing.T) {
	type key struct {
		Tenant string
		ID     int
	}
	load := func(context.Context, key) ([]int, error) { return []int{1}, nil }
	for name, opts := range map[string]larder.Options[key, []int]{
		"plain": {}, "CommitLag": {CommitLag: time.Hour}, "tags": {Tags: func(key, []int) []string { return []string{"a", "b"} }},
	} {
		client, ctx := open(t, "", calm), t.Context()
		cache := newCache(t, client, "item", load, opts)
		must(t, errorOf(cache.Get(ctx, key{"t", 1})))
		wantEqual(t, "allocations, "+name, testing.AllocsPerRun(1000, func() { _, _ = cache.Get(ctx, key{"t", 1}) }), 0)
		wantEqual(t, "local hits", cache.Stats().LocalHits, 1001)
	}
}
