package larder_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestARefreshRunsUnderItsOwnRequestsValues(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", nil, options{
			TTL: time.Minute, Stale: time.Hour, NotFoundTTL: time.Hour,
			LoadMany: func(ctx context.Context, _ []string) (map[string]int, error) {
				return map[string]int{ctx.Value(visitor{}).(string): 1}, nil // as row security would
			},
		})
		for range 3 {
			for _, tenant := range []string{"a", "b"} {
				wantEqual(t, tenant, <-goGet(context.WithValue(t.Context(), visitor{}, tenant), cache, tenant), outcome[int]{value: 1})
			}
			pass(2 * time.Minute)
		}
	})
}

func TestCountingARequestInsideALoaderKeepsItsDependencies(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db, reads := newSource(map[string]int{"k": 1}), new(scope.Tally)
		inner := db.cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			return inner.Get(scope.With(ctx, func(c *scope.Context) { c.Tally = reads }), key)
		}, options{})
		wantGet(t, outer, "k", 1)
		db.set("k", 2)
		must(t, inner.Invalidate(t.Context(), "k"))
		wantGet(t, outer, "k", 2)
		wantEqual(t, "misses", reads.Misses.Load(), 2)
	})
}

func TestATagThatAReleaseAddsCoversTheEntriesOfTheOneBefore(t *testing.T) {
	for _, readFirst := range []bool{false, true} {
		server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
		wantGet(t, db.cache(t, open(t, server.URL(), calm), options{}), "k", 1)
		client := open(t, server.URL(), calm)
		cache := db.cache(t, client, tagged)
		if readFirst {
			wantFrom(t, cache, "k", 1, larder.FromRedis)
		}
		db.set("k", 2)
		must(t, client.Invalidate(t.Context(), larder.Tag("all")))
		wantGet(t, cache, "k", 2)
	}
}

func TestAChangedKeyTypeIsReachedByTheSameRefAndOtherwiseReported(t *testing.T) {
	type localized struct {
		ID     string
		Locale string `larder:"variant"`
	}
	type tenanted struct{ ID, Tenant string }
	server, db, book := testserver.StartRedis(t), newSource(map[string]int{"k": 1}), new(logBook)
	cfg := calm
	cfg.Logger = book.logger()
	one, two, three := open(t, server.URL(), cfg), open(t, server.URL(), cfg), open(t, server.URL(), cfg)
	old := db.cache(t, one, options{})
	next := newCache(t, two, "item", func(ctx context.Context, k localized) (int, error) { return db.load(ctx, k.ID) }, larder.Options[localized, int]{})
	for i, invalidate := range []func() error{
		func() error { return old.Invalidate(t.Context(), "k") },
		func() error { return next.Invalidate(t.Context(), localized{"k", "de"}) },
		func() error { return nil },
	} {
		must(t, one.Sync(t.Context()))
		must(t, two.Sync(t.Context()))
		wantGet(t, old, "k", i+1)
		wantGet(t, next, localized{"k", "en"}, i+1)
		db.set("k", i+2)
		must(t, invalidate())
	}
	wantEqual(t, "warnings", book.count("another number of parts"), 0)
	newCache(t, three, "item", nil, larder.Options[tenanted, int]{})
	must(t, three.Sync(t.Context()))
	wantEqual(t, "warnings", book.count("another number of parts"), 1)
}

func TestANullableKeyIsReachedByItsColumnsTextAndByTheFirstReleases(t *testing.T) {
	for _, text := range []string{"user:ann", "user:ann:true"} {
		server, db, key := testserver.StartRedis(t), newSource(map[string]int{"ann": 1}), sql.NullString{String: "ann", Valid: true}
		client := open(t, server.URL(), calm)
		cache := newCache(t, client, "user", func(ctx context.Context, k sql.NullString) (int, error) { return db.load(ctx, k.String) },
			larder.Options[sql.NullString, int]{})
		wantGet(t, cache, key, 1)
		db.set("ann", 2)
		must(t, client.Invalidate(t.Context(), parse(t, text)))
		wantGet(t, cache, key, 2)
	}
}

func TestALoadManyThatRespellsKeysCachesNoFalseNotFound(t *testing.T) {
	const id = "6BA7B810-9DAD-11D1-80B4-00C04FD430C8"
	book := new(logBook)
	inProcess(t, larder.Config{Logger: book.logger()}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"Ann": 1, id: 2})
		cache := db.cache(t, client, options{NotFoundTTL: time.Hour, LoadMany: func(_ context.Context, keys []string) (map[string]int, error) {
			return map[string]int{strings.ToLower(keys[0]): db.rows[keys[0]]}, nil
		}})
		found, err := cache.GetMany(t.Context(), []string{id})
		must(t, err)
		wantEqual(t, "a UUID in capitals", found[id], 2)
		must(t, client.Invalidate(t.Context(), cache.Ref(strings.ToLower(id))))
		wantFrom(t, cache, id, 2, larder.FromLoader)

		must(t, errorOf(cache.GetMany(t.Context(), []string{"Ann"})))
		wantGet(t, cache, "Ann", 1)
		wantEqual(t, "reports", book.count("not asked for"), 1)
	})
}

func TestWithCloneTheCacheKeepsNoMemoryOfItsCaller(t *testing.T) {
	own := []int{1}
	load := func(context.Context) ([]int, error) { return own, nil }
	cache := newCache(t, open(t, "", calm), "list", nil, larder.Options[string, []int]{Tier: larder.LocalOnly, Clone: slices.Clone[[]int]})
	must(t, errorOf(cache.GetWith(t.Context(), "loaded", load)))
	must(t, errorOf(cache.GetWith(t.Context(), "written", load)))
	must(t, errorOf(cache.Write(t.Context(), "written", load)))
	own[0] = 2
	for _, key := range []string{"loaded", "written"} {
		list, err := cache.Peek(t.Context(), key)
		must(t, err)
		wantEqual(t, key, list[0], 1)
	}
}

func TestNoWayOfPrintingAConfigShowsASecret(t *testing.T) {
	secret := []byte("QQQQQQQQQQQQQQQQ")
	cfg := larder.Config{Namespace: "shop", IDSecret: secret, EncryptionKeys: []larder.EncryptionKey{{ID: "k1", Secret: secret}}}
	book := new(logBook)
	for _, value := range []any{cfg, &cfg, cfg.EncryptionKeys, struct{ C larder.Config }{cfg}} {
		fmt.Fprintf(book, "%v %+[1]v %#[1]v %[1]s %[1]q %[1]x %[1]d\n", value)
		must(t, json.NewEncoder(book).Encode(value))
		slog.New(slog.NewJSONHandler(book, nil)).Info("config", "value", value)
	}
	for _, form := range []string{"QQQQ", "UVFRUVFR", "81 81", "0x51, 0x51", "51515151"} {
		wantEqual(t, "times that "+form+" is shown", book.count(form), 0)
	}
	if book.count("shop") == 0 || book.count("k1") == 0 {
		t.Errorf("the settings are missing too:\n%s", book)
	}
}

func TestWriteStoresNothingForALoaderThatTheProcessHasNotSeen(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	client := open(t, server.URL(), calm)
	cache := newCache(t, client, "item", func(ctx context.Context, key string) (int, error) {
		larder.DependsOn(ctx, larder.Tag("all"))
		return db.load(ctx, key)
	}, options{})
	writeUnread(t, db, cache, 1, nothing, nothing)
	db.set("k", 2)
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	wantGet(t, cache, "k", 2)
}

type panicky int

func (panicky) MarshalJSON() ([]byte, error) { panic("boom") }

func TestWhatCannotBeCachedIsReturnedAndItsCauseLogged(t *testing.T) {
	type opts = larder.Options[string, panicky]
	for cause, o := range map[string]opts{
		"the codec panicked":    {},
		"Options.Tags panicked": {Tier: larder.LocalOnly, Tags: func(string, panicky) []string { panic("boom") }},
		"empty tag":             {Tier: larder.LocalOnly, Tags: func(string, panicky) []string { return []string{""} }},
		"in TagName":            {Tier: larder.LocalOnly, Tags: func(string, panicky) []string { return []string{larder.TagName("t", 1.5)} }},
	} {
		book := new(logBook)
		client := open(t, "", larder.Config{Logger: book.logger()})
		wantGet(t, newCache(t, client, "item", func(context.Context, string) (panicky, error) { return 7, nil }, o), "k", 7)
		wantEqual(t, "lines that say "+cause, book.count(cause), 1)
	}
}

func TestACancelledReadDoesNotWaitForASilentRedis(t *testing.T) {
	// With the longer read_timeout, the caller reads from the connection itself.
	for _, query := range []string{"", "?read_timeout=1h"} {
		proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
		client := open(t, proxy.URL()+query, calm)
		cache := newSource(map[string]int{"warm": 1, "k": 1}).cache(t, client, options{})
		must(t, errorOf(cache.Get(t.Context(), "warm")))
		held := proxy.Hold(testserver.Contains("item:k"))
		ctx, cancel := context.WithCancel(t.Context())
		read := goGet(ctx, cache, "k")
		receive(t, held.Reached())
		joined := goGet(t.Context(), cache, "k")
		cancel()
		wantIs(t, receive(t, read).err, context.Canceled) // Timeout is longer than receive waits
		held.Release()
		must(t, receive(t, joined).err)
		if stats := client.Stats(); stats.RedisErrors != 0 {
			t.Errorf("a caller's leaving was counted against Redis: %+v", stats)
		}
	}
}

func TestClientsThatCannotWorkWellAreRefusedByName(t *testing.T) {
	server := testserver.StartRedis(t)
	for name, rdb := range map[string]redis.UniversalClient{
		"PoolSize":                 redis.NewClient(&redis.Options{Addr: server.Addr(), PoolSize: 1}),
		"NewFailoverClusterClient": redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: "m", SentinelAddrs: []string{server.Addr()}}),
	} {
		wantError(t, errorOf(larder.NewClient(rdb, calm)), name)
		must(t, rdb.Close())
	}
	db := newSource(map[string]int{})
	awaitSharing(t, db, db.cache(t, open(t, server.URL()+"?pool_size=1", brisk), options{}), db.cache(t, open(t, server.URL(), calm), options{}))
}

func TestTagNameWritesValuesAsTheTriggersDo(t *testing.T) {
	id := uuid.MustParse("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
	for want, values := range map[string][]any{
		"t":                 nil,
		"t:a:b%":            {"a:b%"},
		"t:a%3Ab%25:7:true": {"a:b%", uint8(7), true},
		"t:" + id.String():  {id},
		"t:::3:ann":         {nil, sql.NullInt64{}, new(3), sql.NullString{String: "ann", Valid: true}},
	} {
		wantEqual(t, "the name", larder.TagName("t", values...), want)
	}
	wantError(t, open(t, "", calm).Invalidate(t.Context(), larder.Tag(larder.TagName("t", 1.5))), "floating-point")
}

func TestForKeyKeepsOneKeysDependenciesFromTheRestOfItsBatch(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		keys, rows := numbered(20)
		inner, loaded := newSource(rows).cache(t, client, options{}), 0
		outer := newCache(t, client, "outer", nil, options{LoadMany: func(ctx context.Context, keys []string) (_ map[string]int, err error) {
			larder.DependsOn(ctx, larder.Tag("all"))
			values := map[string]int{}
			for _, key := range keys {
				if values[key], err = inner.Get(larder.ForKey(ctx, key), key); err != nil {
					return nil, err
				}
			}
			loaded += len(keys)
			return values, nil
		}})
		must(t, errorOf(outer.GetMany(t.Context(), keys)))
		for ref, want := range map[larder.Ref]int{inner.Ref(keys[3]): 1, larder.Tag("all"): 20} {
			loaded = 0
			must(t, client.Invalidate(t.Context(), ref))
			must(t, errorOf(outer.GetMany(t.Context(), keys)))
			wantEqual(t, "keys loaded after "+ref.String(), loaded, want)
		}
	})
}

func TestAClearEndsWhatDependsOnAKeyOfItsCache(t *testing.T) {
	client := open(t, "", calm)
	inner := newSource(nil).cache(t, client, options{})
	outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
		larder.DependsOn(ctx, inner.Ref(key))
		return 1, nil
	}, options{})
	wantGet(t, outer, "k", 1)
	must(t, inner.Clear(t.Context()))
	wantFrom(t, outer, "k", 1, larder.FromLoader)
}

func TestAppliedHearsOtherProcessesAndGapsAndMayBeSlow(t *testing.T) {
	server, db, events := testserver.StartRedis(t), newSource(map[string]int{"k": 1}), make(chan larder.AppliedEvent)
	cfg := calm
	cfg.Hooks = []larder.Hooks{{Applied: func(ctx context.Context, e larder.AppliedEvent) {
		select {
		case events <- e:
		case <-ctx.Done():
		}
	}}}
	listener, writer := open(t, server.URL(), cfg), open(t, server.URL(), calm)
	cache := db.cache(t, listener, options{})
	for value := 2; value <= 4; value++ { // while the hook is stuck
		wantGet(t, cache, "k", value-1)
		db.set("k", value)
		must(t, writer.Invalidate(t.Context(), cache.Ref("k")))
		must(t, listener.Sync(t.Context()))
	}
	var heard []larder.Ref
	for len(heard) < 3 {
		e := receive(t, events)
		wantEqual(t, "Gap", e.Gap, false)
		heard = append(heard, e.Refs...)
	}
	wantEqual(t, "Refs", fmt.Sprint(heard), "[item:k item:k item:k]")

	must(t, server.Client().FlushAll(t.Context()).Err())
	must(t, listener.Sync(t.Context()))
	wantEqual(t, "Gap after a flush", receive(t, events).Gap, true)
}
