package larderpg

import (
	"context"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/read/scope"
)

// options change how a loader's queries are tracked.
type options uint8

const (
	untracked options = 1 << iota
	perKey
	sessionInKey
	byHandle // the load is a cached handle's, whose key has the session's settings
)

// Options belong to one load: a nested loader gets the context, but not them. Those given
// outside any load are under nil, and hold for a loader that uses that context in place of its own.
type optionsKey struct{ load *scope.Call }

func optionsOf(ctx context.Context, load *scope.Scope, byContext bool) options {
	o, _ := ctx.Value(optionsKey{load.Call}).(options)
	if !byContext && scope.From(ctx) == nil {
		outside, _ := ctx.Value(optionsKey{}).(options)
		o |= outside
	}
	return o
}

func withOption(ctx context.Context, o options) context.Context {
	var key optionsKey
	if load, _ := scope.Find(ctx); load != nil {
		key.load = load.Call
	}
	earlier, _ := ctx.Value(key).(options)
	return context.WithValue(ctx, key, earlier|o)
}

type byHandKey struct{}

// dependsByHand is set once a loader has called Untracked or Depend. SQL sent through
// PgConn shows Larder no context, so that counts for all of it.
func dependsByHand(load *scope.Scope) *atomic.Bool {
	return scope.Value(load, byHandKey{}, func() *atomic.Bool { return new(atomic.Bool) })
}

func noteDependsByHand() {
	if load := scope.OnThisGoroutine(); load != nil {
		dependsByHand(load).Store(true)
	}
}

// Untracked returns a context whose SQL gives a loader's entry no dependencies and,
// unless it fails, does not keep it from being stored. Use it for a figure that may
// be as old as the TTL, for a write that the value does not rest on, or with
// [Tracker.Depend] for a function whose reads Larder cannot see.
func Untracked(ctx context.Context) context.Context {
	noteDependsByHand()
	return withOption(ctx, untracked)
}

// PerKey returns, in a LoadMany, a context for queries in which each key's value
// comes only from that key's rows and those joined to them. A query must compare
// a column with exactly the batch's keys, as id = ANY($1) does. Otherwise, and
// without PerKey, every key depends on all that the batch read.
func PerKey(ctx context.Context) context.Context { return withOption(ctx, perKey) }

// SessionInKey returns, in a loader, a context for queries whose results rest on
// row security, the role or a setting such as search_path. It says that callers who would get
// different results use different keys. Without it such results are not stored.
func SessionInKey(ctx context.Context) context.Context { return withOption(ctx, sessionInKey) }
