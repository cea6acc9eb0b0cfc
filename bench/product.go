package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

// product is the value that every contender caches: about 300 bytes of JSON.
type product struct {
	ID          int64     `json:"id"`
	SKU         string    `json:"sku"`
	Name        string    `json:"name"`
	Description string    `json:"description"`
	CategoryID  int64     `json:"category_id"`
	PriceCents  int64     `json:"price_cents"`
	InStock     bool      `json:"in_stock"`
	Labels      []string  `json:"labels"`
	Version     int64     `json:"version"`
	UpdatedAt   time.Time `json:"updated_at"`
}

func newProduct(id int64) product {
	number := strconv.FormatInt(id, 10)
	return product{
		ID: id, SKU: "SKU-" + number, Name: "Stoneware jar no. " + number,
		Description: "A glazed jar with a cork lid, for flour, rice or beans. Pattern " + number + ".",
		CategoryID:  id % 100, PriceCents: 1000 + id%9000, InStock: true,
		Labels:    []string{"kitchen", "storage", "ceramic"},
		UpdatedAt: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}
}

const keyPrefix = "product:"

// keyOf returns a product's key in the caches that take strings.
func keyOf(id int64) string { return keyPrefix + strconv.FormatInt(id, 10) }

func idsFrom(first int64, n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = first + int64(i)
	}
	return ids
}

type loader func(context.Context, int64) (product, error)

// A source stands in for a database. It makes products up, and counts them.
type source struct {
	delay time.Duration
	loads atomic.Int64
}

func (s *source) load(_ context.Context, id int64) (product, error) {
	s.loads.Add(1)
	time.Sleep(s.delay)
	return newProduct(id), nil
}

// takeLoads returns the number of loads since it was last called.
func (s *source) takeLoads() float64 { return float64(s.loads.Swap(0)) }

// read gets a product, and makes sure that it is the right one.
func read(c instance, id int64) error { return readUnder(background, c, id) }

func readUnder(ctx context.Context, c instance, id int64) error {
	p, err := c.Get(ctx, id)
	if err == nil && p.ID != id {
		return fmt.Errorf("asked for product %d and got %d", id, p.ID)
	}
	return err
}

// readAll calls get for 0 to n-1, on several goroutines.
func readAll(n int, get func(i int) error) error {
	const workers = 16
	return together(workers, func(worker int) error {
		for i := worker; i < n; i += workers {
			if err := get(i); err != nil {
				return err
			}
		}
		return nil
	})
}

// warm calls readAll until a pass loads nothing.
func (l *lab) warm(src *source, n int, get func(i int) error) {
	for range 20 {
		l.Check(readAll(n, get))
		if src.takeLoads() == 0 {
			return
		}
	}
	l.Fatalf("the cache does not keep %d keys; on a busy machine, set -timeout", n)
}
