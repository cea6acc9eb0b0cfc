package node

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/marks"
	"github.com/larder-cache/larder/internal/ref"
)

// ErrPending is wrapped by the error of an invalidation that is being retried.
var ErrPending = errors.New("larder: the invalidation has not reached Redis yet and will be retried")

// pendingSet holds the Refs to retry, each with the Tick of its latest failure.
type pendingSet map[string]clock.Time

// postpone makes refs take effect in this process and queues them. The process
// uses no entry in Redis until the queue is empty, since any may be one of them.
func (n *Node) postpone(refs []string) {
	overflowed := false
	n.update(func(v *View) {
		at := n.tick(v)
		n.Marks.Apply(refs, marks.Mark{At: at})
		if n.pending == nil {
			n.pending = pendingSet{}
		}
		for _, text := range refs {
			n.pending[text] = at
		}
		if overflowed = len(n.pending) > n.cfg.MaxPending; overflowed {
			n.pending = n.pending.widened(at, n.cfg.MaxPending)
		}
		v.pending = true
	})
	if overflowed {
		n.cfg.Logger.Warn("larder: too many invalidations are waiting for Redis; their caches will be cleared instead")
	}
	signal(n.retryNow)
}

// widened returns a small set that covers p.
func (p pendingSet) widened(at clock.Time, limit int) pendingSet {
	wide := pendingSet{}
	for text := range p {
		if cache, _, ok := ref.SplitKey(text); ok {
			text = ref.Clear(cache)
		}
		if wide[text] = at; ref.IsTag(text) || len(wide) > limit/2 { // a tag can be on an entry of any cache
			return pendingSet{ref.Everything: at}
		}
	}
	return wide
}

func (n *Node) retryForever() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.retryNow:
		}
		for n.View().pending && n.ctx.Err() == nil {
			if n.View().failure != nil || n.retry(n.ctx) != nil {
				clock.Sleep(n.ctx, retryInterval)
			}
		}
	}
}

// retry publishes what is pending.
func (n *Node) retry(ctx context.Context) error {
	n.mu.Lock()
	sent := maps.Clone(n.pending)
	n.mu.Unlock()
	if _, _, err := n.publish(ctx, slices.Collect(maps.Keys(sent)), nil); err != nil {
		return err
	}
	n.update(func(v *View) {
		// A Ref that failed again meanwhile stands for a later commit, and stays.
		maps.DeleteFunc(n.pending, func(text string, at clock.Time) bool { return sent[text] == at })
		v.pending = len(n.pending) > 0
	})
	return nil
}
