package larder

import (
	"cmp"
	"context"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/local"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Get returns the value for key from the process, from Redis or from the loader.
// Concurrent callers share one load, and each waits for it until its own ctx
// ends. Redis failing never fails a Get.
//
// Called from the loader of a cache on the same Client, it makes that entry depend
// on this one. If it fails there, whatever that loader returns is not cached.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	// The common hit, spelled out for speed. All else, other hits too, is in read.
	if core := c.core; core.quickHits {
		now := core.now()
		if value := local.Hit[K, V](&core.local, key, now); value != nil && core.countQuickHit(ctx, now) {
			return *value, nil
		}
	}
	r := c.core.newRequest(ctx)
	return c.valueOf(c.read(&r, key, nil))
}

// countQuickHit counts a local hit and reports true, unless more is to be done about it.
func (c *cacheCore) countQuickHit(ctx context.Context, now clock.Time) bool {
	if int64(now) >= c.auditAt.Load() || ctx.Value(scope.Key{}) != nil || scope.OnThisGoroutine() != nil {
		return false
	}
	c.hits.add()
	return true
}

// read answers one key. It copies the key, which allocates, only if that is needed.
func (c *Cache[K, V]) read(r *request, key K, load func(context.Context) (V, error)) flight.Answer {
	found := local.Get[K, V](&c.core.local, key)
	if a, ok := r.hit(found); ok {
		return a
	}
	if load != nil {
		r.ownLoader = func(ctx context.Context) (entry.Value, error) {
			value, err := load(ctx)
			return entry.ValueOf(value), err
		}
	}
	return r.read(c.box(key), found)
}

func (c *Cache[K, V]) valueOf(a flight.Answer) (V, error) {
	value, err := c.core.valueOf(a)
	return entry.ValueAs[V](value), err
}

// GetWith is Get with a loader of its own, for a query that cannot be rebuilt
// from the key. The key must still determine the value: callers share whichever
// load runs.
//
// load may use what its caller owns, so its result counts only if the caller is still
// waiting when it returns; otherwise the next read loads again. It runs in the
// background only for Options.Stale and AuditEvery. It has a goroutine of its own, so
// it may use the request's transaction only inside a BeginTx scope.
func (c *Cache[K, V]) GetWith(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	r := c.core.newRequest(ctx)
	return c.valueOf(c.read(&r, key, load))
}

// Source is where an answer came from.
type Source string

// The sources of an answer.
const (
	FromLocal  Source = "local"
	FromRedis  Source = "redis"
	FromLoader Source = "loader"
)

var sources = [...]Source{flight.Loader: FromLoader, flight.Local: FromLocal, flight.Redis: FromRedis}

// Info describes an answer.
type Info struct {
	Source Source
	Age    time.Duration // since the load of the value began
	Stale  bool          // it was past its TTL, or replaced a slow or failed load
}

// GetInfo is Get, and also says where the answer came from. The Info is set for
// ErrNotFound too.
func (c *Cache[K, V]) GetInfo(ctx context.Context, key K) (V, Info, error) {
	r := c.core.newRequest(ctx)
	a := c.read(&r, key, nil)
	value, err := c.valueOf(a)
	return value, r.infoOf(a), err
}

func (r *request) infoOf(a flight.Answer) Info {
	if a.Entry == nil {
		return Info{}
	}
	return Info{sources[a.From], max(r.cache.now().Sub(a.Entry.Born), 0), r.stale(a)}
}

// Peek returns what Get would if a tier has it, and otherwise ErrNotCached. It
// never loads or refreshes, and is not counted in Stats.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (V, error) {
	r := c.core.newRequest(ctx)
	return c.valueOf(r.peek(c.box(key), local.Get[K, V](&c.core.local, key)))
}

// peek is Peek. found is the key's local entry, or nil.
func (r *request) peek(key entry.Key, found *entry.Entry) flight.Answer {
	a := flight.Answer{Entry: found}
	if r.inTx {
		a = flight.Answer{Err: ErrNotCached}
	} else if !r.servable(found) {
		a = r.peekRedis(key)
	}
	r.tellCaller(key, a)
	return a
}

func (r *request) peekRedis(key entry.Key) flight.Answer {
	c := r.cache
	at, err := c.addressOf(key)
	if err != nil {
		return flight.Answer{Err: err}
	}
	if s, read := c.newSession(r.bound), at.Reader.Read(at.Place.Key); s.DoOne(read) {
		found, f := make([]*entry.Entry, 1), flight.New(key, at, r.bound, r.start)
		c.redis.Open(&s, []*flight.Flight{f}, store.Primary, func(int) []byte { return read.Value() }, found)
		if e := found[0]; e != nil && c.now() < e.Stale {
			return flight.Answer{Entry: e, From: flight.Redis}
		}
	}
	return flight.Answer{Err: cmp.Or(context.Cause(c.state.Life), ErrNotCached)}
}
