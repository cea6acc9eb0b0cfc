package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// returned describes a scan whose key is in the query's result. Columns that
// only pass through to the result then matter only in the rows returned: a page
// of a list outlives a change to the stock of a product on another page.
type returned struct {
	key      *column
	field    int // of the result
	deciding set // columns that decide which rows are returned, or their order
	rows     *TableShapes
}

func (a *analysis) findReturned(s *scan) {
	if s.readsAll || s.isUnique() {
		return
	}
	path, limited := pathToResult(s.node)
	if path == nil || !limited && !s.filtered {
		return
	}
	r := &returned{deciding: set{}}
	for i := range a.results {
		o := a.originOfField(i)
		if k := o.column.kind(); o.scan != s || r.key != nil || k != pgshape.Integer && k != pgshape.UUID && k != pgshape.Text {
			continue
		}
		if s.tables[0].uniqueWithin([]string{o.column.Name}) != nil {
			r.key, r.field = o.column, i
		}
	}
	if r.key == nil || !a.keepsApart(s.node, a.tree) {
		return
	}
	for n := range a.tree.all() {
		if a.hidesTest(n) {
			return
		}
		inScan := n.within(s.node) && tableScans[n.kind()] && (n == s.node || n.parent == s.node && n.isInput())
		for key, e := range n.each() {
			if key == "Output" && (inScan || slices.Contains(path, n)) {
				continue
			}
			for _, ref := range references(e) {
				if ref.alias == "" || ref.alias == s.alias || s.whole && withoutSuffix(ref.alias) == s.alias {
					for _, t := range s.tables { // each may generate the column from other inputs
						t.addColumn(r.deciding, ref.column)
					}
				}
			}
		}
	}
	for column := range s.read {
		if !r.deciding[column] && column != r.key.Name {
			r.rows = s.newShapes(pgshape.Shape{Compared: []string{r.key.Name}}, s.read, "in the rows returned")
			s.returned = r
			return
		}
	}
}

// pathToResult returns the steps from n to the result, or nil if one of them
// may merge rows or compute on several at once.
func pathToResult(n *node) (path []*node, limited bool) {
	for path = []*node{n}; n.parent != nil; n = n.parent {
		step := n.parent
		if !n.isInput() || !step.isJoin() && !step.is("Limit", "Sort", "Incremental Sort", "Hash", "Materialize", "Result") {
			return nil, false
		}
		path, limited = append(path, step), limited || step.is("Limit")
	}
	return path, limited
}

// matches returns those of the keys in a result.
func (r *returned) matches(result Result) (matches []Match, ok bool) {
	if result.Len() > MaxReturned {
		return nil, false
	}
	for row := range result.Len() {
		key, ok := canonicalField(result, row, r.field, r.key)
		if !ok {
			return nil, false
		}
		matches = append(matches, Match{Detail: pgshape.Detail(key)})
	}
	return matches, true
}
