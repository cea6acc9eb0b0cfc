// Package publish sends a process's invalidations to the log, and retries those
// that fail. It takes Refs with their ids already hidden.
package publish

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A Publisher is safe for concurrent use.
type Publisher struct {
	Waiting atomic.Int64 // Refs that are being retried

	state    *view.State
	store    *store.Store // nil without Redis
	breaker  *breaker.Breaker
	follower *follow.Follower

	maxPending int
	pending    pendingSet // read and changed only within state.Update
	retryNow   chan struct{}
	gatherer   gatherer
}

// New returns a Publisher. With Redis, run its RetryForever.
func New(state *view.State, s *store.Store, b *breaker.Breaker, f *follow.Follower, maxPending int) *Publisher {
	return &Publisher{
		state: state, store: s, breaker: b, follower: f, retryNow: make(chan struct{}, 1),
		maxPending: maxPending, pending: pendingSet{},
	}
}

// Invalidate publishes refs, and with a claim returns the record it wrote. It
// outlives ctx. If it fails they still take effect in this process, and are
// retried. claim is for the one Ref of a write-through, or nil.
func (p *Publisher) Invalidate(ctx context.Context, refs []string, claim *store.Claim) (store.Record, error) {
	v := p.state.View()
	if v.Closed {
		return store.Record{}, view.ErrClosed
	}
	last, err := store.Record{}, v.Failure
	if ctx = context.WithoutCancel(ctx); err == nil && claim == nil && p.store != nil && len(refs) <= maxGathered/10 {
		err = p.gatherer.do(refs, func(all []string) error {
			_, _, err := p.Publish(ctx, all, nil)
			return err
		})
	} else if err == nil {
		last, refs, err = p.Publish(ctx, refs, claim)
	}
	if err == nil {
		return last, nil
	}
	p.postpone(refs)
	return last, fmt.Errorf("%w: %w", ErrPending, err)
}

// Publish makes one attempt, and obeys ctx. It returns the last record it wrote
// or, with an error, the Refs left over.
func (p *Publisher) Publish(ctx context.Context, refs []string, claim *store.Claim) (last store.Record, left []string, err error) {
	if p.store == nil {
		p.state.Update(func(v *view.View) { p.state.Mark(v, refs, 0) })
		return last, nil, nil
	}
	if len(refs) > 0 && !p.store.HasSecret() && p.state.View().HiddenIDs {
		// The caches would take these Refs for Everything, and Redis must not see their ids.
		refs = []string{ref.Everything}
		p.breaker.Warn("larder: the namespace's caches have an IDSecret and this process has none, so each invalidation clears them all")
	}
	for len(refs) > 0 {
		first, rest := store.CutRecord(refs)
		applied := p.state.View().Pos
		receipt, err := p.store.Publish(ctx, first, claim, applied)
		if errors.Is(err, store.ErrNoLog) {
			if err = p.follower.Sync(ctx); err == nil { // starts an epoch
				applied = p.state.View().Pos
				receipt, err = p.store.Publish(ctx, first, claim, applied)
			}
		} else if err != nil && ctx.Err() == nil {
			p.breaker.NoteError(err, p.state.Clock.Now())
		}
		if err == nil {
			err = p.applyOwn(ctx, receipt, applied)
		}
		if err != nil {
			return last, refs, p.store.Explain(err)
		}
		last, refs = receipt.Record, rest
	}
	return last, nil, nil
}

// applyOwn makes a record that this process wrote take effect in it. It applies the
// log up to the record if the receipt allows, since the next load is otherwise
// stamped before the record, and stored in vain.
func (p *Publisher) applyOwn(ctx context.Context, r store.Receipt, applied int64) error {
	if v := p.state.View(); v.Epoch == r.Epoch && v.Pos >= r.Pos {
		if applied < r.Pos {
			return nil // the tail was quicker
		}
		// The record is behind what had been applied: a new primary has a slow clock.
		return p.syncPast(ctx, r.Record)
	}
	if _, chained := p.follower.Apply(append(r.Recent, r.Record)); chained {
		return nil
	}
	if p.breaker.AskForProbe(); !p.follower.ApplyAhead(r.Record) {
		return p.syncPast(ctx, r.Record)
	}
	return nil
}

// syncPast has a probe apply own. If own's epoch has ended no probe will, and
// tracked entries outlive an epoch:
//
//	writer: appends the record
//	probe:  finds Redis flushed, and starts an epoch
//	writer: gets the receipt
func (p *Publisher) syncPast(ctx context.Context, own store.Record) error {
	err := p.follower.Sync(ctx)
	if err == nil && p.state.View().Epoch != own.Epoch {
		p.state.Update(func(v *view.View) { p.state.Mark(v, own.Refs, 0) })
	}
	return err
}

// Replace invalidates a key for a writer that has no Redis. It returns the new
// LastMark, and whether nothing covered s between since and then. If something did,
// another writer may have committed later than this one.
func (p *Publisher) Replace(s marks.Subject, since clock.Time) (mark clock.Time, alone bool) {
	v := p.state.Update(func(v *view.View) {
		alone = p.state.Marks.History(s).LastAt() <= since
		p.state.Mark(v, []string{s.Key}, 0)
	})
	return v.LastMark, alone
}
