package larder_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var tagged = options{Tags: func(string, int) []string { return []string{"all"} }}

// everyRef lists the kinds of Ref that cover key "k" of a tagged cache.
var everyRef = []string{"item:k", "#all", "*item"}

func parse(t testing.TB, text string) larder.Ref {
	t.Helper()
	ref, err := larder.ParseRef(text)
	must(t, err)
	return ref
}

func TestALoadThatAnInvalidationOvertookIsKeptInNoTier(t *testing.T) {
	for _, ref := range everyRef {
		for _, heard := range []string{"before it ends", "after it ends"} {
			t.Run(ref+" heard "+heard, func(t *testing.T) {
				server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
				reader, _ := openLagging(t, server, calm)
				writer := open(t, server.URL(), calm)
				slow, stall := db.cache(t, reader, tagged), db.stallNext(t)
				read := goGet(t.Context(), slow, "k")
				receive(t, stall.reached)

				db.set("k", 2)
				must(t, writer.Invalidate(t.Context(), parse(t, ref)))
				if heard == "before it ends" {
					must(t, reader.Sync(t.Context()))
				}
				stall.release()
				wantEqual(t, "the read that began first", receive(t, read), outcome[int]{value: 1})

				if ref == "item:k" {
					wantEqual(t, "keys in Redis", server.Client().Exists(t.Context(), "larder:item:k").Val(), 0)
				}
				wantIs(t, errorOf(db.cache(t, writer, tagged).Peek(t.Context(), "k")), larder.ErrNotCached)
				must(t, reader.Sync(t.Context()))
				wantGet(t, slow, "k", 2)
			})
		}
	}
}

func TestAValueOnItsWayFromRedisIsNotKeptIfItWasInvalidatedMeanwhile(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	reader, proxy := openLagging(t, server, calm)
	cache, writer := db.cache(t, reader, options{}), db.cache(t, open(t, server.URL(), calm), options{})
	wantGet(t, writer, "k", 1)
	reply := proxy.HoldReply(testserver.Contains("hget"))
	read := goGet(t.Context(), cache, "k")
	receive(t, reply.Reached())
	db.set("k", 2)
	must(t, writer.Invalidate(t.Context(), "k"))
	must(t, reader.Sync(t.Context()))
	reply.Release()
	must(t, receive(t, read).err)
	wantGet(t, cache, "k", 2)
}

func TestAGetAfterAnInvalidationIsNotAnsweredByAnOlderLoad(t *testing.T) {
	for _, ref := range everyRef {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			db := newSource(map[string]int{"k": 1})
			cache, stall := db.cache(t, client, tagged), db.stallNext(t)
			early := goGet(t.Context(), cache, "k")
			<-stall.reached
			db.set("k", 2)
			pass(time.Millisecond)
			must(t, client.Invalidate(t.Context(), parse(t, ref)))
			late := goGet(t.Context(), cache, "k")
			synctest.Wait()
			if waits := len(late) == 0; waits != (ref == "#all") { // only tags are unknown until the load ends
				t.Errorf("after %s, waiting for the older load: %v", ref, waits)
			}
			stall.release()
			wantEqual(t, "the early read", (<-early).value, 1)
			wantEqual(t, "the read after "+ref, (<-late).value, 2)
		})
	}
}

func TestALoadFromBeforeAnOutageDoesNotAnswerAGetMoreThanMaxLagLater(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache, stall := db.cache(t, client, options{}), db.stallNext(t)
		larder.NodeOf(client).BeginOutage()
		early := goGet(t.Context(), cache, "k")
		<-stall.reached
		db.set("k", 2) // and another process invalidates
		pass(time.Second + 1)
		wantGet(t, cache, "k", 2)
		stall.release()
		<-early
		wantGet(t, cache, "k", 2)
	})
}

func TestAnEntryBuiltDuringAnOutageCountsFromTheOldestThingItRead(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		inner := db.cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			defer time.Sleep(200 * time.Millisecond)
			return inner.Get(ctx, key)
		}, options{})
		wantGet(t, inner, "k", 1)
		larder.NodeOf(client).BeginOutage()
		db.set("k", 2) // and another process invalidates
		pass(900 * time.Millisecond)
		early := goGet(t.Context(), outer, "k")
		pass(150 * time.Millisecond)
		wantGet(t, outer, "k", 2) // it joins that load, and must not accept it
		wantEqual(t, "the read within MaxLag", (<-early).value, 1)
	})
}

func TestInvalidateAppliesTheLogUpToItsOwnRecord(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	client, _ := openLagging(t, server, calm)
	cache := db.cache(t, client, tagged)
	wantGet(t, cache, "k", 1)
	must(t, open(t, server.URL(), calm).Invalidate(t.Context(), larder.Tag("unrelated"))) // a record it has not seen
	db.set("k", 2)
	must(t, client.Invalidate(t.Context(), larder.Tag("all")))
	wantGet(t, cache, "k", 2)
}

func TestTheEntryIsDeletedBeforeTheRecordIsAppended(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	writer, proxy := openLagging(t, server, calm)
	cache := db.cache(t, writer, options{})
	wantGet(t, cache, "k", 1)
	requests := make(chan string, 1)
	proxy.Hold(func(request []byte) bool {
		found := testserver.Contains("item:k")(request)
		if found {
			requests <- string(request)
		}
		return found
	}).Release()
	must(t, cache.Invalidate(t.Context(), "k"))

	// A server runs a pipeline in order, and other clients' commands in between.
	first := receive(t, requests)
	if before, _, _ := strings.Cut(first, "evalsha"); !strings.Contains(before, "del\r\n") {
		t.Errorf("the invalidation began with %q", first)
	}
}

func TestAnEntryThatComesBackAfterItsDeleteIsAMiss(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	cache, rdb := db.cache(t, open(t, server.URL(), calm), options{}), server.Client()
	wantGet(t, cache, "k", 1)
	old := rdb.Dump(t.Context(), "larder:item:k").Val()
	db.set("k", 2)
	must(t, cache.Invalidate(t.Context(), "k"))
	must(t, rdb.Restore(t.Context(), "larder:item:k", time.Hour, old).Err())
	wantGet(t, cache, "k", 2)
}

func TestAnInvalidationOutlivesItsCancelledRequest(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	reader := open(t, server.URL(), calm)
	cache := db.cache(t, reader, options{})
	wantGet(t, cache, "k", 1)
	db.set("k", 2)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, open(t, server.URL(), calm).Invalidate(ctx, cache.Ref("k")))
	testserver.Eventually(t, "the log to bring it, with no probe", func() bool { value, _ := cache.Get(t.Context(), "k"); return value == 2 })
}

// A slowKey is encoded between a read's local miss and its search for a flight.
type slowKey struct{ encoding *source }

func (k slowKey) MarshalText() ([]byte, error) {
	return []byte("k"), errorOf(k.encoding.load(context.Background(), "k"))
}

func TestAReadThatMissedJustBeforeALoadEndedDoesNotLoadAgain(t *testing.T) {
	db, key := newSource(map[string]int{"k": 1}), slowKey{newSource(map[string]int{"k": 0})}
	cache := newCache(t, open(t, "", calm), "item", func(ctx context.Context, _ slowKey) (int, error) { return db.load(ctx, "k") },
		larder.Options[slowKey, int]{})
	missed := key.encoding.stallNext(t)
	late := goGet(t.Context(), cache, key)
	receive(t, missed.reached)
	wantGet(t, cache, key, 1)
	missed.release()
	wantEqual(t, "the late read", receive(t, late), outcome[int]{value: 1})
	wantEqual(t, "loads", db.loads("k"), 1)
}
