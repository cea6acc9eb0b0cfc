package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/marks"
	"github.com/larder-cache/larder/internal/ref"
	"github.com/larder-cache/larder/internal/store"
)

// tailPatience is how long a writer waits for the tail to bring the records
// before its own, before it asks for a probe.
const tailPatience = 20 * time.Millisecond

// Invalidate publishes refs, and returns the last record it wrote. It
// outlives ctx. If it fails they still take effect in this process, and are
// retried. claim is for the one Ref of a write-through, or nil.
func (n *Node) Invalidate(ctx context.Context, refs []string, claim *store.Claim) (store.Record, error) {
	v := n.View()
	if v.closed {
		return store.Record{}, ErrClosed
	}
	last, err := store.Record{}, v.failure
	if err == nil {
		if last, refs, err = n.publish(context.WithoutCancel(ctx), refs, claim); err == nil {
			return last, nil
		}
	}
	n.postpone(refs)
	return last, fmt.Errorf("%w: %w", ErrPending, err)
}

// Publish is Invalidate for a caller that does its own retrying. It takes Refs
// as users write them, and obeys ctx.
func (n *Node) Publish(ctx context.Context, refs []string) error {
	if v := n.View(); v.closed {
		return ErrClosed
	} else if n.cfg.Store == nil && v.failure != nil {
		return v.failure
	}
	hidden := make([]string, len(refs))
	for i, text := range refs {
		hidden[i] = n.HideRef(text)
	}
	_, _, err := n.publish(ctx, hidden, nil)
	return err
}

// publish returns the last record it wrote or, with an error, the Refs left over.
func (n *Node) publish(ctx context.Context, refs []string, claim *store.Claim) (last store.Record, left []string, err error) {
	if n.cfg.Store == nil {
		n.mark(refs)
		return last, nil, nil
	}
	if len(refs) > 0 && n.cfg.Hider == nil && n.View().hiddenIDs {
		// The caches would take these Refs for Everything, and Redis must not see their ids.
		refs = []string{ref.Everything}
		n.warnNoSecret.Do(func() {
			n.cfg.Logger.Warn("larder: the namespace's caches have an IDSecret and this process has none, so each invalidation clears them all")
		})
	}
	for len(refs) > 0 {
		first, rest := store.CutRecord(refs)
		last, err = n.cfg.Store.Publish(ctx, first, claim)
		if errors.Is(err, store.ErrNoLog) {
			if err = n.Sync(ctx); err == nil { // starts an epoch
				last, err = n.cfg.Store.Publish(ctx, first, claim)
			}
		} else if err != nil && ctx.Err() == nil {
			n.noteError(err, n.Clock.Now())
		}
		if err == nil {
			err = n.adopt(ctx, last)
		}
		if err != nil {
			return last, refs, n.cfg.Store.Explain(err)
		}
		refs = rest
	}
	return last, nil, nil
}

// adopt applies the log up to a record that this process wrote. Marking its Refs
// would not do: the next read would take a stamp from before the record, and
// accept an entry that the record covers.
func (n *Node) adopt(ctx context.Context, r store.Record) error {
	if v := n.View(); v.Epoch == r.Epoch && v.Pos >= r.Pos {
		if n.Marks.History(marks.Subject{Deps: r.Refs[:1]}).Rest.Pos == r.Pos {
			return nil // the tail was quicker
		}
		// Positions also run behind on a new primary with a slow clock.
		return n.Sync(ctx)
	}
	if _, chained := n.apply([]store.Record{r}); chained {
		return nil
	}
	timer := time.NewTimer(tailPatience)
	defer timer.Stop()
	for v := n.View(); v.Epoch != r.Epoch || v.Pos < r.Pos; v = n.View() {
		select {
		case <-v.changed:
		case <-timer.C:
			return n.Sync(ctx)
		}
	}
	return nil
}

// mark invalidates refs in this process only.
func (n *Node) mark(refs []string) {
	n.update(func(v *View) { n.Marks.Apply(refs, marks.Mark{At: n.tick(v)}) })
}

// Replace invalidates a key for a writer that has no Redis. It returns the new
// Tick, and whether nothing covered s between since and then. If something did,
// another writer may have committed later than this one.
func (n *Node) Replace(s marks.Subject, since clock.Time) (tick clock.Time, alone bool) {
	v := n.update(func(v *View) {
		alone = n.Marks.History(s).LastAt() <= since
		n.Marks.Apply([]string{s.Key}, marks.Mark{At: n.tick(v)})
	})
	return v.Tick, alone
}
