package larder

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
	"github.com/larder-cache/larder/internal/ref"
	"github.com/larder-cache/larder/internal/tally"
)

// DependsOn makes an invalidation of any of refs invalidate the entry that is
// being loaded. ctx is the loader's. An entry may have 4096 tags and
// dependencies; more, or a Ref that is not valid, fail the load.
//
// Like SetTTL and DoNotStore, it applies to every key of a LoadMany call, and
// does nothing outside a loader.
func DependsOn(ctx context.Context, refs ...Ref) {
	s := scopeOf(ctx)
	if s == nil {
		return
	}
	for _, r := range refs {
		if err := ref.Check(r.text); err != nil {
			s.change(func() { s.err = cmp.Or(s.err, fmt.Errorf("in DependsOn: %w", err)) })
			return
		}
		s.depend(s.client.node.HideRef(r.text))
	}
}

// SetTTL makes the entry that is being loaded end ttl from now, instead of after
// Options.TTL. ctx is the loader's. No jitter, Stale or StaleIfError extends it.
// Of several calls the earliest end counts; if that has passed, nothing is stored.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if s := scopeOf(ctx); s != nil {
		ends := s.client.node.Clock.Now().Add(min(max(ttl, 0), clock.MaxDuration))
		s.change(func() { s.ttlEnds = min(s.ttlEnds, ends) })
	}
}

// DoNotStore keeps the value that is being loaded, and any entry built from it,
// out of the cache. ctx is the loader's. The reads that are waiting still get it.
func DoNotStore(ctx context.Context) {
	if s := scopeOf(ctx); s != nil {
		s.change(func() { s.transient = true })
	}
}

var errTooManyDeps = fmt.Errorf("an entry's tags and dependencies are %w of %d", ErrLimit, maxDeps)

// A scope collects what one call of a loader depends on.
type scope struct {
	client   *Client
	depth    int // 1 for a loader that no other called
	turn     *turn
	over     atomic.Bool // the load has ended, though a goroutine may still have its context
	waitsFor []*vertex   // protected by waitGraph.mu

	mu sync.Mutex // protects what follows, for loaders that use several goroutines
	origin
	depSet map[string]struct{}
	err    error
}

func newScope(client *Client, depth int, turn *turn, now clock.Time) *scope {
	return &scope{client: client, depth: depth, turn: turn, origin: newOrigin(now)}
}

func newOrigin(now clock.Time) origin {
	return origin{
		lineage: lineage{deadlines: endingAt(clock.Never), since: now, committed: now},
		ttlEnds: clock.Never, began: now,
	}
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(tally.Key{}).(*scope)
	return s
}

func (s *scope) change(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *scope) depend(hidden ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.depSet == nil {
		s.depSet = map[string]struct{}{}
	}
	for _, text := range hidden {
		if s.depSet[text] = struct{}{}; len(s.depSet) > maxDeps {
			delete(s.depSet, text)
			s.err = cmp.Or(s.err, errTooManyDeps)
			return
		}
	}
}

// inherit makes the entry last no longer, and count as no newer, than one it read.
func (s *scope) inherit(inner lineage) {
	s.depend(inner.deps...)
	s.change(func() {
		s.deadlines = s.cappedBy(inner.deadlines)
		s.since, s.committed = min(s.since, inner.since), min(s.committed, inner.committed)
		s.transient = s.transient || inner.transient
	})
}

func (s *scope) finish() (origin, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.origin
	if len(s.depSet) > 0 {
		o.deps = slices.AppendSeq(make([]string, 0, len(s.depSet)), maps.Keys(s.depSet))
	}
	return o, s.err
}
