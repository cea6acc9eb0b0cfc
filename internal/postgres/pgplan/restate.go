package pgplan

import (
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A plan's expressions are SQL again, so a probe can test rows as the query does. This
// file finds the expressions that are sure to mean the same in a probe.

// A fragment is SQL for a probe. Its parameters have the numbers and types of the query's.
type fragment struct {
	sql     string
	params  []int
	columns []reference
}

// and adds a condition.
func (f *fragment) and(other fragment) {
	if f.sql != "" && other.sql != "" {
		f.sql += " AND "
	}
	f.sql, f.params, f.columns = f.sql+other.sql, slices.Concat(f.params, other.params), slices.Concat(f.columns, other.columns)
}

// where returns f as a WHERE clause.
func (f *fragment) where() string {
	if f.sql == "" {
		return ""
	}
	return " WHERE " + f.sql
}

func quote(name ...string) string { return pgx.Identifier(name).Sanitize() }

// from returns s as an item of a FROM clause.
func (s *scan) from() string {
	t := s.tables[0]
	if s.whole {
		return t.RootSchema + "." + t.RootName + " " + quote(s.alias)
	}
	return "ONLY " + quote(t.Schema, t.Name) + " " + quote(s.alias)
}

var planWords = setOf("subplan initplan hashed alternatives", " ")

// restate returns e as SQL, in parentheses. It reports false if e uses more than columns,
// constants and the query's parameters, or may give another value when it runs again.
func (a *analysis) restate(e pgtext.Tokens) (fragment, bool) {
	for i, t := range e {
		if name := t.Text; t.IsName() && !e.At(i-1).Is(".") && !e.At(i+1).Is(".") && (planWords[name] || varyingFunctions[name] ||
			clockWords[name] || sessionWords[name] || sessionFunctions[name] || harmlessFunctions[name] || a.words.ownCalls[name]) {
			return fragment{}, false
		}
	}
	return a.spell(e)
}

// spell is restate for an expression that may read the clock.
func (a *analysis) spell(e pgtext.Tokens) (f fragment, ok bool) {
	var b strings.Builder
	for i, t := range e {
		if i > 0 && e[i-1].End < t.Start {
			b.WriteByte(' ')
		}
		switch t.Kind {
		case pgtext.Quoted:
			b.WriteString(quote(t.Text))
		case pgtext.String:
			b.WriteString("'" + strings.ReplaceAll(t.Text, "'", "''") + "'")
		case pgtext.Param:
			n, ok := a.paramNumber(t)
			if !ok || !a.hasExactText(a.params[n-1]) {
				return fragment{}, false
			}
			f.params = append(f.params, n)
			b.WriteString(a.spellParam(n, e.At(i-2).Is("any") && e.At(i+1).Is(")")))
		case pgtext.Escaped, pgtext.Invalid:
			return fragment{}, false
		default:
			b.WriteString(t.Text)
		}
	}
	f.sql = "(" + b.String() + ")"
	f.columns = slices.DeleteFunc(references(e), func(r reference) bool { return r.alias == "" })
	return f, true
}

// spellParam hides an array from the planner, which would otherwise plan the probe again for
// each run. It needs to see the values only to leave partitions out.
func (a *analysis) spellParam(n int, isArray bool) string {
	param := "$" + strconv.Itoa(n)
	if isArray && !slices.ContainsFunc(a.scans, func(s *scan) bool { return s.whole }) {
		return "COALESCE((SELECT " + param + "))" // a bare subquery would be taken for a set of arrays
	}
	return param
}

// hasExactText reports whether an argument of this type loses nothing as text.
func (a *analysis) hasExactText(typ uint32) bool {
	isEnum := func(c column) bool { return c.Enum && (c.Type == typ || c.ArrayType == typ) }
	return pgshape.KindOf(typ) != pgshape.Incomparable || elementTypes[typ] != 0 || typ == pgtype.IntervalOID ||
		slices.ContainsFunc(a.scans, func(s *scan) bool { return slices.ContainsFunc(s.tables[0].Columns, isEnum) })
}

// showsAllItMeans is false if the plan's expressions may lack a collation, or have a constant that does not last.
func (w *words) showsAllItMeans() bool { return !w.names["collate"] && !w.looseConstants }

// restateFilter sets s.filter and s.restated.
//
// Where s sees an outer row, what looks like a constant may be a column of that row, and
// NULL. Only the comparisons that Larder knows are sure to let no more rows through then.
func (a *analysis) restateFilter(s *scan) {
	takesAny := a.words.showsAllItMeans() && !s.node.seesOuterRow()
	s.restated = !s.uneven && !s.renamed && !s.node.seesOuterRow() && !s.node.is("Sample Scan")
	for _, e := range s.conjuncts {
		f, ok := a.restate(e)
		ok = ok && !slices.ContainsFunc(f.columns, func(r reference) bool { return r.alias != s.alias || s.tables[0].column(r.column) == nil })
		if ok && !takesAny {
			_, isBound := a.readBound(s, e)
			ok = isBound && firstOfRow(e) == nil || a.alternatives(s, e) != nil
		}
		if ok && !s.renamed {
			s.filter.and(f)
		} else {
			s.restated = false
		}
	}
}

// restateSurvival returns a test of a row of s that holds only if top makes a row from it, or nil.
func (a *analysis) restateSurvival(s *scan, top *node) *fragment {
	f := flattening{analysis: a, subject: s}
	if _, ok := f.add(top); !ok || !f.namesOnlyItsTables() {
		return nil
	}
	test := f.exists()
	return &test
}

// A flattening is a FROM list with conditions. It has a row exactly when the steps that it was made from do.
type flattening struct {
	analysis   *analysis
	subject    *scan // its row is given
	tables     []*scan
	hidden     []*scan // those within a NOT EXISTS
	conditions fragment
}

func (f *flattening) exists() fragment {
	test := f.conditions
	if f.tables != nil {
		var items []string
		for _, s := range f.tables {
			items = append(items, s.from())
		}
		test.sql = "EXISTS (SELECT FROM " + strings.Join(items, ", ") + test.where() + ")"
	}
	return test
}

func (f *flattening) namesOnlyItsTables() bool {
	all := slices.Concat(f.tables, f.hidden, []*scan{f.subject})
	return !slices.ContainsFunc(f.conditions.columns, func(r reference) bool {
		return !slices.ContainsFunc(all, func(s *scan) bool { return s.alias == r.alias && s.tables[0].column(r.column) != nil })
	})
}

// add adds a step. partial says that its rows have columns that f has not.
func (f *flattening) add(n *node) (partial, ok bool) {
	scans := f.analysis.scans
	if i := slices.IndexFunc(scans, func(s *scan) bool { return s.node == n }); i >= 0 {
		s := scans[i]
		if s != f.subject {
			f.tables = append(f.tables, s)
			f.conditions.and(s.filter)
		}
		return false, s.restated && s.isReadable()
	}
	switch {
	case n.is("Hash", "Sort", "Materialize"):
		return f.add(n.input("Outer"))
	case n.is("Aggregate", "Group") && n.expressions["Group Key"] != nil && n.expressions["Grouping Sets"] == nil && n.expressions["Filter"] == nil:
		_, ok = f.add(n.input("Outer"))
		return true, ok
	case n.isJoin():
		return f.addJoin(n)
	}
	return false, false
}

func (f *flattening) addJoin(n *node) (partial, ok bool) {
	kept := n.input("Outer")
	if n.input("Inner").isKept() {
		kept = n.input("Inner")
	}
	partial, ok = f.add(kept)
	other := f
	switch kind := n.labels["Join Type"]; {
	case !ok || kept.alwaysPasses():
		return true, ok
	case (kind == "Anti" || kind == "Right Anti") && n.expressions["Filter"] == nil:
		other = &flattening{analysis: f.analysis}
	case kind != "Inner" && kind != "Semi" && kind != "Right Semi":
		return false, false
	}
	otherPartial, ok := other.add(kept.otherSide())
	partial = partial || otherPartial
	for _, e := range n.conjuncts("Hash Cond", "Merge Cond", "Join Filter", "Filter") {
		test, restated := f.analysis.restate(e)
		// A column that f has not may be shown with no alias, as count(*) or a constant is.
		ok = ok && restated && f.analysis.words.showsAllItMeans() && !n.seesOuterRow() && (!partial || equatesColumns(e))
		other.conditions.and(test)
	}
	if other != f {
		test := other.exists()
		test.sql = "NOT " + test.sql
		f.conditions.and(test)
		f.hidden, partial = slices.Concat(f.hidden, other.tables, other.hidden), true
	}
	return partial, ok
}

// equatesColumns reports whether e is `x.a = y.b`.
func equatesColumns(e pgtext.Tokens) bool {
	sides := split(e, "=")
	return len(sides) == 2 && !slices.ContainsFunc(sides, func(side pgtext.Tokens) bool {
		_, ok := plainReference(side)
		return !ok
	})
}
