package pgplan

import (
	"maps"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A Way is one way of depending on a table: a shape for each of its partitions.
type Way struct {
	Shapes []pgshape.Shape
	Table  string
	insight.Use

	// deciding is the same without the columns that matter only in rows returned.
	deciding, rows *Way
}

func (w *Way) allShapes() []pgshape.Shape {
	if w.deciding == nil {
		return w.Shapes
	}
	return slices.Concat(w.Shapes, w.deciding.Shapes, w.rows.Shapes)
}

func (s *scan) allConditions() uint64 { return 1<<len(s.conditions) - 1 }

// way returns the Way in which only the conditions in mask narrow s.
func (s *scan) way(mask uint64) *Way {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.ways[mask]; w != nil {
		return w
	}
	var compared []string
	for i, c := range s.conditions {
		if mask&(1<<i) != 0 {
			compared = append(compared, c.column)
		}
	}
	w := s.newWay(compared, s.read, "")
	if s.returned != nil {
		w.deciding, w.rows = s.newWay(compared, s.returned.deciding, ""), s.returned.rows
	}
	s.ways[mask] = w
	return w
}

func (s *scan) newWay(compared []string, read set, note string) *Way {
	w := &Way{Table: s.name()}
	for _, t := range s.tables {
		w.Shapes = append(w.Shapes, pgshape.New(t.OID, compared, slices.Collect(maps.Keys(read)), s.readsAll))
	}
	for _, shape := range w.Shapes {
		w.Groups = append(w.Groups, shape.Group())
	}
	shape := w.Shapes[0]
	w.Text = w.Table
	if w.Wide = len(compared) == 0; !w.Wide {
		w.Text += "(" + strings.Join(shape.Compared, " = ?, ") + " = ?)"
	}
	if shape.ReadsAll {
		w.Text += " reading every column"
	} else if len(shape.Read) > 0 {
		w.Text += " reading " + strings.Join(shape.Read, ", ")
	}
	w.Text = strings.TrimSpace(w.Text + " " + note)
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
