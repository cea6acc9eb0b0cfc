package larder

import (
	"context"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/work"
)

// audit checks a served entry against the source in the background, unless
// another audit of this cache is under way.
func (r *request) audit(key entry.Key, e *entry.Entry) {
	j, canLoad := r.backgroundJob()
	due, v, age := r.cache.auditAt.Load(), r.view, r.start.Sub(e.Born)
	if int64(r.start) < due || !canLoad || !r.cache.auditAt.CompareAndSwap(due, int64(clock.Never)) {
		return
	}
	j.cache.client.work.Go(work.Fresh, func() {
		if at, err := j.cache.addressOf(key); err == nil {
			j.call.Flights = append(j.call.Flights, flight.New(key, at, j.call.Required, j.cache.now()))
			if field, stale := j.provenStale(e, v); stale {
				j.reportMismatch(MismatchEvent{Cache: j.cache.name, Ref: Ref{at.Ref}, Age: age, Field: field})
			}
		}
		j.cache.auditAt.Store(int64(j.cache.now().Add(j.cache.opts.AuditEvery)))
	})
}

// provenStale reports whether e, which was served under v, differs from the
// source with no invalidation to account for it.
//
// A difference alone proves nothing: a writer may be between its commit and its
// invalidation. So it waits for longer than that should take, syncs, and looks
// for a mark. Then it loads again, in case the source has gone back.
func (j *job) provenStale(e *entry.Entry, v *view.View) (field string, stale bool) {
	j.cache.counts.audits.Add(1)
	if _, differs := j.differsFromSource(e); !differs {
		return "", false
	}
	accountedFor := func() bool {
		return j.cache.node.Follower.Sync(j.cache.state.Life) != nil || !e.Bound.LogSuffices(j.cache.now(), j.cache.state.View()) && e.Bound.Tracked() && j.cache.inRedis ||
			j.cache.state.Marks.History(j.call.Flights[0].At.With(e.Deps)).LastAt() > v.LastMark
	}
	if accountedFor() || !j.cache.client.work.Sleep(j.cache.state.MaxLag()+e.Bound.Longest(v)+j.cache.opts.CommitLag+j.cache.opts.SourceLag) || accountedFor() {
		return "", false
	}
	// An entry loaded just after an invalidation may lag by design, and ends soon.
	if j.cache.opts.SourceLag > 0 && j.cache.now() >= e.Stale {
		return "", false
	}
	return j.differsFromSource(e)
}

// differsFromSource loads the key without storing it. A failed load is no difference.
func (j *job) differsFromSource(e *entry.Entry) (field string, differs bool) {
	if j.takeTurn() != nil {
		return "", false
	}
	result := make(chan load.Result, 1)
	j.cache.client.work.Start(work.Part, func() { j.runLoader(func(loaded load.Load) { result <- loaded.Results[0] }) })
	r := <-result
	switch {
	case r.Err != nil || r.Entry.Transient:
		return "", false
	case r.Entry.NotFound || e.NotFound:
		return "", r.Entry.NotFound != e.NotFound
	}
	return j.cache.loader.Codec.Difference(e.Value, r.Entry.Value)
}

func (j *job) reportMismatch(event MismatchEvent) {
	j.cache.counts.mismatches.Add(1)
	j.cache.loader.Log.Warn("larder: an entry is stale and nothing has invalidated it", "ref", j.call.Flights[0].At.Subject.Key, "age", event.Age, "field", event.Field)
	for _, h := range j.cache.client.cfg.Hooks {
		if h.Mismatch != nil {
			h.Mismatch(context.WithoutCancel(j.ctx), event)
		}
	}
}
