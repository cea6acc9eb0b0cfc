package larder

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/work"
)

// Write runs commit, which changes the source and returns the key's new value,
// then invalidates the key and caches that value. If another write or an
// invalidation overlaps it, nothing is cached and the next Get loads.
//
// The key is invalidated also if commit fails or panics, since the change may
// have been made. An error that wraps ErrPending alone means that commit
// succeeded, and comes with its value.
//
// The new entry gets its tags from Options.Tags, and has no other dependencies. So Write
// caches only in place of an entry of this very key that had none either: its loader
// used no other cache, tracked SQL, DependsOn, SetTTL or DoNotStore. It only invalidates
// if commit reads a cache, if the loader has been seen to use those for any key, inside
// a BeginTx scope, for keys with variants, and for a LocalOnly cache on a Client with Redis.
func (c *Cache[K, V]) Write(ctx context.Context, key K, commit func(context.Context) (V, error)) (V, error) {
	value, err := c.core.write(ctx, c.box(key), func(ctx context.Context) (entry.Value, error) {
		value, err := commit(ctx)
		return entry.ValueOf(value), err
	})
	return entry.ValueAs[V](value), err
}

func (c *cacheCore) write(ctx context.Context, key entry.Key, commit func(context.Context) (entry.Value, error)) (value entry.Value, err error) {
	at, err := c.addressOf(key)
	if err != nil {
		return value, err
	}
	told, kind := scope.Of(ctx), work.Fresh
	if told.Tx != nil {
		defer func() { err = joinErrors(err, c.invalidate(ctx, []entry.Key{key})) }()
		return commit(ctx)
	}
	if told.Loader != nil {
		kind = work.Part
	}
	if !c.client.work.Begin(kind) {
		return value, ErrClosed
	}
	defer c.client.work.End()

	w := c.beginWrite(key, at)
	defer func() { err = joinErrors(err, w.end(ctx)) }()

	reads := new(scope.Tally)
	value, err = commit(scope.With(ctx, func(told *scope.Context) { told.Tally = reads }))
	if reads.AddTo(told.Tally) > 0 {
		w.cacheable = false
	}
	if err != nil || !w.cacheable {
		return value, err
	}
	w.loaded.Value, w.loaded.Ended = value, c.now()
	w.result = c.loader.Build(w.loaded)
	return value, nil
}

// A write is a call of Write, from before its commit.
type write struct {
	cache     *cacheCore
	loaded    load.Loaded
	result    load.Result
	refs      []Ref
	cacheable bool
	session   breaker.Session
	claim     *store.Claim // set if the lease is held
}

// beginWrite takes the stamp and the lease. Taking either after the commit would
// let this happen:
//
//	writer 1: commits
//	writer 2: commits, and stores its value
//	writer 1: takes the lease, and stores the older one
func (c *cacheCore) beginWrite(key entry.Key, at entry.Address) *write {
	w := &write{cache: c, refs: c.appendAlias([]Ref{{at.Ref}}, key)}
	w.loaded = load.Loaded{Origin: scope.NewOrigin(c.now(), c.loader.Bound), Key: key, At: &at, Written: true}
	if len(w.refs) == 1 && !c.keys.HasVariants() && !c.loader.AnyScoped() {
		w.session = c.newSession(c.loader.Bound)
		w.cacheable = w.replacesPlainEntry()
	}
	w.loaded.Stamp = c.state.View()
	if w.cacheable && w.session.Open() {
		token := store.NewToken()
		if w.session.DoOne(c.node.Store().Seize(at.Place, token)) {
			w.claim = &store.Claim{At: at.Place, Token: token}
		}
	}
	return w
}

// replacesPlainEntry reports whether either tier has a value for the key that is not Scoped.
func (w *write) replacesPlainEntry() bool {
	if e := w.cache.local.Peek(w.loaded.Key); e != nil {
		return !e.NotFound && !e.Scoped
	}
	read := w.loaded.At.Reader.Read(w.loaded.At.Place.Key)
	if !w.session.DoOne(read) {
		return false
	}
	stored, err := envelope.Parse(read.Value())
	return err == nil && !stored.NotFound && !stored.Scoped
}

// end invalidates the key, and stores the result if it is to be kept.
func (w *write) end(ctx context.Context) error {
	c, e, stamp := w.cache, w.result.Entry, w.loaded.Stamp
	if w.result.Keep && c.node.Store() == nil && c.state.View().Usable(w.loaded.Ended) {
		subject, began := w.loaded.At.With(e.Deps), time.Now()
		if mark, alone := c.node.Publisher.Replace(subject, stamp.LastMark); alone {
			c.local.Install(w.loaded.Key, e, subject, mark)
		}
		c.client.invalidated(ctx, w.refs, began, nil)
		return nil
	}
	if !w.result.Share {
		w.claim = nil // a plain invalidation ends the lease
	}
	hidden, invalid := c.client.hideAll(w.refs)
	began := time.Now()
	record, err := c.node.Publisher.Invalidate(ctx, hidden, w.claim)
	err = joinErrors(invalid, err)
	c.client.invalidated(ctx, w.refs, began, err)
	if w.claim != nil && (err != nil || record.Epoch != stamp.Epoch || !w.store(record)) {
		w.sendLater(store.Release(w.claim.At, w.claim.Token))
	}
	return err
}

// store puts the result in Redis only, where the lease orders it against other
// writers. This process reads it from there like any other.
func (w *write) store(record store.Record) bool {
	h := w.result.Entry.Header(w.loaded.Stamp, 0)
	h.KeyStamp = record.Pos
	w.session.Refill()
	fill, ok := w.cache.redis.Fill(w.loaded.At, w.claim.Token, w.result, h)
	if !ok || !w.session.DoOne(fill) {
		return false
	}
	if fill.Awaited() {
		w.sendLater(w.cache.node.Store().Wake(w.claim.Token))
	}
	return true
}

// sendLater sends an op that the writer need not wait for.
func (w *write) sendLater(op store.Op) {
	w.cache.client.work.Go(work.Part, func() { w.cache.node.Breaker.BestEffort(op) })
}
