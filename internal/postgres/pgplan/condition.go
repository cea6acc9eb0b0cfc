package pgplan

import (
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

var castKinds = map[string]pgshape.Kind{
	"smallint": pgshape.Integer, "integer": pgshape.Integer, "bigint": pgshape.Integer,
	"text": pgshape.Text, "character varying": pgshape.Text,
	"boolean": pgshape.Boolean, "uuid": pgshape.UUID, "date": pgshape.Date, "bytea": pgshape.Bytes,
	"timestamp without time zone": pgshape.Timestamp, "timestamp with time zone": pgshape.TimestampTZ,
	"numeric": pgshape.Numeric, "double precision": pgshape.Float,
}

var textFunctions = setOf("lower upper btrim", " ")

// keeps reports whether a cast to the named type leaves the text of c's values as it is.
func (c *column) keeps(cast string) bool {
	return cast == "" || castKinds[cast] == c.kind() || c.Enum && cast == c.TypeName
}

// alternatives reads comparisons of one column, joined by OR.
func (a *analysis) alternatives(s *scan, e pgtext.Tokens) *condition {
	var all *condition
	for _, part := range split(e, "or") {
		switch c := a.comparison(s, bare(part)); {
		case c == nil, all != nil && (c.column != all.column || c.folded != all.folded):
			return nil
		case all == nil:
			all = c
		default:
			all.operands = append(all.operands, c.operands...)
		}
	}
	return all
}

func (a *analysis) comparison(s *scan, e pgtext.Tokens) *condition {
	if sides := split(e, "="); len(sides) == 2 {
		if a.mayCompareWithUnion(s.node) {
			return nil
		}
		for i, side := range sides {
			if c := a.comparable(s, side); c != nil {
				if operands, ok := a.operands(c, sides[1-i]); ok {
					return &condition{column: c.Name, kind: c.kind(), operands: operands}
				}
			}
			if c := a.lowerCased(s, sides[i], sides[1-i]); c != nil {
				return c
			}
		}
		return nil
	}
	subject, value := e, "t"
	if sides := split(e, "is"); len(sides) == 2 && len(sides[1]) == 1 {
		subject = sides[0]
		switch test := sides[1][0]; {
		case test.Is("null"):
			return nullTest(s, subject)
		case test.Is("false"):
			value = "f"
		case !test.Is("true"):
			return nil
		}
	} else if e.At(0).Is("not") {
		subject, value = e[1:], "f"
	}
	if c := a.comparable(s, subject); c.kind() == pgshape.Boolean {
		return &condition{column: c.Name, kind: pgshape.Boolean, operands: []operand{{value: []byte(value)}}}
	}
	return nil
}

// lowerCased reads `lower(column) = other`.
func (a *analysis) lowerCased(s *scan, call, other pgtext.Tokens) *condition {
	arguments := a.argumentsOf(call, "lower")
	if len(arguments) != 1 {
		return nil
	}
	c := a.comparable(s, arguments[0])
	if c.kind() != pgshape.Text || c.Enum {
		return nil
	}
	operands, ok := a.operands(c, other)
	if !ok {
		return nil
	}
	return &condition{column: c.Name, kind: pgshape.Text, folded: true, operands: operands}
}

// form returns how the column's values are made comparable.
func (c *condition) form() pgshape.Form {
	switch {
	case c.folded:
		return pgshape.Folded
	case c.kind.Spelled():
		return pgshape.AsText
	}
	return c.kind.Form()
}

// nullTest reads the subject of IS NULL. A row of NULLs passes that test too, so
// the column's type must be known not to be a row.
func nullTest(s *scan, e pgtext.Tokens) *condition {
	r, ok := asReference(e)
	c := s.tables[0].column(r.column)
	if !ok || r.alias != s.alias || s.renamed || c == nil || c.Generated != "" || c.Type >= firstUserOID && !c.Enum {
		return nil
	}
	return &condition{column: c.Name, kind: c.kind(), operands: []operand{{}}}
}

// comparable returns the column of s that e is, if Larder can compare its values.
func (a *analysis) comparable(s *scan, e pgtext.Tokens) *column {
	e, cast := uncast(e)
	r, ok := asReference(e)
	if !ok || r.alias != s.alias || s.renamed {
		return nil
	}
	c := s.tables[0].column(r.column)
	if c.kind() == pgshape.Incomparable || !c.keeps(cast) || c.kind() == pgshape.Text && a.words.looseCollation {
		return nil
	}
	return c
}

// operands reads what c is compared with: one value, or ANY of several.
func (a *analysis) operands(c *column, e pgtext.Tokens) ([]operand, bool) {
	if !e.At(0).Is("any") {
		o, ok := a.operand(c, e)
		return []operand{o}, ok
	}
	e, cast := uncast(e[1:])
	if !c.keeps(strings.TrimSuffix(cast, "[]")) {
		return nil, false
	}
	var operands []operand
	switch {
	case len(e) == 1 && e[0].Kind == pgtext.Param:
		o, ok := a.param(c, e[0], true)
		return []operand{o}, ok
	case len(e) == 1 && e[0].Kind == pgtext.String:
		elements, ok := parseArray(e[0].Text)
		for _, element := range elements {
			o, known := a.constant(c, element)
			operands, ok = append(operands, o), ok && known
		}
		return operands, ok
	case e.At(0).Is("array") && e.At(1).Is("[") && closing(e, 1) == len(e)-1:
		for _, element := range split(e[2:len(e)-1], ",") {
			o, ok := a.operand(c, element)
			if !ok {
				return nil, false
			}
			operands = append(operands, o)
		}
		return operands, true
	}
	return nil, false
}

func (a *analysis) operand(c *column, e pgtext.Tokens) (operand, bool) {
	e, cast := uncast(e)
	if len(e) == 4 && cast == "" && textFunctions[e[0].Text] && e[0].Kind == pgtext.Word && e[1].Is("(") && e[2].Kind == pgtext.Param {
		o, ok := a.param(c, e[2], false)
		o.through = e[0].Text
		return o, ok && a.params[o.param-1] == pgtype.TextOID && !a.words.ownCalls[o.through]
	}
	if len(e) != 1 || !c.keeps(cast) {
		return operand{}, false
	}
	switch t := e[0]; {
	case t.Kind == pgtext.Param:
		return a.param(c, t, false)
	case t.Kind == pgtext.String && cast != "", t.Kind == pgtext.Number && (c.kind() == pgshape.Integer || c.kind() == pgshape.Numeric):
		return a.constant(c, t.Text)
	}
	return operand{}, false
}

func (a *analysis) constant(c *column, text string) (operand, bool) {
	value, ok := c.kind().Canonical(text)
	return operand{value: value}, ok && !a.words.looseConstants
}

// elementTypes gives the element type of each comparable built-in array type.
var elementTypes = map[uint32]uint32{
	1005: 21, 1007: 23, 1016: 20, 1009: 25, 1015: 1043, 1000: 16, 2951: 2950, 1182: 1082, 1001: 17,
	1115: 1114, 1185: 1184, 1231: 1700, 1022: 701,
}

func (a *analysis) param(c *column, t pgtext.Token, array bool) (operand, bool) {
	n, ok := a.paramNumber(t)
	if !ok {
		return operand{}, false
	}
	typ := a.params[n-1]
	if array {
		if c.Enum && typ == c.ArrayType {
			return operand{param: n, array: true}, true
		}
		typ = elementTypes[typ]
	}
	kind := pgshape.KindOf(typ)
	return operand{param: n, array: array}, typ == c.Type || kind == c.kind() || kind == pgshape.Integer && c.kind() == pgshape.Numeric
}

// paramNumber returns the number in the query of a parameter in the plan.
func (a *analysis) paramNumber(t pgtext.Token) (int, bool) {
	n, err := strconv.Atoi(t.Text)
	n -= paramShift
	return n, err == nil && n >= 1 && n <= len(a.params) && !a.words.manySubplans
}
