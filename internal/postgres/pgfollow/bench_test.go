package pgfollow

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pgcatalog"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const benchRows = 50_000

// benchWorld has benchRows rows of 300 bytes, on a server that syncs its WAL.
func benchWorld(b *testing.B) *world {
	w := newWorld(b, testserver.StartPostgres(b, testserver.Logical("fsync=on", "shared_buffers=128MB", "max_wal_size=2GB")...))
	w.exec("INSERT INTO items (id, owner, body) SELECT id, id % 1000, repeat('x', 270) FROM generate_series($1::int, $2::int) id", rows, benchRows-1)
	w.exec("VACUUM ANALYZE items")
	return w.withRedis()
}

// direct starts a process with no proxy in its way, and registers its shape.
func (w *world) direct() *process {
	p := w.synced(Config{Conn: w.pool.Config().ConnConfig, CommitLag: time.Second})
	p.warm()
	return p
}

func quantile(times []time.Duration, q float64) float64 {
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))].Seconds() * 1000
}

// writeFor returns the updates a second that 32 connections make.
func (w *world) writeFor(d time.Duration) float64 {
	var counts [32]int
	var writers sync.WaitGroup
	start := time.Now()
	for i := range counts {
		writers.Go(func() {
			for ; time.Since(start) < d; counts[i]++ {
				if _, err := w.pool.Exec(w.Context(), "UPDATE items SET n = n + 1 WHERE id = $1", rand.IntN(benchRows)); err != nil {
					w.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	var total int
	for _, n := range counts {
		total += n
	}
	return float64(total) / time.Since(start).Seconds()
}

// Each round writes for two seconds with nothing installed, and for two with a follower.
func BenchmarkWriters(b *testing.B) {
	w := benchWorld(b)
	w.writeFor(time.Second)
	var plain, followed []float64
	for b.Loop() {
		_, err := pginstall.Uninstall(b.Context(), w.pool, nil, false)
		w.must(err)
		plain = append(plain, w.writeFor(2*time.Second))
		w.install()
		p := w.direct()
		followed = append(followed, w.writeFor(2*time.Second))
		w.must(p.syncWithin(time.Second)) // it has kept up
		p.close()
		w.must(p.client.Close(b.Context()))
	}
	median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
	b.ReportMetric(median(plain), "plain-writes/s")
	b.ReportMetric(median(followed)/median(plain), "followed/plain")
}

// From the return of a commit until a process that does not lead applies its Ref.
func BenchmarkCommitToEviction(b *testing.B) {
	w := benchWorld(b)
	w.direct()
	p := w.direct()
	src := p.f.Source()
	ref := src.Ref(pgshape.New(w.items, []string{"id"}, []string{"n"}, false).Group(), pgshape.Detail([]byte("1")))
	applied := make(chan time.Time, 100)
	src.OnRefs(func(refs []string) {
		if slices.Contains(refs, ref) {
			applied <- time.Now()
		}
	})
	var times []time.Duration
	for b.Loop() {
		w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
		committed := time.Now()
		times = append(times, (<-applied).Sub(committed))
		time.Sleep(5 * time.Millisecond)
		for len(applied) > 0 { // it came both ways
			<-applied
		}
	}
	b.ReportMetric(quantile(times, 0.5), "p50-ms")
	b.ReportMetric(quantile(times, 0.99), "p99-ms")
}

// Each round updates every row, in transactions of one size, with 100 shapes that each
// read the changed column. Ten are ordered. The time runs from the first write until the last is applied.
func BenchmarkRowsFollowed(b *testing.B) {
	for _, size := range []int{100, benchRows} {
		b.Run(fmt.Sprint(size, "-a-transaction"), func(b *testing.B) {
			w := benchWorld(b)
			var shapes []pgshape.Shape
			for i := range 10 {
				w.exec(fmt.Sprintf("ALTER TABLE items ADD c%d int DEFAULT 0", i))
				for j := range 10 {
					compared := [][]string{{"id"}, {"owner"}, {"id", "owner"}}[j%3]
					shape := pgshape.New(w.items, append(compared, fmt.Sprint("c", i)), []string{"n", fmt.Sprint("c", j)}, false)
					if j == 0 { // a page of a list, by the changed column or by the key
						shape.Compared, shape.Ordered = []string{fmt.Sprint("c", i)}, []string{"n", "id"}[i%2]
						shape.Forms, shape.Read = map[string]pgshape.Form{shape.Ordered: pgshape.Whole}, []string{"n"}
					}
					shapes = append(shapes, shape.Complete())
				}
			}
			p := w.direct()
			w.must(p.f.Register(b.Context(), shapes...))
			runtime.GC()
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			var heap uint64
			sample := func() {
				metrics.Read(live)
				heap = max(heap, live[0].Value.Uint64())
			}
			for b.Loop() {
				for from := 0; from < benchRows; from += size {
					w.exec("UPDATE items SET n = n + 1 WHERE id >= $1 AND id < $2", from, from+size)
					sample()
				}
				for p.syncWithin(20*time.Millisecond) != nil && p.f.Stats().Lag > 20*time.Millisecond {
					sample()
				}
				p.sync()
			}
			b.ReportMetric(float64(p.f.Stats().Changes)/b.Elapsed().Seconds(), "rows/s")
			b.ReportMetric(float64(heap)/(1<<20), "process-heap-MiB")
		})
	}
}

// What the leader does to notice changes of schema, with 2000 tables of 10 columns, no event
// trigger, and a new temporary table each time.
func BenchmarkCatalog(b *testing.B) {
	w := newWorld(b, postgres.Get(b)).asFirstReleased()
	w.exec(`DO $$ BEGIN FOR n IN 1..2000 LOOP
		EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, %s)', n, (SELECT string_agg(format('c%s int', c), ', ') FROM generate_series(2, 10) c));
		COMMIT; END LOOP; END $$`)
	w.exec("ANALYZE")
	pooled, err := w.pool.Acquire(b.Context())
	w.must(err)
	defer pooled.Release()
	conn := pooled.Conn()
	_, err = conn.Exec(b.Context(), "SET jit = off")
	w.must(err)
	var catalog pgcatalog.Watcher
	catalog.Use(w.items)
	timed := func(times *[]time.Duration, look func(context.Context, *pgx.Conn) (pgcatalog.Change, error)) {
		start := time.Now()
		_, err := look(b.Context(), conn)
		w.must(err)
		*times = append(*times, time.Since(start))
	}
	var looks, ticks, writes []time.Duration
	for b.Loop() {
		timed(&looks, catalog.Look)
		w.exec("CREATE TEMP TABLE scratch (id int PRIMARY KEY) ON COMMIT DROP")
		timed(&ticks, func(ctx context.Context, conn *pgx.Conn) (pgcatalog.Change, error) {
			return catalog.Glance(ctx, conn, true)
		})
		timed(&writes, catalog.GlanceAtRelations)
	}
	b.ReportMetric(quantile(looks, 0), "look-ms")
	b.ReportMetric(quantile(looks, 1), "first-look-ms")
	b.ReportMetric(quantile(ticks, 0)/quantile(looks, 0), "tick/look")
	b.ReportMetric(quantile(writes, 0)/quantile(looks, 0), "write/look")
}

// A fleet reads 10,000 keys by Zipf's law, 4,000 times a second, while 20 rows change a
// second. The same minute is played with Redis alive and with it dead.
func BenchmarkLoadsWithRedisDead(b *testing.B) {
	for _, written := range []string{"any", "popular"} {
		for _, size := range []int{1, 4} {
			b.Run(fmt.Sprintf("%s-rows/%d-processes", written, size), func(b *testing.B) {
				w := benchWorld(b)
				fleet := make([]*process, size)
				for i := range fleet {
					fleet[i] = w.direct()
				}
				for b.Loop() {
					w.readEveryKey(fleet)
					healthy := w.playAMinute(fleet, written == "popular")
					w.readEveryKey(fleet)
					w.redis.Kill()
					dead := w.playAMinute(fleet, written == "popular")
					w.readEveryKey(fleet)
					w.redis.Restart()
					time.Sleep(3 * time.Second) // the fleet finds the new server
					b.ReportMetric(healthy/60, "healthy-loads/s")
					b.ReportMetric(dead/healthy, "dead/healthy")
					b.ReportMetric(w.readEveryKey(fleet), "loads-once-back-empty")
				}
			})
		}
	}
}

const fleetKeys = 10_000

func takeLoads(fleet []*process) (loads float64) {
	for _, p := range fleet {
		loads += float64(p.loads.Swap(0))
	}
	return loads
}

// readEveryKey returns the loads that it caused.
func (w *world) readEveryKey(fleet []*process) float64 {
	for _, p := range fleet {
		for key := range fleetKeys {
			p.get(key)
		}
	}
	return takeLoads(fleet)
}

// playAMinute returns the loads that it caused. Every call makes the same reads and writes.
func (w *world) playAMinute(fleet []*process, writePopular bool) float64 {
	random := rand.New(rand.NewPCG(1, 2))
	popular := rand.NewZipf(random, 1.1, 1, fleetKeys-1)
	ticks := time.NewTicker(50 * time.Millisecond)
	defer ticks.Stop()
	for range 1200 {
		id := random.Uint64N(fleetKeys)
		if writePopular {
			id = popular.Uint64()
		}
		w.exec("UPDATE items SET n = n + 1 WHERE id = $1", id)
		for i := range 200 {
			fleet[i%len(fleet)].get(int(popular.Uint64()))
		}
		<-ticks.C
	}
	return takeLoads(fleet)
}
