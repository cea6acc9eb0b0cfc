package pgplan

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// Forever is the Resolution.Holds of a result that the clock cannot change.
const Forever = time.Duration(math.MaxInt64)

// A clockUse describes a query that only compares the clock with columns, as in
// expires > now(). Its result holds until the clock passes the next of their values.
//
// The date, the local time and now() - '1 day' do not run evenly: they jump at midnight, or
// when a time zone changes its offset. All such jumps fall on a quarter of an hour, so a result
// that rests on them holds until the next quarter at most.
type clockUse struct {
	comparisons []clockComparison
	jumps       bool
	reason      string // as Plan.Varies
	probes      backoff
}

type clockComparison struct {
	scan   *scan
	column *column
	clock  fragment
	even   bool
}

var (
	instants    = setOf("now transaction_timestamp statement_timestamp clock_timestamp current_timestamp", " ")
	foreseeable = setOf("now transaction_timestamp statement_timestamp clock_timestamp current_timestamp localtimestamp current_date", " ")
)

func countClockReads(e pgtext.Tokens) (count int) {
	for i, t := range e {
		if t.IsName() && foreseeable[t.Text] && (e.At(i+1).Is("(") || t.Kind == pgtext.Word && clockWords[t.Text] && !e.At(i-1).Is(".")) {
			count++
		}
	}
	return count
}

// findClockUse returns nil unless the plan shows every reading of the clock, and each is compared with a column.
func (a *analysis) findClockUse() *clockUse {
	w := a.words
	if w.varies == "" || len(a.scans) == 0 || w.unforeseeable || w.hasRelativeConstant() || w.computedBound || !w.showsAllItMeans() {
		return nil
	}
	use, found := &clockUse{reason: w.varies}, 0
	read := func(e pgtext.Tokens, at *node) bool {
		count := countClockReads(e)
		found += count
		return count == 0 || a.readClockComparisons(use, e, at) == count
	}
	members := map[*node]bool{}
	for _, s := range a.scans {
		for _, child := range s.node.children {
			members[child] = s.whole && !s.uneven && child.isInput()
		}
		for _, e := range s.conjuncts {
			if s.whole && !read(parenthesized(e), s.node) {
				return nil
			}
		}
	}
	for n := range a.tree.all() {
		if n.is("Values Scan") || a.hidesTest(n) {
			return nil
		}
		for key, e := range n.each() {
			if (key != "Filter" || !members[n]) && !read(e, n) {
				return nil
			}
		}
	}
	for _, c := range use.comparisons {
		if !c.scan.isReadable() {
			return nil
		}
		if !c.scan.isCheapToReadAll(c.scan.conditions, c.column.Name) {
			c.scan.advice = fmt.Sprintf("An index on %s (%s) would let Larder find how long a result holds.", c.scan.name(), c.column.Name)
			return nil
		}
	}
	if found == 0 {
		return nil
	}
	return use
}

func parenthesized(e pgtext.Tokens) pgtext.Tokens {
	return slices.Concat(pgtext.Tokens{{Kind: pgtext.Mark, Text: "("}}, e, pgtext.Tokens{{Kind: pgtext.Mark, Text: ")"}})
}

// readClockComparisons adds those in e, at any depth, and returns how many there are.
func (a *analysis) readClockComparisons(use *clockUse, e pgtext.Tokens, at *node) (count int) {
	for i := 0; i < len(e); i++ {
		if !e[i].Is("(") {
			continue
		}
		end := closing(e, i)
		if end > 0 && a.readClockComparison(use, e[i+1:end], at) {
			count, i = count+1, end
		}
	}
	return count
}

func (a *analysis) readClockComparison(use *clockUse, e pgtext.Tokens, at *node) bool {
	for _, operator := range []string{"<", "<=", ">", ">=", "="} {
		sides := split(e, operator)
		for i := 0; i < 2 && len(sides) == 2; i++ {
			o, clock := a.originOf(a.qualified(sides[i])), bare(sides[1-i])
			kind, shifted := a.readClock(clock)
			if o.scan == nil || kind == pgshape.Incomparable || !a.keepsApart(o.scan.node, at) || a.inSharedSubplan(at) || !isTime(o.column.kind()) {
				continue
			}
			c := clockComparison{scan: o.scan, column: o.column, even: !shifted && kind == pgshape.TimestampTZ && o.column.kind() == kind}
			use.jumps = use.jumps || !c.even
			if kind == pgshape.Date { // it does nothing but jump
				return true
			}
			var ok bool
			c.clock, ok = a.spell(clock)
			if !ok || kind == pgshape.Timestamp && o.column.kind() == pgshape.TimestampTZ {
				return false
			}
			if !slices.ContainsFunc(use.comparisons, func(d clockComparison) bool {
				return d.scan == c.scan && d.column == c.column && d.clock.sql == c.clock.sql
			}) {
				use.comparisons = append(use.comparisons, c)
			}
			return true
		}
	}
	return false
}

func isTime(k pgshape.Kind) bool {
	return k == pgshape.Date || k == pgshape.Timestamp || k == pgshape.TimestampTZ
}

// readClock returns the kind of a reading of the clock, to which a fixed amount may be
// added. It returns Incomparable for any other expression.
func (a *analysis) readClock(e pgtext.Tokens) (kind pgshape.Kind, shifted bool) {
	for _, operator := range []string{"+", "-"} {
		if sides := split(e, operator); len(sides) == 2 {
			if shift, ok := a.restate(sides[1]); !ok || len(shift.columns) > 0 || !a.isQualifiedOrConstant(sides[1]) {
				return pgshape.Incomparable, false
			}
			return a.clockKind(bare(sides[0])), true
		}
	}
	return a.clockKind(e), false
}

// isQualifiedOrConstant is false if e has a column of the query's only table, which may stand without its alias.
func (a *analysis) isQualifiedOrConstant(e pgtext.Tokens) bool {
	return !slices.ContainsFunc(references(e), func(r reference) bool { return a.scans[0].tables[0].column(r.column) != nil })
}

func (a *analysis) clockKind(e pgtext.Tokens) pgshape.Kind {
	isInstant := func(e pgtext.Tokens) bool {
		name := e.At(0)
		return name.Kind == pgtext.Word && instants[name.Text] && !a.words.ownCalls[name.Text] &&
			(len(e) == 1 && clockWords[name.Text] || len(e) == 3 && e[1].Is("(") && e[2].Is(")"))
	}
	inner, cast := uncast(e)
	zoned := split(e, "at")
	switch {
	case isInstant(e):
		return pgshape.TimestampTZ
	case len(e) == 1 && e[0].Is("current_date"), isInstant(inner) && cast == "date":
		return pgshape.Date
	case len(e) == 1 && e[0].Is("localtimestamp"), isInstant(inner) && castKinds[cast] == pgshape.Timestamp:
		return pgshape.Timestamp
	case len(zoned) == 2 && isInstant(zoned[0]) && len(zoned[1]) == 5 && zoned[1][2].Kind == pgtext.String && strings.EqualFold(zoned[1][2].Text, "utc"):
		return pgshape.Timestamp // AT TIME ZONE 'utc'::text
	}
	return pgshape.Incomparable
}

// untilQuarterSQL gives the seconds until the next quarter of an hour.
const untilQuarterSQL = "900 - extract(epoch FROM localtimestamp) % 900"

// aheadSQL returns a test of the rows whose values the clock has yet to reach.
func (c clockComparison) aheadSQL() fragment {
	column := quote(c.scan.alias, c.column.Name)
	test := fragment{sql: column + " >= " + c.clock.sql, params: c.clock.params}
	if !c.even {
		test.sql += " AND " + column + " <= " + c.clock.sql + " + interval '15 minutes'"
	}
	return test
}

// secondsSQL returns an aggregate, with a FILTER clause or "", for the seconds until the clock reaches a row's value.
func (c clockComparison) secondsSQL(filter string) string {
	column := quote(c.scan.alias, c.column.Name)
	if c.even {
		return "extract(epoch FROM pg_catalog.min(" + column + ")" + filter + ") - extract(epoch FROM " + c.clock.sql + ")"
	}
	return "extract(epoch FROM pg_catalog.min(" + column + " - " + c.clock.sql + ")" + filter + ")"
}
