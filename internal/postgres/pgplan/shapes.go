package pgplan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A TableShapes says which columns of a table are compared, and which are read.
type TableShapes struct {
	Each  []pgshape.Shape // one; that of a partitioned table covers its partitions
	Table string
	Use   insight.Use // for the status page

	// deciding is the same without the columns that matter only in rows returned.
	deciding, rows *TableShapes
}

// A variant says which of an arm's conditions narrow it, and which column's range does, if any.
type variant struct {
	conditions mask
	ordered    *column
}

// orderings returns the columns whose range may narrow the arm, beside some of its conditions:
// that of its window, and that of its bounds or else its pattern. A shape has one such column, so a run picks.
func (a *arm) orderings(some mask) (windowed, ranged *column) {
	compared := a.compared(some)
	if a.scan.tables[0].uniqueWithin(compared) != nil {
		return nil, nil
	}
	ranged, closed := a.ranged(compared)
	if p := a.pattern; ranged == nil && p != nil && a.condition(p.column.Name) == nil {
		ranged = p.column
	}
	if w := a.scan.window; w != nil && !slices.Contains(compared, w.key.Name) && (!closed || ranged == w.key) {
		windowed = w.key
	}
	return windowed, ranged
}

func (a *arm) searches(c *column) bool { return a.pattern != nil && a.pattern.column == c }

// allShapes returns every shape that a run may use in which some of the conditions narrow the arm.
func (a *arm) allShapes(some mask) (shapes []pgshape.Shape) {
	windowed, ranged := a.orderings(some)
	for _, ordered := range slices.Compact([]*column{cmp.Or(windowed, ranged), cmp.Or(ranged, windowed)}) {
		w := a.shapesFor(variant{some, ordered})
		shapes = append(shapes, w.Each...)
		if w.deciding != nil {
			shapes = slices.Concat(shapes, w.deciding.Each, w.rows.Each)
		}
	}
	return shapes
}

func (a *arm) shapesFor(v variant) *TableShapes {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.byVariant[v]; w != nil {
		return w
	}
	s, shape := a.scan, pgshape.Shape{Forms: map[string]pgshape.Form{}}
	for i, c := range a.conditions {
		if !v.conditions.has(i) {
			continue
		}
		shape.Compared = append(shape.Compared, c.column)
		if c.form() != pgshape.AsText {
			shape.Forms[c.column] = c.form()
		}
	}
	if v.ordered != nil {
		shape.Ordered, shape.Forms[v.ordered.Name] = v.ordered.Name, v.ordered.kind().Form()
	}
	if a.searches(v.ordered) {
		shape.Forms[v.ordered.Name] = pgshape.Searched
	}
	w := s.newShapes(shape, s.read, "")
	if s.returned != nil && s.tables[0].uniqueWithin(a.compared(v.conditions)) == nil {
		w.deciding, w.rows = s.newShapes(shape, s.returned.deciding, ""), s.returned.rows
	}
	if a.byVariant == nil {
		a.byVariant = map[variant]*TableShapes{}
	}
	a.byVariant[v] = w
	return w
}

// newShapes completes a shape that says how rows are selected.
func (s *scan) newShapes(shape pgshape.Shape, read set, note string) *TableShapes {
	shape.Table, shape.Read, shape.ReadsAll = s.tables[0].OID, slices.Collect(maps.Keys(read)), s.readsAll
	if s.whole {
		shape.Table = s.tables[0].RootOID
		for _, t := range s.tables {
			shape.Parts = append(shape.Parts, t.OID)
		}
	}
	shape = shape.Complete()
	w := &TableShapes{Each: []pgshape.Shape{shape}, Table: s.name()}
	w.Use = insight.Use{Group: shape.Group(), Table: w.Table, OID: shape.Table, Text: w.Table, Advice: s.advice}
	var tests []string
	for _, column := range shape.Compared {
		if shape.Forms[column] == pgshape.Folded {
			column = "lower(" + column + ")"
		}
		tests = append(tests, column+" = ?")
	}
	if shape.Searches() {
		tests = append(tests, shape.Ordered+" LIKE ?")
	} else if shape.Ordered != "" {
		tests = append(tests, shape.Ordered+" in a range")
	}
	w.Use.Wide = tests == nil
	if !w.Use.Wide {
		w.Use.Text += "(" + strings.Join(tests, ", ") + ")"
	}
	if shape.ReadsAll {
		w.Use.Text += " reading every column"
	} else {
		w.Use.Columns = append([]string{}, slices.Concat(shape.Selecting(), shape.Read)...)
	}
	if len(shape.Read) > 0 {
		w.Use.Text += " reading " + strings.Join(shape.Read, ", ")
	}
	w.Use.Text = strings.TrimSpace(w.Use.Text + " " + note)
	return w
}

func (s *scan) name() string {
	t := s.tables[0]
	name := t.Name
	if s.whole {
		name = t.RootName
	}
	if t.Schema == "public" {
		return name
	}
	return t.Schema + "." + name
}

// ResolveShadowed returns what a run also depends on if its statement was prepared
// before the last change of schema. PostgreSQL does not look at a prepared statement
// again when a new table takes one of its names, so it may still read the old one.
func (p *Plan) ResolveShadowed(run Run) ([]Dependency, error) {
	var dependencies []Dependency
	for _, d := range p.shadowed {
		if d.Kind != "shadowed table" {
			return nil, fmt.Errorf("its prepared statement may still use another %s, further along the search_path; a new connection's will not", d.Name)
		}
		s := &scan{tables: []*table{{OID: d.OID, Schema: "public", Name: d.Name}}, readsAll: true}
		shapes := s.newShapes(pgshape.Shape{}, nil, "further along the search_path")
		if err := run.Register(shapes.Each); err != nil {
			return nil, fmt.Errorf("its prepared statement may still read another %s, further along the search_path: %w", d.Name, err)
		}
		dependencies = append(dependencies, Dependency{Shapes: shapes})
	}
	return dependencies, nil
}

// Shadows reports whether a name in the query has a namesake further along the search_path.
func (p *Plan) Shadows() bool { return len(p.shadowed) > 0 }
