package larder

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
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
// The entry gets its tags from Options.Tags alone. So Write only invalidates unless
// the process has seen the loader find a value and say no more about it: no other
// caches, tracked SQL, DependsOn, SetTTL or DoNotStore. It also only invalidates
// inside a BeginTx scope, for keys with variants, and for a LocalOnly cache on a
// Client with Redis.
func (c *Cache[K, V]) Write(ctx context.Context, key K, commit func(context.Context) (V, error)) (value V, err error) {
	at, err := c.addressOf(key)
	if err != nil {
		return value, err
	}
	in, kind := scope.Of(ctx), work.Fresh
	if in.Tx != nil {
		defer func() { err = joinErrors(err, c.Invalidate(ctx, key)) }()
		return commit(ctx)
	}
	if in.Loader != nil {
		kind = work.Part
	}
	if !c.client.work.Begin(kind) {
		return value, ErrClosed
	}
	defer c.client.work.End()

	w := c.beginWrite(key, at)
	defer func() { err = joinErrors(err, w.end(ctx)) }()

	if value, err = commit(ctx); err != nil {
		return value, err
	}
	w.value.Value, w.value.Ended = value, c.node.Clock.Now()
	w.result = c.loader.Build(w.value)
	return c.valueOf(flight.Answer[V]{Entry: w.result.Entry})
}

// A write is a call of Write, from before its commit.
type write[K comparable, V any] struct {
	*Cache[K, V]
	value     load.Value[K, V]
	result    load.Result[V]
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
func (c *Cache[K, V]) beginWrite(key K, at entry.Address) *write[K, V] {
	w := &write[K, V]{Cache: c, value: load.Value[K, V]{Origin: scope.NewOrigin(c.node.Clock.Now(), c.loader.Bound), Key: key, At: &at, Written: true}}
	if w.refs = c.appendAlias([]Ref{{at.Ref}}, key); len(w.refs) > 1 || c.keys.HasVariants() || c.loader.Scoped() {
		w.value.Stamp = c.node.View()
		return w
	}
	w.session = c.newSession(c.loader.Bound)
	if read := at.Reader.Read(at.Place.Key); !c.loader.Plain() && w.session.DoOne(read) {
		if stored, err := envelope.Parse(read.Value()); err == nil {
			c.loader.LearnFrom(&stored.Header)
		}
	}
	w.cacheable = c.loader.Plain()
	if w.value.Stamp = c.node.View(); w.cacheable && w.session.Open() {
		token := store.NewToken()
		if seize := c.node.Store().Seize(at.Place, token); w.session.DoOne(seize) {
			w.claim = &store.Claim{At: at.Place, Token: token}
		}
	}
	return w
}

// end invalidates the key, and stores the result if it is to be kept.
func (w *write[K, V]) end(ctx context.Context) error {
	keep, e, stamp, refs := w.result.Keep && w.cacheable, w.result.Entry, w.value.Stamp, w.refs
	if keep && w.node.Store() == nil && w.node.View().Usable(w.value.Ended) {
		subject, began := w.value.At.With(e.Deps), time.Now()
		if mark, alone := w.node.Publisher.Replace(subject, stamp.LastMark); alone {
			w.local.Install(w.value.Key, e, subject, mark)
		}
		w.client.invalidated(ctx, refs, began, nil)
		return nil
	}
	if !keep {
		w.claim = nil // a plain invalidation ends the lease
	}
	record, err := w.client.invalidate(ctx, refs, w.claim)
	if w.claim != nil && (err != nil || record.Epoch != stamp.Epoch || !w.store(record)) {
		w.client.work.Go(work.Part, func() { w.node.BestEffort(store.Release(w.claim.At, w.claim.Token)) })
	}
	return err
}

// store puts the result in Redis only, where the lease orders it against other
// writers. This process reads it from there like any other.
func (w *write[K, V]) store(record store.Record) bool {
	h := w.result.Entry.Header(w.value.Stamp, 0)
	h.KeyStamp = record.Pos
	w.session.Refill()
	fill, ok := w.remote.Fill(w.value.At, w.claim.Token, w.result, h)
	if ok = ok && w.session.DoOne(fill); ok && fill.Awaited() {
		w.client.work.Go(work.Part, func() { w.node.BestEffort(w.node.Store().Wake(w.claim.Token)) })
	}
	return ok
}
