package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

// lineCount counts the log lines that have a text.
type lineCount struct {
	text string
	atomic.Int64
}

func (c *lineCount) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.Add(1)
	}
	return len(line), nil
}

func (c *lineCount) watch(cfg *larder.Config) { cfg.Logger = slog.New(slog.NewTextHandler(c, nil)) }

func TestPutRefusesAValueThatTheSinkWouldNotGet(t *testing.T) {
	type cart struct {
		Coupon string `json:"-"`
		Note   string
		Extra  any
	}
	var sunk []cart
	warnings, ctx := &lineCount{text: "field=Extra"}, patient(t)
	carts, err := writebehind.New(open(t, "", warnings.watch), "cart",
		func(context.Context, int) (cart, error) { return cart{}, larder.ErrNotFound },
		func(_ context.Context, batch []writebehind.Write[int, cart]) error {
			sunk = append(sunk, batch[0].Value)
			return nil
		}, writebehind.Options[int, cart]{Interval: never})
	check(t, err)
	for field, value := range map[string]cart{"Coupon": {Coupon: "secret"}, "Note": {Note: "secret\xe9"}, "Extra": {Extra: 1<<53 + 1}} {
		if err := carts.Put(ctx, 1, value); err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "secret") {
			t.Errorf("a change to %s gave %v", field, err)
		}
	}
	check(t, errors.Join(carts.Put(ctx, 1, cart{Extra: 6}), carts.Put(ctx, 1, cart{Extra: 7}), carts.Close(ctx)))
	if len(sunk) != 1 || sunk[0].Extra != 7.0 || warnings.Load() != 1 {
		t.Errorf("the sink got %v, with %d warnings that the number's type changed", sunk, warnings.Load())
	}
}

// journalKeys returns the keys of the journal of views that the bits of set pick.
func journalKeys(set int) (keys []string) {
	for i, suffix := range []string{"", ":ages", ":ready", ":due"} {
		if set>>i&1 == 1 {
			keys = append(keys, viewsKey+suffix)
		}
	}
	return keys
}

func TestWhicheverKeysAreEvictedEachWriteArrivesOrALossIsReported(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	for set := 1; set < 32; set++ {
		evicted, writesAfter := journalKeys(set), set >= 16
		if len(evicted) == 0 {
			continue
		}
		db, ctx, logged := newTable(), patient(t), &lineCount{text: "lost"}
		check(t, server.Client().FlushAll(ctx).Err())
		client := open(t, server.URL(), logged.watch)
		views := db.counter(t, client, counterOptions{Interval: never})

		stalled := db.stallOnce(t, false)
		check(t, views.Add(ctx, "sent", 1))
		flushing, stop := context.WithCancel(ctx)
		go func() { <-stalled.reached; stop() }()
		wantError(t, views.Flush(flushing), context.Canceled)
		check(t, errors.Join(views.Add(ctx, "waiting", 1), server.Client().Del(ctx, evicted...).Err()))
		if writesAfter {
			check(t, views.Add(ctx, "later", 1))
		}
		stalled.release()

		err, recordsGone := views.Flush(ctx), evicted[0] == viewsKey
		if recordsGone != errors.Is(err, writebehind.ErrLost) || recordsGone != (logged.Load() > 0) ||
			!recordsGone && (err != nil || db.row("sent").n != 1 || db.row("waiting").n != 1) || writesAfter && db.row("later").n != 1 {
			t.Errorf("without %v: Flush gave %v, %d lines were logged, and the rows are %v", evicted, err, logged.Load(), db.all())
		}
		check(t, errors.Join(views.Close(ctx), client.Close(ctx))) // a loss is reported once
	}
}

func TestAFieldOfNoRecordDoesNotHoldUpAFlush(t *testing.T) {
	t.Parallel()
	server, ctx := testserver.StartRedis(t), patient(t)
	views := newTable().counter(t, open(t, server.URL()), counterOptions{Interval: never})
	check(t, errors.Join(views.Add(ctx, "a", 1), server.Client().HSet(ctx, viewsKey, "a:views:b", 1).Err(), views.Flush(ctx)))
}

func TestAnotherInstanceReportsRecordsThatAreListedAndGone(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	writer := open(t, server.URL())
	check(t, errors.Join(db.counter(t, writer, counterOptions{Interval: never}).Add(ctx, "a", 1), writer.Close(ctx), server.Client().Del(ctx, viewsKey).Err()))
	wantError(t, db.counter(t, open(t, server.URL()), counterOptions{Interval: never}).Flush(ctx), writebehind.ErrLost)
}

func TestFlushWaitsForTheClaimThatFoundALoss(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	writer := open(t, server.URL())
	written := db.counter(t, writer, counterOptions{Interval: never})
	check(t, errors.Join(written.Add(ctx, "a", 1), written.Flush(ctx))) // Redis now knows the claim's script
	check(t, errors.Join(written.Add(ctx, "a", 1), writer.Close(ctx), server.Client().Del(ctx, viewsKey).Err()))

	proxy := testserver.StartProxy(t, server.Addr())
	claim := proxy.HoldReply(testserver.Contains("evalsha", viewsKey))
	views := db.counter(t, open(t, "redis://"+proxy.Addr()), counterOptions{Interval: never})
	<-claim.Reached()
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	wantError(t, views.Flush(brief), context.DeadlineExceeded)
	claim.Release()
	wantError(t, views.Flush(ctx), writebehind.ErrLost)
}

func TestALostPutIsNoLongerRead(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	db.rows["a"] = row{value: "stored"}
	carts := db.cache(t, open(t, server.URL()), cacheOptions{Interval: never})
	check(t, errors.Join(carts.Put(ctx, "a", "lost"), server.Client().Del(ctx, cartKey).Err()))
	wantError(t, carts.Flush(ctx), writebehind.ErrLost)
	testserver.Eventually(t, "the source's value", func() bool { value, _ := carts.Get(ctx, "a"); return value == "stored" })
}

func TestRealEvictionIsNotSilent(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t, "--maxmemory-policy", "allkeys-lru"), newTable(), patient(t)
	views := db.counter(t, open(t, server.URL()), counterOptions{Interval: never})
	check(t, errors.Join(views.Add(ctx, "a", 1), server.Client().ConfigSet(ctx, "maxmemory", "1").Err()))
	testserver.Eventually(t, "the eviction", func() bool { return server.Client().Exists(ctx, viewsKey).Val() == 0 })
	check(t, server.Client().ConfigSet(ctx, "maxmemory", "0").Err())
	wantError(t, views.Close(ctx), writebehind.ErrLost)
}

// A replyRewriter stands for a proxy that runs a script and then answers with an error.
type replyRewriter struct{ reply atomic.Pointer[errorReply] }

type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}

func (*replyRewriter) DialHook(next redis.DialHook) redis.DialHook { return next }
func (*replyRewriter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (r *replyRewriter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if reply := r.reply.Load(); err == nil && reply != nil && strings.Contains(fmt.Sprint(cmd.Args()), "views:a") {
			return *reply
		}
		return err
	}
}

func TestOnlyAKnownRefusalSaysThatAWriteWasNotMade(t *testing.T) {
	t.Parallel()
	rdb, proxy, ctx := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr()}), new(replyRewriter), patient(t)
	defer rdb.Close()
	rdb.AddHook(proxy)
	client, err := larder.NewClient(rdb, testConfig())
	check(t, err)
	defer client.Close(ctx)
	views := newTable().counter(t, client, counterOptions{Interval: never})
	for reply, mayHaveRun := range map[errorReply]bool{
		"ERR upstream failure": true, "upstream failure": true, "ERR Connection timed out": true, "OOMPH": true,
		"NOPERM this user has no permissions to run the 'zadd' command script: 5a, on @user_script:80.": true,
		"NOPERM this user has no permissions to run the 'evalsha' command":                              false,
		"NOREPLICAS Not enough good replicas to write.":                                                 false,
		"LOADING Redis is loading the dataset in memory":                                                false,
	} {
		proxy.reply.Store(&reply)
		if err := views.Add(ctx, "a", 777); err == nil || errors.Is(err, writebehind.ErrUnconfirmed) != mayHaveRun {
			t.Errorf("the reply %q gave %v", reply, err)
		}
	}
}

func TestAnAddWaitsForItsSlotToMigrate(t *testing.T) {
	t.Parallel()
	cluster, db, ctx := testserver.StartCluster(t, testserver.ClusterOptions{}), newTable(), patient(t)
	views := db.counter(t, open(t, cluster.URL()), counterOptions{Interval: never})
	check(t, views.Add(ctx, "a", 1))

	from, to := cluster.PrimaryFor(viewsKey), cluster.Nodes()[0]
	if to == from {
		to = cluster.Nodes()[1]
	}
	slot := from.Client().ClusterKeySlot(ctx, viewsKey).Val()
	check(t, to.Client().Do(ctx, "cluster", "setslot", slot, "importing", from.Client().ClusterMyID(ctx).Val()).Err())
	check(t, from.Client().Do(ctx, "cluster", "setslot", slot, "migrating", to.Client().ClusterMyID(ctx).Val()).Err())

	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	if err := views.Add(brief, "a", 100); err == nil {
		t.Fatal("a write was made in a slot that is migrating")
	}
	added := flushInBackground(t, func(ctx context.Context) error { return views.Add(ctx, "a", 10) })
	testserver.Eventually(t, "more refusals than go-redis retries", func() bool {
		var refusals int
		stats := from.Client().InfoMap(ctx, "errorstats").Item("Errorstats", "errorstat_TRYAGAIN")
		_, _ = fmt.Sscanf(stats, "count=%d", &refusals) // absent until the first
		return refusals > 20
	})
	cluster.MoveSlots(to, viewsKey)
	added()
	if check(t, views.Flush(ctx)); db.row("a").n != 11 {
		t.Fatalf("rows %v", db.all())
	}
}
