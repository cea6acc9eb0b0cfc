package insight

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/addon"
)

// MaxQueries is how many queries a QueryTable lists. A new one replaces the least read.
const MaxQueries = 500

type queryKey struct{ source, text string }

type tableKey struct {
	source string
	oid    uint32
}

// A QueryTable holds the accounts of one Client's queries. It holds no values: neither
// arguments nor the constants in a query's text. It is safe for concurrent use.
type QueryTable struct {
	core                addon.Core
	hits, saved, passed atomic.Int64
	broken              atomic.Int64
	startSharing        sync.Once
	trial               atomic.Bool // see isTrial

	mu       sync.Mutex // protects all below
	accounts map[queryKey]*Account
	changes  map[tableKey]map[string]int64 // as in a Change
	totals   QueryTotals
	revision int64 // counts the changes of accounts and totals
}

type sharedKey struct{}

// QueriesOf returns the QueryTable of a Client.
func QueriesOf(core addon.Core) *QueryTable {
	return addon.Shared(core, sharedKey{}, func() *QueryTable {
		return &QueryTable{core: core, accounts: map[queryKey]*Account{}, changes: map[tableKey]map[string]int64{}}
	})
}

// Account returns that of a query, whose text has no values.
func (t *QueryTable) Account(source, sql string) *Account {
	t.startSharing.Do(t.share)
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.accounts[queryKey{source, sql}]
	if a == nil {
		t.makeRoom()
		a = &Account{table: t, query: newQuery(source, sql)}
		t.accounts[queryKey{source, sql}] = a
	}
	return a
}

func (t *QueryTable) makeRoom() {
	if len(t.accounts) < MaxQueries {
		return
	}
	var least *Account
	var leastKey queryKey
	for key, a := range t.accounts {
		if least == nil || a.reads() < least.reads() {
			least, leastKey = a, key
		}
	}
	least.closed.Store(true)
	delete(t.accounts, leastKey)
}

// Changed counts changed rows of a table.
func (t *QueryTable) Changed(source string, table uint32, change Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := tableKey{source, table}
	if t.changes[key] == nil {
		t.changes[key] = map[string]int64{}
	}
	t.changes[key][change.Column] += change.Rows
}

func (t *QueryTable) changesTo(source string, use *Use) (changes []Change) {
	for column, rows := range t.changes[tableKey{source, use.OID}] {
		if use.Columns == nil || column == AddedOrRemoved || column == Unknown || slices.Contains(use.Columns, column) {
			changes = append(changes, Change{column, rows})
		}
	}
	sortChanges(changes)
	return changes
}

// Spend counts time that Larder took for no one query.
func (t *QueryTable) Spend(cost time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Cost += cost
	t.revision++
}

// Totals returns the counts over all queries.
func (t *QueryTable) Totals() QueryTotals {
	t.mu.Lock()
	defer t.mu.Unlock()
	totals := t.totals
	totals.Hits, totals.Passed, totals.Saved = t.hits.Load(), t.passed.Load(), time.Duration(t.saved.Load())
	return totals
}

// Queries returns the queries, those that lose most first.
func (t *QueryTable) Queries() []Query {
	t.mu.Lock()
	queries := make([]Query, 0, len(t.accounts))
	for _, a := range t.accounts {
		queries = append(queries, a.snapshot())
	}
	t.mu.Unlock()
	adviseAndRank(queries, time.Now())
	return queries
}

// Summary returns all that the table knows.
func (t *QueryTable) Summary() Summary {
	return Summary{Trial: t.isTrial(), Totals: t.Totals(), LoadersSaved: t.loadersSaved(), Queries: t.Queries()}
}

// isTrial reports whether a tracker is, or was, a trial. Its accounts stay after it has closed.
func (t *QueryTable) isTrial() bool {
	if slices.ContainsFunc(Of(t.core).Trackers.Read(), func(tracker Tracker) bool { return tracker.Trial }) {
		t.trial.Store(true)
	}
	return t.trial.Load()
}

func (t *QueryTable) loadersSaved() (saved time.Duration) {
	for _, cache := range t.core.Caches() {
		if !cache.Inline {
			saved += cache.TimeSaved
		}
	}
	return saved
}

// Broken counts the times that a cached handle found a query to name something that does
// not exist. It leaves such a query to the database, so no load shows the failure.
func (t *QueryTable) Broken() int64 { return t.broken.Load() }

// SpoilingLoads counts the queries that keep a loader's value from being stored, as of their
// last run, if that came after since. Those that failed are left out.
func (t *QueryTable) SpoilingLoads(since time.Time) (queries int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.accounts {
		if q := &a.query; q.State == NotStored && q.Cache != "" && q.StateAt.After(since) {
			queries++
		}
	}
	return queries
}
