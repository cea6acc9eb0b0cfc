package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A standIn is a column in the result that tells which row has been joined, where the result
// lacks the key that it was joined by. That saves the probe:
//
//	SELECT p.title, a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id = $1
//
// There is one post, and so one author at most. If the result has a name, that author exists,
// and no other can take its place without a change to its row. Any such change has the name
// in its old row. Authors who share a name only end each other's entries needlessly.
type standIn struct {
	column *column
	field  int // of the result
	shapes *TableShapes
}

// firstShyRuns is how many runs probe before a stand-in is relied on. By then a query
// whose results often have no joined row has probably shown that.
const firstShyRuns = 8

// findStandIn is called once all joins are known.
func (a *analysis) findStandIn(j *join) {
	target, t := j.target, j.target.tables[0]
	needsKey := func(next *join) bool { return next.from == j.to }
	if j.field >= 0 || j.given() != nil || !t.OldRowsInWAL || slices.ContainsFunc(target.joined, needsKey) {
		return
	}
	if !j.source.isSingle() || target.whole || !t.hasKeyWithin([]string{j.to.Name}) {
		return
	}
	for field := range a.results {
		o := a.originOfField(field)
		if o.scan == target && o.column.kind().Spelled() && t.seldomRepeats(o.column.Name) {
			j.standIn = &standIn{o.column, field, target.newShapes(pgshape.Shape{Compared: []string{o.column.Name}}, target.read, "in the row joined")}
			j.shy.Store(firstShyRuns)
			return
		}
	}
}

// seldomRepeats guides a choice between safe answers.
func (t *table) seldomRepeats(column string) bool {
	return slices.Contains(t.Distinct, column) || t.hasKeyWithin([]string{column})
}

// byStandIn returns the dependency of a scan whose one row is told by a stand-in. It reports
// false if the result does not tell, or if a probe has found the key.
func (r *Resolution) byStandIn(s *scan, result Result) (Dependency, bool) {
	for _, c := range s.conditions {
		j := c.join
		if j == nil || j.standIn == nil || result == nil {
			continue
		}
		var text []byte
		known := result.Len() > 0
		if known {
			text, known = canonicalField(result, 0, j.standIn.field, j.standIn.column)
		}
		if !known || text == nil {
			j.shy.Store(shyRuns)
		} else if _, probed := r.values[c]; !probed {
			return Dependency{j.standIn.shapes, []Match{{Detail: pgshape.Detail(text)}}}, true
		}
	}
	return Dependency{}, false
}
