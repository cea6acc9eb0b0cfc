package outbox_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// Each benchmark is one whole experiment, so run them with -benchtime=1x.

const benchProducts = 100_000

var hugeRows = flag.Int("huge-rows", 1_000_000, "the size of BenchmarkHugeUpdate and BenchmarkDeadRows")

// newBenchShop returns a durable database with two equal tables, products and
// plain, of which only the first has a trigger.
func newBenchShop(b *testing.B, trigger outbox.Trigger) (database, *testserver.Redis) {
	server := testserver.StartPostgres(b, "fsync=on", "shared_buffers=128MB")
	db := connect(b, server.NewDatabase(b)+"&pool_max_conns=34")
	for _, table := range []string{"products", "plain"} {
		db.exec(fmt.Sprintf(`
			CREATE TABLE %[1]s (id bigint PRIMARY KEY, name text, price int, category_id int, updated_at timestamptz);
			CREATE INDEX ON %[1]s (category_id);
			INSERT INTO %[1]s SELECT n, md5(n::text), 0, n %% 100, now() FROM generate_series(1, %[2]d) n`, table, benchProducts))
	}
	db.exec("VACUUM ANALYZE")
	db.install(trigger)
	b.ReportMetric(0, "ns/op")
	return db, testserver.StartRedis(b)
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)-1)+0.5)]
}

// drain runs a relay until no row is left in "table WHERE condition". It returns
// the rate, and the largest heap that it saw meanwhile.
func drain(db database, in instance, waiting string, config outbox.RelayConfig) (rowsPerSecond float64, peakHeap uint64) {
	var rows, last int64
	must(db.tb, db.QueryRow(db.tb.Context(), "SELECT count(*), max(id) FROM "+waiting).Scan(&rows, &last))
	db.exec("CHECKPOINT")
	runtime.GC()

	began := time.Now()
	defer in.goRelay(db, config)()
	for db.count(fmt.Sprintf("%s AND id = %d", waiting, last)) > 0 {
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		peakHeap = max(peakHeap, memory.HeapAlloc)
		time.Sleep(20 * time.Millisecond)
	}
	elapsed := time.Since(began)
	if left := db.count(waiting); left > 0 {
		db.tb.Fatalf("%d rows are left", left)
	}
	return float64(rows) / elapsed.Seconds(), peakHeap
}

// drainOutbox is drain for a backlog of rows that hold one Ref each, the worst case.
func drainOutbox(db database, in instance, rows int) (rowsPerSecond float64, peakHeap uint64) {
	db.exec("INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', ARRAY['product:' || n] FROM generate_series(1, $1) n", rows)
	return drain(db, in, "larder_outbox.pending WHERE namespace = 'shop'", outbox.RelayConfig{})
}

func BenchmarkDrain(b *testing.B) {
	db, redis := newBenchShop(b, productTrigger)
	in := newInstance(db, redis.URL())
	db.exec(legacyTable + "CREATE INDEX ON cache_outbox (id) WHERE processed_at IS NULL")
	fill := func(rows int) {
		db.exec("INSERT INTO cache_outbox (key) SELECT 'product:' || n FROM generate_series(1, $1) n", rows)
	}

	const workerRows = 5000
	fill(workerRows)
	rdb, began := redis.Client(), time.Now()
	for range workerRows / 100 {
		rows, _ := db.Query(b.Context(), "SELECT id, key FROM cache_outbox WHERE processed_at IS NULL ORDER BY id LIMIT 100")
		batch, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
			ID  int64
			Key string
		}])
		must(b, err)
		for _, row := range batch {
			must(b, rdb.Del(b.Context(), row.Key).Err())
			db.exec("UPDATE cache_outbox SET processed_at = now() WHERE id = $1", row.ID)
		}
	}
	worker := workerRows / time.Since(began).Seconds()

	relay, _ := drainOutbox(db, in, 200_000)
	fill(200_000)
	legacy, _ := drain(db, in, "cache_outbox WHERE processed_at IS NULL", outbox.RelayConfig{LegacyTables: []string{"cache_outbox"}})
	b.ReportMetric(relay, "rows/s")
	b.ReportMetric(relay/worker, "x-worker")
	b.ReportMetric(legacy/worker, "legacy-x-worker")
}

func BenchmarkMillionRowBacklog(b *testing.B) {
	db, redis := newBenchShop(b, productTrigger)
	in := newInstance(db, redis.URL())
	small, smallHeap := drainOutbox(db, in, 100_000)
	large, largeHeap := drainOutbox(db, in, 1_000_000)
	b.ReportMetric(large/small, "rate-x-small")
	b.ReportMetric(float64(largeHeap)/float64(smallHeap), "heap-x-small")
	b.ReportMetric(float64(largeHeap)/(1<<20), "heap-MiB")
}

// The time runs from before the UPDATE is sent until a client that shares only
// Redis with the relay calls its loader.
func BenchmarkCommitToEviction(b *testing.B) {
	for _, notify := range []bool{false, true} {
		b.Run(fmt.Sprint("notify=", notify), func(b *testing.B) {
			trigger := productTrigger
			trigger.Notify = notify
			db, redis := newBenchShop(b, trigger)
			newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{Notify: notify})
			reader, err := larder.Open(redis.URL(), larder.Config{Namespace: namespace, MaxLag: time.Minute})
			must(b, err)
			defer reader.Close(b.Context())
			reloads, err := larder.New(reader, "product",
				func(context.Context, int64) (int64, error) { return time.Now().UnixNano(), nil },
				larder.Options[int64, int64]{TTL: time.Hour, Tier: larder.LocalOnly})
			must(b, err)
			loadedAt := func() int64 {
				at, err := reloads.Get(b.Context(), 1)
				must(b, err)
				return at
			}

			random := rand.New(rand.NewPCG(1, 2))
			delays := make([]float64, 400)
			for i := range delays {
				time.Sleep(time.Duration(random.Int64N(int64(25 * time.Millisecond)))) // any moment between polls
				before, began := loadedAt(), time.Now()
				db.exec("UPDATE products SET price = price + 1 WHERE id = 1")
				for loadedAt() == before {
					time.Sleep(100 * time.Microsecond)
				}
				delays[i] = float64(loadedAt()-began.UnixNano()) / 1e6
			}
			b.ReportMetric(quantile(delays, 0.5), "p50-ms")
			b.ReportMetric(quantile(delays, 0.99), "p99-ms")
		})
	}
}

// medianRatio measures products and plain in turn, and returns the median of their ratios.
func medianRatio(rounds int, measure func(table string) float64) float64 {
	ratios := make([]float64, rounds)
	for i := range ratios {
		if i%2 == 0 {
			ratios[i] = measure("products") / measure("plain")
		} else {
			ratios[i] = 1 / (measure("plain") / measure("products"))
		}
	}
	return quantile(ratios, 0.5)
}

// besideBareTriggers reports measure with Larder's trigger replaced by the least that
// a hand-written one can do: note the new key, for each row or for each statement.
func besideBareTriggers(b *testing.B, db database, rounds int, measure func(table string) float64) {
	_, err := outbox.Uninstall(b.Context(), db, namespace, productTrigger)
	must(b, err)
	for _, bare := range []struct{ name, each, refs string }{
		{"row", "FOR EACH ROW", "ARRAY[concat('product:', NEW.id)]"},
		{"statement", "REFERENCING NEW TABLE AS changed FOR EACH STATEMENT", "ARRAY(SELECT concat('product:', id) FROM changed)"},
	} {
		db.exec(fmt.Sprintf(`
			TRUNCATE larder_outbox.pending;
			CREATE OR REPLACE FUNCTION bare() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', %s); RETURN NULL; END $$;
			CREATE OR REPLACE TRIGGER bare AFTER UPDATE ON products %s EXECUTE FUNCTION bare()`, bare.refs, bare.each))
		b.ReportMetric(medianRatio(rounds, measure), "bare-"+bare.name+"-x-plain")
	}
}

func BenchmarkBulkUpdate(b *testing.B) {
	db, _ := newBenchShop(b, productTrigger)
	duration := func(table string) float64 {
		db.exec("VACUUM " + table)
		db.exec("CHECKPOINT")
		began := time.Now()
		db.exec("UPDATE " + table + " SET price = price + 1 WHERE id <= 20000") // few enough for each key to be named
		return time.Since(began).Seconds()
	}
	b.ReportMetric(medianRatio(7, duration), "time-x-plain")
	besideBareTriggers(b, db, 7, duration)
}

func BenchmarkWriters(b *testing.B) {
	db, redis := newBenchShop(b, productTrigger)
	throughput := func(table string) float64 {
		var commits atomic.Int64
		var writers errgroup.Group
		began := time.Now()
		for range 32 {
			writers.Go(func() error {
				for time.Since(began) < 250*time.Millisecond {
					if _, err := db.Exec(b.Context(), "UPDATE "+table+" SET price = price + 1 WHERE id = $1", rand.IntN(benchProducts)+1); err != nil {
						return err
					}
					commits.Add(1)
				}
				return nil
			})
		}
		must(b, writers.Wait())
		return float64(commits.Load()) / time.Since(began).Seconds()
	}
	medianRatio(2, throughput) // opens the connections and plans the statements
	b.ReportMetric(medianRatio(29, throughput), "rate-x-plain")

	db.exec("TRUNCATE larder_outbox.pending")
	stop := newInstance(db, redis.URL()).goRelay(db, outbox.RelayConfig{})
	b.ReportMetric(medianRatio(15, throughput), "relayed-rate-x-plain")
	stop()
	besideBareTriggers(b, db, 29, throughput)
}

// watchReader reads a cached entry with a CommitLag of 1 s until stop is called,
// which reports how often it was loaded again and the watermark's greatest age.
func watchReader(b *testing.B, db database, redisURL string) (stop func()) {
	in := newInstance(db, redisURL, func(c *larder.Config, _ *larder.Options[int64, int]) { c.MaxLag = time.Second })
	var loads atomic.Int64
	unrelated, err := larder.New(in.client, "unrelated", func(context.Context, int) (int64, error) { return loads.Add(1), nil },
		larder.Options[int, int64]{TTL: time.Hour, CommitLag: time.Second})
	must(b, err)
	must(b, outbox.Sync(b.Context(), in.client, ""))

	var done atomic.Bool
	var oldest time.Duration
	var reader errgroup.Group
	reader.Go(func() (err error) {
		for ; err == nil && !done.Load(); time.Sleep(5 * time.Millisecond) {
			_, err = unrelated.Get(b.Context(), 1)
			oldest = max(oldest, in.client.Stats().OutboxLag)
		}
		return err
	})
	return func() {
		done.Store(true)
		must(b, reader.Wait())
		b.ReportMetric(float64(loads.Load()-1), "unrelated-reloads")
		b.ReportMetric(float64(oldest.Milliseconds()), "watermark-age-ms")
		b.ReportMetric(0, "ns/op")
	}
}

// One UPDATE changes every row of a table, and a change to another table follows at once.
func BenchmarkHugeUpdate(b *testing.B) {
	category, item := outbox.Tag{Name: "category", Columns: []string{"category_id"}}, outbox.Tag{Name: "item", Columns: []string{"id"}}
	for name, trigger := range map[string]outbox.Trigger{
		"statement":   {Tags: []outbox.Tag{category}},
		"row":         {Tags: []outbox.Tag{category}, PerRow: true},
		"unique-tags": {Tags: []outbox.Tag{item}},
	} {
		b.Run(name, func(b *testing.B) {
			db, redis := newShop(b)
			db.exec(fmt.Sprintf("CREATE TABLE items AS SELECT n AS id, n %% 100 AS category_id, 0 AS price FROM generate_series(1, %d) n", *hugeRows))
			trigger.Table, trigger.Cache, trigger.Key = "items", "item", []string{"id"}
			db.install(trigger)
			newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
			in := newInstance(db, redis.URL())
			in.wantPrice(1, 0)
			defer watchReader(b, db, redis.URL())()

			db.exec("UPDATE items SET price = 1")
			began := time.Now()
			db.exec("UPDATE products SET price = 5")
			in.awaitPrice(1, 5)
			b.ReportMetric(float64(time.Since(began).Milliseconds()), "unrelated-change-ms")
			db.awaitDrained()
			time.Sleep(time.Second)
		})
	}
}

func BenchmarkDeadRows(b *testing.B) {
	db, redis := newShop(b)
	db.addDeadRows(*hugeRows)
	relay := newInstance(db, redis.URL())
	relay.startRelay(db, outbox.RelayConfig{})
	awaitWatermark(relay, redisTime(relay)) // a relay that starts has to cross them
	defer watchReader(b, db, redis.URL())()
	time.Sleep(5 * time.Second)
}
