package larder

import (
	"context"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/shape"
)

// audit checks a served entry against the source in the background, unless
// another audit of this cache is under way.
func (c *Cache[K, V]) audit(r *request[V], key K, e *entry[V]) {
	due := c.auditAt.Load()
	if int64(r.start) < due || !c.canLoad(r) || !c.auditAt.CompareAndSwap(due, int64(clock.Never)) {
		return
	}
	j, view, served := c.inBackground(c.newJob(r, false)), r.view, r.start
	c.client.work.spawn(false, func() {
		if at, err := c.addressOf(key); err == nil {
			if field, stale := c.provenStale(j, key, at, e, view); stale {
				c.reportMismatch(j.ctx, at, MismatchEvent{Cache: c.name, Ref: at.ref, Age: served.Sub(e.born), Field: field})
			}
		}
		c.auditAt.Store(int64(c.node.Clock.Now().Add(c.opts.AuditEvery)))
	})
}

// provenStale reports whether e, which was served under view, differs from the
// source with no invalidation to account for it.
//
// A difference alone proves nothing: a writer may be between its commit and its
// invalidation. So it waits for longer than that should take, syncs, and looks
// for a mark. Then it loads again, in case the source has gone back.
func (c *Cache[K, V]) provenStale(j job[V], key K, at address, e *entry[V], view *node.View) (field string, stale bool) {
	c.counts.audits.Add(1)
	if _, differs := c.differsFromSource(j, key, at, e); !differs {
		return "", false
	}
	accountedFor := func() bool {
		return c.node.Sync(j.ctx) != nil || c.node.Marks.History(c.subject(at.hidden, e.deps)).LastAt() > view.Tick
	}
	if accountedFor() || !c.client.rest(2*c.node.MaxLag()+c.opts.CommitLag+c.opts.SourceLag) || accountedFor() {
		return "", false
	}
	// An entry loaded just after an invalidation may lag by design, and ends soon.
	if c.opts.SourceLag > 0 && c.node.Clock.Now() >= e.stale {
		return "", false
	}
	return c.differsFromSource(j, key, at, e)
}

// differsFromSource loads key without storing it. A failed load is no difference.
func (c *Cache[K, V]) differsFromSource(j job[V], key K, at address, e *entry[V]) (field string, differs bool) {
	turn, err := c.client.awaitTurn(nil, false, c.opts.LoadTimeout)
	if err != nil {
		return "", false
	}
	r := c.supervise(&j, []*flight[K, V]{c.newFlight(key, at)}, turn).results[0]
	switch {
	case r.err != nil || r.entry.transient:
		return "", false
	case r.entry.notFound || e.notFound:
		return "", r.entry.notFound != e.notFound
	}
	return shape.Difference(e.value, r.entry.value)
}

func (c *Cache[K, V]) reportMismatch(ctx context.Context, at address, event MismatchEvent) {
	c.counts.mismatches.Add(1)
	c.log.Warn("larder: an entry is stale and nothing has invalidated it", "ref", at.hidden, "age", event.Age, "field", event.Field)
	for _, h := range c.client.cfg.Hooks {
		if h.Mismatch != nil {
			h.Mismatch(ctx, event)
		}
	}
}
