package larder

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/tally"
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
		now, view := c.node.Clock.Now(), c.node.View()
		if e := c.local.get(key); e != nil && now < e.refreshAt && now <= view.TrustedUntil &&
			!e.notFound && int64(now) < c.auditAt.Load() && ctx.Value(tally.Key{}) == nil {
			c.hits.add()
			return e.value, nil
		}
	}

	r := c.newRequest(ctx)
	return c.deliver(&r, key, c.read(&r, key))
}

// GetWith is Get with a loader of its own, for a query that cannot be rebuilt
// from the key. The key must still determine the value: callers share whichever
// load runs. load may outlive the call, and may be run later to refresh the
// entry, so it must not use the request's transaction.
func (c *Cache[K, V]) GetWith(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	r := c.newRequest(ctx)
	r.load = load
	return c.deliver(&r, key, c.read(&r, key))
}

// Source is where an answer came from.
type Source string

// The sources of an answer.
const (
	FromLocal  Source = "local"
	FromRedis  Source = "redis"
	FromLoader Source = "loader"
)

// Info describes an answer.
type Info struct {
	Source Source
	Age    time.Duration // since the load of the value began
	Stale  bool          // it was past its TTL, or stood in for a slow or failed load
}

// GetInfo is Get, and also says where the answer came from. The Info is set for
// ErrNotFound too.
func (c *Cache[K, V]) GetInfo(ctx context.Context, key K) (V, Info, error) {
	r := c.newRequest(ctx)
	a := c.read(&r, key)
	value, err := c.deliver(&r, key, a)
	if a.entry == nil {
		return value, Info{}, err
	}
	return value, Info{a.source, max(c.node.Clock.Now().Sub(a.entry.born), 0), a.stale(r.start)}, err
}

// Peek returns what Get would if a tier has it, and otherwise ErrNotCached. It
// never loads or refreshes, and is not counted in Stats.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (V, error) {
	r := c.newRequest(ctx)
	a := answer[V]{entry: c.local.get(key)}
	if !c.servable(&r, a.entry) {
		a = c.peekRedis(key)
	}
	if r.scope != nil {
		c.passOn(&r, key, a)
	}
	return c.valueOf(a)
}
