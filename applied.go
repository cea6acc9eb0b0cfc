package larder

import (
	"context"
	"fmt"
	"sync"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
)

// maxUnheard is how many Refs wait for a slow Hooks.Applied before they become a gap.
const maxUnheard = maxRefsPerCall

// AppliedEvent describes invalidations that have taken effect in this process.
type AppliedEvent struct {
	// Refs are in the order of their arrival, and may repeat. With Config.IDSecret,
	// ids and tags are their HMACs. What tracking invalidates has no Ref.
	Refs []Ref

	// Gap says that anything may have been invalidated beside Refs: the process
	// missed part of the log, Redis lost data, or the hook fell too far behind.
	Gap bool
}

// appliedQueue takes Refs from the follower, which must never wait, to the hooks.
type appliedQueue struct {
	ready    chan struct{} // has room for one
	closing  chan struct{} // closed when no more Refs will come
	finished chan struct{} // closed when the hooks have had the last
	giveUp   context.CancelFunc

	mu   sync.Mutex // protects next; nothing blocks under it
	next AppliedEvent
}

func startApplied(state *view.State, hooks []Hooks) *appliedQueue {
	ctx, cancel := context.WithCancel(context.Background())
	q := &appliedQueue{ready: make(chan struct{}, 1), closing: make(chan struct{}), finished: make(chan struct{}), giveUp: cancel}
	state.Observe(q.add)
	go q.deliver(ctx, hooks)
	return q
}

// close waits until the hooks have been told of every Ref, or ctx has ended. Only then
// does their own context end. A nil queue has nothing to wait for.
func (q *appliedQueue) close(ctx context.Context) error {
	if q == nil {
		return nil
	}
	defer q.giveUp()
	close(q.closing)
	select {
	case <-q.finished:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("larder: closing while Hooks.Applied is still running: %w", ctx.Err())
	}
}

func (q *appliedQueue) add(refs []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, text := range refs {
		if text == ref.Everything || len(q.next.Refs) == maxUnheard {
			q.next.Gap = true
		} else if !ref.IsInternal(text) {
			q.next.Refs = append(q.next.Refs, Ref{text})
		}
	}
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// deliver calls the hooks until the queue closes, and once more for what is left then.
func (q *appliedQueue) deliver(ctx context.Context, hooks []Hooks) {
	defer close(q.finished)
	for open := true; open; {
		select {
		case <-q.ready:
		case <-q.closing:
			open = false
		}
		q.mu.Lock()
		event := q.next
		q.next = AppliedEvent{}
		q.mu.Unlock()
		for _, h := range hooks {
			if h.Applied != nil && (event.Gap || event.Refs != nil) {
				h.Applied(ctx, event)
			}
		}
	}
}
