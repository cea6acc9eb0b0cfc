package insight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/observe/words"
)

// Lately is how long a failure or a refusal counts as the present, if the query has not run since.
const Lately = time.Minute

// adviseAndRank sets each query's Advice, and sorts them: first those that are wrong or
// fail, then those that want a change, then those whose reloads pay, and within each kind
// by the time lost. Time alone would not do, since planning a harmless query once can take
// longer than many reloads.
func adviseAndRank(queries []Query, now time.Time) {
	for i := range queries {
		queries[i].Advice = queries[i].advise(now)
	}
	kind := func(q Query) int {
		switch {
		case q.Wrong > 0 || q.isFailing(now) && codeIn(q.Reason) != "": // without a code, a visitor may only have left
			return 0
		case q.Advice == "":
			return 3
		case q.reloadsPay():
			return 2
		}
		return 1
	}
	slices.SortFunc(queries, func(a, b Query) int {
		return cmp.Or(cmp.Compare(kind(a), kind(b)), cmp.Compare(b.Lost, a.Lost), cmp.Compare(a.SQL, b.SQL))
	})
}

func (q *Query) isFailing(now time.Time) bool {
	return q.State == Failed && now.Sub(q.StateAt) < Lately
}

// advise names the query's greatest trouble, or returns "".
func (q *Query) advise(now time.Time) string {
	var worst Dependency
	var remedy string
	for _, d := range q.DependsOn {
		if d.Ended > worst.Ended {
			worst = d
		}
		if d.Advice != "" {
			remedy = "; " + asClause(d.Advice)
		}
	}
	switch {
	case q.Wrong > 0:
		return fmt.Sprintf("%s of its answers would have been wrong, so it rests on something that Larder does not see; read it with `larderpg.Fresh`.", words.Count(q.Wrong))
	case q.isFailing(now):
		return "Its last run failed: " + explainFailure(q.Reason) + "."
	case q.State == Failed, q.Reason == ReadsNoTable, q.Reason == Excluded:
		return ""
	case q.State == NotStored && strings.Contains(q.Reason, "; "): // what follows is the remedy
		return "It is not stored, because " + explainCodes(q.Reason) + "."
	case q.State == NotStored:
		return "It is not stored, because " + explainCodes(q.Reason) + cmp.Or(remedy, "; `larder postgres explain` shows whether another text would be") + "."
	case worst.Ended > 0:
		return q.adviseOnReloads(worst)
	case q.State == PassedThrough && q.Reason != "":
		return "It is left to the database, because " + q.Reason + "."
	case q.Varies != "":
		return "Its results last only `CommitLag`, because " + q.Varies + remedy + "."
	}
	return ""
}

// hitsThatPay is how many hits for each reload make a query one that needs no change.
const hitsThatPay = 20

func (q *Query) reloadsPay() bool {
	return q.State == Served && q.Reloads > 0 && q.Hits >= hitsThatPay*q.Reloads
}

// adviseOnReloads is for the dependency that has ended most of the query's entries.
func (q *Query) adviseOnReloads(d Dependency) string {
	cause, remedy := "Changes to "+d.Table, "read fewer of its rows or columns"
	var column string
	switch {
	case len(d.Changes) == 0:
	case d.Changes[0].Column == AddedOrRemoved:
		cause, remedy = "Rows added to or removed from "+d.Table, "select fewer of its rows"
	case d.Changes[0].Column == Unknown:
		cause = "Updates of " + d.Table + ", which is followed only by its key,"
		remedy = "run `larder postgres install --full " + d.Table + "`, so that only the changes that matter count"
	default:
		column = d.Changes[0].Column
		cause, remedy = "Changes to "+d.Table+"."+column, "leave "+column+" out of the query if it can do without, or write it less often"
	}
	switch onKey := len(d.Changes) > 0 && d.Changes[0].Column == Unknown; {
	case q.reloadsPay():
		remedy = "its hits far outweigh that, so it needs no change"
	case d.Advice != "":
		remedy = asClause(d.Advice)
	case d.Wide && !onKey:
		remedy = "a change in any row counts, so add a condition such as `column = $1` on " + d.Table + ", or accept older results from a cache with a TTL and `larderpg.Untracked`"
	}
	return fmt.Sprintf("%s made it load again %s; %s.", cause, times(d.Ended), remedy)
}

// asClause makes one of Larder's own sentences fit into another.
func asClause(sentence string) string {
	return strings.ToLower(sentence[:1]) + strings.TrimSuffix(sentence[1:], ".")
}

func times(n int64) string {
	if n == 1 {
		return "once"
	}
	return words.Count(n) + " times"
}

// EndedBy says what ended the dependency's entries, as in "name in 40 rows, 2 rows added or removed".
func (d Dependency) EndedBy() string {
	var parts []string
	for _, c := range d.Changes[:min(len(d.Changes), 4)] {
		switch rows := words.Counted(c.Rows, "row", "rows"); c.Column {
		case AddedOrRemoved:
			parts = append(parts, rows+" added or removed")
		case Unknown:
			parts = append(parts, rows+" updated")
		default:
			parts = append(parts, c.Column+" changed in "+rows)
		}
	}
	return strings.Join(parts, ", ")
}
