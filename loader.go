package larder

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unsafe"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/scope"
)

// DependsOn makes an invalidation of any of refs invalidate the entry that is
// being loaded. ctx is the loader's. An entry may have 4096 tags and
// dependencies; with more, or a Ref that is not valid, it is not stored.
//
// Like SetTTL and DoNotStore, it applies to every key of a LoadMany call unless
// ctx is from ForKey, and does nothing outside a loader.
func DependsOn(ctx context.Context, refs ...Ref) {
	s, _ := scope.Find(ctx)
	if s == nil {
		return
	}
	for _, r := range refs {
		if err := ref.Check(r.text); err != nil {
			s.Change(func(o *scope.Origin) { o.Incomplete = fmt.Errorf("in DependsOn: %w", err) })
			return
		}
		s.Depend(s.Node.Hider.HideRef(r.text))
		if cache, _, ok := ref.SplitKey(r.text); ok {
			s.Depend(ref.Clear(cache))
		}
		s.Change(func(o *scope.Origin) { o.Bound = s.Node.State.Manual(o.Bound) })
	}
}

// SetTTL makes the entry that is being loaded end ttl from now, instead of after
// Options.TTL. ctx is the loader's. No jitter, Stale or StaleIfError extends it.
// Of several calls the earliest end counts; if that has passed, nothing is stored.
//
// It also lifts the short life that Larder gives a value which can go wrong with
// nothing to invalidate it: one that read the clock in SQL, or another Client's cache.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if s, _ := scope.Find(ctx); s != nil {
		ends := s.Node.State.Clock.Now().Add(min(max(ttl, 0), clock.MaxDuration))
		s.Change(func(o *scope.Origin) { o.TTLEnds = min(o.TTLEnds, ends) })
	}
}

// DoNotStore keeps the value that is being loaded, and any entry built from it,
// out of the cache. ctx is the loader's. The reads that are waiting still get it.
func DoNotStore(ctx context.Context) {
	if s, _ := scope.Find(ctx); s != nil {
		s.DoNotStore()
	}
}

// Private says that the result being loaded, or its error, is for the caller that
// started the load alone. ctx is the loader's. It is not stored, the reads that are
// waiting load for themselves, and whatever is built from it is private too.
func Private(ctx context.Context) {
	if s, _ := scope.Find(ctx); s != nil {
		s.Private()
	}
}

// ForKey returns the context for the part of a LoadMany call that concerns one key.
// What is read with it, and DependsOn, SetTTL and DoNotStore, apply to that key and
// its variants alone. For a key of another type than the cache's, it returns ctx.
func ForKey[K comparable](ctx context.Context, key K) context.Context {
	s, _ := scope.Find(ctx)
	if s == nil || s.Layout.Type() != reflect.TypeFor[K]() {
		return ctx
	}
	id, _, err := s.Layout.Encode(unsafe.Pointer(&key))
	if err != nil || !s.Loads(id) { // another spelling, perhaps: every key must depend on it
		return ctx
	}
	return scope.With(ctx, func(c *scope.Context) { c.Loader = s.For(strings.Clone(id)) })
}
