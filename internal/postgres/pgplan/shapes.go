package pgplan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A TableShapes says which columns of a table are compared, and which are read.
type TableShapes struct {
	Each  []pgshape.Shape // one for each partition
	Table string
	Use   insight.Use // for the status page

	// deciding is the same without the columns that matter only in rows returned.
	deciding, rows *TableShapes
}

func (w *TableShapes) allShapes() []pgshape.Shape {
	if w.deciding == nil {
		return w.Each
	}
	return slices.Concat(w.Each, w.deciding.Each, w.rows.Each)
}

func (s *scan) allConditions() uint64 { return 1<<len(s.conditions) - 1 }

// shapesFor returns the TableShapes in which only the conditions in mask narrow s.
func (s *scan) shapesFor(mask uint64) *TableShapes {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.byMask[mask]; w != nil {
		return w
	}
	var compared []string
	for i, c := range s.conditions {
		if mask&(1<<i) != 0 {
			compared = append(compared, c.column)
		}
	}
	w := s.newShapes(compared, s.read, "")
	if s.returned != nil {
		w.deciding, w.rows = s.newShapes(compared, s.returned.deciding, ""), s.returned.rows
	}
	s.byMask[mask] = w
	return w
}

func (s *scan) newShapes(compared []string, read set, note string) *TableShapes {
	w := &TableShapes{Table: s.name()}
	for _, t := range s.tables {
		w.Each = append(w.Each, pgshape.New(t.OID, compared, slices.Collect(maps.Keys(read)), s.readsAll))
	}
	shape := w.Each[0]
	w.Use.Group, w.Use.Table, w.Use.OID = shape.Group(), w.Table, shape.Table
	if !shape.ReadsAll {
		w.Use.Columns = append([]string{}, slices.Concat(shape.Selecting(), shape.Read)...)
	}
	w.Use.Text = w.Table
	w.Use.Wide = len(compared) == 0
	if !w.Use.Wide {
		w.Use.Text += "(" + strings.Join(shape.Compared, " = ?, ") + " = ?)"
	}
	if shape.ReadsAll {
		w.Use.Text += " reading every column"
	} else if len(shape.Read) > 0 {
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
		shapes := s.newShapes(nil, nil, "further along the search_path")
		if err := run.Register(shapes.Each); err != nil {
			return nil, fmt.Errorf("its prepared statement may still read another %s, further along the search_path: %w", d.Name, err)
		}
		dependencies = append(dependencies, Dependency{Shapes: shapes})
	}
	return dependencies, nil
}

// Shadows reports whether a name in the query has a namesake further along the search_path.
func (p *Plan) Shadows() bool { return len(p.shadowed) > 0 }
