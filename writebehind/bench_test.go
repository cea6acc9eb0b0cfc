package writebehind_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

// BenchmarkSkewedCounters adds to counters, chosen by Zipf's law with s = 1.2, from 8
// writers. PostgreSQL syncs each commit, and Redis its AOF each second.
//
// Write-through makes one row write for each update, so updates/row-write is also
// the ratio to it. It grows with the updates in one flush, so give each case a few seconds:
//
//	go test -run '^$' -bench SkewedCounters -benchtime 5s ./writebehind
func BenchmarkSkewedCounters(b *testing.B) {
	pg := testserver.StartPostgres(b, "fsync=on", "synchronous_commit=on")
	var rowWrites atomic.Int64
	setUp := func(b *testing.B) (shop, *larder.Client) {
		rowWrites.Store(0)
		return newShop(b, pg.NewDatabase(b)), open(b, testserver.StartRedis(b, "--appendonly", "yes").URL())
	}
	finish := func(b *testing.B, s shop) {
		if total := s.number(b, `SELECT sum(n)::bigint FROM views`); total != int64(b.N) {
			b.Fatalf("the table counts %d of %d updates", total, b.N)
		}
		b.ReportMetric(float64(b.N)/float64(rowWrites.Load()), "updates/row-write")
	}

	b.Run("write-through/1k-keys", func(b *testing.B) {
		s, client := setUp(b)
		views, err := larder.New(client, "views", s.loadViews, larder.Options[int64, writebehind.Total]{})
		check(b, err)
		runWriters(b, 1000, func(ctx context.Context, product int64) error {
			return second(views.Write(ctx, product, func(ctx context.Context) (total writebehind.Total, err error) {
				rowWrites.Add(1)
				err = s.db.QueryRow(ctx, `INSERT INTO views VALUES ($1, 1, 0)
					ON CONFLICT (product) DO UPDATE SET n = views.n + 1 RETURNING n`, product).Scan(&total.N)
				return total, err
			}))
		})
		finish(b, s)
	})

	for _, c := range []struct {
		name      string
		keys      uint64
		interval  time.Duration
		batchSize int
	}{
		{"write-behind/1k-keys", 1000, 0, 0},
		{"write-behind/1k-keys-5s", 1000, 5 * time.Second, 2000},
		{"write-behind/100k-keys", 100_000, 0, 0},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, client := setUp(b)
			views, err := writebehind.NewCounter(client, "views", s.loadViews, func(ctx context.Context, batch []writebehind.Delta[int64]) error {
				rowWrites.Add(int64(len(batch)))
				return s.saveViews(ctx, batch)
			}, writebehind.Options[int64, writebehind.Total]{Interval: c.interval, BatchSize: c.batchSize})
			check(b, err)
			runWriters(b, c.keys, func(ctx context.Context, product int64) error { return views.Add(ctx, product, 1) })
			check(b, views.Close(patient(b)))
			finish(b, s)
		})
	}
}

// runWriters makes b.N updates, and reports their latency.
func runWriters(b *testing.B, keys uint64, update func(context.Context, int64) error) {
	latencies := make([]time.Duration, b.N)
	var next atomic.Int64
	var writers sync.WaitGroup
	b.ResetTimer()
	for seed := range uint64(8) {
		writers.Go(func() {
			products := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.2, 1, keys-1)
			for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
				began := time.Now()
				if err := update(context.Background(), int64(products.Uint64())); err != nil {
					b.Error(err)
					return
				}
				latencies[i-1] = time.Since(began)
			}
		})
	}
	writers.Wait()
	b.StopTimer()
	slices.Sort(latencies)
	b.ReportMetric(float64(latencies[b.N/2].Microseconds()), "p50-µs")
	b.ReportMetric(float64(latencies[b.N*99/100].Microseconds()), "p99-µs")
}
