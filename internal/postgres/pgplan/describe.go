package pgplan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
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

// Causes returns what ends the query's entries when its arguments and rows are within the limits.
func (p *Plan) Causes() []Cause {
	var causes []Cause
	for _, s := range p.scans {
		var returned *TableShapes
		for _, a := range s.arms {
			windowed, ranged := a.orderings(a.allConditions())
			if windowed != nil && s.window.field < 0 && !s.hasProbeableWindow() {
				windowed = nil
			}
			shapes := a.shapesFor(variant{a.allConditions(), cmp.Or(windowed, ranged)})
			causes = append(causes, cmp.Or(shapes.deciding, shapes).cause(a.describe(windowed, ranged)))
			returned = cmp.Or(returned, shapes.rows)
		}
		if returned != nil {
			causes = append(causes, returned.cause("that the query returned"))
		}
	}
	return causes
}

func (a *arm) describe(windowed, ranged *column) string {
	var tests []string
	for _, c := range a.conditions {
		tests = append(tests, c.String())
	}
	for _, b := range a.bounds {
		if b.column == cmp.Or(windowed, ranged) {
			tests = append(tests, b.String())
		}
	}
	if a.searches(ranged) && windowed == nil {
		tests = append(tests, ranged.Name+" may match the pattern")
	}
	if windowed != nil {
		tests = append(tests, windowed.Name+" is not past the page's last")
	}
	if tests == nil {
		return ""
	}
	return "where " + strings.Join(tests, " and ")
}

// Notes returns sentences on what Causes leaves out: the extra statement, the limits that apply, and advice.
func (p *Plan) Notes() (notes []string) {
	note := func(applies bool, format string, args ...any) {
		if text := fmt.Sprintf(format, args...); applies && !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
	}
	probes := p.clock != nil
	for _, s := range p.scans {
		for _, j := range s.joined {
			probed := j.given() == nil && !j.isInResult()
			probes = probes || probed
			if j.standIn != nil {
				note(true, "A row of %s that has the same %s as the joined one may also end the entry.", j.target.name(), j.standIn.column.Name)
			}
			note(j.given() == nil && !s.isSingle(), "If more than %d values of %s.%s are joined, any row of %s may end the entry.",
				MaxJoinedKeys, s.name(), j.from.Name, j.target.name())
			note(probed && !s.isSingle(), "If the query selects more than %d rows of %s, any row of %s may end the entry.",
				MaxProbedRows, s.name(), j.target.name())
		}
		if w := s.window; w != nil && (w.field >= 0 || s.hasProbeableWindow()) {
			probes = probes || w.field < 0
			note(true, "A page that is not full has no last row, so %s.%s may then have any value.", s.name(), w.key.Name)
		}
		for _, a := range s.arms {
			if _, ranged := a.orderings(a.allConditions()); a.searches(ranged) {
				note(true, "A row counts as matching the pattern if %s.%s has a certain three of its letters or digits in a row, or is over %d bytes long. "+
					"If the pattern has no such three, every row does.", s.name(), ranged.Name, pgshape.MaxSearched)
			}
			for _, c := range a.conditions {
				note(slices.ContainsFunc(c.operands, func(o operand) bool { return o.array }),
					"Past %d values, %s.%s may have any value.", MaxValues, s.name(), c.column)
			}
			note(a.shapesFor(variant{conditions: a.allConditions()}).rows != nil,
				"Past %d rows returned, an UPDATE of any column that it reads counts in all the rows of %s that it selects.", MaxReturned, s.name())
		}
		note(s.advice != "", "%s", s.advice)
	}
	note(p.clock != nil, "It reads the clock, so its entry also ends when the clock can change its result.")
	note(probes, "Each load sends one more statement before the query, to find out what the result does not show.")
	return notes
}

// adviseIndex says which index would make a probe of s cheap, or returns "".
func (s *scan) adviseIndex(purpose string) string {
	var columns []string
	for _, c := range s.conditions {
		if c.kind != pgshape.Boolean && !c.allowsNull() {
			columns = append(columns, c.subject())
		}
	}
	if ranged, _ := s.ranged(nil); s.window != nil && s.window.survival != nil {
		columns = append(columns, s.window.key.Name)
	} else if ranged != nil {
		columns = append(columns, ranged.Name)
	}
	if columns == nil || !s.isReadable() {
		return ""
	}
	return fmt.Sprintf("An index on %s (%s) would let Larder %s.", s.name(), strings.Join(columns, ", "), purpose)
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
	return Cause{
		Table: w.Table, Rows: rows, AllColumns: shape.ReadsAll, Compared: shape.Compared,
		Columns: append([]string{}, slices.Concat(shape.Selecting(), shape.Read)...), Tables: shape.Holders(),
	}
}

func (c *condition) subject() string {
	if c.folded {
		return "lower(" + c.column + ")"
	}
	return c.column
}

func (c *condition) String() string {
	if c.join != nil {
		return fmt.Sprintf("%s = %s.%s of those rows", c.column, c.join.source.name(), c.join.from.Name)
	}
	var tests []string
	for _, o := range c.operands {
		switch {
		case o.array:
			tests = append(tests, "is in "+o.String())
		case o.param == 0 && o.value == nil:
			tests = append(tests, "is NULL")
		default:
			tests = append(tests, "= "+o.String())
		}
	}
	return c.subject() + " " + strings.Join(tests, " or ")
}

func (b bound) String() string {
	operator := ">"
	if b.upper {
		operator = "<"
	}
	if !b.strict {
		operator += "="
	}
	return b.column.Name + " " + operator + " " + b.operand.String()
}

func (o operand) String() string {
	switch {
	case o.through != "":
		return fmt.Sprintf("%s($%d)", o.through, o.param)
	case o.param > 0:
		return "$" + strconv.Itoa(o.param)
	}
	return "'" + string(o.value) + "'"
}
