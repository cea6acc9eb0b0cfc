package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const relayRunning = "the outbox relay is running"

// A relayShop has a trigger on a table of products, a Redis, and the settings for both.
type relayShop struct {
	t     *testing.T
	env   []string
	url   string
	pool  *pgxpool.Pool
	redis *testserver.Redis
}

const relayProducts = 200

func newRelayShop(t *testing.T) relayShop {
	env, psql := newShop(t)
	psql(fmt.Sprintf("INSERT INTO products SELECT generate_series(1, %d), 0", relayProducts))
	runLarder(t, env, installProducts...).succeeds()
	s := relayShop{t: t, url: strings.TrimPrefix(env[0], "DATABASE_URL="), redis: testserver.StartRedis(t)}
	s.env = slices.Concat(env, []string{"REDIS_URL=" + s.redis.URL(), "LARDER_ID_SECRET=" + strings.Repeat("c3Nz", 11)})
	var err error
	if s.pool, err = pgxpool.New(t.Context(), s.url+"&pool_max_conns=8"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.pool.Close)
	return s
}

func (s relayShop) number(ctx context.Context, sql string, args ...any) (n int, err error) {
	err = s.pool.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}

func (s relayShop) mustNumber(sql string, args ...any) int {
	s.t.Helper()
	n, err := s.number(s.t.Context(), sql, args...)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func (s relayShop) awaitDrained() {
	s.t.Helper()
	testserver.Eventually(s.t, "the outbox to empty", func() bool { return s.mustNumber("SELECT count(*) FROM larder_outbox.pending") == 0 })
}

// newPrices starts an instance of the application.
func (s relayShop) newPrices() (*larder.Client, *larder.Cache[int, int]) {
	client, err := larder.Open(s.redis.URL(), larder.Config{
		Namespace: "shop", IDSecret: []byte(strings.Repeat("s", 33)), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { closeClient(client) })
	prices, err := larder.New(client, "product", func(ctx context.Context, id int) (int, error) {
		return s.number(ctx, "SELECT price FROM products WHERE id = $1", id)
	}, larder.Options[int, int]{TTL: time.Hour})
	if err != nil {
		s.t.Fatal(err)
	}
	return client, prices
}

// startCaughtRelay starts a relay, and returns once it has taken rows that it will never publish.
func (s relayShop) startCaughtRelay(args ...string) *testserver.Process {
	addr := postgres.Get(s.t).Addr()
	link := testserver.StartProxy(s.t, addr)
	relay := startLarder(s.t, s.env, append([]string{"relay", "--database-url", strings.Replace(s.url, addr, link.Addr(), 1)}, args...)...)
	relay.WaitForLine(relayRunning)
	gate := link.HoldReply(testserver.Contains("DELETE FROM"))
	testserver.Eventually(s.t, "the relay to take rows", func() bool {
		s.mustNumber("UPDATE products SET price = price + 1 WHERE id = 1 RETURNING price")
		return isReached(gate)
	})
	return relay
}

func isReached(gate *testserver.Gate) bool {
	select {
	case <-gate.Reached():
		return true
	default:
		return false
	}
}

func TestRelayStopsCleanlyOnSIGTERM(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newRelayShop(t)
	busy := s.startCaughtRelay()
	stop := func(relay *testserver.Process) {
		relay.Signal(syscall.SIGTERM)
		if status := relay.Wait(); status != 0 || !strings.Contains(relay.Stderr(), "has stopped") || strings.Contains(relay.Stderr(), "cannot relay") {
			t.Errorf("got status %d and output:\n%s", status, relay.Output())
		}
	}
	stop(busy)

	idle := startLarder(t, s.env, "relay", "--notify")
	idle.WaitForLine(relayRunning)
	s.awaitDrained()
	stop(idle)
}

func TestRelayLeavesAFailoverToTheApplication(t *testing.T) {
	t.Parallel()
	s := newRelayShop(t)
	epoch := func() string { return s.redis.Client().HGet(t.Context(), "shop:{shop}:meta", "epoch").Val() }
	client, _ := s.newPrices()
	closeClient(client)
	before := epoch()
	s.redis.Client().HSet(t.Context(), "shop:{shop}:meta", "servers", ",one-that-has-failed,its-run,,0,0-16383")

	startLarder(t, s.env, "relay").WaitForLine(relayRunning)
	s.mustNumber("UPDATE products SET price = 1 WHERE id = 1 RETURNING price")
	s.awaitDrained()
	if after := epoch(); after != before || after == "" {
		t.Errorf("the epoch went from %q to %q", before, after)
	}
}

func TestRelaySaysWhatToDoFirst(t *testing.T) {
	t.Parallel()
	env, psql := newShop(t)
	env = append(env, "REDIS_URL="+testserver.StartRedis(t).URL())
	runLarder(t, env, "relay").fails("not installed", "larder outbox install")
	runLarder(t, env, "relay", "--poll-interval", "0").fails("--poll-interval")
	runLarder(t, env, "relay", "--legacy-table", "cache_outbox").fails(`table "cache_outbox" does not exist`)

	psql(`CREATE TABLE cache_outbox (id bigserial, key text, created_at timestamptz, processed_at timestamptz);
		INSERT INTO cache_outbox (key) VALUES ('product:1'), ('oops')`)
	runLarder(t, env, "outbox", "status", "--legacy-table", "cache_outbox").succeeds("Backlog    2 rows")
	startLarder(t, env, "relay", "--legacy-table", "cache_outbox").WaitForLine("set malformed rows aside")
	runLarder(t, env, "outbox", "status", "--legacy-table", "cache_outbox").succeeds("Backlog    0 rows", "cache_outbox id 2: not a Ref")
}

func TestRowsHeldByASuspendedRelayPassToAnother(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newRelayShop(t)
	s.startCaughtRelay("--timeout", "2s").Signal(syscall.SIGSTOP)
	startLarder(t, s.env, "relay")
	s.awaitDrained()
}

func TestCachesEqualTheDatabaseAfterRelaysAreKilledAndRedisStops(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newRelayShop(t)
	clientA, pricesA := s.newPrices()
	clientB, pricesB := s.newPrices()

	// The first relay dies on its way to Redis with the only change to product 1.
	link := testserver.StartProxy(t, s.redis.Addr())
	relay := startLarder(t, s.env, "relay", "--redis-url", link.URL())
	relay.WaitForLine(relayRunning)
	if _, err := pricesA.Get(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	publishing := link.Hold(testserver.Contains("product:"))
	s.mustNumber("UPDATE products SET price = 1 WHERE id = 1 RETURNING price")
	testserver.Eventually(t, "the relay to publish", func() bool { return isReached(publishing) })

	// Each phase writes its own products, so that later writes do not mend what an earlier fault lost.
	const perPhase = (relayProducts - 1) / 4
	var phase, writes atomic.Int64
	var stopping atomic.Bool
	var workers sync.WaitGroup
	stop := func() {
		stopping.Store(true)
		workers.Wait()
	}
	defer stop()
	for worker, prices := range []*larder.Cache[int, int]{pricesA, pricesB, pricesA, pricesB} {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for !stopping.Load() {
				id := int(phase.Load())*perPhase + random.IntN(perPhase) + 2
				_, err := prices.Get(t.Context(), id)
				if err == nil {
					_, err = s.number(t.Context(), "UPDATE products SET price = price + 1 WHERE id = $1 RETURNING price", id)
				}
				if err != nil {
					t.Error(err)
					return
				}
				writes.Add(1)
			}
		})
	}
	keepWriting := func() {
		goal := writes.Load() + 200
		testserver.Eventually(t, "more writes", func() bool { return writes.Load() >= goal })
	}
	// A restart empties the caches, which would hide a loss, so they are compared before it too.
	compare := func(last int) {
		for i, prices := range []*larder.Cache[int, int]{pricesA, pricesB} {
			testserver.Eventually(t, "a sync", func() bool { return []*larder.Client{clientA, clientB}[i].Sync(t.Context()) == nil })
			for id := 1; id <= last; id++ {
				got, err := prices.Get(t.Context(), id)
				if want := s.mustNumber("SELECT price FROM products WHERE id = $1", id); err != nil || got != want {
					t.Errorf("instance %d: product %d costs %d (%v), want %d", i, id, got, err, want)
				}
			}
		}
	}

	keepWriting()
	phase.Add(1)
	relay.Kill()

	relay = startLarder(t, s.env, "relay")
	relay.WaitForLine(relayRunning)
	keepWriting()
	s.redis.Freeze()
	relay.WaitForLine("keeps trying")
	keepWriting()
	phase.Add(1)
	keepWriting()
	relay.Kill()
	s.redis.Thaw()

	written := s.mustNumber("SELECT max(id) FROM larder_outbox.pending")
	relay = startLarder(t, s.env, "relay")
	testserver.Eventually(t, "the backlog to be relayed", func() bool {
		return s.mustNumber("SELECT count(*) FROM larder_outbox.pending WHERE id <= $1", written) == 0
	})
	compare(2*perPhase + 1)

	s.redis.Kill()
	keepWriting()
	phase.Add(1)
	s.redis.Restart()
	relay.WaitForLine(" again")
	keepWriting()
	stop()
	s.awaitDrained()
	compare(relayProducts)
}
