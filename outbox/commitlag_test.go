package outbox_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

const commitLag = 400 * time.Millisecond

func withCommitLag(c *larder.Config, o *larder.Options[int64, int]) {
	c.MaxLag, o.CommitLag = commitLag, commitLag
}

func redisTime(in instance) source.Instant {
	in.tb.Helper()
	now, err := addon.Of(in.client).Sources().Outbox("").Now(in.tb.Context())
	must(in.tb, err)
	return now
}

// watermark returns zero while Redis cannot be reached.
func watermark(in instance) source.Instant {
	core := addon.Of(in.client)
	if core.Store() == nil {
		return source.Instant(core.Sources().Outbox("").Watermark() / 1000) // the process's own clock, in microseconds
	}
	head, _ := core.Store().Head(in.tb.Context())
	return source.Instant(head.Watermarks[store.OutboxSource("")])
}

func awaitWatermark(in instance, t source.Instant) {
	in.tb.Helper()
	testserver.Eventually(in.tb, "the watermark to advance", func() bool { return watermark(in) >= t })
}

// wantHeldBack checks that a change to product 1, committed before the given
// time and not yet relayed, holds back the watermark while a relay goes on
// working, and that the reader sees the change all the same.
func wantHeldBack(db database, reader instance, committed source.Instant, price int) {
	db.tb.Helper()
	for redisTime(reader) < committed+source.Instant(commitLag.Microseconds()) {
		db.exec("INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', '{witness:1}')")
		testserver.Eventually(db.tb, "a later row to be relayed", func() bool {
			return db.count("larder_outbox.pending WHERE refs = '{witness:1}'") == 0
		})
	}
	if w := watermark(reader); w >= committed {
		db.tb.Errorf("the watermark is %d µs past a change that has not been relayed", w-committed)
	}
	reader.wantPrice(1, price)
}

func TestWithADeadRelayOnlyCommitLagStopsOldValues(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	bounded, unbounded := newInstance(db, redis.URL(), withCommitLag), newInstance(db, redis.URL())
	stop := newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
	awaitWatermark(bounded, redisTime(bounded))
	unbounded.wantPrice(1, 0)
	bounded.wantPrice(1, 0)
	stop()

	db.exec("UPDATE products SET price = 5")
	time.Sleep(commitLag)
	unbounded.wantPrice(1, 0)
	bounded.wantPrice(1, 5)
	newInstance(db, redis.URL(), withCommitLag).wantPrice(1, 5)
}

func TestWithALiveRelayEntriesOutliveCommitLag(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db, redis := newShop(t)
	const lag = 2 * time.Second
	reader := newInstance(db, redis.URL(), func(c *larder.Config, o *larder.Options[int64, int]) { c.MaxLag, o.CommitLag = lag, lag })
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
	awaitWatermark(reader, redisTime(reader))
	reader.wantPrice(1, 0)

	// Only a reload could find this change.
	db.exec("ALTER TABLE products DISABLE TRIGGER USER; UPDATE products SET price = 5")
	awaitWatermark(reader, redisTime(reader)+source.Instant(lag.Microseconds()))
	must(t, reader.client.Sync(t.Context()))
	reader.wantPrice(1, 0)
}

func TestALongTransactionNeitherStopsTheWatermarkNorSlipsUnderIt(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	reader := newInstance(db, redis.URL(), withCommitLag)
	relay := newInstance(db, redis.URL())
	stop := relay.startRelay(db, outbox.RelayConfig{})

	long := db.begin("UPDATE products SET price = 5 WHERE id = 1") // takes the lowest id
	db.exec("UPDATE products SET price = 6 WHERE id = 2")
	awaitWatermark(reader, redisTime(reader))
	reader.wantPrice(1, 0)

	stop()
	must(t, long.Commit(t.Context()))
	committed := redisTime(reader)
	holder := db.begin("SELECT FROM larder_outbox.pending FOR UPDATE")
	relay.startRelay(db, outbox.RelayConfig{})
	wantHeldBack(db, reader, committed, 5)

	must(t, holder.Rollback(t.Context()))
	awaitWatermark(reader, committed)
}

// On a slow database most steps carry on from the last id, and only a survey looks back.
func TestALowerIDThatCommitsLaterIsRelayed(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{0, 20 * time.Millisecond} {
		db, redis := newShop(t)
		slowDB, link := db.proxied()
		in := newInstance(db, redis.URL())
		in.startRelay(slowDB, outbox.RelayConfig{})
		link.Delay(delay)
		in.wantPrice(1, 0)
		in.wantPrice(2, 0)

		lower := db.begin("UPDATE products SET price = 5 WHERE id = 1")
		db.exec("UPDATE products SET price = 6 WHERE id = 2")
		in.awaitPrice(2, 6)
		db.awaitDrained()
		must(t, lower.Commit(t.Context()))
		in.awaitPrice(1, 5)
	}
}

// Relay A takes a row and stalls. Relay B, which skips locked rows, finds nothing to do.
func TestAStalledRelayHoldsBackTheWatermarkOfAnother(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	reader := newInstance(db, redis.URL(), withCommitLag)
	slowDB, link := db.proxied()
	newInstance(db, redis.URL()).startRelay(slowDB, outbox.RelayConfig{Timeout: time.Minute})
	awaitWatermark(reader, redisTime(reader))
	reader.wantPrice(1, 0)

	// An idle relay may be about to run a batch; by its next watermark it has.
	awaitWatermark(reader, redisTime(reader))
	stall := link.HoldReply(testserver.Contains("DELETE FROM"))
	db.exec("UPDATE products SET price = 5 WHERE id = 1")
	committed := redisTime(reader)
	awaitGate(t, stall)
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
	wantHeldBack(db, reader, committed, 5)

	stall.Release()
	awaitWatermark(reader, committed)
}

// The relay finds the outbox empty, and a change commits while that answer is on
// its way. A time read after the answer would cover the change.
func TestTheWatermarkIsFromBeforeTheOutboxWasRead(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	reader := newInstance(db, redis.URL(), withCommitLag)
	slowDB, link := db.proxied()
	newInstance(db, redis.URL()).startRelay(slowDB, outbox.RelayConfig{PollInterval: 110 * time.Millisecond})
	reader.wantPrice(1, 0)

	empty := link.HoldReply(testserver.Contains("pg_is_in_recovery"))
	awaitGate(t, empty)
	db.exec("UPDATE products SET price = 5 WHERE id = 1")
	committed := redisTime(reader)
	db.begin("SELECT FROM larder_outbox.pending FOR UPDATE")
	empty.Release()
	wantHeldBack(db, reader, committed, 5)
}

func TestTheWatermarkAdvancesThoughTheOutboxIsNeverEmpty(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db, redis := newShop(t)
	// Each row that the relay removes is replaced in the same transaction.
	db.exec(`
		CREATE FUNCTION refill() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO larder_outbox.pending (namespace, refs) VALUES (OLD.namespace, OLD.refs); RETURN NULL; END $$;
		CREATE TRIGGER refill AFTER DELETE ON larder_outbox.pending FOR EACH ROW EXECUTE FUNCTION refill();
		INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', '{a:1}' FROM generate_series(1, 5000)`)
	in := newInstance(db, redis.URL())
	in.startRelay(db, outbox.RelayConfig{})
	for range 3 {
		awaitWatermark(in, redisTime(in))
	}
}

func TestNoReadIsOlderThanCommitLagWhileRelaysComeAndGo(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db, redis := newShop(t)
	reader, relay := newInstance(db, redis.URL(), withCommitLag), newInstance(db, redis.URL())

	type commit struct {
		price int
		at    time.Time
	}
	var mu sync.Mutex
	var commits [4][]commit // by product
	done := make(chan struct{})
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(done)
	repeat := func(step func() error) {
		workers.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(2 * time.Millisecond):
				}
				if err := step(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	checked := 0
	for id := int64(1); id <= 3; id++ {
		writer, price := connect(t, db.url), 0
		repeat(func() error {
			// Transactions of different lengths commit their ids out of order.
			price++
			_, err := writer.Exec(t.Context(), "UPDATE products SET price = $1 WHERE id = $2; SELECT pg_sleep(random() * 0.03)",
				pgx.QueryExecModeSimpleProtocol, price, id)
			mu.Lock()
			defer mu.Unlock()
			commits[id] = append(commits[id], commit{price, time.Now()})
			return err
		})
		repeat(func() error {
			began := time.Now()
			got, err := reader.prices.Get(t.Context(), id)
			mu.Lock()
			defer mu.Unlock()
			checked++
			if next := commits[id][min(got, len(commits[id])):]; err == nil && len(next) > 0 && began.Sub(next[0].at) > commitLag {
				return fmt.Errorf("product %d cost %d, %v after price %d was committed", id, got, began.Sub(next[0].at), next[0].price)
			}
			return err
		})
	}
	for range 3 {
		stopA, stopB := relay.startRelay(db, outbox.RelayConfig{}), relay.startRelay(db, outbox.RelayConfig{})
		awaitWatermark(relay, redisTime(relay))
		stopA()
		stopB()
		time.Sleep(2 * commitLag)
	}
	mu.Lock()
	defer mu.Unlock()
	if checked < 30 || len(commits[1]) < 5 {
		t.Errorf("too little traffic: %d reads and %d writes", checked, len(commits[1]))
	}
}
