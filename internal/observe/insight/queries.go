package insight

import (
	"cmp"
	"slices"
	"sync"

	"github.com/larder-cache/larder/internal/addon"
)

// MaxQueries is how many queries a QueryTable lists. A new one replaces the least run.
const MaxQueries = 500

// maxDependencies bounds those listed for one query.
const maxDependencies = 64

// maxReasons bounds those that are news for one query.
const maxReasons = 4

// A Query is one query's counts in this process.
type Query struct {
	Source    string       `json:"source"` // the tracked database
	SQL       string       `json:"sql"`    // with ? for each value
	Cache     string       `json:"cache"`  // whose loader ran it last
	Runs      int64        `json:"runs"`   // by loaders, so each is part of a miss
	NotStored int64        `json:"not_stored"`
	Reason    string       `json:"reason,omitempty"` // why it was last not stored
	Varies    string       `json:"varies,omitempty"` // why its results last only CommitLag, unless the loader sets a TTL
	DependsOn []Dependency `json:"depends_on"`
}

// A Dependency is one way in which a query reads a table.
type Dependency struct {
	Text string `json:"text"` // such as "products where id matches, reading name, price"
	// Wide says that it compares no column, so that a change to any row counts.
	Wide bool `json:"wide"`
	// Invalidations counts its changes, for any values and whether or not an entry had them.
	Invalidations int64 `json:"invalidations"`
}

// QueryTotals are counts over all queries, including those no longer listed.
type QueryTotals struct{ Runs, NotStored int64 }

// A Use is a Dependency of one run, with the groups of the Refs that end it.
type Use struct {
	Text   string
	Wide   bool
	Groups []string
}

// A Run is one execution of a query by a loader.
type Run struct {
	Source, SQL, Cache string
	Uses               []*Use
	Reason             string // why it is not stored, or ""
	Varies             string // as in Query, or ""
}

type key struct{ source, text string }

type record struct {
	Query
	uses    []*Use
	reasons []string // that have been news
}

type group struct {
	invalidations int64
	users         int
}

// A QueryTable counts what happens to the SQL that one Client's loaders run. It holds
// no values: neither arguments nor the constants in a query's text. It is safe for
// concurrent use.
type QueryTable struct {
	mu      sync.Mutex // protects all below
	queries map[key]*record
	groups  map[key]*group
	totals  QueryTotals
}

type sharedKey struct{}

// QueriesOf returns the QueryTable of a Client.
func QueriesOf(core addon.Core) *QueryTable {
	return addon.Shared(core, sharedKey{}, func() *QueryTable {
		return &QueryTable{queries: map[key]*record{}, groups: map[key]*group{}}
	})
}

// Add counts a run. It reports whether its Reason or Varies is one that the query has not had before.
func (t *QueryTable) Add(run Run) (isNews bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.queries[key{run.Source, run.SQL}]
	if r == nil {
		t.makeRoom()
		r = &record{Query: Query{Source: run.Source, SQL: run.SQL}}
		t.queries[key{run.Source, run.SQL}] = r
	}
	r.Cache = run.Cache
	r.Runs++
	t.totals.Runs++
	for _, use := range run.Uses {
		t.addUse(r, use)
	}
	if run.Reason != "" {
		r.Reason = run.Reason
		r.NotStored++
		t.totals.NotStored++
	} else {
		r.Varies = run.Varies
	}
	reason := cmp.Or(run.Reason, run.Varies)
	if reason == "" || len(r.reasons) == maxReasons || slices.Contains(r.reasons, reason) {
		return false
	}
	r.reasons = append(r.reasons, reason)
	return true
}

func (t *QueryTable) addUse(r *record, use *Use) {
	known := slices.ContainsFunc(r.uses, func(u *Use) bool { return u == use || slices.Equal(u.Groups, use.Groups) })
	if known || len(r.uses) == maxDependencies {
		return
	}
	r.uses = append(r.uses, use)
	for _, name := range use.Groups {
		k := key{r.Source, name}
		if t.groups[k] == nil {
			t.groups[k] = &group{}
		}
		t.groups[k].users++
	}
}

func (t *QueryTable) makeRoom() {
	if len(t.queries) < MaxQueries {
		return
	}
	var least *record
	for _, r := range t.queries {
		if least == nil || r.Runs < least.Runs {
			least = r
		}
	}
	delete(t.queries, key{least.Source, least.SQL})
	for _, use := range least.uses {
		for _, name := range use.Groups {
			k := key{least.Source, name}
			if t.groups[k].users--; t.groups[k].users == 0 {
				delete(t.groups, k)
			}
		}
	}
}

// Invalidated counts one Ref of a source's group.
func (t *QueryTable) Invalidated(source, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[key{source, name}]; g != nil {
		g.invalidations++
	}
}

// Totals returns the counts over all queries.
func (t *QueryTable) Totals() QueryTotals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}

// Queries returns the queries, the most run first.
func (t *QueryTable) Queries() []Query {
	t.mu.Lock()
	defer t.mu.Unlock()
	queries := make([]Query, 0, len(t.queries))
	for _, r := range t.queries {
		q := r.Query
		q.DependsOn = make([]Dependency, len(r.uses))
		for i, use := range r.uses {
			q.DependsOn[i] = Dependency{Text: use.Text, Wide: use.Wide}
			for _, name := range use.Groups {
				q.DependsOn[i].Invalidations += t.groups[key{r.Source, name}].invalidations
			}
		}
		queries = append(queries, q)
	}
	slices.SortFunc(queries, func(a, b Query) int { return cmp.Or(cmp.Compare(b.Runs, a.Runs), cmp.Compare(a.SQL, b.SQL)) })
	return queries
}
