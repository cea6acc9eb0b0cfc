package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

const (
	// shortTTL is for tests that wait for a renewal or an expiry. It still leaves
	// a renewal a second and a half to get through on a busy machine.
	shortTTL = 3 * time.Second
	// longTTL is for tests in which no renewal or expiry may happen.
	longTTL = time.Hour
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) {
	if part := os.Getenv(partVariable); part != "" {
		if err := playPart(part, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	logging.Disable()
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func receive[T any](t *testing.T, what string, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(30 * time.Second):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func quiet(cfg larder.Config) larder.Config {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	return cfg
}

func openClient(t *testing.T, url string, cfg larder.Config) *larder.Client {
	t.Helper()
	client, err := larder.Open(url, quiet(cfg))
	check(t, err)
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return client
}

// borrowClient wraps a go-redis client with the default retries and timeouts.
func borrowClient(t *testing.T, addr string) *larder.Client {
	t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	client, err := larder.NewClient(rdb, quiet(larder.Config{}))
	check(t, err)
	t.Cleanup(func() {
		_ = client.Close(context.Background())
		_ = rdb.Close()
	})
	return client
}

func newLocker(t *testing.T, client *larder.Client, ttl time.Duration) *lock.Locker {
	t.Helper()
	locker, err := lock.New(client, lock.Config{TTL: ttl})
	check(t, err)
	return locker
}

func redisLocker(t *testing.T, url string, ttl time.Duration) *lock.Locker {
	t.Helper()
	return newLocker(t, openClient(t, url, larder.Config{}), ttl)
}

func openPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func poolLocker(t *testing.T, pool *pgxpool.Pool, namespace string, ttl time.Duration) *lock.Locker {
	t.Helper()
	locker, err := lock.NewPostgres(openClient(t, "", larder.Config{Namespace: namespace}), pool, lock.Config{TTL: ttl})
	check(t, err)
	return locker
}

func postgresLocker(t *testing.T, url string, ttl time.Duration) *lock.Locker {
	t.Helper()
	return poolLocker(t, openPool(t, url), "", ttl)
}

// take takes a lock that must be free, until the test ends.
func take(t *testing.T, locker *lock.Locker, name string) *lock.Lock {
	t.Helper()
	held, err := locker.TryLock(t.Context(), name)
	check(t, err)
	t.Cleanup(func() { _ = held.Unlock(context.Background()) })
	return held
}

// cycle waits for a lock, frees it again and returns its fence.
func cycle(t *testing.T, locker *lock.Locker, name string) int64 {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	held, err := locker.Lock(ctx, name)
	check(t, err)
	check(t, held.Unlock(ctx))
	return held.Fence()
}

func wantHeld(t *testing.T, locker *lock.Locker, name string) {
	t.Helper()
	_, err := locker.TryLock(t.Context(), name)
	wantError(t, err, lock.ErrHeld)
}

func wantAbove(t *testing.T, later, earlier int64) {
	t.Helper()
	if later <= earlier {
		t.Fatalf("fence %d came after fence %d", later, earlier)
	}
}

func awaitLoss(t *testing.T, held *lock.Lock) {
	t.Helper()
	receive(t, "the holder's context to end", held.Context().Done())
	wantError(t, context.Cause(held.Context()), lock.ErrLost)
}

// outcome is the result of a call that ran in the background.
type outcome struct {
	held *lock.Lock
	err  error
}

// background asks for the lock "job" in a goroutine.
func background(ctx context.Context, acquire func(context.Context, string) (*lock.Lock, error)) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		held, err := acquire(ctx, "job")
		done <- outcome{held, err}
	}()
	return done
}
