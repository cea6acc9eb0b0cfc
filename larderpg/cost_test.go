package larderpg_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// A fleet is processes with default settings and one Redis, on a server that syncs its WAL.
// The last, whose pool is attached and which has the first brand cached, does not lead unless it is alone.
type fleet struct {
	*shop
	ctx context.Context
}

func newFleet(b *testing.B, processes int, schema ...string) fleet {
	server := testserver.StartPostgres(b, testserver.Logical("fsync=on", "shared_buffers=128MB", "max_wal_size=2GB",
		"max_connections=200", "max_locks_per_transaction=256", "shared_preload_libraries=pg_stat_statements")...)
	f := fleet{&shop{tb: b, url: server.NewDatabase(b) + "&pool_max_conns=16"}, b.Context()}
	var err error
	f.other, err = pgxpool.New(f.ctx, f.url)
	noError(b, err)
	b.Cleanup(f.other.Close)
	for _, sql := range append([]string{shopSchema, "CREATE EXTENSION pg_stat_statements", "CREATE TABLE visits (id bigserial PRIMARY KEY, n int)"}, schema...) {
		f.exec(f.other, sql)
	}
	noError(b, larderpg.Install(f.ctx, f.other, larderpg.InstallOptions{}))
	redis := testserver.StartRedis(b)
	for range processes {
		client, err := larder.Open(redis.URL(), larder.Config{Logger: slog.New(slog.NewTextHandler(&f.log, nil))})
		noError(b, err)
		b.Cleanup(func() { client.Close(context.Background()) })
		f.client = client
		f.tracker, err = larderpg.Open(f.ctx, client, f.url, larderpg.Config{})
		noError(b, err)
	}
	f.pool = f.attachPool(f.url, func(c *pgxpool.Config) { c.MaxConns = 16 })
	f.cache, err = larder.New[string, string](f.client, "page", nil, larder.Options[string, string]{TTL: time.Hour})
	noError(b, err)
	f.awaitStored("brand", selecting(f.pool, firstBrand))
	time.Sleep(3 * time.Second) // for the connections that only the start needs to close
	return f
}

func (f fleet) exec(pool *pgxpool.Pool, sql string) {
	_, err := pool.Exec(f.ctx, sql)
	noError(f.tb, err)
}

func (f fleet) number(sql string) (n float64) {
	noError(f.tb, f.other.QueryRow(f.ctx, sql).Scan(&n))
	return n
}

// statements counts those that the server has run, but for the benchmark's own counting.
func (f fleet) statements() float64 {
	return f.number("SELECT sum(calls) FROM pg_stat_statements WHERE query !~ 'pg_stat_statements|pg_snapshot_xmax'")
}

// processor returns the seconds that some sessions have had the processor. It needs Linux.
func (f fleet) processor(where string) float64 {
	return f.number("SELECT sum(split_part(pg_read_file('/proc/' || pid || '/schedstat', 0, 100), ' ', 1)::int8) / 1e9 FROM pg_stat_activity WHERE " + where)
}

// together runs fn on n goroutines, and returns how long that took.
func (f fleet) together(n int, fn func(i int) error) time.Duration {
	var group errgroup.Group
	start := time.Now()
	for i := range n {
		group.Go(func() error { return fn(i) })
	}
	noError(f.tb, group.Wait())
	return time.Since(start)
}

func median[T ~int64 | ~float64](values []T) float64 {
	return float64(slices.Sorted(slices.Values(values))[len(values)/2])
}

func BenchmarkCostOfAWriteToATableThatIsNotCached(b *testing.B) {
	for _, processes := range []int{1, 20} {
		for _, writers := range []int{1, 16} {
			b.Run(fmt.Sprintf("%d processes, %d writers", processes, writers), func(b *testing.B) {
				f := newFleet(b, processes)
				timed := func(pool *pgxpool.Pool) float64 {
					return f.together(writers, func(int) (err error) {
						for i := 0; i < 25 && err == nil; i++ {
							_, err = pool.Exec(f.ctx, "INSERT INTO visits (n) VALUES ($1)", i)
						}
						return err
					}).Seconds()
				}
				var ratios []float64
				for b.Loop() {
					ratios = append(ratios, timed(f.other)/timed(f.pool))
				}
				b.ReportMetric(median(ratios), "rate/not-attached")
			})
		}
	}
}

func BenchmarkCostOfAWriteToACachedTable(b *testing.B) {
	f := newFleet(b, 4)
	const update, nextID = "UPDATE brands SET name = gen_random_uuid() WHERE id = 1", "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8"
	timed := func(pool *pgxpool.Pool) time.Duration {
		start := time.Now()
		f.exec(pool, update)
		return time.Since(start)
	}
	timed(f.pool)
	var plain, attached []time.Duration
	var statements, ids float64
	for b.Loop() {
		for range 50 {
			plain = append(plain, timed(f.other))
		}
		noError(b, f.tracker.Sync(f.ctx))
		statements, ids = statements-f.statements(), ids-f.number(nextID)
		for range 50 {
			attached = append(attached, timed(f.pool))
		}
		statements, ids = statements+f.statements(), ids+f.number(nextID)
	}
	b.ReportMetric(median(plain)/1e6, "write-ms")
	b.ReportMetric(median(attached)/median(plain)-1, "wait/write")
	b.ReportMetric(statements/float64(len(attached))-1, "statements/write")
	b.ReportMetric(ids/float64(len(attached))-1, "xids/write")
}

func BenchmarkCostOfFiftyIdleProcesses(b *testing.B) {
	f := newFleet(b, 50)
	before := f.statements()
	for b.Loop() {
		time.Sleep(100 * time.Millisecond)
	}
	b.ReportMetric((f.statements()-before)/b.Elapsed().Seconds(), "statements/s")
	b.ReportMetric(f.number("SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^larder'"), "connections")
}

// Ten inserts and ten temporary tables a second.
func BenchmarkCostOfALargeSchema(b *testing.B) {
	f := newFleet(b, 2, `DO $$ BEGIN FOR n IN 1..2000 LOOP
		EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, a int, b int, c int, d int, e int, f int, g int, h int, i int)', n);
		COMMIT; END LOOP; END $$`, "ANALYZE")
	const larders = "application_name ~ '^larder'"
	before, ticks := f.processor(larders), time.Tick(100*time.Millisecond)
	for b.Loop() {
		f.exec(f.other, "INSERT INTO visits DEFAULT VALUES")
		f.exec(f.other, "CREATE TEMP TABLE scratch (id int PRIMARY KEY) ON COMMIT DROP")
		<-ticks
	}
	b.ReportMetric(100*(f.processor(larders)-before)/b.Elapsed().Seconds(), "%-of-a-core")
}

func BenchmarkCostOfANewQueryOn200Partitions(b *testing.B) {
	f := newFleet(b, 1, `CREATE TABLE events (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
		DO $$ BEGIN FOR n IN 0..199 LOOP
		EXECUTE format('CREATE TABLE events_%s PARTITION OF events FOR VALUES WITH (MODULUS 200, REMAINDER %1$s)', n); END LOOP; END $$`)
	f.together(16, func(int) error { _, err := f.pool.Exec(f.ctx, "SELECT pg_sleep(0.2)"); return err }) // opens its connections
	const all = "datname = current_database()"
	before, query := f.processor(all), 0
	for b.Loop() {
		query++
		f.together(16, func(id int) error {
			_, err := f.cache.GetWith(f.ctx, fmt.Sprint(query, id), selecting(f.pool, fmt.Sprintf("SELECT n + %d FROM events WHERE id = $1", query), id))
			return err
		})
	}
	b.ReportMetric((f.processor(all)-before)/float64(query), "processor-s")
}

// A million rows go into a table that nothing cached reads.
func BenchmarkCostOfABulkInsertToOtherEntries(b *testing.B) {
	b.Run("followed", func(b *testing.B) { bulkInsert(b, newFleet(b, 2)) })
	b.Run("not installed", func(b *testing.B) {
		f := newFleet(b, 2)
		_, err := pginstall.Uninstall(f.ctx, f.other, []string{"visits"}, false)
		noError(b, err)
		bulkInsert(b, f)
	})
}

func bulkInsert(b *testing.B, f fleet) {
	var missed time.Duration
	for b.Loop() {
		done := make(chan error, 1)
		go func() {
			_, err := f.other.Exec(f.ctx, "INSERT INTO visits (n) SELECT generate_series(1, 1000000)")
			if err == nil {
				err = f.tracker.Sync(f.ctx)
			}
			done <- err
		}()
		for len(done) == 0 {
			start := time.Now()
			time.Sleep(10 * time.Millisecond)
			if _, loaded := f.get("brand", selecting(f.pool, firstBrand)); loaded {
				missed += time.Since(start)
			}
		}
		noError(b, <-done)
	}
	b.ReportMetric(missed.Seconds()/float64(b.N), "missing-s")
}
