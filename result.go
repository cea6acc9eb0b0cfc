package larder

import (
	"fmt"
	"slices"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/envelope"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/ref"
	"github.com/larder-cache/larder/internal/store"
)

// An origin is what is known about how values came to be.
type origin struct {
	lineage                 // what they inherit
	ttlEnds      clock.Time // from SetTTL, or Never
	began, ended clock.Time
	stamp        *node.View
	written      bool // by Write, not read from the source
}

// A result is a loaded or written value made into an entry, or an error.
type result[V any] struct {
	entry   *entry[V]
	payload []byte
	keep    bool // it may be stored
	err     error
}

// build makes the entry for one key. It calls the user's Tags and Codec.
func (c *Cache[K, V]) build(key K, hidden string, value V, found bool, o origin) result[V] {
	e := &entry[V]{notFound: !found, lineage: o.lineage, born: o.began, version: o.stamp.ServerTime(o.began)}
	r := result[V]{entry: e, keep: !e.transient && (found || c.opts.NotFoundTTL > 0)}
	if found {
		var err error
		if e.deps, err = c.withTags(o.deps, key, value); err != nil {
			return result[V]{err: fmt.Errorf("larder: cache %s: %w", c.name, err)}
		}
		if r.payload, err = c.encode(value, &e.value); err != nil {
			r.keep = false
			c.unstorable(err)
		}
		e.size = uint32(len(r.payload))
	}

	own := c.deadlinesFrom(o.ended, !found)
	if o.ttlEnds != clock.Never {
		own = endingAt(o.ttlEnds)
	}
	e.deadlines = own.cappedBy(o.deadlines)
	if c.opts.SourceLag > 0 && !o.written {
		// The source may not have had the change behind a recent invalidation yet.
		if caughtUp := c.node.Marks.History(c.subject(hidden, e.deps)).LastAt().Add(c.opts.SourceLag); caughtUp > o.began {
			e.deadlines = e.cappedBy(endingAt(caughtUp))
		}
	}
	e.scheduleRefresh(o.ended.Sub(o.began))
	r.keep = r.keep && e.keep > o.ended
	return r
}

func (c *Cache[K, V]) withTags(deps []string, key K, value V) ([]string, error) {
	if c.opts.Tags == nil {
		return deps, nil
	}
	tags := c.opts.Tags(key, value)
	if len(tags) > maxDeps {
		return nil, errTooManyDeps
	}
	all := append(make([]string, 0, len(deps)+len(tags)), deps...)
	for _, name := range tags {
		text := ref.Tag(name)
		if err := ref.Check(text); err != nil {
			return nil, fmt.Errorf("in Options.Tags: %w", err)
		}
		all = append(all, c.node.HideRef(text))
	}
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > maxDeps {
		return nil, errTooManyDeps
	}
	return all, nil
}

// fill returns the op that stores r in Redis under a lease.
func (c *Cache[K, V]) fill(at envelope.Place, token string, r result[V], h envelope.Header) (store.Op, bool) {
	data, err := envelope.Encode(h, r.payload, at, c.node.Sealer())
	if err != nil {
		c.unstorable(err)
		return store.Op{}, false
	}
	return store.Fill(at, token, data, r.entry.keep.Sub(c.node.Clock.Now())), true
}

func (c *Cache[K, V]) unstorable(err error) {
	c.counts.unstorable.Add(1)
	c.warnUnstorable.Do(func() { c.log.Warn("larder: a value was returned but cannot be cached", "error", err) })
}
