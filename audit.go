package larder

import (
	"context"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/work"
)

// audit checks a served entry against the source in the background, unless
// another audit of this cache is under way.
func (r *request[K, V]) audit(key K, e *entry.Entry[V]) {
	j, canLoad := r.backgroundJob()
	due, v, age := r.auditAt.Load(), r.view, r.start.Sub(e.Born)
	if int64(r.start) < due || !canLoad || !r.auditAt.CompareAndSwap(due, int64(clock.Never)) {
		return
	}
	j.client.work.Go(work.Fresh, func() {
		if at, err := j.addressOf(key); err == nil {
			j.Flights = append(j.Flights, flight.New[K, V](key, at, j.Required, j.node.Clock.Now()))
			if field, stale := j.provenStale(e, v); stale {
				j.reportMismatch(MismatchEvent{Cache: j.name, Ref: Ref{at.Ref}, Age: age, Field: field})
			}
		}
		j.auditAt.Store(int64(j.node.Clock.Now().Add(j.opts.AuditEvery)))
	})
}

// provenStale reports whether e, which was served under v, differs from the
// source with no invalidation to account for it.
//
// A difference alone proves nothing: a writer may be between its commit and its
// invalidation. So it waits for longer than that should take, syncs, and looks
// for a mark. Then it loads again, in case the source has gone back.
func (j *job[K, V]) provenStale(e *entry.Entry[V], v *view.View) (field string, stale bool) {
	j.counts.audits.Add(1)
	if _, differs := j.differsFromSource(e); !differs {
		return "", false
	}
	accountedFor := func() bool {
		return j.node.Sync(j.node.Life) != nil || !e.Bound.LogSuffices(j.node.Clock.Now(), j.node.View()) && e.Bound.Tracked() && j.inRedis ||
			j.node.Marks.History(j.Flights[0].With(e.Deps)).LastAt() > v.LastMark
	}
	if accountedFor() || !j.client.work.Sleep(j.node.MaxLag()+e.Bound.Longest(v)+j.opts.CommitLag+j.opts.SourceLag) || accountedFor() {
		return "", false
	}
	// An entry loaded just after an invalidation may lag by design, and ends soon.
	if j.opts.SourceLag > 0 && j.node.Clock.Now() >= e.Stale {
		return "", false
	}
	return j.differsFromSource(e)
}

// differsFromSource loads the key without storing it. A failed load is no difference.
func (j *job[K, V]) differsFromSource(e *entry.Entry[V]) (field string, differs bool) {
	var err error
	if j.Turn, err = j.takeTurn(); err != nil {
		return "", false
	}
	result := make(chan load.Result[V], 1)
	j.client.work.Start(work.Part, func() { j.runLoader(func(loaded load.Load[V]) { result <- loaded.Results[0] }) })
	r := <-result
	switch {
	case r.Err != nil || r.Entry.Transient:
		return "", false
	case r.Entry.NotFound || e.NotFound:
		return "", r.Entry.NotFound != e.NotFound
	}
	return gotype.Difference(e.Value, r.Entry.Value)
}

func (j *job[K, V]) reportMismatch(event MismatchEvent) {
	j.counts.mismatches.Add(1)
	j.loader.Log.Warn("larder: an entry is stale and nothing has invalidated it", "ref", j.Flights[0].Subject.Key, "age", event.Age, "field", event.Field)
	for _, h := range j.client.cfg.Hooks {
		if h.Mismatch != nil {
			h.Mismatch(context.WithoutCancel(j.ctx), event)
		}
	}
}
