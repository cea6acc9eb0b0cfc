package insight

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// The most of each that is listed for one query.
const (
	maxDependencies = 64
	maxRoutes       = 16
	maxReasons      = 4 // that are news
)

// A Use is one way in which a run of a query read a table.
type Use struct {
	Text    string
	Wide    bool
	Group   string // of its shape
	Table   string
	OID     uint32
	Columns []string // compared or read; nil for all
	Advice  string   // what would make it narrower, or ""
}

// A Run is one execution of a query for an entry.
type Run struct {
	Cache  string // of the loader; "" for a cached handle
	Uses   []*Use
	Reason string // why it is not stored, or ""
	Varies string // as in Query, or ""

	Took      time.Duration // by the query
	Cost      time.Duration // by Larder's own statements and waits
	EndedBy   *Use          // what ended the entry that it replaces, or nil
	Unchanged bool          // it brought what that entry had
}

// An Account counts what happens to one query. It is safe for concurrent use.
type Account struct {
	table *QueryTable

	hits, saved, passed, passedTime atomic.Int64
	closed                          atomic.Bool
	routes                          atomic.Pointer[[]string] // each request reads it, so a change makes a copy

	// The table's mutex protects these.
	query   Query
	uses    []usage
	reasons []string // that have been news
}

type usage struct {
	*Use
	ended int64
}

// Closed reports whether the account has made room for another. It then counts only toward the totals.
func (a *Account) Closed() bool { return a.closed.Load() }

// Hit counts an answer from the cache, whose load had taken the database this long.
func (a *Account) Hit(saved time.Duration) {
	a.hits.Add(1)
	a.saved.Add(int64(saved))
	a.table.hits.Add(1)
	a.table.saved.Add(int64(saved))
}

// Pass counts a read that a cached handle left to the database.
func (a *Account) Pass(took time.Duration) {
	a.passed.Add(1)
	a.passedTime.Add(int64(took))
	a.table.passed.Add(1)
}

func (a *Account) change(fn func(q *Query, totals *QueryTotals)) {
	a.table.mu.Lock()
	defer a.table.mu.Unlock()
	fn(&a.query, &a.table.totals)
	a.table.revision++
}

// Spend counts time that Larder took for the query outside a run.
func (a *Account) Spend(cost time.Duration) {
	a.change(func(q *Query, totals *QueryTotals) { q.Cost, totals.Cost = q.Cost+cost, totals.Cost+cost })
}

// Wrong counts an answer that a trial would have served past the bound.
func (a *Account) Wrong() {
	a.change(func(q *Query, totals *QueryTotals) { q.Wrong, totals.Wrong = q.Wrong+1, totals.Wrong+1 })
}

// RanIn notes a route that runs the query.
func (a *Account) RanIn(route string) {
	isNew := func() bool { return len(a.knownRoutes()) < maxRoutes && !slices.Contains(a.knownRoutes(), route) }
	if !isNew() {
		return
	}
	a.change(func(*Query, *QueryTotals) {
		if isNew() {
			a.routes.Store(new(append(slices.Clip(a.knownRoutes()), route)))
		}
	})
}

func (a *Account) knownRoutes() []string {
	if routes := a.routes.Load(); routes != nil {
		return *routes
	}
	return nil
}

// SetState says what becomes of the query from now on. It reports whether the reason is new for it.
func (a *Account) SetState(state State, reason string) (isNews bool) {
	a.change(func(q *Query, _ *QueryTotals) {
		q.setState(state, reason)
		isNews = a.isNews(reason)
		if q.State == Failed {
			a.table.broken.Add(1)
		}
	})
	return isNews
}

func (a *Account) isNews(reason string) bool {
	if reason == "" || len(a.reasons) == maxReasons || slices.Contains(a.reasons, reason) {
		return false
	}
	a.reasons = append(a.reasons, reason)
	return true
}

// Add counts a run. It reports whether its Reason or Varies is one that the query has not had before.
func (a *Account) Add(run Run) (isNews bool) {
	a.change(func(q *Query, totals *QueryTotals) {
		q.Cache = run.Cache
		q.Runs, totals.Runs = q.Runs+1, totals.Runs+1
		q.Cost, totals.Cost = q.Cost+run.Cost, totals.Cost+run.Cost
		if run.Reason != "" {
			q.setState(NotStored, run.Reason)
			q.NotStored, totals.NotStored = q.NotStored+1, totals.NotStored+1
		} else {
			q.setState(Served, "")
			q.Varies = run.Varies
		}
		if run.Unchanged {
			q.Unchanged, totals.Unchanged = q.Unchanged+1, totals.Unchanged+1
		}
		if run.EndedBy != nil {
			q.Reloads, totals.Reloads = q.Reloads+1, totals.Reloads+1
		}
		if run.Reason != "" || run.EndedBy != nil || run.Varies != "" {
			q.Lost += run.Took
		}
		for _, use := range run.Uses {
			a.addUse(use, use == run.EndedBy)
		}
		isNews = a.isNews(cmp.Or(run.Reason, run.Varies))
	})
	return isNews
}

func (a *Account) addUse(use *Use, ended bool) {
	i := slices.IndexFunc(a.uses, func(u usage) bool { return u.Group == use.Group })
	if i < 0 && len(a.uses) < maxDependencies {
		i, a.uses = len(a.uses), append(a.uses, usage{Use: use})
	}
	if i >= 0 && ended {
		a.uses[i].ended++
	}
}

// reads is how often the query was asked for. The caller holds the table's mutex.
func (a *Account) reads() int64 { return a.query.Runs + a.hits.Load() + a.passed.Load() }

// snapshot needs the table's mutex.
func (a *Account) snapshot() Query {
	q := a.query
	q.Hits, q.Passed, q.Saved = a.hits.Load(), a.passed.Load(), time.Duration(a.saved.Load())
	q.Lost += q.Cost + time.Duration(a.passedTime.Load())
	q.Routes, q.DependsOn = append([]string{}, a.knownRoutes()...), make([]Dependency, len(a.uses))
	for i, u := range a.uses {
		q.DependsOn[i] = Dependency{Text: u.Text, Table: u.Table, Wide: u.Wide, Ended: u.ended, Advice: u.Advice}
		if u.ended > 0 {
			q.DependsOn[i].Changes = a.table.changesTo(q.Source, u.Use)
		}
	}
	return q
}
