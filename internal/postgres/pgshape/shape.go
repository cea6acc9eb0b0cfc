// Package pgshape names what a query depends on in a PostgreSQL table. The
// side that runs queries and the side that follows changes both use it, and so
// arrive at the same Refs: a [Matcher] works out which of them a changed row ends.
// The package does no I/O.
//
// For each shape, an entry depends on [TableGroup], [Shape.Group] and [DropGroup] with no
// detail, and on [Shape.Group] with the [Detail] of the values that it compared. If the
// shape has an ordered column, each of those values ends in a bucket of that column's.
package pgshape

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// version is that of a Shape's text form.
const version = 1

// A Shape is a way of reading a table. Make one with [New], [Shape.Complete] or [Parse], and do
// not change it.
//
// An INSERT or DELETE affects the entries that compared the row's values. An
// UPDATE that changes a column that the shape [Shape.Uses] affects those that
// compared its old values or its new ones. A shape names no generated column,
// only their inputs.
type Shape struct {
	Table    uint32          `json:"table"`
	Parts    []uint32        `json:"parts,omitempty"`    // if Table is partitioned, all that hold its rows, sorted
	Compared []string        `json:"compared,omitempty"` // columns compared for equality or with NULL, sorted
	Ordered  string          `json:"ordered,omitempty"`  // another column, whose values are in an Interval or, if Searched, have a trigram
	Forms    map[string]Form `json:"forms,omitempty"`    // of those columns, unless AsText
	Read     []string        `json:"read,omitempty"`     // other columns read, sorted; empty if ReadsAll
	ReadsAll bool            `json:"all,omitempty"`

	text, group string
}

type stored struct {
	Version int `json:"v"`
	Shape
}

// New returns a Shape of one table that has no Ordered column and no Forms.
func New(table uint32, compared, read []string, readsAll bool) Shape {
	return Shape{Table: table, Compared: compared, Read: read, ReadsAll: readsAll}.Complete()
}

// Complete returns the Shape with these fields. The order of columns, and repeats, make no difference.
func (s Shape) Complete() Shape {
	s.Parts, s.Compared = slices.Sorted(slices.Values(s.Parts)), sortedSet(s.Compared)
	s.Read = sortedSet(slices.DeleteFunc(slices.Clone(s.Read), func(column string) bool {
		return s.ReadsAll || column == s.Ordered || slices.Contains(s.Compared, column)
	}))
	text, _ := json.Marshal(stored{version, s}) // numbers and strings cannot fail
	s.text = string(text)
	sum := sha256.Sum256(text)
	s.group = TableGroup(s.Table) + "." + base64.RawURLEncoding.EncodeToString(sum[:9])
	return s
}

// Holders returns the tables that hold the shape's rows.
func (s Shape) Holders() []uint32 {
	if len(s.Parts) == 0 {
		return []uint32{s.Table}
	}
	return s.Parts
}

// Searches reports whether the Ordered column is matched with a pattern.
func (s Shape) Searches() bool { return s.Forms[s.Ordered] == Searched }

// Selecting returns the Compared columns, and then the Ordered one.
func (s Shape) Selecting() []string {
	if s.Ordered == "" {
		return s.Compared
	}
	return append(slices.Clip(s.Compared), s.Ordered)
}

func sortedSet(columns []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(columns)))
}

// Parse is the inverse of [Shape.String].
func Parse(text string) (Shape, error) {
	var s stored
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return Shape{}, fmt.Errorf("reading a shape: %w", err)
	}
	if s.Version != version {
		return Shape{}, fmt.Errorf("a shape has format %d, and this release reads %d", s.Version, version)
	}
	return s.Complete(), nil
}

// String returns the shape's text form, which is JSON.
func (s Shape) String() string { return s.text }

// Group identifies the shape, and is the group of its Refs.
func (s Shape) Group() string { return s.group }

// Uses reports whether a change to column matters to the shape.
func (s Shape) Uses(column string) bool {
	return s.ReadsAll || slices.Contains(s.Selecting(), column) || slices.Contains(s.Read, column)
}

// DropGroup returns the group of the Ref that says that the shape with this group is no longer matched.
func DropGroup(group string) string { return group + ".dropped" }

// Dropped is the reverse of DropGroup.
func Dropped(dropGroup string) (group string, ok bool) {
	return strings.CutSuffix(dropGroup, DropGroup(""))
}

// TableGroup returns the group of the Ref that ends every entry of a table.
func TableGroup(table uint32) string { return "t" + strconv.FormatUint(uint64(table), 10) }

// CommonNames lists, with spaces between, the operators that SQL uses without naming them, as for IN
// and LIKE, and the keywords that can look like a call. They have no CallGroup: a change to a
// function or operator with such a name ends every entry.
const CommonNames = "= <> < <= > >= ~~ ~~* !~~ !~~* ~ !~ all and any as by else exists from in join not on or over select then using values when where"

// CallGroup returns the group of the Ref that ends the entries whose queries call a function
// or use an operator of this name, themselves or in a view, policy or function. That of ""
// is for entries whose calls are not all known, and goes with every other.
func CallGroup(name string) string { return "f" + Detail([]byte(name)) }

// SchemaGroup returns the group of the Ref that ends the entries whose search path has a
// schema of this name before its last, whether or not the schema existed. That of "" is
// for entries whose search path is not known, and goes with every other.
func SchemaGroup(name string) string { return "s" + Detail([]byte(name)) }

// Detail returns a hash of the values of a shape's compared columns, in their
// order. It does not depend on the shape, and is "" if there are none.
//
// A value is PostgreSQL's text output under [Settings], or nil for NULL. Where
// equal values can have different output, it has been through [Form.Reduce].
func Detail(values ...[]byte) string {
	if len(values) == 0 {
		return ""
	}
	joined := make([]byte, 0, 128)
	for _, value := range values {
		if value == nil {
			joined = append(joined, 0)
			continue
		}
		joined = binary.AppendUvarint(joined, uint64(len(value))+1)
		joined = append(joined, value...)
	}
	sum := sha256.Sum256(joined)
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}

// Settings returns the settings that fix the text output of values.
func Settings() map[string]string {
	return map[string]string{
		"client_encoding": "UTF8", "DateStyle": "ISO, YMD", "bytea_output": "hex",
		"extra_float_digits": "3", // so that a changed float has changed text
	}
}
