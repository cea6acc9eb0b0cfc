package larder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/tally"
)

// A load is one call of a loader, finished.
type load[V any] struct {
	stamp   *node.View // taken before the loader read anything
	took    time.Duration
	results []result[V] // one for each flight
	err     error       // set if it failed as a whole
}

// runLoad loads flights, stores what it may and lands them.
func (c *Cache[K, V]) runLoad(j job[V], flights []*flight[K, V], turn *turn) {
	l := c.supervise(&j, flights, turn)
	leftover := c.settle(&j.session, flights, l)
	for i, f := range flights {
		r := l.results[i]
		if r.err == nil && !r.keep {
			c.local.drop(f.key) // what was there is outdated, with nothing to replace it
		}
		c.land(f, answer[V]{entry: r.entry, err: r.err, source: FromLoader}, r.keep)
	}
	c.node.Tidy(leftover...)
}

// supervise runs the loader in a goroutine of its own, so that a panic, a Goexit
// or a hang ends only that, and keeps the leases alive meanwhile.
func (c *Cache[K, V]) supervise(j *job[V], flights []*flight[K, V], turn *turn) *load[V] {
	l := &load[V]{stamp: c.node.View()}
	s := newScope(c.client, j.depth+1, turn, c.node.Clock.Now())
	for _, f := range flights {
		f.loader.Store(s)
	}
	hooked, endHooks := c.startHooks(context.WithoutCancel(j.ctx), flights, j.background)
	ctx, cancel := context.WithTimeout(context.WithValue(hooked, tally.Key{}, s), c.opts.LoadTimeout)
	defer cancel()

	type outcome struct {
		results []result[V]
		err     error
	}
	done, own, batch := make(chan outcome, 1), j.load, j.batch
	go func() {
		growStack(-1)
		var o outcome
		returned := false
		defer func() {
			if !returned {
				o.err = fmt.Errorf("larder: cache %s: the loader panicked: %v\n%s", c.name, cmp.Or[any](recover(), "runtime.Goexit"), debug.Stack())
			}
			done <- o
		}()
		o.results, o.err = c.callLoader(ctx, flights, own, batch, s, l.stamp)
		returned = true
	}()

	var renewals <-chan time.Time
	if slices.ContainsFunc(flights, func(f *flight[K, V]) bool { return f.leased }) {
		ticker := time.NewTicker(c.node.Store().LeaseTime() / 3)
		defer ticker.Stop()
		renewals = ticker.C
	}
	for l.results == nil && l.err == nil {
		select {
		case o := <-done:
			l.results, l.err = o.results, o.err
		case <-renewals:
			c.renew(&j.session, flights)
		case <-ctx.Done():
			l.err = fmt.Errorf("larder: cache %s: the loader ran past LoadTimeout (%v): %w", c.name, c.opts.LoadTimeout, ctx.Err())
		case <-c.node.Done():
			l.err = ErrClosed
		}
	}
	s.over.Store(true)
	turn.end()

	l.took = c.node.Clock.Now().Sub(s.began)
	if l.err != nil {
		l.results = slices.Repeat([]result[V]{{err: l.err}}, len(flights))
	}
	c.counts.addLoad(len(flights), l.took, l.err)
	endHooks(l.took, l.err)
	return l
}

// callLoader runs all of the user's code that a load needs.
func (c *Cache[K, V]) callLoader(ctx context.Context, flights []*flight[K, V],
	own func(context.Context) (V, error), batch bool, s *scope, stamp *node.View,
) ([]result[V], error) {
	var (
		values map[K]V
		value  V
		err    error
	)
	switch {
	case own != nil:
		value, err = own(ctx)
	case batch:
		keys := make([]K, len(flights))
		for i, f := range flights {
			keys[i] = f.key
		}
		if values, err = c.opts.LoadMany(ctx, keys); errors.Is(err, ErrNotFound) {
			// One missing row must not pass for an answer about every key.
			return nil, fmt.Errorf("larder: cache %s: LoadMany must leave out the keys it does not find, but returned %q", c.name, err.Error())
		}
	case c.load != nil:
		value, err = c.load(ctx, flights[0].key)
	default:
		err = fmt.Errorf("larder: cache %s has no loader; give New one, or use GetWith", c.name)
	}
	found := err == nil
	if !found && !errors.Is(err, ErrNotFound) {
		return nil, err
	}

	o, err := c.originOf(s, stamp, len(flights))
	if err != nil {
		return nil, err
	}
	results := make([]result[V], len(flights))
	for i, f := range flights {
		if batch {
			value, found = values[f.key]
		}
		results[i] = c.build(f.key, f.hidden, value, found, o)
	}
	if len(results) == 1 {
		return results, results[0].err
	}
	return results, nil
}

// maxBatchDeps bounds the work of giving each key of a batch all that the batch read.
const maxBatchDeps = 64 * maxDeps

// originOf sums up what a loader said about the n entries it loaded.
func (c *Cache[K, V]) originOf(s *scope, stamp *node.View, n int) (origin, error) {
	o, err := s.finish()
	o.stamp, o.ended = stamp, c.node.Clock.Now()
	if len(o.deps) > 0 || o.ttlEnds != clock.Never || o.transient {
		c.scoped.Store(true)
	}
	if n > 1 && (errors.Is(err, errTooManyDeps) || err == nil && n*len(o.deps) > maxBatchDeps) {
		// Each key may be within the limit, so the batch is answered. It has no
		// dependencies to check, so it is born expired: reads that joined late go again.
		c.unstorable(fmt.Errorf("what one LoadMany call read from other caches is %w; use Options.Tags", ErrLimit))
		o.deps, o.transient, o.deadlines, err = nil, true, endingAt(0), nil
	}
	if err != nil {
		return o, fmt.Errorf("larder: cache %s: %w", c.name, err)
	}
	return o, nil
}
