package main

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	skew       = 1.1 // product k is picked in proportion to 1/(k+1)^skew
	writeShare = 0.01
	maxLag     = time.Second // Larder's default bound
)

type operation struct {
	id    int64
	write bool
}

// A trace is an endless, seeded series of operations. Writes are as skewed as
// reads, so the products read most are also changed most.
type trace struct {
	random *rand.Rand
	zipf   *rand.Zipf
}

func newTrace(products int) trace {
	random := rand.New(rand.NewPCG(3, 4))
	return trace{random, rand.NewZipf(random, skew, 1, uint64(products-1))}
}

func (t trace) next(n int) []operation {
	ops := make([]operation, n)
	for i := range ops {
		ops[i] = operation{int64(t.zipf.Uint64()), t.random.Float64() < writeShare}
	}
	return ops
}

// An idealCache is shared by all instances, never evicts, and hears of a write at
// once. No cache that invalidates on a write and is never outdated loads less.
type idealCache map[int64]bool

func (c idealCache) replay(ops []operation) (reads, loads float64) {
	for _, op := range ops {
		if op.write {
			delete(c, op.id)
			continue
		}
		if reads++; !c[op.id] {
			c[op.id] = true
			loads++
		}
	}
	return reads, loads
}

// A history records when each version of a product was replaced: when a write of
// a later one had been committed and its invalidation had returned.
type history struct {
	latest atomic.Int64

	mu       sync.Mutex  // protects replaced, and writes to latest
	replaced []time.Time // by version
}

func (h *history) acknowledge(version int64, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for int64(len(h.replaced)) < version {
		h.replaced = append(h.replaced, now)
	}
	h.latest.Store(int64(len(h.replaced)))
}

// outdatedFor returns how long before a read began its version was replaced, or
// 0 if it had not been.
func (h *history) outdatedFor(version int64, began time.Time) time.Duration {
	if version >= h.latest.Load() {
		return 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(began.Sub(h.replaced[version]), 0)
}
