package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// absent is the price of a product that does not exist.
const absent = -1

// An instance is one process of a service that caches prices for an hour.
type instance struct {
	tb     testing.TB
	client *larder.Client
	prices *larder.Cache[int64, int]
	log    *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type tweak func(*larder.Config, *larder.Options[int64, int])

func newInstance(db database, redisURL string, tweaks ...tweak) instance {
	db.tb.Helper()
	in := instance{tb: db.tb, log: &logBuffer{}}
	// The generous limits keep a busy machine from passing for an outage, in which caches reload by themselves.
	config := larder.Config{
		Namespace: namespace, MaxLag: time.Minute, Timeout: 5 * time.Second,
		Logger: slog.New(slog.NewTextHandler(in.log, nil)),
	}
	options := larder.Options[int64, int]{TTL: time.Hour, NotFoundTTL: time.Hour}
	for _, tweak := range tweaks {
		tweak(&config, &options)
	}
	var err error
	in.client, err = larder.Open(redisURL, config)
	must(db.tb, err)
	db.tb.Cleanup(func() {
		_ = in.client.Close(context.Background())
		if db.tb.Failed() {
			db.tb.Logf("an instance logged:\n%s", in.log)
		}
	})
	in.prices, err = larder.New(in.client, "product", func(ctx context.Context, id int64) (price int, err error) {
		err = db.QueryRow(ctx, "SELECT price FROM products WHERE id = $1", id).Scan(&price)
		if errors.Is(err, pgx.ErrNoRows) {
			err = larder.ErrNotFound
		}
		return price, err
	}, options)
	must(db.tb, err)
	return in
}

func (in instance) price(id int64) int {
	in.tb.Helper()
	price, err := in.prices.Get(in.tb.Context(), id)
	if errors.Is(err, larder.ErrNotFound) {
		return absent
	}
	must(in.tb, err)
	return price
}

func (in instance) wantPrice(id int64, want int) {
	in.tb.Helper()
	if got := in.price(id); got != want {
		in.tb.Errorf("product %d costs %d, want %d", id, got, want)
	}
}

func (in instance) awaitPrice(id int64, want int) {
	in.tb.Helper()
	testserver.Eventually(in.tb, fmt.Sprintf("product %d to cost %d", id, want), func() bool { return in.price(id) == want })
}

func (in instance) awaitLog(text string) {
	in.tb.Helper()
	testserver.Eventually(in.tb, "the log to say "+text, func() bool { return strings.Contains(in.log.String(), text) })
}

// goRelay runs a relay until stop is called or the test ends.
func (in instance) goRelay(db database, config outbox.RelayConfig) (stop func()) {
	in.tb.Helper()
	relay, err := outbox.NewRelay(in.client, db.Pool, config)
	must(in.tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := relay.Run(ctx); err != nil {
			in.tb.Errorf("the relay ended: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	in.tb.Cleanup(stop)
	return stop
}

// startRelay is goRelay that waits until the relay has started.
func (in instance) startRelay(db database, config outbox.RelayConfig) (stop func()) {
	in.tb.Helper()
	const started = "the outbox relay is running"
	before := strings.Count(in.log.String(), started)
	stop = in.goRelay(db, config)
	testserver.Eventually(in.tb, "the relay to start", func() bool { return strings.Count(in.log.String(), started) > before })
	return stop
}

// newShop returns a database with a trigger on products 1 to 3, which cost nothing, and a Redis.
func newShop(tb testing.TB) (database, *testserver.Redis) {
	tb.Helper()
	return newDatabase(tb, productsTable+"INSERT INTO products VALUES (1), (2), (3)", productTrigger), testserver.StartRedis(tb)
}

// proxied returns the same database by way of a new proxy.
func (db database) proxied() (database, *testserver.Proxy) {
	db.tb.Helper()
	config := db.Config().ConnConfig
	addr := fmt.Sprintf("%s:%d", config.Host, config.Port)
	proxy := testserver.StartProxy(db.tb, addr)
	return connect(db.tb, strings.Replace(db.url, addr, proxy.Addr(), 1)), proxy
}

func (db database) awaitDrained() {
	db.tb.Helper()
	testserver.Eventually(db.tb, "the outbox to empty", func() bool { return db.count("larder_outbox.pending") == 0 })
}

func awaitGate(tb testing.TB, gate *testserver.Gate) {
	tb.Helper()
	select {
	case <-gate.Reached():
	case <-time.After(30 * time.Second):
		tb.Fatal("nothing reached the gate")
	}
}
