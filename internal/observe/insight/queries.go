package insight

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/addon"
)

// MaxQueries is how many queries a QueryTable lists. A new one replaces the least read.
const MaxQueries = 500

// A State is what becomes of a query now.
type State string

// The States.
const (
	Served        State = "served"
	PassedThrough State = "passed through" // it does not pay, or not yet
	NotStored     State = "not stored"
)

// A Query is one query's account in this process. Hits are known only for cached
// handles, since a typed cache's hit runs no query.
type Query struct {
	Source string   `json:"source"` // the tracked database
	SQL    string   `json:"sql"`    // with ? for each value
	Cache  string   `json:"cache"`  // whose loader ran it last; "" for a cached handle
	Routes []string `json:"routes"`
	State  State    `json:"state"`
	Reason string   `json:"reason,omitempty"` // for the State, unless that is Served
	Varies string   `json:"varies,omitempty"` // why its results last only CommitLag, unless the loader sets a TTL

	Hits      int64 `json:"hits"`
	Runs      int64 `json:"runs"`       // for an entry, so each is a load or part of one
	NotStored int64 `json:"not_stored"` // of the Runs
	Unchanged int64 `json:"unchanged"`  // Runs of a handle that brought what their key had before
	Passed    int64 `json:"passed"`     // reads that a handle left to the database
	Wrong     int64 `json:"wrong"`      // answers that a trial would have served past the bound

	Saved time.Duration `json:"saved"` // the database's time that the Hits would have taken
	Cost  time.Duration `json:"cost"`  // Larder's own statements, and writers' waits
	Lost  time.Duration `json:"lost"`  // Cost, and the time of reads that were passed, not stored, or reloaded after a change

	DependsOn []Dependency `json:"depends_on"`
}

// A Dependency is one way in which a query reads a table.
type Dependency struct {
	Text  string `json:"text"` // such as "products(id = ?) reading name, price"
	Table string `json:"table"`
	// Wide says that it compares no column, so that a change to any row counts.
	Wide bool `json:"wide"`
	// Ended counts the loads that replaced an entry which a change to these rows had ended.
	Ended int64 `json:"ended"`
	// Changes are those to the table that can end it, the most frequent first. It has none while Ended is 0.
	Changes []Change `json:"changes,omitempty"`
	Advice  string   `json:"advice,omitempty"` // what would make it narrower
}

// A Change counts the rows of a table in which one column changed, in the whole database.
type Change struct {
	Column string `json:"column"` // or AddedOrRemoved, or Unknown
	Rows   int64  `json:"rows"`
}

// What a Change has in place of a column.
const (
	AddedOrRemoved = ""  // an INSERT or a DELETE
	Unknown        = "*" // an UPDATE of a table that stays on its key
)

// QueryTotals are counts over all queries, including those no longer listed.
type QueryTotals struct {
	Hits      int64         `json:"hits"`
	Runs      int64         `json:"runs"`
	NotStored int64         `json:"not_stored"`
	Unchanged int64         `json:"unchanged"`
	Passed    int64         `json:"passed"`
	Wrong     int64         `json:"wrong"`
	Saved     time.Duration `json:"saved"`
	Cost      time.Duration `json:"cost"`
}

type queryKey struct{ source, text string }

type tableKey struct {
	source string
	oid    uint32
}

// A QueryTable holds the accounts of one Client's queries. It holds no values: neither
// arguments nor the constants in a query's text. It is safe for concurrent use.
type QueryTable struct {
	hits, saved, passed atomic.Int64

	mu       sync.Mutex // protects all below
	accounts map[queryKey]*Account
	changes  map[tableKey]map[string]int64 // as in a Change
	totals   QueryTotals
}

type sharedKey struct{}

// QueriesOf returns the QueryTable of a Client.
func QueriesOf(core addon.Core) *QueryTable {
	return addon.Shared(core, sharedKey{}, func() *QueryTable {
		return &QueryTable{accounts: map[queryKey]*Account{}, changes: map[tableKey]map[string]int64{}}
	})
}

// Account returns that of a query, whose text has no values.
func (t *QueryTable) Account(source, sql string) *Account {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.accounts[queryKey{source, sql}]
	if a == nil {
		t.makeRoom()
		a = &Account{table: t, query: Query{Source: source, SQL: sql, State: PassedThrough}}
		t.accounts[queryKey{source, sql}] = a
	}
	return a
}

func (t *QueryTable) makeRoom() {
	if len(t.accounts) < MaxQueries {
		return
	}
	var least *Account
	for _, a := range t.accounts {
		if least == nil || a.reads() < least.reads() {
			least = a
		}
	}
	least.closed.Store(true)
	delete(t.accounts, queryKey{least.query.Source, least.query.SQL})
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
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(b.Rows, a.Rows), cmp.Compare(a.Column, b.Column)) })
	return changes
}

// Spend counts time that Larder took for no one query.
func (t *QueryTable) Spend(cost time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Cost += cost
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
	defer t.mu.Unlock()
	queries := make([]Query, 0, len(t.accounts))
	for _, a := range t.accounts {
		queries = append(queries, a.snapshot())
	}
	slices.SortFunc(queries, func(a, b Query) int { return cmp.Or(cmp.Compare(b.Lost, a.Lost), cmp.Compare(a.SQL, b.SQL)) })
	return queries
}
