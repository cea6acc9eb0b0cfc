package pgplan

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A window is an ORDER BY with a LIMIT whose first key is a column of one scan. Once a
// page is full, the rows of that scan whose key lies beyond the page's last do not matter:
// all that they can add to the sort lies beyond it too. Ties, and the rows that an OFFSET
// skips, are inside the window. A row that leaves it has its old key there.
//
// That needs each sorted row to come from one row of the scan, and from no other of its rows.
// So no step in between may group or number rows, or stand NULLs in for the scan.
type window struct {
	key                    *column
	descending, nullsFirst bool
	limits                 []limit // one of them is its own

	field int // of the result that has the key of each row on the page, or -1

	// survival tests whether a row of the scan is sure to reach the sort. It is nil if a
	// probe cannot tell, and empty if every row is.
	survival *fragment
	slack    atomic.Int64 // how often a probe's rows have had to be doubled, to have enough that survive
}

func (a *analysis) findWindows() {
	for n := range a.tree.all() {
		if !n.is("Limit") {
			continue
		}
		sort := n.input("Outer")
		if sort.is("Result") { // it computes what is costly, for the page alone
			sort = sort.input("Outer")
		}
		if !sort.is("Sort") || sort.expressions["Sort Key"] == nil {
			continue
		}
		s, w := a.readSortKey(sort.expressions["Sort Key"][0])
		if w == nil || s.isSingle() || !reachesRowByRow(s.node, sort) || !a.keepsApart(s.node, sort) {
			continue
		}
		w.limits, w.field = a.limitsOf(n), -1
		if n == a.tree {
			w.field = a.fieldOf(s, w.key)
		}
		if s.restated {
			w.survival = a.restateSurvival(s, sort.input("Outer"))
		}
		if w.limits != nil && (w.field >= 0 || w.survival != nil) {
			s.window = w
		}
	}
}

func (a *analysis) readSortKey(e pgtext.Tokens) (*scan, *window) {
	r, ok := plainReference(e[:min(3, len(e))])
	i := slices.IndexFunc(a.scans, func(s *scan) bool { return s.alias == r.alias })
	if !ok || i < 0 {
		return nil, nil
	}
	w, rest := &window{key: a.comparable(a.scans[i], e[:3])}, e[3:]
	if rest.At(0).Is("desc") {
		w.descending, w.nullsFirst, rest = true, true, rest[1:]
	}
	if len(rest) == 2 && rest[0].Is("nulls") {
		w.nullsFirst, rest = rest[1].Is("first"), nil
	}
	if len(rest) > 0 || !w.key.kind().Form().Ordered() {
		return nil, nil
	}
	return a.scans[i], w
}

// reachesRowByRow reports whether each row that goes into top is made from exactly one of n's.
func reachesRowByRow(n, top *node) bool {
	for ; n.isInput(); n = n.parent {
		switch step := n.parent; {
		case step == top:
			return true
		case step.isJoin() && (step.labels["Join Type"] == "Inner" || n.isKept()):
		case !step.is("Hash", "Sort", "Materialize", "Result"):
			return false
		}
	}
	return false
}

// A page is a window's size in one run, or more.
type page struct {
	count int64 // of a full page's rows
	depth int64 // with those that are skipped
}

func (w *window) page(run Run) (p page, ok bool) {
	for _, l := range w.limits {
		count, countKnown := l.count.value(run)
		offset, offsetKnown := l.offset.value(run)
		if !countKnown || !offsetKnown {
			return page{}, false
		}
		p = page{max(p.count, count), max(p.depth, count+offset)}
	}
	return p, p.count > 0
}

// upTo returns the keys from the start of the order to last, where nil is NULL.
func (w *window) upTo(last []byte) pgshape.Interval {
	if last == nil && w.nullsFirst {
		return pgshape.Interval{Low: 1, Null: true}
	}
	n, ok := w.key.kind().Form().Ordinal(string(last))
	if last == nil || !ok {
		return pgshape.Everything
	}
	var margin int64
	if w.key.kind() == pgshape.Float { // extra_float_digits may have rounded its text
		margin = 1
	}
	if w.descending {
		return pgshape.Interval{Low: n - margin, High: math.MaxInt64, Null: w.nullsFirst}
	}
	return pgshape.Interval{Low: math.MinInt64, High: n + margin, Null: w.nullsFirst}
}

// inResult returns the keys that matter, given the query's result.
func (w *window) inResult(p page, result Result) pgshape.Interval {
	if w.field < 0 || int64(result.Len()) < p.count {
		return pgshape.Everything
	}
	last, ok := result.Text(result.Len()-1, w.field, w.key.Type)
	if !ok {
		return pgshape.Everything
	}
	return w.upTo(last)
}

// direction returns what follows the key in an ORDER BY.
func (w *window) direction() string {
	switch {
	case w.descending && w.nullsFirst:
		return " DESC"
	case w.descending:
		return " DESC NULLS LAST"
	case w.nullsFirst:
		return " NULLS FIRST"
	}
	return ""
}
