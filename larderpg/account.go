package larderpg

import (
	"hash/maphash"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A timing is how a reading's time was spent.
type timing struct {
	began time.Time // Larder's work on it
	sent  time.Time // the query; zero if it was not
}

// describe returns the reading as its query's account takes it.
func (r *reading) describe() insight.Run {
	r.mu.Lock()
	found, refused := r.found, r.refusal
	r.mu.Unlock()
	run := insight.Run{Cache: r.load.Cache()}
	if !r.timing.sent.IsZero() {
		run.Cost, run.Took = r.timing.sent.Sub(r.timing.began), time.Since(r.timing.sent)
	}
	if refused != nil {
		run.Reason = refused.Error()
		return run
	}
	run.Varies = found.varies
	for _, d := range found.dependencies {
		run.Uses = append(run.Uses, &d.Shapes.Use)
	}
	return run
}

// shapes returns all that the reading has registered.
func (r *reading) shapes() []pgshape.Shape {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.found.resolved == nil {
		return nil
	}
	return r.found.resolved.Shapes()
}

// endedBy returns the first of the reading's uses of a table that a change has met since a moment, or nil.
func (r *reading) endedBy(since clock.Time) *insight.Use {
	r.mu.Lock()
	found := r.found
	r.mu.Unlock()
	for _, d := range found.dependencies {
		var refs []string
		for ref := range r.tracer.refsOf(d) {
			refs = append(refs, ref)
		}
		if r.tracer.core.MarkedAfter(refs, since) {
			return &d.Shapes.Use
		}
	}
	return nil
}

var historySeed = maphash.MakeSeed()

// report counts the reading of a typed cache's loader. ran says that the server has run its text.
func (r *reading) report(ran bool) {
	if r.options&byHandle != 0 {
		return // read.load knows more
	}
	t, run := r.tracer, r.describe()
	text := r.statement.outline
	if ran || r.plan != nil && r.plan.Unfollowable == "" {
		text = r.statement.masked
	}
	if run.Reason == "" {
		t.judge.Pin(r.shapes())
		key := maphash.Comparable(historySeed, [...]string{run.Cache, r.load.IDs()[0], text()})
		if before := t.history.replace(key, past{at: r.load.Began()}); before.at != 0 {
			run.EndedBy = r.endedBy(before.at)
		}
	}
	t.report(text(), run, r.trail)
}

func (t *tracer) report(text string, run insight.Run, trail *scope.Trail) {
	account := t.stats.Account(t.name, text)
	trail.Add(account)
	switch isNews := account.Add(run); {
	case !isNews:
	case run.Reason != "":
		t.core.Logger().Warn("larder: a query's result is not stored", "cache", run.Cache, "query", text, "reason", run.Reason)
	default:
		t.core.Logger().Info("larder: a query's result can change with no write, so it lasts CommitLag at most, unless its loader calls larder.SetTTL",
			"cache", run.Cache, "query", text, "reason", run.Varies)
	}
}

// waited counts a commit's wait for the fleet against the queries that read its tables.
func (t *tracer) waited(w *written, began clock.Time) {
	now := t.core.Now()
	var tables []uint32
	for _, r := range w.reaches {
		if r != nil {
			tables = append(tables, r.Tables...)
		}
	}
	rest, unwanted := t.judge.Waited(tables, now.Sub(began), now)
	t.stats.Spend(rest)
	t.follower.Drop(unwanted)
}
