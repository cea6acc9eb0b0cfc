package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A Result is the rows that a query has returned.
type Result interface {
	Len() int
	// Text returns that of a field whose type is typ; nil is NULL.
	Text(row, field int, typ uint32) (text []byte, known bool)
}

func canonicalField(result Result, row, field int, c *column) ([]byte, bool) {
	text, known := result.Text(row, field, c.Type)
	if !known || text == nil {
		return nil, known
	}
	return c.kind().Canonical(string(text))
}

// qualified gives an alias to a column's name. A plan leaves it out of its outputs if the query has one table.
func (a *analysis) qualified(e pgtext.Tokens) pgtext.Tokens {
	if len(e) != 1 || !e[0].IsName() || len(a.scans) != 1 {
		return e
	}
	for n := range a.tree.all() {
		if n.labels["Alias"] != "" && n != a.scans[0].node {
			return e
		}
	}
	return pgtext.Tokens{{Kind: pgtext.Quoted, Text: a.scans[0].alias}, {Kind: pgtext.Mark, Text: "."}, e[0]}
}

// originOfField returns the column that a field of the result is a copy of, if there is one.
func (a *analysis) originOfField(i int) origin {
	output := a.tree.expressions["Output"]
	if i >= len(output) {
		return origin{}
	}
	e := a.qualified(output[i])
	if _, plain := plainReference(e); !plain {
		return origin{}
	}
	o := a.originOf(e)
	// An output's implicit cast is not shown.
	if o.scan == nil || o.column.Type != a.results[i].DataTypeOID || !a.keepsApart(o.scan.node, a.tree) {
		return origin{}
	}
	return o
}

// fieldOf returns the field of the result that is a copy of a column, or -1.
func (a *analysis) fieldOf(s *scan, c *column) int {
	for i := range a.results {
		if o := a.originOfField(i); o.scan == s && o.column == c {
			return i
		}
	}
	return -1
}

// findField finds out whether the result can stand in for a probe.
//
// It lacks the source's rows that found no partner in an inner join, though a new row of
// the target could bring those in. So the join must drop no row, or there must be only one.
func (a *analysis) findField(j *join) {
	j.field, j.shown = a.fieldOf(j.source, j.from), j.from
	j.complete = j.field >= 0 && a.onlyAdds(j)
	switch {
	case j.complete:
	case !j.source.isSingle():
		j.field = -1
	case j.field < 0:
		j.field, j.shown = a.fieldOf(j.target, j.to), j.to
	}
}

// onlyAdds reports whether the target has no say in which rows of the source are in the result.
func (a *analysis) onlyAdds(j *join) bool {
	path, _ := pathToResult(j.source.node)
	branch := j.target.node
	for branch != nil && !slices.Contains(path, branch.parent) {
		branch = branch.parent
	}
	switch {
	case branch == nil || slices.Contains(path, branch):
		return false
	case branch.role() == "SubPlan":
		return a.isOnlyShown(branch, path)
	case branch.parent != j.step || !branch.otherSide().alwaysPasses():
		return false
	}
	// Each partner of a row that an OFFSET skips moves the page.
	onePartner := branch.is("Hash") && branch.input("Outer") == j.target.node && !j.target.whole && j.target.tables[0].hasKeyWithin([]string{j.to.Name})
	return (onePartner || !a.words.maySkipRows()) && a.isIgnoredAbove(branch)
}

// isOnlyShown reports whether the value of a subplan goes nowhere but into the result.
func (a *analysis) isOnlyShown(subplan *node, path []*node) bool {
	name := pgtext.Split(subplan.labels["Subplan Name"])
	for n := range a.tree.all() {
		for key, e := range n.each() {
			for i := range e {
				mentions := e[i].Is("subplan") && e.At(i+1).Text == name.At(1).Text
				if mentions && (key != "Output" || !slices.Contains(path, n)) {
					return false
				}
			}
		}
		if a.hidesTest(n) {
			return false
		}
	}
	return len(name) == 2
}

// isIgnoredAbove reports whether the columns that an outer join adds select and sort no rows above it.
func (a *analysis) isIgnoredAbove(added *node) bool {
	sides := []*node{added}
	isOtherColumn := func(e pgtext.Tokens) bool {
		r, plain := plainReference(e)
		i := slices.IndexFunc(a.scans, func(s *scan) bool { return s.alias == r.alias })
		return plain && i >= 0 && !slices.ContainsFunc(sides, a.scans[i].node.within)
	}
	for n := added.parent; n.parent != nil; n = n.parent {
		step := n.parent
		switch {
		case n.alwaysPasses():
			sides = append(sides, n.otherSide())
			if a.words.maySkipRows() { // that side may repeat rows, by what was added
				return false
			}
			continue
		case step.isJoin() && (step.labels["Join Type"] != "Inner" || step.is("Nested Loop")):
			return false
		}
		for _, e := range step.conjuncts("Hash Cond", "Merge Cond", "Join Filter", "Filter", "One-Time Filter") {
			if !equatesColumns(e) || !isOtherColumn(e[:3]) || !isOtherColumn(e[4:]) {
				return false
			}
		}
		for _, e := range step.expressions["Sort Key"] {
			if !isOtherColumn(e[:min(3, len(e))]) {
				return false
			}
		}
	}
	return true
}

// shyRuns is how many runs probe after one whose result did not have a join's value.
const shyRuns = 256

// inResult returns the join's values.
func (j *join) inResult(result Result) (found []value, known bool) {
	seen := map[string]bool{}
	for row := range result.Len() {
		text, ok := canonicalField(result, row, j.field, j.shown)
		if !ok || len(found) > MaxJoinedKeys {
			return nil, false
		}
		if text != nil && !seen[string(text)] {
			seen[string(text)] = true
			found = append(found, value{text: text})
		}
	}
	if found == nil && !j.complete {
		j.shy.Store(shyRuns)
		return nil, false
	}
	return found, len(found) <= MaxJoinedKeys
}
