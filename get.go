package larder

import (
	"cmp"
	"context"
	"time"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Get returns the value for key from the process, from Redis or from the loader.
// Concurrent callers share one load, and each waits for it until its own ctx
// ends. Redis failing never fails a Get.
//
// Called from the loader of a cache on the same Client, with the loader's
// context, it makes that entry depend on this one. If it fails there, whatever
// that loader returns is not cached.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	// The common hit, spelled out for speed. All else, other hits too, is in read.
	if c.plain {
		now := c.node.Clock.Now()
		if e := c.local.Hit(key, now); e != nil && int64(now) < c.auditAt.Load() && ctx.Value(scope.Key{}) == nil {
			c.hits.add()
			return e.Value, nil
		}
	}

	r := c.newRequest(ctx)
	return r.deliver(key, r.read(key))
}

// GetWith is Get with a loader of its own, for a query that cannot be rebuilt
// from the key. The key must still determine the value: callers share whichever
// load runs. load may outlive the call, and may be run later to refresh the
// entry, so it may use the request's transaction only inside a BeginTx scope.
func (c *Cache[K, V]) GetWith(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	r := c.newRequest(ctx)
	r.load = load
	return r.deliver(key, r.read(key))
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
	r := c.newRequest(ctx)
	a := r.read(key)
	value, err := r.deliver(key, a)
	if a.Entry == nil {
		return value, Info{}, err
	}
	return value, Info{sources[a.From], max(c.node.Clock.Now().Sub(a.Entry.Born), 0), r.stale(a)}, err
}

// Peek returns what Get would if a tier has it, and otherwise ErrNotCached. It
// never loads or refreshes, and is not counted in Stats.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (V, error) {
	r := c.newRequest(ctx)
	a := flight.Answer[V]{Entry: c.local.Get(key)}
	if r.Tx != nil {
		a = flight.Answer[V]{Err: ErrNotCached}
	} else if !r.servable(a.Entry) {
		a = r.peekRedis(key)
	}
	if r.Loader != nil {
		r.passOn(key, a)
	}
	return c.valueOf(a)
}

func (r *request[K, V]) peekRedis(key K) flight.Answer[V] {
	at, err := r.addressOf(key)
	if err != nil {
		return flight.Answer[V]{Err: err}
	}
	if s, read := r.newSession(r.bound), at.Reader.Read(at.Place.Key); s.DoOne(read) {
		found, f := make([]*entry.Entry[V], 1), flight.New[K, V](key, at, r.bound, r.start)
		r.remote.Open(&s, []*flight.Flight[K, V]{f}, store.Primary, func(int) []byte { return read.Value() }, found)
		if e := found[0]; e != nil && r.node.Clock.Now() < e.Stale {
			return flight.Answer[V]{Entry: e, From: flight.Redis}
		}
	}
	return flight.Answer[V]{Err: cmp.Or(context.Cause(r.node.Life), ErrNotCached)}
}
