package writebehind_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

func TestPutDeletePutCoalescesToTheLastAndCloseDrains(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		db.rows["gone"] = row{value: "old"}
		carts := db.cache(t, client, cacheOptions{Interval: never})
		check(t, carts.Put(ctx, "a", "first"))
		wantGet(t, carts, "a", "first")
		check(t, errors.Join(carts.Delete(ctx, "a"), carts.Delete(ctx, "gone")))
		for _, key := range []string{"a", "gone"} {
			_, err := carts.Get(ctx, key)
			wantError(t, err, larder.ErrNotFound)
		}
		check(t, carts.Put(ctx, "a", "last"))

		check(t, carts.Close(ctx))
		if db.row("a").value != "last" || !db.row("gone").deleted || len(db.sinkCalls()) != 1 || db.loadCount() != 0 {
			t.Fatalf("rows %v from the batches %v, with %d loads", db.all(), db.sinkCalls(), db.loadCount())
		}
		wantError(t, carts.Put(ctx, "a", "late"), larder.ErrClosed)
		check(t, carts.Close(ctx))
	})
}

func TestUnflushedWritesSurviveClearEvictionAndANewEpoch(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	db.rows["a"] = row{value: "old"}
	other := open(t, server.URL())
	writer, reader := db.cache(t, open(t, server.URL()), cacheOptions{Interval: never}), db.cache(t, other, cacheOptions{Interval: never})
	wantGet(t, reader, "a", "old")
	check(t, errors.Join(writer.Put(ctx, "a", "new"), other.Sync(ctx)))
	wantGet(t, reader, "a", "new")

	everything, err := larder.ParseRef("*cart")
	check(t, errors.Join(err, other.Invalidate(ctx, everything)))
	wantGet(t, reader, "a", "new")

	check(t, server.Client().Del(ctx, "shop:cart:a", "shop:{shop}:log", "shop:{shop}:meta").Err())
	check(t, other.Sync(ctx))
	wantGet(t, reader, "a", "new")
	check(t, reader.Flush(ctx))
	if db.row("a").value != "new" {
		t.Fatalf("rows %v", db.all())
	}
}

func TestAWriteDuringAFlushIsReadAndFollowsIt(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		carts := db.cache(t, client, cacheOptions{Interval: never})
		check(t, carts.Put(ctx, "a", "first"))
		sink := db.stallOnce(t, false)
		flushed := flushInBackground(t, carts.Flush)
		await(t, "the sink", sink.reached)

		check(t, client.Invalidate(ctx, carts.Ref("a")))
		wantGet(t, carts, "a", "first")
		check(t, errors.Join(carts.Put(ctx, "a", "second"), client.Invalidate(ctx, carts.Ref("a"))))
		wantGet(t, carts, "a", "second")
		sink.release()
		flushed()
		wantGet(t, carts, "a", "second")
		if check(t, carts.Flush(ctx)); db.row("a").value != "second" {
			t.Fatalf("rows %v", db.all())
		}
	})
}

func TestGetManyLoadsOnlyWhatTheJournalLacks(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		ctx, opts := patient(t), cacheOptions{Interval: never}
		var asked []string
		opts.Cache.LoadMany = func(_ context.Context, keys []string) (map[string]string, error) {
			asked = slices.Sorted(slices.Values(keys))
			return map[string]string{"put": "old", "deleted": "old", "other": "old"}, nil
		}
		carts := newTable().cache(t, client, opts)
		check(t, errors.Join(carts.Put(ctx, "put", "new"), carts.Delete(ctx, "deleted"), client.Invalidate(ctx, carts.Ref("put"))))
		got, err := carts.GetMany(ctx, []string{"put", "deleted", "other", "absent"})
		if err != nil || !maps.Equal(got, map[string]string{"put": "new", "other": "old"}) || !slices.Equal(asked, []string{"absent", "other"}) {
			t.Fatalf("got %v, %v after loading %v", got, err, asked)
		}
	})
}

func TestWhatReadsTheSourceIsInvalidatedAfterTheFlush(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		carts := db.cache(t, client, cacheOptions{
			Interval: never, Invalidates: func(string) []larder.Ref { return []larder.Ref{{}, larder.Tag("carts")} },
		})
		report, err := larder.New(client, "report", func(ctx context.Context, by string) (string, error) {
			larder.DependsOn(ctx, map[string]larder.Ref{"tag": larder.Tag("carts"), "key": carts.Ref("a")}[by])
			return db.row("a").value, nil
		}, larder.Options[string, string]{})
		check(t, errors.Join(err, carts.Put(ctx, "a", "new")))
		wantGet(t, report, "tag", "")
		wantGet(t, report, "key", "")
		check(t, carts.Flush(ctx))
		wantGet(t, report, "tag", "new")
		wantGet(t, report, "key", "new")
	})
}

func TestTheSinkGetsKeysAsTheyWereWritten(t *testing.T) {
	type key struct{ A, B string }
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		ctx, got := patient(t), map[key]int{}
		want := map[key]int{{"a:b", "c"}: 1, {"a", "b:c"}: 2, {"", ""}: 3, {"\xff\x00", "{x}"}: 4, {"*", "#%3A"}: 0}
		c, err := writebehind.New(client, "odd", func(context.Context, key) (int, error) { return 0, larder.ErrNotFound },
			func(_ context.Context, batch []writebehind.Write[key, int]) error {
				for _, w := range batch {
					got[w.Key] = w.Value
				}
				return nil
			}, writebehind.Options[key, int]{Interval: never})
		check(t, err)
		for k, v := range want {
			check(t, c.Put(ctx, k, v))
		}
		if check(t, c.Close(ctx)); !maps.Equal(got, want) {
			t.Fatalf("the sink got %v", got)
		}
	})
}

func TestAWriteThatCannotBeJournaledIsRefused(t *testing.T) {
	client, ctx := open(t, ""), patient(t)
	c, err := writebehind.New(client, "any", func(context.Context, string) (any, error) { return nil, larder.ErrNotFound },
		func(context.Context, []writebehind.Write[string, any]) error { return nil }, writebehind.Options[string, any]{Interval: never})
	check(t, err)
	if err := c.Put(ctx, "a", math.NaN()); err == nil || !strings.Contains(err.Error(), "NaN") {
		t.Errorf("NaN gave %v", err)
	}
	wantError(t, c.Put(ctx, "a", strings.Repeat("x", 8<<20)), larder.ErrLimit)
	wantError(t, c.Put(ctx, strings.Repeat("k", 5000), 1), larder.ErrLimit)
	wantError(t, newTable().counter(t, client, counterOptions{}).Add(ctx, strings.Repeat("k", 5000), 1), larder.ErrLimit)
	wantError(t, c.Put(cancelled(), "a", 1), context.Canceled)
	wantBacklog(t, client, "any", 0, 0)
	_, err = c.Get(ctx, "a")
	wantError(t, err, larder.ErrNotFound)
}

func TestConstructorsNameWhatIsWrong(t *testing.T) {
	type localized struct {
		ID   int
		Lang string `larder:"variant"`
	}
	client, db := open(t, ""), newTable()
	db.cache(t, client, cacheOptions{})
	with := func(name string, opts cacheOptions) error {
		return second(writebehind.New(client, name, db.loadValue, db.putValues, opts))
	}
	for want, err := range map[string]error{
		"Options.Interval":    with("x", cacheOptions{Interval: 5}),
		"Options.BatchSize":   with("x", cacheOptions{BatchSize: 10_001}),
		"Options.MaxPending":  with("x", cacheOptions{MaxPending: -1}),
		"Options.SinkTimeout": with("x", cacheOptions{SinkTimeout: -1}),
		"Options.MaxAttempts": with("x", cacheOptions{MaxAttempts: -1}),
		"Options.Replicas":    with("x", cacheOptions{Replicas: -1}),
		"Options.TTL":         with("x", cacheOptions{Cache: larder.Options[string, string]{TTL: -1}}),
		"cache name":          with("{x}", cacheOptions{}),
		"already has":         with("cart", cacheOptions{}),
		"loader":              second(writebehind.NewCounter(client, "x", nil, db.addDeltas, counterOptions{})),
		"sink":                second(writebehind.New(client, "x", db.loadValue, nil, cacheOptions{})),
		"client":              second(writebehind.New(nil, "x", db.loadValue, db.putValues, cacheOptions{})),
		"variant": second(writebehind.New(client, "x", func(context.Context, localized) (int, error) { return 0, nil },
			func(context.Context, []writebehind.Write[localized, int]) error { return nil }, writebehind.Options[localized, int]{})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func second[T any](_ T, err error) error { return err }
