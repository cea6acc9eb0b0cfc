package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// These change with no change to the row, as when it is moved or frozen.
var systemColumns = setOf("ctid xmin xmax cmin cmax", " ")

// readColumns finds the columns that each scan reads: those that any expression
// names, but for a scan's output where that merely lists the whole table.
func (a *analysis) readColumns() error {
	byNode := map[*node]*scan{}
	for _, s := range a.scans {
		byNode[s.node] = s
		// An index's order and its condition are not shown.
		s.readsAll = s.renamed || !s.node.is("Seq Scan") || a.hidesTest(s.node)
	}
	for n := range a.tree.all() {
		if a.hidesOuterColumns(n) {
			for _, s := range a.scans {
				s.readsAll = true
			}
		}
		for key, e := range n.each() {
			if s := byNode[n]; s != nil && key == "Output" && a.listsTable(s) {
				continue
			}
			for _, r := range references(e) {
				if systemColumns[r.column] {
					return unfollowablef("it reads %s, which can change without a write", r.column)
				}
				for _, s := range a.mayMean(r) {
					c := s.tables[0].column(r.column)
					s.readsAll = s.readsAll || r.column == "" || c != nil && c.Mutable
					s.tables[0].addColumn(s.read, r.column)
				}
			}
		}
	}
	return a.checkObjectNames()
}

// checkObjectNames refuses a query that reads a column of a type such as regclass.
func (a *analysis) checkObjectNames() error {
	for _, s := range a.scans {
		for _, c := range s.tables[0].Columns {
			if c.NamesObjects && (s.readsAll || s.read[c.Name] || c.Generated != "") {
				return unfollowablef("it reads %s.%s, whose values are names from a system table", s.name(), c.Name)
			}
		}
	}
	return nil
}

// mayMean returns the scans whose column r may be.
func (a *analysis) mayMean(r reference) []*scan {
	if i := slices.IndexFunc(a.scans, func(s *scan) bool { return s.alias == r.alias }); i >= 0 {
		return a.scans[i : i+1]
	}
	if r.alias == "" {
		return a.scans
	}
	// A partitioned table's alias is the stem of its partitions'.
	var partitions []*scan
	for _, s := range a.scans {
		if stem := withoutSuffix(s.alias); stem != s.alias && (stem == r.alias || stem == withoutSuffix(r.alias)) {
			partitions = append(partitions, s)
		}
	}
	return partitions
}

// addColumn adds the named column, if t has it. A generated one is not in the
// WAL, and changes when its inputs do.
func (t *table) addColumn(columns set, name string) {
	switch c := t.column(name); {
	case c == nil:
	case c.Generated == "":
		columns[name] = true
	default:
		for _, r := range references(pgtext.Split(c.Generated)) {
			if input := t.column(r.column); input != nil && input.Generated == "" {
				columns[r.column] = true
			}
		}
	}
}

// listsTable reports whether the output of s is every column in order, which
// the planner prefers under a step that picks its own, and that step shows which it picks.
func (a *analysis) listsTable(s *scan) bool {
	output, columns, parent := s.node.expressions["Output"], s.tables[0].Columns, s.node.parent
	if !s.node.isInput() || !parent.isJoin() && !parent.is("Aggregate", "Group") || a.hidesTest(parent) {
		return false
	}
	return slices.EqualFunc(output, columns, func(e pgtext.Tokens, c column) bool {
		r, ok := asReference(e)
		return ok && r == reference{s.alias, c.Name} || len(e) == 1 && e[0].IsName() && e[0].Text == c.Name
	})
}

// hidesTest reports whether n may compare columns with a subquery's rows without naming them.
func (a *analysis) hidesTest(n *node) bool {
	if len(a.subplansElsewhere(n)) > 0 {
		return true
	}
	if !a.hidesTests {
		return false
	}
	for _, e := range n.each() {
		for i, t := range e {
			if t.Is("subplan") && (a.words.comparesSubquery || e.At(i-1).Is("hashed")) {
				return true
			}
		}
	}
	return false
}

// subplansElsewhere returns the subplans that n calls and that are shown under another step.
func (a *analysis) subplansElsewhere(n *node) []*node {
	var elsewhere []*node
	for _, e := range n.each() {
		for i, t := range e {
			if !t.Is("subplan") {
				continue
			}
			for other := range a.tree.all() {
				if other.labels["Subplan Name"] == "SubPlan "+e.At(i+1).Text && !other.within(n) {
					elsewhere = append(elsewhere, other)
				}
			}
		}
	}
	return elsewhere
}

// hidesOuterColumns reports whether n has expressions that a plan never shows,
// in a place where they may read another scan's current row.
func (a *analysis) hidesOuterColumns(n *node) bool {
	return n.seesOuterRow() && (n.is("Values Scan") || a.words.computedBound && n.is("Limit", "WindowAgg") || a.hidesTest(n))
}
