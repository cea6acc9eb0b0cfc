package insight

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A State is what becomes of a query now.
type State string

// The States.
const (
	Served        State = "served"
	PassedThrough State = "passed through" // it does not pay, or not yet
	NotStored     State = "not stored"
	Failed        State = "failed" // its last run did
)

// A Query is one query's account. Hits are known only for cached handles, since a typed
// cache's hit runs no query.
type Query struct {
	ID     string   `json:"id"`     // the same in every process
	Source string   `json:"source"` // the tracked database
	SQL    string   `json:"sql"`    // with ? for each value, and … for the middle of a long text
	Cache  string   `json:"cache"`  // whose loader ran it last; "" for a cached handle
	Routes []string `json:"routes"`

	State   State     `json:"state"`
	StateAt time.Time `json:"state_at,omitzero"` // when that was last found to be so
	Reason  string    `json:"reason,omitempty"`  // for the State, unless that is Served
	Varies  string    `json:"varies,omitempty"`  // why its results last only CommitLag, unless the loader sets a TTL
	Advice  string    `json:"advice,omitempty"`  // one sentence on why it loses and what would help; "" if it does not lose

	Hits      int64 `json:"hits"`
	Runs      int64 `json:"runs"`       // for an entry, so each is a load or part of one
	Reloads   int64 `json:"reloads"`    // Runs after a change to its rows had ended the entry
	Unchanged int64 `json:"unchanged"`  // Runs of a handle that brought what their key had before
	NotStored int64 `json:"not_stored"` // of the Runs
	Passed    int64 `json:"passed"`     // reads that a handle left to the database
	Wrong     int64 `json:"wrong"`      // answers that a trial would have served past the bound

	Saved time.Duration `json:"saved"` // the database's time that the Hits would have taken
	Cost  time.Duration `json:"cost"`  // Larder's own statements, and writers' waits
	Lost  time.Duration `json:"lost"`  // Cost, and the time of reads that were passed, not stored, or reloaded after a change

	DependsOn []Dependency `json:"depends_on"`
}

// maxSQL is the most bytes of a text that are shown.
const maxSQL = 1200

func newQuery(source, sql string) Query {
	sum := sha256.Sum256([]byte(source + "\x00" + sql))
	if len(sql) > maxSQL { // an ORM's texts differ at the end, after a long list of columns
		sql = strings.ToValidUTF8(sql[:maxSQL/3]+" … "+sql[len(sql)-maxSQL*2/3:], "")
	}
	return Query{ID: fmt.Sprintf("%x", sum[:8]), Source: source, SQL: sql, State: PassedThrough}
}

// failedPrefix begins the reason for a run that ended in an error.
const failedPrefix = "it failed"

// The reasons for which a query is meant to go unstored, so that it needs no advice.
const (
	ReadsNoTable = "it reads no table"
	Excluded     = "it reads a table in Config.Exclude"
)

func (q *Query) setState(state State, reason string) {
	if code := codeIn(reason); namesWhatIsMissing(code) { // planning it has failed, and so will the query
		reason = failedPrefix + " (SQLSTATE " + code + ")"
	}
	if strings.HasPrefix(reason, failedPrefix) {
		state = Failed
	}
	q.State, q.Reason, q.StateAt = state, reason, time.Now().UTC()
}

// ByHandle reports whether a cached handle runs the query, so that its hits are known.
func (q Query) ByHandle() bool { return q.Cache == "" || q.Hits+q.Passed > 0 }

// Net is the time saved less Larder's own cost.
func (q Query) Net() time.Duration { return q.Saved - q.Cost }

// add adds another process's account of the same query. The later of the two gives the state.
func (q *Query) add(other Query) {
	if other.StateAt.After(q.StateAt) {
		q.State, q.StateAt, q.Reason, q.Varies, q.Cache = other.State, other.StateAt, other.Reason, other.Varies, other.Cache
	}
	q.Hits += other.Hits
	q.Runs += other.Runs
	q.Reloads += other.Reloads
	q.Unchanged += other.Unchanged
	q.NotStored += other.NotStored
	q.Passed += other.Passed
	q.Wrong += other.Wrong
	q.Saved += other.Saved
	q.Cost += other.Cost
	q.Lost += other.Lost

	routes := append(slices.Clip(q.Routes), other.Routes...)
	slices.Sort(routes)
	q.Routes = slices.Compact(routes)
	for _, d := range other.DependsOn {
		if i := slices.IndexFunc(q.DependsOn, func(own Dependency) bool { return own.Text == d.Text }); i >= 0 {
			q.DependsOn[i].add(d)
		} else {
			q.DependsOn = append(q.DependsOn, d)
		}
	}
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
	Advice  string   `json:"advice,omitempty"` // a sentence on what would make it narrower
}

func (d *Dependency) add(other Dependency) {
	d.Ended += other.Ended
	d.Advice = cmp.Or(d.Advice, other.Advice)
	for _, c := range other.Changes {
		if i := slices.IndexFunc(d.Changes, func(own Change) bool { return own.Column == c.Column }); i >= 0 {
			d.Changes[i].Rows = max(d.Changes[i].Rows, c.Rows) // every process hears of the same changes
		} else {
			d.Changes = append(d.Changes, c)
		}
	}
	sortChanges(d.Changes)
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

func sortChanges(changes []Change) {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(b.Rows, a.Rows), cmp.Compare(a.Column, b.Column)) })
}
