// Package scope collects what one call of a loader depends on.
package scope

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
)

// MaxDeps is how many tags and dependencies an entry may have.
const MaxDeps = 4096

// ErrTooManyDeps means that it would have more.
var ErrTooManyDeps = fmt.Errorf("an entry's tags and dependencies are %w of %d", ref.ErrLimit, MaxDeps)

// An Origin is what is known about how values came to be.
type Origin struct {
	entry.Lineage            // what they inherit
	TTLEnds       clock.Time // from SetTTL, or Never
	UnaskedEnds   clock.Time // from ExpireUnlessAsked, or Never
	Began         clock.Time
	Incomplete    error // why Deps are not all that they depend on
}

// NewOrigin returns the Origin of a value that inherits nothing.
func NewOrigin(now clock.Time, bound *view.Bound) Origin {
	lineage := entry.Lineage{Deadlines: entry.EndingAt(clock.Never), Since: now, Committed: now, Bound: bound}
	return Origin{Lineage: lineage, TTLEnds: clock.Never, UnaskedEnds: clock.Never, Began: now}
}

// A Call describes one call of a loader.
type Call struct {
	Waiter   flight.Waiter
	Node     *node.Node
	Name     string // of the cache
	Depth    int    // 1 for a loader that no other called
	Turn     *flight.Turn
	Required *view.Bound     // what it reads from other caches must keep to this
	Lag      time.Duration   // the cache's Options.SourceLag
	Keys     func() []string // the ids of the keys being loaded
	Layout   *keys.Layout    // of the cache's keys
	Parent   *Call           // of the loader that made the read, or nil

	label string      // see Label
	over  atomic.Bool // see End

	// Failed makes the call count as a load error though the loader returns none, as one
	// that has answered its client with a 5xx does.
	Failed atomic.Bool

	mu       sync.Mutex // protects what follows, and every Scope of the Call
	ids      []string   // Keys, sorted
	parts    map[string]*Scope
	onFinish []func(context.Context)
}

// A Scope is that of a whole Call, or of one of its keys. It is safe for
// concurrent use, for loaders that use several goroutines.
type Scope struct {
	*Call
	whole *Scope // nil unless it is that of one key
	id    string

	origin Origin
	deps   map[string]struct{}
	values map[any]any
}

// New returns the Scope of a Call that begins now, for a cache with this Bound.
func New(call *Call, bound *view.Bound) *Scope {
	return &Scope{Call: call, origin: NewOrigin(call.Node.State.Clock.Now(), bound)}
}

// Run calls the user's code, and then what OnFinish was given. Every loader has it
// on its stack.
//
//go:noinline
func (s *Scope) Run(ctx context.Context, loader func()) {
	loader()
	var finishers []func(context.Context)
	s.Change(func(*Origin) { finishers = s.onFinish })
	for _, finish := range finishers {
		finish(ctx)
	}
}

// Cache returns the name of the loader's cache.
func (s *Scope) Cache() string { return s.Name }

// SourceLag returns the cache's Options.SourceLag.
func (s *Scope) SourceLag() time.Duration { return s.Lag }

// Began returns when the load began.
func (s *Scope) Began() (t clock.Time) {
	s.Change(func(o *Origin) { t = o.Began })
	return t
}

// IDs returns the ids of the keys that s is about.
func (s *Scope) IDs() []string {
	if s.whole != nil {
		return []string{s.id}
	}
	return s.Keys()
}

// Loads reports whether a key with this id is being loaded.
func (s *Scope) Loads(id string) (found bool) {
	s.Change(func(*Origin) {
		if s.ids == nil {
			s.ids = slices.Sorted(slices.Values(s.Keys()))
		}
		_, found = slices.BinarySearch(s.ids, id)
	})
	return found
}

// For returns the Scope of the key with this id.
func (s *Scope) For(id string) *Scope {
	if s.whole != nil {
		s = s.whole
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parts == nil {
		s.parts = map[string]*Scope{}
	}
	if s.parts[id] == nil {
		s.parts[id] = &Scope{Call: s.Call, whole: s, id: id, origin: NewOrigin(s.origin.Began, s.origin.Bound)}
	}
	return s.parts[id]
}

// Change lets fn change the Origin.
func (s *Scope) Change(fn func(*Origin)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn(&s.origin)
}

// DoNotStore keeps the result out of the cache.
func (s *Scope) DoNotStore() { s.Change(func(o *Origin) { o.Transient = true }) }

// ExpireUnlessAsked ends the entry at a moment from which it may be wrong with nothing
// to invalidate it. A loader that calls SetTTL accepts that, and gets what it asks for.
func (s *Scope) ExpireUnlessAsked(at clock.Time) {
	s.Change(func(o *Origin) { o.UnaskedEnds = min(o.UnaskedEnds, at) })
}

// ExpireAt ends the entry at a moment from which it is known to be wrong, whatever TTL its loader asks for.
func (s *Scope) ExpireAt(at clock.Time) {
	s.Change(func(o *Origin) { o.Deadlines = o.CappedBy(entry.EndingAt(at)) })
}

// Private keeps the result of the whole Call from everyone but its own caller.
func (s *Scope) Private() {
	if s.whole != nil {
		s = s.whole
	}
	s.Change(func(o *Origin) { o.Transient, o.Private = true, true })
}

// IsPrivate reports whether Private has been called, here or in a nested load.
func (s *Scope) IsPrivate() (private bool) {
	s.Change(func(o *Origin) { private = o.Private || s.whole != nil && s.whole.origin.Private })
	return private
}

// Storable is false once the loader has done something that keeps its result out of the cache.
func (s *Scope) Storable() (ok bool) {
	s.Change(func(o *Origin) { ok = !o.Transient && o.Incomplete == nil })
	return ok
}

// OnFinish has fn run after the loader has returned, before its dependencies are collected.
func (s *Scope) OnFinish(fn func(context.Context)) {
	s.Change(func(*Origin) { s.onFinish = append(s.onFinish, fn) })
}

// Value returns the Scope's one value for key, which create makes on first use. If
// first uses race, create runs for each and one result is kept.
func Value[K comparable, T any](s *Scope, key K, create func() T) T {
	var value any
	if s.Change(func(*Origin) { value = s.values[key] }); value != nil {
		return value.(T)
	}
	value = create()
	s.Change(func(*Origin) {
		if s.values == nil {
			s.values = map[any]any{}
		}
		if s.values[key] == nil {
			s.values[key] = value
		}
		value = s.values[key]
	})
	return value.(T)
}

// Depend adds dependencies, as hidden Refs.
func (s *Scope) Depend(refs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deps == nil && len(refs) > 0 {
		s.deps = map[string]struct{}{}
	}
	for _, text := range refs {
		if s.deps[text] = struct{}{}; len(s.deps) > MaxDeps {
			delete(s.deps, text)
			s.origin.Incomplete = ErrTooManyDeps
			return
		}
	}
}

// DependFor is Depend for the key with this id alone.
func (s *Scope) DependFor(id string, refs ...string) { s.For(id).Depend(refs...) }

// Room returns how many more dependencies fit.
func (s *Scope) Room() (n int) {
	s.Change(func(*Origin) {
		if n = MaxDeps - len(s.deps); s.whole != nil {
			n -= len(s.whole.deps)
		}
	})
	return n
}

// RestOn makes the entry a tracked one of src, unless that is another client's.
func (s *Scope) RestOn(src *source.Source) {
	if bound := src.Bound(s.Node.State); bound != nil {
		s.Depend(src.All())
		s.Change(func(o *Origin) { o.Bound = s.Node.State.Merge(o.Bound, bound) })
	}
}

// ReadUnfollowed keeps out of the cache a result that read a database where its changes
// are not followed. It answers only the reads that started before the load did:
//
//	loader: reads the old row    writer: commits, and waits for no one    reader: starts, and joins
func (s *Scope) ReadUnfollowed() {
	s.Change(func(o *Origin) { o.Transient, o.Deadlines = true, o.CappedBy(entry.EndingAt(o.Began)) })
}

// Inherit makes the entry last no longer, and count as no newer, than one it read.
func (s *Scope) Inherit(inner entry.Lineage) {
	if s.Depend(inner.Deps.Refs()...); inner.Private {
		s.Private()
	}
	s.Change(func(o *Origin) { o.inherit(s.Node, &inner) })
}

func (o *Origin) inherit(n *node.Node, inner *entry.Lineage) {
	o.Deadlines, o.Bound = o.CappedBy(inner.Deadlines), n.State.Merge(o.Bound, inner.Bound)
	o.Since, o.Committed = min(o.Since, inner.Since), min(o.Committed, inner.Committed)
	o.Transient = o.Transient || inner.Transient
}

// Origin returns what has been collected for the whole Call, and whether any key
// has a Scope of its own.
func (s *Scope) Origin() (o Origin, hasParts bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o = s.origin; len(s.deps) > 0 {
		o.Deps = entry.DepsOf(slices.AppendSeq(make([]string, 0, len(s.deps)), maps.Keys(s.deps)))
	}
	return o, s.parts != nil
}

// All returns what has been collected for the Call and for each of its keys, together.
func (s *Scope) All() Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, deps := s.origin, slices.Collect(maps.Keys(s.deps))
	for _, part := range s.parts {
		all.include(s.Node, &part.origin)
		deps = slices.AppendSeq(deps, maps.Keys(part.deps))
	}
	all.Deps = entry.DepsOf(deps)
	return all
}

// include adds all but the dependencies of what was collected for one key.
func (o *Origin) include(n *node.Node, part *Origin) {
	o.inherit(n, &part.Lineage)
	o.TTLEnds, o.UnaskedEnds = min(o.TTLEnds, part.TTLEnds), min(o.UnaskedEnds, part.UnaskedEnds)
	o.Incomplete = cmp.Or(part.Incomplete, o.Incomplete)
}

// OriginFor returns whole, with what has been collected for the key with this id.
func (s *Scope) OriginFor(whole Origin, id string) Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	part := s.parts[id]
	if part == nil {
		return whole
	}
	whole.include(s.Node, &part.origin)
	deps := slices.Clip(whole.Deps.Refs())
	for text := range part.deps {
		if _, shared := s.deps[text]; !shared {
			deps = append(deps, text)
		}
	}
	whole.Deps = entry.DepsOf(deps)
	return whole
}
