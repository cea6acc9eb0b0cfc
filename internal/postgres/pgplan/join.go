package pgplan

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A join says that the only rows of target that matter are those whose column
// equals the source's column in one of the source's rows.
type join struct {
	source, target *scan
	from, to       *column
	step           *node // nil if it is a condition of the target's scan

	probeable bool
	probes    backoff

	field    int          // of the result that has the source's values, or -1
	shown    *column      // that the field is a copy of
	complete bool         // it has them whatever the result is; otherwise only if it has any
	standIn  *standIn     // nil unless there is no such field, and another tells the target's row
	shy      atomic.Int64 // how many runs are still to probe, since a result had none
}

// orderByJoins narrows scans by the rows that they are joined with, starting
// from those that are narrowest by themselves. It returns sources before targets.
func (a *analysis) orderByJoins() []*scan {
	joins := a.findJoins()
	waiting := slices.Clone(a.scans)
	var ordered []*scan
	for len(waiting) > 0 {
		source := slices.MaxFunc(waiting, func(x, y *scan) int { return x.narrowness(joins) - y.narrowness(joins) })
		waiting = slices.DeleteFunc(waiting, func(s *scan) bool { return s == source })
		ordered = append(ordered, source)
		for _, j := range joins {
			if j.source == source && slices.Contains(waiting, j.target) && a.worthFollowing(j) {
				j.target.add(&condition{column: j.to.Name, kind: j.to.kind(), join: j})
				source.joined = append(source.joined, j)
			}
		}
	}
	return ordered
}

// narrowness ranks scans by how few rows they are likely to let through.
func (s *scan) narrowness(joins []*join) (rank int) {
	if s.window != nil && s.window.survival != nil {
		rank = 3 // less than a parameter gives, and more than a constant
	}
	byParam := func(c *condition) bool { return c.join != nil || c.takesParam() }
	_, closed := s.ranged(nil)
	switch {
	case s.isUnique():
		return 8
	case slices.ContainsFunc(s.conditions, byParam):
		return 4 + rank
	case closed || s.either != nil && slices.ContainsFunc(s.either[0].conditions, byParam):
		return 3 + rank
	case slices.ContainsFunc(s.conditions, func(c *condition) bool { return c.kind != pgshape.Boolean && !c.allowsNull() }):
		return 2 + rank
	case slices.ContainsFunc(joins, func(j *join) bool { return j.source == s && j.leadsToKey() }):
		return 1 + rank
	}
	return rank
}

func (j *join) isInResult() bool { return j.field >= 0 || j.standIn != nil }

func (j *join) leadsToKey() bool { return j.target.tables[0].uniqueWithin([]string{j.to.Name}) != nil }

// given returns the source's condition on the join's column, whose values are the join's too, or nil.
func (j *join) given() *condition {
	if c := j.source.condition(j.from.Name); c != nil && !c.folded {
		return c
	}
	return nil
}

// worthFollowing also works out where the join's values can come from.
func (a *analysis) worthFollowing(j *join) bool {
	source, target := j.source, j.target
	if target.isUnique() || target.condition(j.to.Name) != nil || len(target.conditions) == maxConditions {
		return false
	}
	if j.given() != nil {
		return true
	}
	selects := source.conditions != nil || source.bounds != nil || source.either != nil || source.window != nil
	if !selects && !j.leadsToKey() {
		return false
	}
	a.findField(j)
	j.probeable = source.isReadable() && source.isCheap(source.conditions)
	if !j.probeable && j.field < 0 && target.advice == "" {
		target.advice = source.adviseIndex("find which rows of " + target.name() + " are joined")
	}
	return j.probeable || j.field >= 0
}

func (a *analysis) findJoins() []*join {
	var joins []*join
	for n := range a.tree.all() {
		if n.isJoin() {
			for _, e := range n.conjuncts("Hash Cond", "Merge Cond", "Join Filter") {
				for j, sourceAt := range a.equated(e) {
					if dropsUnmatched(n, j, sourceAt) && a.keepsApart(j.source.node, n) {
						j.step = n
						joins = append(joins, j)
					}
				}
			}
		}
	}
	for _, s := range a.scans { // a condition on the current row of an outer query, or on a subquery's value
		for _, e := range s.conjuncts {
			for j := range a.equated(e) {
				if j.target == s && a.keepsApart(j.source.node, s.node) && !a.inSharedSubplan(s.node) {
					joins = append(joins, j)
				}
			}
		}
	}
	return joins
}

// equated yields the two joins that e would give if it is `x.a = y.b`, each with the step that gives its source's rows.
func (a *analysis) equated(e pgtext.Tokens) iter.Seq2[*join, *node] {
	return func(yield func(*join, *node) bool) {
		sides := split(e, "=")
		if len(sides) != 2 {
			return
		}
		x, y := a.originOf(sides[0]), a.originOf(sides[1])
		if x.scan == nil || y.scan == nil || x.scan == y.scan || x.column.kind() != y.column.kind() || x.column.kind() == pgshape.Float {
			return // the text of a float may be rounded
		}
		for _, pair := range [][2]origin{{x, y}, {y, x}} {
			from, to := pair[0], pair[1]
			if !to.apart && !yield(&join{source: from.scan, from: from.column, target: to.scan, to: to.column, field: -1}, from.at) {
				return
			}
		}
	}
}

// An origin is the column of a scan that an expression's values come from.
type origin struct {
	scan   *scan // nil if there is none
	column *column
	at     *node // the step that gives those values to the expression
	apart  bool  // they come from a subquery that runs by itself, whose other rows may matter elsewhere
}

// originOf follows e through subqueries and CTEs.
func (a *analysis) originOf(e pgtext.Tokens) (o origin) {
	if output := a.subqueryOutput(bare(e)); output != nil {
		e, o.apart = output, true
	}
	isValue := o.apart
	for range maxDepth {
		for _, s := range a.scans {
			if c := a.comparable(s, e); c != nil && (!isValue || c.kind() != pgshape.Boolean) { // EXISTS is a Boolean
				return origin{s, c, cmp.Or(o.at, s.node), o.apart}
			}
		}
		var reader *node
		if e, reader = a.lookInside(e); reader == nil {
			break
		}
		if reader.is("CTE Scan") {
			o.at, o.apart = cmp.Or(o.at, reader), true
		}
	}
	return origin{}
}

// subqueryOutput returns the one output of the subquery whose value e is: $0
// before PostgreSQL 17, and (InitPlan 1).col1 since.
func (a *analysis) subqueryOutput(e pgtext.Tokens) pgtext.Tokens {
	for n := range a.tree.all() {
		if n.role() != "InitPlan" || len(n.expressions["Output"]) != 1 || a.words.manySubplans {
			continue
		}
		name := n.labels["Subplan Name"]
		if t := pgtext.Split(name); len(t) == 6 && t[0].Is("initplan") && sameTokens(e, t[4:5]) || sameTokens(e, pgtext.Split("("+name+").col1")) {
			return n.expressions["Output"][0]
		}
	}
	return nil
}

// keepsApart reports whether a column that user calls the source's holds only
// the source's values. A plan writes a union's column as its first branch's
// expression. If the query has a UNION, that may name a scan outside the branch.
func (a *analysis) keepsApart(source, user *node) bool {
	for n := range a.tree.all() {
		if n != source && n.isUnion() && !user.within(n) && (source.within(n) || a.words.hasUnion()) {
			return false
		}
	}
	return true
}

// mayCompareWithUnion reports whether what n shows as a constant or a parameter
// may be a column of an outer row, which has that value only in a union's first branch.
func (a *analysis) mayCompareWithUnion(n *node) bool {
	return a.words.hasUnion() && n.seesOuterRow() && (!a.keepsApart(n, n) || a.inSharedSubplan(n))
}

func (n *node) isUnion() bool { return n.is("Append", "Merge Append", "Recursive Union", "SetOp") }

// inSharedSubplan reports whether n is in a subplan that several steps call, as
// a union's branches may. It is shown once, with the first caller's columns.
func (a *analysis) inSharedSubplan(n *node) bool {
	for caller := range a.tree.all() {
		if slices.ContainsFunc(a.subplansElsewhere(caller), n.within) {
			return true
		}
	}
	return false
}

// dropsUnmatched reports whether, at the join n, rows of the target that match
// no row of the source have no effect. That needs a join that does not keep
// them, and no step below it at which they could affect other rows, as they do a LIMIT.
func dropsUnmatched(n *node, j *join, source *node) bool {
	side := j.target.node
	for ; side.parent != n; side = side.parent {
		step := side.parent
		if step == nil || !side.isInput() {
			return false
		}
		if !step.isJoin() && !step.is("Hash", "Sort", "Materialize", "Subquery Scan") && !groupsBy(step, reference{j.target.alias, j.to.Name}) {
			return false
		}
	}
	if !side.isInput() || !source.within(n) || source.within(side) {
		return false
	}
	switch n.labels["Join Type"] {
	case "Inner", "Semi", "Right Semi":
		return true
	case "Left", "Anti":
		return side.role() == "Inner"
	case "Right", "Right Anti":
		return side.role() == "Outer"
	}
	return false
}

func groupsBy(n *node, column reference) bool {
	return n.is("Aggregate", "Group") && n.expressions["Grouping Sets"] == nil &&
		slices.ContainsFunc(n.expressions["Group Key"], func(e pgtext.Tokens) bool {
			r, ok := asReference(e)
			return ok && r == column
		})
}
