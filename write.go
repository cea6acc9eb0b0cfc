package larder

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/store"
)

// Write runs commit, which changes the source and returns the key's new value,
// then invalidates the key and caches that value. If another write or an
// invalidation overlaps it, nothing is cached and the next Get loads.
//
// The key is invalidated also if commit fails or panics, since the change may
// have been made. An error that wraps ErrPending alone means that commit
// succeeded, and comes with its value.
//
// The entry gets its tags from Options.Tags alone. So if the cache's loader reads
// other caches, or uses DependsOn, SetTTL or DoNotStore, call Invalidate instead;
// a process that has seen it do so makes Write only invalidate. The same holds
// for keys with variants, and for a LocalOnly cache on a Client with Redis.
func (c *Cache[K, V]) Write(ctx context.Context, key K, commit func(context.Context) (V, error)) (value V, err error) {
	at, err := c.addressOf(key)
	if err != nil {
		return value, err
	}
	if !c.client.work.begin(scopeOf(ctx) != nil) {
		return value, ErrClosed
	}
	defer c.client.work.end()

	w := c.beginWrite(key, at)
	var r result[V]
	defer func() { err = joinErrors(err, c.endWrite(ctx, &w, r)) }()

	if value, err = commit(ctx); err != nil {
		return value, err
	}
	w.ended = c.node.Clock.Now()
	if r = c.build(key, at.hidden, value, true, w.origin); r.err != nil {
		c.unstorable(r.err)
		return value, nil
	}
	return c.valueOf(answer[V]{entry: r.entry})
}

// A write is a call of Write, from before its commit.
type write[K comparable] struct {
	origin
	address
	key       K
	cacheable bool
	session   node.Session
	claim     *store.Claim // set if the lease is held
}

// beginWrite takes the stamp and the lease. Taking either after the commit would
// let this happen:
//
//	writer 1: commits
//	writer 2: commits, and stores its value
//	writer 1: takes the lease, and stores the older one
func (c *Cache[K, V]) beginWrite(key K, at address) write[K] {
	w := write[K]{origin: newOrigin(c.node.Clock.Now()), address: at, key: key}
	if w.cacheable = !c.keys.HasVariants() && !c.scoped.Load(); w.cacheable {
		w.session = c.session()
	}
	w.stamp, w.written = c.node.View(), true
	if w.session.Open() {
		token := store.NewToken()
		if seize := c.node.Store().Seize(at.place, token); w.session.Do(seize) && seize.Err() == nil {
			w.claim = &store.Claim{At: at.place, Token: token}
		}
	}
	return w
}

// endWrite invalidates the key, and stores r if it is to be kept.
func (c *Cache[K, V]) endWrite(ctx context.Context, w *write[K], r result[V]) error {
	keep := r.keep && w.cacheable
	if keep && c.node.Store() == nil && c.node.View().Usable(w.ended) {
		subject, began := c.subject(w.hidden, r.entry.deps), time.Now()
		if tick, alone := c.node.Replace(subject, w.stamp.Tick); alone {
			c.local.install(w.key, r.entry, subject, tick)
		}
		c.client.invalidated(ctx, []Ref{w.ref}, began, nil)
		return nil
	}
	if !keep {
		w.claim = nil // a plain invalidation ends the lease
	}
	record, err := c.client.invalidate(ctx, []Ref{w.ref}, w.claim)
	if w.claim != nil && (err != nil || record.Epoch != w.stamp.Epoch || !c.storeWritten(w, r, record)) {
		release := store.Release(w.place, w.claim.Token, false)
		c.client.work.spawn(true, func() { c.node.Tidy(release) })
	}
	return err
}

// storeWritten puts r in Redis only, where the lease orders it against other
// writers. This process reads it from there like any other.
func (c *Cache[K, V]) storeWritten(w *write[K], r result[V], record store.Record) bool {
	h := r.entry.header(w.stamp, 0)
	h.KeyStamp = record.Pos
	w.session.Refill()
	fill, ok := c.fill(w.place, w.claim.Token, r, h)
	return ok && w.session.Do(fill) && fill.Err() == nil
}
