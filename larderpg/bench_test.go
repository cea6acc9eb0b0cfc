package larderpg_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder"
)

// beside runs work and its peer in turns, so that both meet the same machine,
// and reports the ratio of their times.
func beside(b *testing.B, turn int, work, peer func()) {
	b.Helper()
	timed := func(fn func()) time.Duration {
		start := time.Now()
		for range turn {
			fn()
		}
		return time.Since(start)
	}
	timed(work)
	timed(peer)
	var ours, theirs time.Duration
	for b.Loop() {
		ours += timed(work)
		theirs += timed(peer)
	}
	b.ReportMetric(float64(ours.Nanoseconds())/float64(b.N*turn), "ns/op")
	b.ReportMetric(float64(ours)/float64(theirs), "ratio")
}

func BenchmarkTrackedHitToOtter(b *testing.B) {
	s := newShop(b, "")
	ctx := context.Background()
	const keys = 1024
	cache, err := larder.New(s.client, "hit", func(ctx context.Context, id int) (string, error) {
		return selecting(s.pool, "SELECT name FROM products WHERE id = $1", id)(ctx)
	}, larder.Options[int, string]{TTL: time.Hour})
	noError(b, err)
	peer := otter.Must(&otter.Options[int, string]{MaximumSize: 10_000, ExpiryCalculator: otter.ExpiryWriting[int, string](time.Hour)})
	defer peer.StopAllGoroutines()
	for id := range keys {
		value, err := cache.Get(ctx, id)
		noError(b, err)
		peer.Set(id, value)
	}
	var i int
	hit := func() {
		i++
		if _, err := cache.Get(ctx, i%keys); err != nil {
			b.Fatal(err)
		}
	}
	beside(b, 8*keys, hit, func() {
		i++
		peer.GetIfPresent(i % keys)
	})
	b.ReportMetric(testing.AllocsPerRun(keys, hit), "allocs/hit")
	if runs := s.queries()[0].Runs; runs != keys {
		b.Fatalf("%d loads for %d keys", runs, keys)
	}
}

func BenchmarkTrackedMissToUntracked(b *testing.B) {
	const join = "SELECT p.name, b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1"
	for _, c := range []struct {
		name, sql string
		first     int // of 100 arguments
	}{
		{"table", "SELECT name, price FROM products WHERE id = $1", 0},
		{"join", join, 7},
		{"join with a probe", join, 0}, // since one argument finds no row
		{"page", "SELECT id, name, stock FROM products WHERE category = $1 ORDER BY price LIMIT 20", 0},
		{"never stored", "SELECT brand_name($1)", 0},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newShop(b, "INSERT INTO products SELECT i, 'p' || i, 1, i % 100, 'product', i, 5 FROM generate_series(7, 5000) i; ANALYZE")
			missing := func(name string, pool *pgxpool.Pool) func() {
				cache, err := larder.New(s.client, name, func(ctx context.Context, key int) (string, error) {
					return selecting(pool, c.sql, c.first+key%100)(ctx)
				}, larder.Options[int, string]{TTL: time.Hour})
				noError(b, err)
				key := 0
				return func() {
					key++
					_, err := cache.Get(context.Background(), key)
					noError(b, err)
				}
			}
			beside(b, 20, missing("tracked", s.pool), missing("untracked", s.other))
		})
	}
}

func BenchmarkSQLOutsideLoadersToNotAttached(b *testing.B) {
	s := newShop(b, "")
	running := func(pool *pgxpool.Pool) func() {
		load := selecting(pool, "SELECT lower(name), price FROM products WHERE id = $1", 1)
		return func() {
			_, err := load(context.Background())
			noError(b, err)
		}
	}
	beside(b, 20, running(s.pool), running(s.other))
}
