package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/examples/catalog/shop"
)

const (
	writeEvery = 100
	skew       = 1.1     // the Zipf exponent of the products' popularity
	firstPrice = 100_000 // above that of every sample product
)

// call sends one request to the handler, and returns the product in the answer and
// how long the handler took.
func call(ctx context.Context, h http.Handler, method, path, body string) (p shop.Product, took time.Duration, err error) {
	r, err := http.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	if err != nil {
		return p, 0, err
	}
	w, began := httptest.NewRecorder(), time.Now()
	h.ServeHTTP(w, r)
	took = time.Since(began)
	if w.Code != http.StatusOK {
		return p, took, fmt.Errorf("%s %s: %d %s", method, path, w.Code, w.Body)
	}
	err = json.Unmarshal(w.Body.Bytes(), &p)
	return p, took, err
}

type workload struct{ products, workers, requests int }

type result struct {
	times      []time.Duration // of each read, sorted
	took       time.Duration
	outdated   int64
	statements int64
}

func (r result) percentile(p int) time.Duration { return r.times[len(r.times)*p/100] }

// A price only ever rises, so a read that finds less than the last change to have
// returned is outdated.
type price struct {
	writing sync.Mutex // keeps a product's changes in order
	changed atomic.Int64
}

func (p *price) raise(ctx context.Context, s http.Handler, id int64) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	cents := max(p.changed.Load()+1, firstPrice)
	if _, _, err := call(ctx, s, http.MethodPut, fmt.Sprintf("/products/%d/price", id), fmt.Sprintf(`{"cents": %d}`, cents)); err != nil {
		return err
	}
	p.changed.Store(cents)
	return nil
}

// drive sends the requests. Each worker keeps to one instance, and makes the same ones in every run.
func (w workload) drive(ctx context.Context, instances []http.Handler) (result, error) {
	began := time.Now()
	var outdated atomic.Int64
	prices := make([]price, w.products+1)
	times := make([][]time.Duration, w.workers)
	group, ctx := errgroup.WithContext(ctx)
	for worker := range w.workers {
		group.Go(func() error {
			s := instances[worker%len(instances)]
			popular := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(worker))), skew, 1, uint64(w.products-1))
			for i := 1; i <= w.requests/w.workers; i++ {
				id := int64(popular.Uint64()) + 1
				if i%writeEvery == 0 {
					if err := prices[id].raise(ctx, s, id); err != nil {
						return err
					}
					continue
				}
				least := prices[id].changed.Load()
				product, took, err := call(ctx, s, http.MethodGet, fmt.Sprint("/products/", id), "")
				times[worker] = append(times[worker], took)
				if err != nil {
					return err
				}
				if product.Cents < least {
					outdated.Add(1)
				}
			}
			return nil
		})
	}
	err := group.Wait()
	r := result{times: slices.Concat(times...), took: time.Since(began), outdated: outdated.Load()}
	slices.Sort(r.times)
	return r, err
}
