package larder

import (
	"context"
	"sync"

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
	ready chan struct{} // has room for one

	mu   sync.Mutex // protects next; nothing blocks under it
	next AppliedEvent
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

// deliver calls the hooks until life ends, and once more for what is left then.
func (q *appliedQueue) deliver(life context.Context, hooks []Hooks) {
	for open := true; open; {
		select {
		case <-q.ready:
		case <-life.Done():
			open = false
		}
		q.mu.Lock()
		event := q.next
		q.next = AppliedEvent{}
		q.mu.Unlock()
		for _, h := range hooks {
			if h.Applied != nil && (event.Gap || event.Refs != nil) {
				h.Applied(life, event)
			}
		}
	}
}
