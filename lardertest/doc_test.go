package lardertest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/lardertest"
)

// shop stands for a user's code. Every product costs the same.
type shop struct {
	price  atomic.Int64 // the database
	prices *larder.Cache[int, int64]
}

func newShop(t *testing.T, client *larder.Client) *shop {
	t.Helper()
	s := new(shop)
	s.price.Store(100)
	load := func(context.Context, int) (int64, error) { return s.price.Load(), nil }
	var err error
	s.prices, err = larder.New(client, "price", load, larder.Options[int, int64]{TTL: time.Hour, Stale: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *shop) SetPrice(ctx context.Context, id int, price int64) error {
	s.price.Store(price)
	return s.prices.Invalidate(ctx, id)
}

func wantPrice(t *testing.T, s *shop, id int, want int64) {
	t.Helper()
	if got, err := s.prices.Get(t.Context(), id); got != want || err != nil {
		t.Errorf("the price of %d is %d, %v; want %d", id, got, err, want)
	}
}

func TestAPriceIsLoadedOnceUntilItChanges(t *testing.T) {
	env := lardertest.New(t, larder.Config{})
	shop := newShop(t, env.Client)

	wantPrice(t, shop, 42, 100)
	wantPrice(t, shop, 42, 100)
	env.AssertLoaded("price:42")

	if err := shop.SetPrice(t.Context(), 42, 120); err != nil {
		t.Fatal(err)
	}
	env.AssertInvalidated("price:42")
	wantPrice(t, shop, 42, 120)
}

func TestAStalePriceIsRefreshedInTheBackground(t *testing.T) {
	env := lardertest.New(t, larder.Config{})
	shop := newShop(t, env.Client) // TTL and Stale are an hour each
	wantPrice(t, shop, 42, 100)
	shop.price.Store(120) // with no invalidation

	env.Advance(90 * time.Minute)
	wantPrice(t, shop, 42, 100) // starts the refresh
	env.Wait()
	wantPrice(t, shop, 42, 120)
}

func TestPricesChangeWhileRedisIsDown(t *testing.T) {
	env := lardertest.New(t, larder.Config{})
	shop := newShop(t, env.Client)
	wantPrice(t, shop, 42, 100)

	env.RedisDown()
	if err := shop.SetPrice(t.Context(), 42, 120); !errors.Is(err, larder.ErrPending) {
		t.Errorf("got %v, want ErrPending", err)
	}
	wantPrice(t, shop, 42, 120)

	env.RedisUp()
	if err := shop.SetPrice(t.Context(), 42, 130); err != nil {
		t.Error(err)
	}
}
