package pgplan

import (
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
	overflows      atomic.Int64 // probes in a row that found too many rows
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
			if j.source == source && slices.Contains(waiting, j.target) && j.worthFollowing() {
				j.target.conditions = append(j.target.conditions, &condition{column: j.to.Name, kind: j.to.kind(), join: j})
			}
		}
	}
	return ordered
}

// narrowness ranks scans by how few rows they are likely to let through.
func (s *scan) narrowness(joins []*join) int {
	switch {
	case s.isUnique():
		return 4
	case slices.ContainsFunc(s.conditions, func(c *condition) bool {
		return c.join != nil || slices.ContainsFunc(c.operands, func(o operand) bool { return o.param > 0 })
	}):
		return 3
	case slices.ContainsFunc(s.conditions, func(c *condition) bool { return c.kind != pgshape.Boolean && !c.allowsNull() }):
		return 2
	case slices.ContainsFunc(joins, func(j *join) bool { return j.source == s && j.leadsToKey() }):
		return 1
	}
	return 0
}

func (s *scan) isUnique() bool { return s.tables[0].uniqueWithin(s.compared()) != nil }

func (c *condition) allowsNull() bool {
	return slices.ContainsFunc(c.operands, func(o operand) bool { return o.param == 0 && o.value == nil })
}

func (j *join) leadsToKey() bool { return j.target.tables[0].uniqueWithin([]string{j.to.Name}) != nil }

func (j *join) worthFollowing() bool {
	source, target := j.source, j.target
	if target.isUnique() || target.condition(j.to.Name) != nil || len(target.conditions) == maxConditions {
		return false
	}
	if source.condition(j.from.Name) != nil {
		return true // its values are known without a probe
	}
	if len(source.conditions) == 0 && !j.leadsToKey() {
		return false
	}
	// A probe must not cost much more than the query, which may have used an index that the probe cannot.
	return !slices.ContainsFunc(source.tables, func(t *table) bool {
		indexed := slices.ContainsFunc(t.Indexes, func(i index) bool {
			return source.condition(i.Columns[0]) != nil && !slices.ContainsFunc(references(pgtext.Split(i.Predicate)), func(r reference) bool {
				return t.column(r.column) != nil && source.condition(r.column) == nil
			})
		})
		return !t.Probeable || !t.Small && !indexed || t.Partitions > 0 && !source.whole
	})
}

func (a *analysis) findJoins() []*join {
	var joins []*join
	for n := range a.tree.all() {
		if n.isJoin() {
			for _, e := range n.conjuncts("Hash Cond", "Merge Cond", "Join Filter") {
				for _, j := range a.equated(e) {
					if dropsUnmatched(n, j) && a.keepsApart(j.source.node, n) {
						joins = append(joins, j)
					}
				}
			}
		}
	}
	for _, s := range a.scans { // a condition on the current row of an outer query, or on a subquery's value
		if s.whole {
			continue
		}
		for _, e := range s.ownConjuncts() {
			for _, j := range a.equated(e) {
				if j.target == s && a.keepsApart(j.source.node, s.node) && !a.inSharedSubplan(s.node) {
					joins = append(joins, j)
				}
			}
		}
	}
	return joins
}

// equated returns the two joins that e would give if it is `x.a = y.b`.
func (a *analysis) equated(e pgtext.Tokens) []*join {
	sides := split(e, "=")
	if len(sides) != 2 {
		return nil
	}
	x, xc, xIsSubquery := a.scanColumn(sides[0])
	y, yc, yIsSubquery := a.scanColumn(sides[1])
	if x == nil || y == nil || x == y || xc.kind() != yc.kind() {
		return nil
	}
	var joins []*join
	if !yIsSubquery {
		joins = append(joins, &join{source: x, from: xc, target: y, to: yc})
	}
	if !xIsSubquery {
		joins = append(joins, &join{source: y, from: yc, target: x, to: xc})
	}
	return joins
}

// scanColumn returns the scan and the column that e is, itself or as the value of a subquery.
func (a *analysis) scanColumn(e pgtext.Tokens) (_ *scan, _ *column, isSubquery bool) {
	if output := a.subqueryOutput(bare(e)); output != nil {
		e, isSubquery = output, true
	}
	for _, s := range a.scans {
		if c := a.comparable(s, e); c != nil && (!isSubquery || c.kind() != pgshape.Boolean) { // EXISTS is a Boolean
			return s, c, isSubquery
		}
	}
	return nil, nil, false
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
func dropsUnmatched(n *node, j *join) bool {
	side := j.target.node
	for ; side.parent != n; side = side.parent {
		step := side.parent
		if step == nil || !side.isInput() {
			return false
		}
		if !step.isJoin() && !step.is("Hash", "Sort", "Materialize") && !groupsBy(step, reference{j.target.alias, j.to.Name}) {
			return false
		}
	}
	if !side.isInput() || !j.source.node.within(n) || j.source.node.within(side) {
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
