// Package tally counts the cache reads made on behalf of one request.
package tally

import (
	"context"
	"sync/atomic"
)

// Key is the context key of a Tally. A loader's context holds the load's own
// bookkeeping under the same key, so that a read looks up one value, not two,
// and what a loader reads is not counted for the request.
type Key struct{}

// Tally counts keys by whether a cache tier answered.
type Tally struct{ Hits, Misses atomic.Int64 }

// With returns a context whose reads are counted in the Tally.
func With(ctx context.Context) (context.Context, *Tally) {
	t := new(Tally)
	return context.WithValue(ctx, Key{}, t), t
}
