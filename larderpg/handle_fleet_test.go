package larderpg_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// newPair returns two instances of a shop that share a Redis.
func newPair(tb testing.TB, redisURL string, config larderpg.Config) (a, b *shop) {
	first := newShop(tb, "")
	noError(tb, first.client.Close(tb.Context()))
	join := func() *shop {
		s := &shop{tb: tb, url: first.url, other: first.other}
		var err error
		s.client, err = larder.Open(redisURL, larder.Config{Namespace: "fleet", Logger: slog.New(slog.NewTextHandler(&s.log, nil))})
		noError(tb, err)
		tb.Cleanup(func() { s.client.Close(context.Background()) })
		s.tracker, err = larderpg.Open(tb.Context(), s.client, s.url, config)
		noError(tb, err)
		noError(tb, s.tracker.Sync(tb.Context()))
		return s
	}
	return join(), join()
}

func TestTheFleetSharesResultsAndSeesEachCommitAtOnce(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		redis := testserver.StartRedis(t)
		a, b := newPair(t, redis.URL(), larderpg.Config{CommitLag: 10 * time.Second})
		writer, reader := a.open(kind), b.open(kind)
		writer.warm(productName, 1)
		reader.warm(productName, 1)
		const bySlug = "SELECT name FROM products WHERE slug = $1"
		reader.warm(bySlug, "p1")
		testserver.Eventually(t, "a result that one process loaded is a hit in the other", func() bool {
			slug := fmt.Sprint("secret-argument-", time.Now().UnixNano())
			writer.warm(bySlug, slug)
			_, hit := reader.read(bySlug, slug)
			return hit
		})
		for i := range 20 {
			name := fmt.Sprint("secret-value-", i)
			writer.exec("UPDATE products SET name = $1 WHERE id = 1 RETURNING id", name)
			reader.expectAnswer(name, productName, 1)
			reader.warm(productName, 1)
			writer.expectAnswer(name, productName, 1)
		}

		keys, err := redis.Client().Keys(t.Context(), "*").Result()
		noError(t, err)
		noError(t, redis.Client().ConfigSet(t.Context(), "rdbcompression", "no").Err())
		for _, key := range keys {
			if dump := redis.Client().Dump(t.Context(), key).Val(); strings.Contains(key+dump, "secret-") {
				t.Errorf("Redis shows an argument or a row in %q", key)
			}
		}
	})
}

func TestHandlesServeWithinTheBoundWhileRedisIsDown(t *testing.T) {
	testserver.SkipIfShort(t)
	eachHandle(t, func(t *testing.T, kind string) {
		redis := testserver.StartRedis(t)
		a, b := newPair(t, redis.URL(), larderpg.Config{})
		writer, reader := a.open(kind), b.open(kind)
		reader.warm(productName, 1)
		redis.Kill()
		for i := range 3 {
			writer.exec("UPDATE products SET name = $1 WHERE id = 1", fmt.Sprint("name ", i))
			reader.expectAnswer(fmt.Sprint("name ", i), productName, 1)
			reader.warm(productName, 1)
		}
	})
}

func TestEveryQueryIsAnsweredWhenTheTrackerCannotFollow(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h := s.open(kind)
		h.warm(productName, 1)
		noError(t, s.tracker.Close(t.Context()))
		_, err := s.other.Exec(t.Context(), "UPDATE products SET name = 'unseen' WHERE id = 1")
		noError(t, err)
		h.expectAnswer("unseen", productName, 1)
		noError(t, s.client.Close(t.Context()))
		h.expectNoHit(productName, 1)
		s.open(kind).expectAnswer("unseen", productName, 1)
	})
}

// awaitBlocked waits until this many of the shop's statements wait for a lock.
func (s *shop) awaitBlocked(count int) {
	testserver.Eventually(s.tb, "the queries wait for the lock", func() bool {
		var blocked int
		err := s.other.QueryRow(s.tb.Context(), "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()").Scan(&blocked)
		return err == nil && blocked == count
	})
}

func TestThoseWhoWaitForACancelledLoadGetTheirAnswer(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h := s.open(kind, func(c *pgxpool.Config) { c.MaxConns = 3 })
		h.warm(productName, 1)
		lock, err := s.other.Begin(t.Context())
		noError(t, err)
		_, err = lock.Exec(t.Context(), "LOCK products")
		noError(t, err)

		ctx, cancel := context.WithCancel(t.Context())
		first := make(chan error)
		go func() {
			_, err := h.query(ctx, productName, 2)
			first <- err
		}()
		s.awaitBlocked(1)
		var others sync.WaitGroup
		for range 8 { // more than there are connections
			others.Go(func() {
				if got, err := h.query(t.Context(), productName, 2); err != nil || !strings.Contains(got, "product 2") {
					t.Errorf("got %s, %v", got, err)
				}
			})
		}
		cancel()
		if err := <-first; !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled caller got %v", err)
		}
		noError(t, lock.Rollback(t.Context()))
		others.Wait()
	})
}

func TestATypedCacheOnAHandleRunsOnlyTheQueriesThatChanged(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h := s.open(kind)
		const brandName = "SELECT name FROM brands WHERE id = $1"
		h.warm(productName, 1)
		h.warm(brandName, 1)
		for name, use := range map[string]func(context.Context) context.Context{
			"its own context": func(ctx context.Context) context.Context { return ctx },
			"no context":      func(context.Context) context.Context { return context.Background() },
		} {
			page := func(ctx context.Context) (string, error) {
				product, err := h.query(use(ctx), productName, 1)
				brand, other := h.query(use(ctx), brandName, 1)
				return product + brand, errors.Join(err, other)
			}
			s.expect(name, page, []string{"UPDATE products SET name = name || '.' WHERE id = 2"},
				[]string{"UPDATE products SET name = name || '.' WHERE id = 1", "UPDATE brands SET name = name || '.' WHERE id = 1"})
			s.write("UPDATE brands SET name = name || '!' WHERE id = 1")
			before := h.sent.Load()
			if got, _ := s.get(name, page); !strings.Contains(got, "!]") || h.sent.Load()-before != 1 {
				t.Errorf("with %s, %d queries gave %s", name, h.sent.Load()-before, got)
			}
		}
	})
}
