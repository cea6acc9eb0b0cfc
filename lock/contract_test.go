package lock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

// Each backend returns a function that makes Lockers which exclude each other.
var backends = map[string]func(t *testing.T) func() *lock.Locker{
	"in-process": func(t *testing.T) func() *lock.Locker {
		client := openClient(t, "", larder.Config{})
		return func() *lock.Locker { return newLocker(t, client, 0) }
	},
	"Redis": func(t *testing.T) func() *lock.Locker {
		return lockersAt(t, redisLocker, testserver.StartRedis(t).URL())
	},
	"borrowed Redis client": func(t *testing.T) func() *lock.Locker {
		addr := testserver.StartRedis(t).Addr()
		return func() *lock.Locker { return newLocker(t, borrowClient(t, addr), 0) }
	},
	"Sentinel": func(t *testing.T) func() *lock.Locker {
		return lockersAt(t, redisLocker, testserver.StartSentinel(t, testserver.SentinelOptions{}).URL())
	},
	"Cluster": func(t *testing.T) func() *lock.Locker {
		return lockersAt(t, redisLocker, testserver.StartCluster(t, testserver.ClusterOptions{}).URL())
	},
	"PostgreSQL": func(t *testing.T) func() *lock.Locker {
		return lockersAt(t, postgresLocker, postgres.NewDatabase(t))
	},
	"PgBouncer": func(t *testing.T) func() *lock.Locker {
		return lockersAt(t, postgresLocker, testserver.StartPgBouncer(t, postgres.Get(t)).URL(postgres.NewDatabase(t)))
	},
}

func lockersAt(t *testing.T, open func(*testing.T, string, time.Duration) *lock.Locker, url string) func() *lock.Locker {
	return func() *lock.Locker { return open(t, url, 0) }
}

var contract = map[string]func(t *testing.T, a, b *lock.Locker){
	"a lock has one holder until it is unlocked": func(t *testing.T, a, b *lock.Locker) {
		held := take(t, a, "job")
		wantHeld(t, a, "job")
		wantHeld(t, b, "job")
		check(t, held.Context().Err())
		check(t, held.Unlock(t.Context()))
		wantError(t, held.Context().Err(), context.Canceled)
		wantAbove(t, take(t, b, "job").Fence(), held.Fence())
	},

	"a second Unlock leaves the next holder alone": func(t *testing.T, a, b *lock.Locker) {
		held := take(t, a, "job")
		check(t, held.Unlock(t.Context()))
		take(t, b, "job")
		check(t, held.Unlock(t.Context()))
		wantHeld(t, a, "job")
	},

	"a waiter that gives up says why and takes nothing": func(t *testing.T, a, b *lock.Locker) {
		held := take(t, a, "job")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := b.Lock(ctx, "job")
		wantError(t, err, context.DeadlineExceeded, lock.ErrHeld)
		check(t, held.Unlock(t.Context()))
		cycle(t, a, "job")
	},

	"a context that has ended takes no lock": func(t *testing.T, a, b *lock.Locker) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := a.Lock(ctx, "job")
		wantError(t, err, context.Canceled)
		take(t, b, "job")
	},

	"a lock outlives the context that took it and keeps its values": func(t *testing.T, a, b *lock.Locker) {
		type key struct{}
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
		held, err := a.Lock(ctx, "job")
		cancel()
		check(t, err)
		check(t, held.Context().Err())
		if got := held.Context().Value(key{}); got != "value" {
			t.Errorf("the value is %v", got)
		}
		wantHeld(t, b, "job")
		check(t, held.Unlock(ctx))
		take(t, b, "job")
	},

	"Do keeps the lock until cancelled work has returned": func(t *testing.T, a, b *lock.Locker) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := a.Do(ctx, "job", func(ctx context.Context, _ int64) error {
			cancel()
			receive(t, "the work's context to end", ctx.Done())
			wantHeld(t, b, "job")
			return ctx.Err()
		})
		if !errors.Is(err, context.Canceled) || errors.Is(err, lock.ErrLost) {
			t.Errorf("Do returned %v", err)
		}
		take(t, b, "job")
	},

	"Do unlocks when the work panics": func(t *testing.T, a, b *lock.Locker) {
		defer func() {
			if got := recover(); got != "oops" {
				t.Errorf("recovered %v", got)
			}
			take(t, b, "job")
		}()
		check(t, a.Do(t.Context(), "job", func(context.Context, int64) error { panic("oops") }))
	},

	"contending holders never overlap and their fences rise": func(t *testing.T, a, b *lock.Locker) {
		var inside atomic.Bool
		var last atomic.Int64
		var workers sync.WaitGroup
		for _, locker := range []*lock.Locker{a, a, a, b, b, b} {
			workers.Go(func() {
				for range 8 {
					err := locker.Do(t.Context(), "job", func(_ context.Context, fence int64) error {
						if inside.Swap(true) {
							return errors.New("two holders at once")
						}
						defer inside.Store(false)
						runtime.Gosched()
						if before := last.Swap(fence); fence <= before {
							return fmt.Errorf("fence %d came after %d", fence, before)
						}
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		workers.Wait()
	},

	"any text is a name of its own": func(t *testing.T, a, b *lock.Locker) {
		for _, pair := range [][2]string{
			{"{x}", "%7Bx%7D"}, {"}", "{"}, {"job", "JOB"}, {"job", "job "}, {"\xff", "\xfe"}, {"a\x00b", "a\x00c"},
			{"'; SELECT 1; --", "%d"}, {"fence", strings.Repeat("n", 1024)},
		} {
			first, second := take(t, a, pair[0]), take(t, a, pair[1])
			wantHeld(t, b, pair[0])
			wantHeld(t, b, pair[1])
			check(t, errors.Join(first.Unlock(t.Context()), second.Unlock(t.Context())))
		}
	},
}

func TestEveryBackendKeepsTheContract(t *testing.T) {
	for backend, start := range backends {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			newLocker := start(t)
			a, b := newLocker(), newLocker()
			for behaviour, test := range contract {
				t.Run(behaviour, func(t *testing.T) { test(t, a, b) })
			}
		})
	}
}

func TestNamespacesAndInProcessClientsDoNotShareLocks(t *testing.T) {
	url, pool := testserver.StartRedis(t).URL(), openPool(t, postgres.NewDatabase(t))
	for _, namespace := range []string{"shop", "blog"} {
		take(t, newLocker(t, openClient(t, url, larder.Config{Namespace: namespace}), 0), "job")
		take(t, poolLocker(t, pool, namespace, 0), "job")
		take(t, redisLocker(t, "", 0), "job")
	}
}

func TestBadInputIsRefusedByName(t *testing.T) {
	client := openClient(t, "", larder.Config{})
	refused := func(want string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one about %q", err, want)
		}
	}
	for _, ttl := range []time.Duration{-time.Second, 30, 2 * time.Hour} {
		_, err := lock.New(client, lock.Config{TTL: ttl})
		refused("Config.TTL", err)
	}
	_, err := lock.New(nil, lock.Config{})
	refused("client is nil", err)
	_, err = lock.NewPostgres(client, nil, lock.Config{})
	refused("pool is nil", err)

	locker := newLocker(t, client, 0)
	_, err = locker.Lock(t.Context(), "")
	refused("name is empty", err)
	_, err = locker.TryLock(t.Context(), strings.Repeat("n", 1025))
	wantError(t, err, larder.ErrLimit)
}
