package scope

import (
	"slices"
	"sync"
)

// maxTrail bounds the queries that one request is remembered to have run.
const maxTrail = 64

// A Routed thing wants to know which routes use it.
type Routed interface{ RanIn(route string) }

// A Trail holds the queries that one request has run, until its route is known. It is
// safe for concurrent use, and a nil Trail holds nothing.
type Trail struct {
	mu  sync.Mutex // protects ran
	ran []Routed
}

// Add notes a query.
func (t *Trail) Add(query Routed) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.ran) < maxTrail && !slices.Contains(t.ran, query) {
		t.ran = append(t.ran, query)
	}
}

// End tells the queries their route.
func (t *Trail) End(route string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, query := range t.ran {
		query.RanIn(route)
	}
	t.ran = nil
}
