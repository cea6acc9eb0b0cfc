package outbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

func TestAfterSyncAWriteThatOnlyATriggerSawIsRead(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for _, withRedis := range []bool{true, false} {
		db, redis := newShop(t)
		in := newInstance(db, "")
		relay := in
		if withRedis {
			in, relay = newInstance(db, redis.URL()), newInstance(db, redis.URL())
		}
		relay.startRelay(db, outbox.RelayConfig{})
		for price := range 20 {
			in.wantPrice(1, price)
			db.exec("UPDATE products SET price = price + 1")
			must(t, outbox.Sync(t.Context(), in.client, ""))
		}
		must(t, outbox.Sync(t.Context(), in.client, "")) // with nothing to wait for
	}
}

func TestSyncWaitsForARowThatARelayHolds(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	link := testserver.StartProxy(t, redis.Addr())
	in := newInstance(db, redis.URL())
	newInstance(db, link.URL()).startRelay(db, outbox.RelayConfig{})
	in.wantPrice(1, 0)
	held := link.Hold(testserver.Contains("product:1"))
	db.exec("UPDATE products SET price = 5")
	awaitGate(t, held)
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if err := outbox.Sync(ctx, in.client, ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
	held.Release()
	must(t, outbox.Sync(t.Context(), in.client, ""))
	in.wantPrice(1, 5)
}

func TestEachOutboxHasItsOwnWatermark(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	orders, redis := newShop(t)
	stock, _ := newShop(t)
	reader := func(db database, name string) instance {
		return newInstance(db, redis.URL(), withCommitLag, func(_ *larder.Config, o *larder.Options[int64, int]) { o.Outbox = name })
	}
	ordersReader, stockReader := reader(orders, ""), reader(stock, "stock")
	ordersReader.startRelay(orders, outbox.RelayConfig{})
	stop := stockReader.startRelay(stock, outbox.RelayConfig{Name: "stock"})
	must(t, outbox.Sync(t.Context(), stockReader.client, "stock"))
	stockReader.wantPrice(1, 0)
	stop()

	// The other database's relay runs on, and must not vouch for this change.
	stock.exec("UPDATE products SET price = 5")
	time.Sleep(commitLag)
	must(t, outbox.Sync(t.Context(), stockReader.client, ""))
	stockReader.wantPrice(1, 5)

	wantError(t, outbox.Sync(t.Context(), stockReader.client, "a b"), "the relay's name contains ' '")
	_, err := outbox.NewRelay(stockReader.client, stock.Pool, outbox.RelayConfig{Name: "a b"})
	wantError(t, err, "the relay's name contains ' '")
}

func TestSyncGivesUpWithoutARelay(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db, redis := newShop(t)
	wantError(t, outbox.Sync(t.Context(), newInstance(db, redis.URL()).client, ""), "check that one runs for namespace shop")
}
