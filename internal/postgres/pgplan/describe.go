package pgplan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Cause is one kind of write that ends a query's entries.
type Cause struct {
	Table   string   `json:"table"`
	Rows    string   `json:"rows"`    // which rows, such as "where id = $1"; "" for all
	Columns []string `json:"columns"` // an UPDATE counts if it changes one of these
	// AllColumns says that any UPDATE counts.
	AllColumns bool `json:"all_columns"`

	Compared []string `json:"-"`
	Tables   []uint32 `json:"-"`
}

// Causes returns what ends the query's entries when its arguments are within the limits.
func (p *Plan) Causes() []Cause {
	var causes []Cause
	for _, s := range p.scans {
		var tests []string
		for _, c := range s.conditions {
			tests = append(tests, c.String())
		}
		rows := ""
		if len(tests) > 0 {
			rows = "where " + strings.Join(tests, " and ")
		}
		if shapes := s.shapesFor(s.allConditions()); shapes.deciding == nil {
			causes = append(causes, shapes.cause(rows))
		} else {
			causes = append(causes, shapes.deciding.cause(rows), shapes.rows.cause("that the query returned"))
		}
	}
	return causes
}

func (p *Plan) tableNames() string {
	var names []string
	for _, s := range p.scans {
		if !slices.Contains(names, s.name()) {
			names = append(names, s.name())
		}
	}
	return strings.Join(names, ", ")
}

func (w *TableShapes) cause(rows string) Cause {
	shape := w.Each[0]
	c := Cause{Table: w.Table, Rows: rows, AllColumns: shape.ReadsAll, Compared: shape.Compared}
	c.Columns = append(append([]string{}, shape.Compared...), shape.Read...)
	for _, shape := range w.Each {
		c.Tables = append(c.Tables, shape.Table)
	}
	return c
}

func (c *condition) String() string {
	if c.join != nil {
		return fmt.Sprintf("%s = %s.%s of those rows", c.column, c.join.source.name(), c.join.from.Name)
	}
	var tests []string
	for _, o := range c.operands {
		switch {
		case o.array:
			tests = append(tests, "is in $"+strconv.Itoa(o.param))
		case o.through != "":
			tests = append(tests, fmt.Sprintf("= %s($%d)", o.through, o.param))
		case o.param > 0:
			tests = append(tests, "= $"+strconv.Itoa(o.param))
		case o.value == nil:
			tests = append(tests, "is NULL")
		default:
			tests = append(tests, "= '"+string(o.value)+"'")
		}
	}
	return c.column + " " + strings.Join(tests, " or ")
}
