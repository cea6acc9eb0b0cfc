// Package pgshape names what a query depends on in a PostgreSQL table. The
// side that runs queries and the side that follows changes both use it, and so
// arrive at the same Refs: a [Matcher] works out which of them a changed row ends.
// The package does no I/O.
//
// An entry depends on three Refs for each shape: [TableGroup] with no detail,
// [Shape.Group] with no detail, and [Shape.Group] with the [Detail] of the
// values that it compared.
package pgshape

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// version is that of a Shape's text form.
const version = 1

// A Shape is a way of reading a table. Make one with [New] or [Parse], and do
// not change it.
//
// An INSERT or DELETE affects the entries that compared the row's values. An
// UPDATE that changes a column that the shape [Shape.Uses] affects those that
// compared its old values or its new ones. A shape names no generated column,
// only their inputs.
type Shape struct {
	Table    uint32   // the OID of a table that holds rows, never of a partitioned one
	Compared []string // columns compared for equality or with NULL, sorted
	Read     []string // other columns read, sorted; empty if ReadsAll
	ReadsAll bool

	text, group string
}

type stored struct {
	Version  int      `json:"v"`
	Table    uint32   `json:"table"`
	Compared []string `json:"compared,omitempty"`
	Read     []string `json:"read,omitempty"`
	ReadsAll bool     `json:"all,omitempty"`
}

// New returns a Shape. The order of columns, and repeats, make no difference.
func New(table uint32, compared, read []string, readsAll bool) Shape {
	s := Shape{Table: table, Compared: sortedSet(compared), ReadsAll: readsAll}
	if !readsAll {
		s.Read = sortedSet(slices.DeleteFunc(slices.Clone(read), func(column string) bool {
			return slices.Contains(s.Compared, column)
		}))
	}
	text, _ := json.Marshal(stored{version, table, s.Compared, s.Read, readsAll}) // numbers and strings cannot fail
	s.text = string(text)
	sum := sha256.Sum256(text)
	s.group = TableGroup(table) + "." + base64.RawURLEncoding.EncodeToString(sum[:9])
	return s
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
	return New(s.Table, s.Compared, s.Read, s.ReadsAll), nil
}

// String returns the shape's text form, which is JSON.
func (s Shape) String() string { return s.text }

// Group identifies the shape, and is the group of its Refs.
func (s Shape) Group() string { return s.group }

// Uses reports whether a change to column matters to the shape.
func (s Shape) Uses(column string) bool {
	return s.ReadsAll || slices.Contains(s.Compared, column) || slices.Contains(s.Read, column)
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
// A value is PostgreSQL's text output under [Settings], or nil for NULL. Columns
// are compared only where equal values have the same output (see [KindOf]), so
// the follower needs to know nothing of types.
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
