package lardertest_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/lardertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// spy keeps the failures that are meant for a test.
type spy struct {
	testing.TB
	failures []string
}

func (s *spy) Errorf(format string, args ...any) {
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *spy) wantFailure(text string) {
	s.Helper()
	if len(s.failures) != 1 || !strings.Contains(s.failures[0], text) {
		s.TB.Errorf("the failures are %q, want one with %q", s.failures, text)
	}
	s.failures = nil
}

func TestAssertionsNameWhatIsMissingExtraOrRepeated(t *testing.T) {
	spy := &spy{TB: t}
	env := lardertest.New(spy, larder.Config{})
	shop := newShop(t, env.Client)
	for _, id := range []int{1, 2, 3} {
		wantPrice(t, shop, id, 100)
	}
	if err := shop.SetPrice(t.Context(), 1, 100); err != nil {
		t.Fatal(err)
	}
	wantPrice(t, shop, 1, 100)

	env.AssertLoaded("price:4", "price:2", "price:1")
	spy.wantFailure(`loaded "price:1" 2 times, want 1; "price:3" 1 times, want 0; "price:4" 0 times, want 1`)
	env.AssertInvalidated()
	spy.wantFailure(`invalidated "price:1" 1 times, want 0`)

	env.AssertLoaded()
	env.AssertInvalidated()
	if len(spy.failures) > 0 {
		t.Errorf("an assertion saw what the one before it had: %q", spy.failures)
	}
}

func TestTagsClearsAndWritesCountAsInvalidations(t *testing.T) {
	env := lardertest.New(t, larder.Config{})
	prices, ctx := newShop(t, env.Client).prices, t.Context()
	_, err := prices.Write(ctx, 7, func(context.Context) (int64, error) { return 1, nil })
	if err = errors.Join(err, prices.Clear(ctx), env.Client.Invalidate(ctx, larder.Tag("sale"))); err != nil {
		t.Fatal(err)
	}
	env.AssertInvalidated("#sale", "*price", "price:7")
}

func TestTheTestsOwnHooksStillRun(t *testing.T) {
	var seen []larder.Ref
	env := lardertest.New(t, larder.Config{Hooks: []larder.Hooks{{
		LoadEnd: func(_ context.Context, e larder.LoadEvent) { seen = append(seen, e.Refs...) },
	}}})
	shop := newShop(t, env.Client)
	wantPrice(t, shop, 1, 100)
	env.AssertLoaded("price:1")
	if !slices.Equal(seen, []larder.Ref{shop.prices.Ref(1)}) {
		t.Errorf("the hook saw %v", seen)
	}
}

// A batched refresh has not reached its loader when the read that starts it returns.
func TestAssertLoadedWaitsForARefreshThatHasYetToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := lardertest.New(t, larder.Config{})
		cache, err := larder.New(env.Client, "n", nil, larder.Options[int, int]{
			TTL: time.Hour, Stale: time.Hour,
			LoadMany: func(context.Context, []int) (map[int]int, error) { return map[int]int{1: 1, 2: 2}, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			if _, err := cache.GetMany(t.Context(), []int{1, 2}); err != nil {
				t.Fatal(err)
			}
			env.AssertLoaded("n:1", "n:2")
			env.Advance(90 * time.Minute)
		}
	})
}

func TestWaitGivesUpOnAWriteThatHangs(t *testing.T) {
	spy := &spy{TB: t}
	env := lardertest.New(spy, larder.Config{})
	prices := newShop(t, env.Client).prices
	entered, release := make(chan struct{}), make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		_, _ = prices.Write(t.Context(), 1, func(context.Context) (int64, error) {
			close(entered)
			<-release
			return 0, nil
		})
	})
	<-entered
	env.SetPatience(time.Millisecond)
	env.Wait()
	spy.wantFailure("still running")
	close(release)
	writer.Wait()
}

func TestDuringAnOutageEntriesLastMaxLag(t *testing.T) {
	env := lardertest.New(t, larder.Config{MaxLag: 10 * time.Minute})
	shop := newShop(t, env.Client)
	wantPrice(t, shop, 1, 100)
	env.AssertLoaded("price:1")

	env.RedisDown()
	if env.Client.Sync(t.Context()) == nil || !env.Client.Stats().BreakerOpen {
		t.Error("Sync or Stats does not show the outage")
	}
	wantPrice(t, shop, 1, 100)
	env.AssertLoaded()
	env.Advance(11 * time.Minute)
	wantPrice(t, shop, 1, 100)
	env.AssertLoaded("price:1")
	_, err := shop.prices.Write(t.Context(), 2, func(context.Context) (int64, error) { return 100, nil })
	if !errors.Is(err, larder.ErrPending) {
		t.Errorf("Write returned %v, want ErrPending", err)
	}

	env.RedisUp()
	env.Advance(11 * time.Minute)
	wantPrice(t, shop, 1, 100)
	env.AssertLoaded()
}

func TestTheClientIsClosedWhenATestEndsEvenDuringAnOutage(t *testing.T) {
	var shop *shop
	t.Run("user", func(t *testing.T) {
		env := lardertest.New(t, larder.Config{})
		shop = newShop(t, env.Client)
		env.RedisDown()
		_ = shop.SetPrice(t.Context(), 1, 1) // left pending
	})
	if _, err := shop.prices.Get(t.Context(), 1); !errors.Is(err, larder.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}

func TestTheClockRefusesToGoBackOrOverflow(t *testing.T) {
	const year = 365 * 24 * time.Hour
	spy := &spy{TB: t}
	env := lardertest.New(spy, larder.Config{})
	env.Advance(6 * year)
	shop := newShop(t, env.Client)
	wantPrice(t, shop, 1, 100)
	shop.price.Store(120)
	for _, d := range []time.Duration{-time.Second, 6 * year, math.MaxInt64} {
		env.Advance(d)
		spy.wantFailure("only forward")
	}
	wantPrice(t, shop, 1, 100)
}

func TestABadConfigFailsTheTestAndNamesTheField(t *testing.T) {
	spy := &spy{TB: t}
	var test sync.WaitGroup
	test.Go(func() { lardertest.New(spy, larder.Config{MaxLag: -1}) })
	test.Wait()
	spy.wantFailure("MaxLag")
}

func TestEntriesFollowTheClockOfASynctestBubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := lardertest.New(t, larder.Config{})
		shop := newShop(t, env.Client)
		wantPrice(t, shop, 1, 100)
		shop.price.Store(120)
		time.Sleep(30 * time.Minute)
		wantPrice(t, shop, 1, 100)
		time.Sleep(3 * time.Hour)
		wantPrice(t, shop, 1, 120)
	})
}
