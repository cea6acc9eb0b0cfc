package larder_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var errSource = errors.New("the database is down")

func TestALoadOutlivesTheCallerThatStartedItAndKeepsItsContextValues(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		type tenant struct{}
		cache := newCache(t, client, "item", func(ctx context.Context, _ string) (int, error) {
			time.Sleep(time.Second)
			return ctx.Value(tenant{}).(int), ctx.Err()
		}, options{})
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), tenant{}, 7))
		first := goGet(ctx, cache, "k")
		synctest.Wait()
		var others []<-chan outcome[int]
		for range 19 {
			others = append(others, goGet(t.Context(), cache, "k"))
		}
		hurried, stop := context.WithTimeout(t.Context(), time.Millisecond)
		defer stop()
		cancel()
		wantIs(t, (<-first).err, context.Canceled)
		wantIs(t, errorOf(cache.Get(hurried, "k")), context.DeadlineExceeded)
		for _, other := range others {
			wantEqual(t, "a waiter's answer", <-other, outcome[int]{value: 7})
		}
		wantEqual(t, "loads", cache.Stats().Loads, 1)
	})
}

func TestALoaderThatPanicsOrExitsFailsItsCallersAndReleasesTheLease(t *testing.T) {
	server := testserver.StartRedis(t)
	for name, crash := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		var healed atomic.Bool
		cache := newCache(t, open(t, server.URL(), calm), name, func(context.Context, string) (int, error) {
			if !healed.Load() {
				crash()
			}
			return 1, nil
		}, options{})
		wantError(t, errorOf(cache.Get(t.Context(), "k")), name, "load_test.go")
		wantEqual(t, "keys left in Redis", server.Client().Exists(t.Context(), "larder:"+name+":k").Val(), 0)
		healed.Store(true)
		wantGet(t, cache, "k", 1)
	}
}

func TestAPanicInARefreshLeavesTheOldValueAndTheProcess(t *testing.T) {
	var book logBook
	inProcess(t, larder.Config{Logger: book.logger()}, func(t *testing.T, client *larder.Client) {
		var calls atomic.Int64
		cache := newCache(t, client, "item", func(context.Context, string) (int, error) {
			if calls.Add(1) == 2 {
				panic("boom")
			}
			return int(calls.Load()), nil
		}, options{TTL: time.Minute, Stale: time.Hour})
		wantGet(t, cache, "k", 1)
		for range 2 {
			pass(2 * time.Minute)
			wantGet(t, cache, "k", 1)
		}
		synctest.Wait()
		wantGet(t, cache, "k", 3)
		wantEqual(t, "log lines about the panic", book.count("boom"), 1)
	})
}

func TestAHungLoaderEndsAtLoadTimeoutAndItsLateResultIsDropped(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 1}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache, stall, began := db.cache(t, client, options{LoadTimeout: 3 * time.Second}), db.stallNext(t), time.Now()
		wantIs(t, errorOf(cache.Get(t.Context(), "k")), context.DeadlineExceeded)
		wantEqual(t, "the wait", time.Since(began), 3*time.Second)
		db.set("k", 2)
		wantGet(t, cache, "k", 2)
		stall.release()
		synctest.Wait()
		wantGet(t, cache, "k", 2)
	})
}

// A quick load is ended by the loader's goroutine, and a slow one by its watcher, which starts after 20 ms.
func TestALoadEndsOnceWheneverAndHoweverItsLoaderDoes(t *testing.T) {
	const ms = time.Millisecond
	for want, end := range map[string]func(){"": func() {}, "boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		for _, c := range []struct{ takes, timeout time.Duration }{
			{0, time.Second}, {20 * ms, time.Second}, {21 * ms, time.Second}, {5 * ms, 5 * ms}, {20 * ms, 20 * ms}, {6 * ms, 5 * ms}, {time.Hour, 30 * ms},
		} {
			var ends atomic.Int64
			hooks := []larder.Hooks{{LoadEnd: func(context.Context, larder.LoadEvent) {
				if ends.Add(1); bytes.Contains(debug.Stack(), []byte("(*Scope).Run")) {
					t.Error("the hook runs above the loader's frames, where larderpg takes its SQL for the loader's")
				}
			}}}
			inProcess(t, larder.Config{MaxLoads: 1, Hooks: hooks}, func(t *testing.T, client *larder.Client) {
				cache := newCache(t, client, "item", func(ctx context.Context, _ int) (int, error) {
					if time.Sleep(c.takes); c.takes == c.timeout {
						<-ctx.Done()
					}
					end()
					return 1, nil
				}, larder.Options[int, int]{LoadTimeout: c.timeout})
				const loads = 20 // timers that are due together fire in any order
				for key := range loads {
					began := time.Now()
					switch _, err := cache.Get(t.Context(), key); {
					case c.takes >= c.timeout:
						wantError(t, err, "LoadTimeout")
					case want == "":
						must(t, err)
					default:
						wantError(t, err, want)
					}
					wantEqual(t, "the wait", time.Since(began), min(c.takes, c.timeout))
				}
				began := time.Now()
				must(t, client.Close(t.Context()))
				wantEqual(t, "Close's wait", time.Since(began), 0)
				pass(c.takes)
				wantEqual(t, fmt.Sprintf("ends of loads with %+v", c), ends.Load(), loads)
			})
		}
	}
}

func TestALoaderRunsUnderItsCallersProfileLabels(t *testing.T) {
	cache := newCache(t, open(t, testserver.StartRedis(t).URL(), calm), "item", func(context.Context, string) (string, error) {
		var profile strings.Builder
		err := pprof.Lookup("goroutine").WriteTo(&profile, 1)
		return profile.String(), err
	}, larder.Options[string, string]{})
	for _, route := range []string{"first", "second"} {
		profile, err := cache.Get(pprof.WithLabels(t.Context(), pprof.Labels("route", route)), route)
		if err != nil || !strings.Contains(profile, `"route":"`+route+`"`) {
			t.Errorf("no goroutine has the label %s; the error is %v", route, err)
		}
	}
}

func TestCallersShareAFailureWhichIsNotCached(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		db.failWith(errSource)
		cache, stall := db.cache(t, client, options{}), db.stallNext(t)
		var callers []<-chan outcome[int]
		for range 100 {
			callers = append(callers, goGet(t.Context(), cache, "k"))
		}
		synctest.Wait()
		stall.release()
		for _, caller := range callers {
			wantIs(t, (<-caller).err, errSource)
		}
		wantEqual(t, "loads", db.loads("k"), 1)
		db.failWith(nil)
		wantGet(t, cache, "k", 1)
	})
}

func TestNoMoreThanMaxLoadsRunAndTheRestGiveUpAtLoadTimeout(t *testing.T) {
	inProcess(t, larder.Config{MaxLoads: 3}, func(t *testing.T, client *larder.Client) {
		var running, overloaded atomic.Int64
		cache := newCache(t, client, "item", func(context.Context, int) (int, error) {
			if running.Add(1) > 3 {
				t.Error("more than MaxLoads loaders are running")
			}
			time.Sleep(2 * time.Second)
			running.Add(-1)
			return 0, nil
		}, larder.Options[int, int]{LoadTimeout: 5 * time.Second})
		var callers sync.WaitGroup
		for key := range 20 {
			callers.Go(func() {
				if _, err := cache.Get(t.Context(), key); errors.Is(err, larder.ErrOverloaded) {
					overloaded.Add(1)
				}
			})
		}
		callers.Wait()
		wantEqual(t, "reads refused after three rounds of three loads", overloaded.Load(), 11)
	})
}

func TestNotFoundIsCachedOnlyWithNotFoundTTL(t *testing.T) {
	for ttl, loads := range map[time.Duration]int{0: 3, time.Minute: 2} {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			calls := 0
			cache := newCache(t, client, "item", func(context.Context, string) (int, error) {
				calls++
				return 5, fmt.Errorf("no such row: %w", larder.ErrNotFound)
			}, options{NotFoundTTL: ttl})
			for _, wait := range []time.Duration{0, time.Second, 2 * time.Minute} {
				pass(wait)
				wantEqual(t, "the answer", <-goGet(t.Context(), cache, "k"), outcome[int]{0, larder.ErrNotFound})
			}
			wantEqual(t, "loads", calls, loads)
		})
	}
}

func TestALongLoadKeepsItsLease(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	cache := db.cache(t, open(t, server.URL(), larder.Config{MaxLag: time.Hour, Timeout: time.Second}), options{LoadTimeout: time.Minute})
	stall := db.stallNext(t)
	first := goGet(t.Context(), cache, "k")
	receive(t, stall.reached)
	lease := func() string { return fmt.Sprint(server.Client().HGetAll(t.Context(), "larder:item:k").Val()) }
	granted := lease()
	testserver.Eventually(t, "a renewal", func() bool { return lease() != granted })
	wantEqual(t, "the entry's existence", server.Client().Exists(t.Context(), "larder:item:k").Val(), 1)
	stall.release()
	must(t, receive(t, first).err)
}

func TestAWaiterLoadsForItselfWhenAnotherProcessTakesTooLong(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	slow := db.cache(t, open(t, server.URL(), calm), options{LoadTimeout: time.Minute})
	waiter := db.cache(t, open(t, server.URL(), calm), options{LoadTimeout: time.Second})
	stall := db.stallNext(t)
	first := goGet(t.Context(), slow, "k")
	receive(t, stall.reached)
	wantFrom(t, waiter, "k", 1, larder.FromLoader)
	wantIs(t, errorOf(slow.Peek(t.Context(), "k")), larder.ErrNotCached) // it did not store
	stall.release()
	must(t, receive(t, first).err)
}

func TestCloseWaitsForLoadsAndMayBeCalledTwice(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1, "hit": 2})
		inner := db.cache(t, client, options{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			time.Sleep(time.Second)
			return inner.Get(ctx, key)
		}, options{})
		wantGet(t, inner, "hit", 2)
		read, began := goGet(t.Context(), outer, "k"), time.Now()
		synctest.Wait()
		must(t, client.Close(t.Context()))
		wantEqual(t, "the wait", time.Since(began), time.Second)
		wantEqual(t, "the read under way", <-read, outcome[int]{value: 1})
		must(t, client.Close(t.Context()))

		wantIs(t, errorOf(inner.Get(t.Context(), "hit")), larder.ErrClosed)
		wantIs(t, errorOf(inner.Peek(t.Context(), "hit")), larder.ErrClosed)
		wantIs(t, inner.Invalidate(t.Context(), "k"), larder.ErrClosed)
		wantIs(t, client.Sync(t.Context()), larder.ErrClosed)
		wantIs(t, errorOf(inner.Write(t.Context(), "k", func(context.Context) (int, error) {
			t.Error("a closed client ran a commit that it cannot invalidate")
			return 0, nil
		})), larder.ErrClosed)
	})
}

func TestCloseCancelsLoadersWhenItsContextEnds(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "item", func(ctx context.Context, _ string) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		}, options{LoadTimeout: time.Hour})
		read := goGet(t.Context(), cache, "k")
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantIs(t, client.Close(ctx), context.DeadlineExceeded)
		wantIs(t, (<-read).err, larder.ErrClosed)
	})
}

func TestAQuickLoadThatBeginsAfterCloseIsNotCached(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		inner, closed := newSource(map[string]int{"k": 1}).cache(t, client, options{}), make(chan struct{})
		outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
			<-closed
			return inner.Get(ctx, key)
		}, options{})
		read := goGet(t.Context(), outer, "k")
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantIs(t, client.Close(ctx), context.Canceled)
		close(closed)
		wantIs(t, (<-read).err, larder.ErrClosed)
		wantIs(t, errorOf(inner.Get(t.Context(), "k")), larder.ErrClosed)
	})
}

func TestGetWithUsesItsOwnLoaderAndPeekNeverLoads(t *testing.T) {
	server := testserver.StartRedis(t)
	cache, other := newCache(t, open(t, server.URL(), calm), "item", nil, options{}), newCache(t, open(t, server.URL(), calm), "item", nil, options{})
	wantIs(t, errorOf(cache.Peek(t.Context(), "k")), larder.ErrNotCached)
	wantError(t, errorOf(cache.Get(t.Context(), "k")), "no loader")
	for _, n := range []int{1, 2} {
		value, err := cache.GetWith(t.Context(), "k", func(context.Context) (int, error) { return n, nil })
		wantEqual(t, "GetWith", outcome[int]{value, err}, outcome[int]{value: 1})
	}
	for _, c := range []*larder.Cache[string, int]{cache, other} {
		value, err := c.Peek(t.Context(), "k")
		wantEqual(t, "Peek", outcome[int]{value, err}, outcome[int]{value: 1})
	}
}

func TestAWaiterLoadsForItselfWhenTheLeaseKeepsChangingHandsWithNoValue(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	cache, rdb := db.cache(t, open(t, server.URL(), calm), options{LoadTimeout: time.Hour}), server.Client()
	wantGet(t, cache, "k", 1)
	field, _ := onlyField(t, server, "larder:item:k")
	must(t, cache.Invalidate(t.Context(), "k"))
	holder := 0
	changeHands := func() {
		holder++
		must(t, rdb.HSet(t.Context(), "larder:item:k", "l"+field[1:], fmt.Sprintf("%07x000000000L9000000000000", holder)).Err())
	}
	changeHands()
	read := goGet(t.Context(), cache, "k")
	testserver.Eventually(t, "the read", func() bool { changeHands(); return len(read) > 0 })
	wantEqual(t, "the answer", <-read, outcome[int]{value: 1})
}
