package writebehind_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

const viewsKey, cartKey = "shop:{shop:views}:journal", "shop:{shop:cart}:journal"

func TestALostReplyIsReportedAndAddsOnceEvenOnAClientThatRetries(t *testing.T) {
	t.Parallel()
	proxy, ctx := testserver.StartProxy(t, testserver.StartRedis(t).Addr()), patient(t)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), MaxRetries: 3})
	t.Cleanup(func() { _ = rdb.Close() })
	client, err := larder.NewClient(rdb, testConfig())
	check(t, err)
	defer client.Close(cancelled())
	views := newTable().counter(t, client, counterOptions{Interval: never})
	check(t, views.Add(ctx, "a", 1))

	proxy.DropReply(testserver.Contains("evalsha", "views:a"))
	wantError(t, views.Add(ctx, "a", 10), writebehind.ErrUnconfirmed)
	wantGet(t, views, "a", int64(11))
}

func TestAPutSucceedsIfOnlyItsInvalidationFails(t *testing.T) {
	t.Parallel()
	proxy, ctx := testserver.StartProxy(t, testserver.StartRedis(t).Addr()), patient(t)
	carts := newTable().cache(t, open(t, proxy.URL()), cacheOptions{Interval: never, Strict: true})
	check(t, carts.Put(ctx, "a", "first"))
	lost := proxy.DropReply(testserver.Contains("cart:a", "{shop}:log"))
	check(t, carts.Put(ctx, "a", "second"))
	await(t, "the invalidation to fail", lost.Reached())
	wantGet(t, carts, "a", "second")
}

func TestALostAcknowledgementIsRepeatedWithoutWaitingForTheLease(t *testing.T) {
	t.Parallel()
	proxy, db, ctx := testserver.StartProxy(t, testserver.StartRedis(t).Addr()), newTable(), patient(t)
	views := db.counter(t, open(t, proxy.URL()), counterOptions{Interval: never, SinkTimeout: time.Hour})
	lost := proxy.DropReply(testserver.Contains("shop:views:a", "{shop}:log"))
	check(t, errors.Join(views.Add(ctx, "a", 1), views.Flush(ctx)))
	if await(t, "the fault", lost.Reached()); len(db.sinkCalls()) != 1 {
		t.Fatalf("batches %v", db.sinkCalls())
	}
}

func TestWithoutRedisWritesFailAndReadsFallBackUnlessStrict(t *testing.T) {
	t.Parallel()
	proxy, db, ctx := testserver.StartProxy(t, testserver.StartRedis(t).Addr()), newTable(), patient(t)
	db.rows["n"], db.rows["v"] = row{n: 10}, row{value: "old"}
	client, strictClient := open(t, proxy.URL()), open(t, proxy.URL())
	views, carts := db.counter(t, client, counterOptions{Interval: never}), db.cache(t, client, cacheOptions{Interval: never})
	strictViews := db.counter(t, strictClient, counterOptions{Interval: never, Strict: true})
	strictCarts := db.cache(t, strictClient, cacheOptions{Interval: never, Strict: true})
	check(t, errors.Join(views.Add(ctx, "n", 1), carts.Put(ctx, "v", "new"), client.Invalidate(ctx, carts.Ref("v"))))

	proxy.Cut()
	wantGet(t, views, "n", int64(10))
	wantGet(t, carts, "v", "old")
	for what, err := range map[string]error{
		"Add": views.Add(ctx, "other", 1), "Put": carts.Put(ctx, "other", "x"),
		"Counter.Get": second(strictViews.Get(ctx, "n")), "Cache.Get": second(strictCarts.Get(ctx, "v")),
		"Backlogs": second(writebehind.ReadBacklogs(ctx, client)),
	} {
		if err == nil {
			t.Errorf("%s succeeded without Redis", what)
		}
	}

	proxy.Heal()
	testserver.Eventually(t, "Redis to be used again", func() bool { return client.Sync(ctx) == nil && !client.Stats().BreakerOpen })
	wantGet(t, views, "n", int64(11))
	wantGet(t, carts, "v", "new")
}

func TestAFrozenRedisFailsWritesButNoRead(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	db.rows["a"] = row{n: 10}
	client := open(t, server.URL(), func(cfg *larder.Config) { cfg.Timeout, cfg.MaxLag = time.Second, time.Hour })
	views := db.counter(t, client, counterOptions{Interval: never})
	server.Freeze()
	defer server.Thaw()
	wantError(t, views.Add(ctx, "a", 1), writebehind.ErrUnconfirmed)
	wantGet(t, views, "a", int64(10))

	// Once the outage is known, a write is not even sent.
	if client.Sync(ctx) == nil {
		t.Fatal("a frozen Redis answered")
	}
	if err := views.Add(ctx, "a", 1); err == nil || errors.Is(err, writebehind.ErrUnconfirmed) {
		t.Errorf("Add returned %v", err)
	}
}

func TestASimulatedOutageReachesTheJournalInTheProcess(t *testing.T) {
	client, ctx := open(t, ""), patient(t)
	views := newTable().counter(t, client, counterOptions{Interval: never})
	check(t, views.Add(ctx, "a", 1))
	addon.Of(client).Simulator().BeginOutage()
	if views.Add(ctx, "a", 1) == nil {
		t.Error("an Add succeeded")
	}
	wantGet(t, views, "a", int64(0))
	addon.Of(client).Simulator().EndOutage()
	wantGet(t, views, "a", int64(1))
}

func TestAFullRedisRefusesWritesAndLetsTheJournalDrain(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	views := db.counter(t, open(t, server.URL()), counterOptions{Interval: never})
	check(t, errors.Join(views.Add(ctx, "a", 1), server.Client().ConfigSet(ctx, "maxmemory", "1").Err()))
	if err := views.Add(ctx, "a", 1); err == nil || errors.Is(err, writebehind.ErrUnconfirmed) || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("got %v, want a refusal", err)
	}
	if check(t, views.Flush(ctx)); db.row("a").n != 1 {
		t.Fatalf("rows %v", db.all())
	}
}

func TestSequenceNumbersRiseAfterTheJournalIsLost(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	addOne := func(views *writebehind.Counter[string], want int64) {
		t.Helper()
		check(t, views.Add(ctx, "a", 1))
		wantGet(t, views, "a", want)
		if check(t, views.Flush(ctx)); db.row("a").n != want {
			t.Fatalf("rows %v, want %d", db.all(), want)
		}
	}
	addOne(db.counter(t, open(t, server.URL()), counterOptions{Interval: never}), 1)
	check(t, server.Client().FlushAll(ctx).Err())
	client := open(t, server.URL())
	views := db.counter(t, client, counterOptions{Interval: never})
	addOne(views, 2)

	// As if the server's clock had been set back by an hour.
	check(t, server.Client().HSet(ctx, viewsKey, "tick", time.Now().Add(time.Hour).UnixMicro()).Err())
	addOne(views, 3)
	addOne(views, 4)
	check(t, errors.Join(server.Client().FlushAll(ctx).Err(), client.Sync(ctx)))
	addOne(views, 5)
	wantBacklog(t, client, "views", 0, 0)
}

func TestAJournalOfAnotherKindOrFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	views := db.counter(t, open(t, server.URL()), counterOptions{Interval: never, Strict: true})
	check(t, views.Add(ctx, "a", 1))
	values, err := writebehind.New(open(t, server.URL()), "views", db.loadValue, db.putValues, cacheOptions{Interval: time.Millisecond})
	check(t, err)
	if err := values.Put(ctx, "a", "x"); err == nil || !strings.Contains(err.Error(), "holds counters") {
		t.Errorf("a Put among counters gave %v", err)
	}

	check(t, server.Client().HSet(ctx, viewsKey, "format", "2").Err())
	for _, err := range []error{views.Add(ctx, "a", 1), second(views.Get(ctx, "a"))} {
		if err == nil || !strings.Contains(err.Error(), "reads format 1") {
			t.Errorf("a later format gave %v", err)
		}
	}
	check(t, server.Client().HSet(ctx, viewsKey, "format", "1").Err())
	wantGet(t, views, "a", int64(1))
}

func TestAWriteWaitsForReplicasAndSurvivesAFailover(t *testing.T) {
	t.Parallel()
	servers, db, ctx := testserver.StartSentinel(t, testserver.SentinelOptions{}), newTable(), patient(t)
	views := db.counter(t, open(t, servers.URL()), counterOptions{Interval: never, Replicas: 1})
	servers.AwaitReplication()
	confirmed := int64(0)
	testserver.Eventually(t, "a confirmed write", func() bool { confirmed++; return views.Add(ctx, "a", 1) == nil })

	servers.StallReplication()
	wantError(t, views.Add(ctx, "a", 100), writebehind.ErrUnconfirmed)
	servers.Failover()
	check(t, db.counter(t, open(t, servers.URL()), counterOptions{Interval: never}).Flush(patient(t)))
	if db.row("a").n != confirmed {
		t.Fatalf("rows %v, want %d", db.all(), confirmed)
	}
}

func TestABatchIsNotSentBeforeReplicasKnowItsSequenceNumbers(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	views := db.counter(t, open(t, server.URL()), counterOptions{Interval: time.Millisecond, SinkTimeout: time.Millisecond, Replicas: 1})
	wantError(t, views.Add(ctx, "a", 1), writebehind.ErrUnconfirmed)
	testserver.Eventually(t, "a second claim", func() bool {
		attempts, _ := server.Client().HGet(ctx, viewsKey, "n:views:a").Int()
		return attempts > 1 || len(db.sinkCalls()) > 0
	})
	if len(db.sinkCalls()) > 0 {
		t.Fatal("the sink was called")
	}
}

func TestJournalsWorkOnAClusterAndMoveWithTheirSlot(t *testing.T) {
	t.Parallel()
	cluster, db := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: 1}), newTable()
	client, ctx := open(t, cluster.URL()), patient(t)
	views := db.counter(t, client, counterOptions{Interval: never, Strict: true})
	carts := db.cache(t, client, cacheOptions{Interval: never, Strict: true, Replicas: 1, SinkTimeout: time.Second})
	for i := range 20 {
		check(t, views.Add(ctx, fmt.Sprintf("{%d}", i), 1))
	}
	cluster.MoveSlot(viewsKey)
	cluster.MoveSlot(cartKey)
	check(t, views.Add(ctx, "{0}", 1))
	testserver.Eventually(t, "a replicated write", func() bool { return carts.Put(ctx, "a", "x") == nil })
	wantGet(t, views, "{0}", int64(2))
	wantBacklog(t, client, "views", 20, 0)
	if check(t, errors.Join(views.Close(ctx), carts.Close(ctx))); len(db.all()) != 21 || db.row("{0}").n != 2 {
		t.Fatalf("rows %v", db.all())
	}
}
