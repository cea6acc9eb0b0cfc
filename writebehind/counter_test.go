package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

func TestAddsCoalesceAndAreReadBeforeAndAfterTheFlush(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		db.rows["a"] = row{n: 100}
		views := db.counter(t, client, counterOptions{Interval: never})
		for i := range int64(10) {
			check(t, views.Add(ctx, "a", 1))
			wantGet(t, views, "a", 101+i)
		}
		check(t, views.Add(ctx, "b", -3))
		if db.loadCount() != 1 || len(db.sinkCalls()) != 0 {
			t.Fatalf("%d loads and the batches %v before the flush", db.loadCount(), db.sinkCalls())
		}
		wantBacklog(t, client, "views", 2, 0)

		check(t, views.Close(ctx))
		if db.row("a").n != 110 || db.row("b").n != -3 || len(db.sinkCalls()) != 1 {
			t.Fatalf("rows %v from the batches %v", db.all(), db.sinkCalls())
		}
		wantGet(t, views, "a", int64(110))
		wantBacklog(t, client, "views", 0, 0)
	})
}

func TestAReadCountsABatchOnceWhileItIsBeingFlushed(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never})
		for i, committed := range []bool{false, true} {
			key := fmt.Sprint(i)
			check(t, views.Add(ctx, key, 5))
			sink := db.stallOnce(t, committed)
			flushed := flushInBackground(t, views.Flush)
			await(t, "the sink", sink.reached)
			check(t, views.Add(ctx, key, 1))
			wantGet(t, views, key, int64(6))
			sink.release()
			flushed()
			wantGet(t, views, key, int64(6))
			check(t, views.Flush(ctx))
		}
	})
}

func TestAReadCountsOnceWhatIsFlushedBetweenTheJournalAndTheSource(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never})
		db.beforeLoad = func() { _ = views.Flush(ctx) }
		check(t, views.Add(ctx, "a", 5))
		wantGet(t, views, "a", int64(5))
		if db.row("a").n != 5 {
			t.Fatal("the flush did not happen during the read")
		}
	})
}

func TestAReadDoesNotMissABatchWhoseInvalidationHasYetToArrive(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	proxy := testserver.StartProxy(t, server.Addr())
	tail := proxy.Hold(testserver.Contains("xread"))
	defer tail.Release()
	reader := db.counter(t, open(t, proxy.URL(), func(cfg *larder.Config) { cfg.MaxLag = time.Hour }), counterOptions{Interval: never})
	await(t, "the reader to follow the log", tail.Reached())
	writer := db.counter(t, open(t, server.URL()), counterOptions{Interval: never})

	check(t, writer.Add(ctx, "a", 5))
	wantGet(t, reader, "a", int64(5))
	check(t, writer.Flush(ctx))
	wantGet(t, reader, "a", int64(5))
}

func TestABatchLeavesTheJournalOnlyAfterItsInvalidation(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	proxy := testserver.StartProxy(t, server.Addr())
	reader := db.counter(t, open(t, server.URL()), counterOptions{Interval: never})
	writer := db.counter(t, open(t, proxy.URL()), counterOptions{Interval: never})
	check(t, writer.Add(ctx, "a", 5))
	wantGet(t, reader, "a", int64(5))

	invalidation := proxy.Hold(testserver.Contains("shop:views:a", "{shop}:log"))
	flushed := flushInBackground(t, writer.Flush)
	await(t, "the invalidation", invalidation.Reached())
	wantGet(t, reader, "a", int64(5))
	invalidation.Release()
	flushed()
}

func TestAmountsKeepAll64BitsAndAnOverflowIsRefused(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never})
		check(t, errors.Join(views.Add(ctx, "a", math.MaxInt64-2), views.Add(ctx, "a", 1), views.Add(ctx, "b", math.MinInt64)))
		for key, n := range map[string]int64{"a": 2, "b": -1} {
			if err := views.Add(ctx, key, n); err == nil || errors.Is(err, writebehind.ErrUnconfirmed) || !strings.Contains(err.Error(), "overflow") {
				t.Errorf("an overflow gave %v", err)
			}
		}
		wantGet(t, views, "a", int64(math.MaxInt64-1))
		check(t, views.Flush(ctx))
		if db.row("a").n != math.MaxInt64-1 || db.row("b").n != math.MinInt64 {
			t.Errorf("rows %v", db.all())
		}
	})
}

func TestGetManyAddsTheJournalToOneLoad(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx, loads := newTable(), patient(t), 0
		opts := counterOptions{Interval: never}
		opts.Cache.LoadMany = func(context.Context, []string) (map[string]writebehind.Total, error) {
			loads++
			return map[string]writebehind.Total{"a": {N: 10}}, nil
		}
		views := db.counter(t, client, opts)
		check(t, errors.Join(views.Add(ctx, "a", 1), views.Add(ctx, "b", 2)))
		for range 2 {
			got, err := views.GetMany(ctx, []string{"a", "b", "c", "a"})
			if want := map[string]int64{"a": 11, "b": 2, "c": 0}; err != nil || !maps.Equal(got, want) || loads != 1 {
				t.Fatalf("got %v, %v after %d loads", got, err, loads)
			}
		}
		_, err := views.GetMany(ctx, make([]string, 10_001))
		wantError(t, err, larder.ErrLimit)
	})
}
