package publish

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
)

// ErrPending is wrapped by the error of an invalidation that is being retried.
var ErrPending = errors.New("larder: the invalidation has not reached Redis yet and will be retried")

// pendingSet holds the Refs to retry, each with the time of its latest failure.
type pendingSet map[string]clock.Time

// postpone makes refs take effect in this process and queues them. The process
// uses no entry in Redis until the queue is empty, since any may be one of them.
func (p *Publisher) postpone(refs []string) {
	overflowed := false
	p.state.Update(func(v *view.View) {
		p.state.Mark(v, refs, 0)
		at := v.LastMark
		for _, text := range refs {
			p.pending[text] = at
		}
		if overflowed = len(p.pending) > p.maxPending; overflowed {
			p.pending = p.pending.widened(at, p.maxPending)
		}
		v.Pending = true
		p.Waiting.Store(int64(len(p.pending)))
	})
	if p.state.View().Failure == nil {
		p.breaker.Warn("larder: invalidations are waiting for Redis; misses go to the loaders until they have arrived")
	}
	if overflowed {
		p.state.Logger().Warn("larder: too many invalidations are waiting for Redis; their caches will be cleared instead")
	}
	select {
	case p.retryNow <- struct{}{}:
	default:
	}
}

// widened returns a small set that covers set.
func (set pendingSet) widened(at clock.Time, limit int) pendingSet {
	wide := pendingSet{}
	for text := range set {
		if cache, _, ok := ref.SplitKey(text); ok {
			text = ref.Clear(cache)
		}
		if wide[text] = at; ref.IsTag(text) || len(wide) > limit/2 { // a tag can be on an entry of any cache
			return pendingSet{ref.Everything: at}
		}
	}
	return wide
}

// RetryForever retries what is pending, until the client closes.
func (p *Publisher) RetryForever() {
	for life := p.state.Life; life.Err() == nil; {
		select {
		case <-life.Done():
		case <-p.retryNow:
		}
		for p.state.View().Pending && life.Err() == nil {
			if p.state.View().Failure != nil || p.Retry(life) != nil {
				clock.Sleep(life, follow.RetryInterval)
			}
		}
	}
}

// Retry publishes what is pending.
func (p *Publisher) Retry(ctx context.Context) error {
	var sent pendingSet
	p.state.Update(func(*view.View) { sent = maps.Clone(p.pending) })
	if _, _, err := p.Publish(ctx, slices.Collect(maps.Keys(sent)), nil); err != nil {
		return err
	}
	p.state.Update(func(v *view.View) {
		// A Ref that failed again meanwhile stands for a later commit, and stays.
		maps.DeleteFunc(p.pending, func(text string, at clock.Time) bool { return sent[text] == at })
		v.Pending = len(p.pending) > 0
		p.Waiting.Store(int64(len(p.pending)))
	})
	return nil
}
