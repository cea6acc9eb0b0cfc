package larder_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func reportingTo(found chan<- larder.MismatchEvent, cfg larder.Config) larder.Config {
	cfg.Logger = new(logBook).logger()
	cfg.Hooks = []larder.Hooks{{Mismatch: func(_ context.Context, e larder.MismatchEvent) { found <- e }}}
	return cfg
}

func TestTheAuditorFindsAnUpdateThatNothingInvalidated(t *testing.T) {
	server, pg, found := testserver.StartRedis(t), testserver.StartPostgres(t), make(chan larder.MismatchEvent, 1000)
	pg.Psql(t, pg.URL(), "CREATE TABLE products (id int, price int); INSERT INTO products VALUES (42, 10)")
	type product struct{ Price string }
	cache := newCache(t, open(t, server.URL(), reportingTo(found, larder.Config{})), "product", func(_ context.Context, id int) (product, error) {
		return product{pg.Psql(t, pg.URL(), fmt.Sprint("SELECT price FROM products WHERE id = ", id))}, nil
	}, larder.Options[int, product]{AuditEvery: 100 * time.Millisecond})
	wantGet(t, cache, 42, product{"10"})
	pg.Psql(t, pg.URL(), "UPDATE products SET price = 20")
	testserver.Eventually(t, "a report", func() bool { return errorOf(cache.Get(t.Context(), 42)) == nil && len(found) > 0 })
	if e := <-found; e.Cache != "product" || e.Ref != cache.Ref(42) || e.Field != "Price" || e.Age <= 0 || cache.Stats().Mismatches == 0 {
		t.Errorf("the report is %+v", e)
	}
}

func TestTheAuditorReportsNothingUnderHeavyCorrectWritingAndKeepsToItsRate(t *testing.T) {
	found := make(chan larder.MismatchEvent, 1000)
	inProcess(t, reportingTo(found, larder.Config{}), func(t *testing.T, client *larder.Client) {
		keys, rows := numbered(4)
		db := newSource(rows)
		cache, end := db.cache(t, client, options{AuditEvery: 100 * time.Millisecond}), time.Now().Add(2*time.Minute)
		var workers sync.WaitGroup
		for i, key := range keys {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			workers.Go(func() {
				for n := 100; time.Now().Before(end); n++ {
					db.set(key, n)
					time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond) // between commit and invalidation
					if err := cache.Invalidate(t.Context(), key); err != nil {
						t.Error(err)
					}
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
				}
			})
		}
		for time.Now().Before(end) {
			must(t, errorOf(cache.GetMany(t.Context(), keys)))
			time.Sleep(20 * time.Millisecond)
		}
		workers.Wait()
		if s := cache.Stats(); s.Mismatches > 0 || s.Audits < 30 || s.Audits > 1200 {
			t.Errorf("%d mismatches in %d audits", s.Mismatches, s.Audits)
		}
	})
}
