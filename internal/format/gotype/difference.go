package gotype

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

const (
	// MaxChanges is the most that Changes returns. A recursive type has endless paths.
	MaxChanges = 64

	// maxSteps bounds the length of a path; a longer one keeps its end.
	maxSteps = 32

	// maxDepth bounds recursion, because a stack overflow cannot be recovered
	// from. What lies deeper is compared afterwards, from an empty stack.
	maxDepth = 10_000

	// untracked is how many pointers, maps and slices are followed before the
	// search for cycles begins, which costs more than all the rest.
	untracked = 1000
)

// A Change is a place where a value and its decoded form differ.
type Change struct {
	// Path is such as "Items[].Price", or "" for the value itself. It holds only
	// field names, so it is safe to log.
	Path string

	// Lost is false if the same data is there in another form: an instant in
	// another zone, nil for empty, JSON with other spacing, a value that its own
	// Equal accepts, or another type inside an interface, such as 1.0 for 1.
	Lost bool
}

// Changes returns every place where decoded differs from value, in the order of
// their paths. It costs a fraction of encoding and decoding the value.
//
// Unexported fields count, except locks and protobuf's caches. NaN equals NaN. Types
// of the standard library compare by what they marshal to, and numbers that hide or
// encode their fields by their Cmp or Value.
func Changes[V any](value, decoded V) []Change {
	c := comparer{limit: MaxChanges}
	c.run(reflect.ValueOf(&value).Elem(), reflect.ValueOf(&decoded).Elem())
	slices.SortFunc(c.changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return c.changes
}

// Difference returns the path of the first Change that it finds between two values of
// type t, which it is given by their addresses.
func Difference(t reflect.Type, a, b unsafe.Pointer) (path string, differs bool) {
	c := comparer{limit: 1}
	c.run(reflect.NewAt(t, a).Elem(), reflect.NewAt(t, b).Elem())
	if len(c.changes) == 0 {
		return "", false
	}
	return c.changes[0].Path, true
}

// A visit is a pair of pointers, maps or slices.
type visit struct {
	a, b unsafe.Pointer
	len  int
	typ  reflect.Type
}

type comparer struct {
	limit   int
	changes []Change
	found   int // changes, with repeats
	lost    int // those of them that lose data

	steps []string // the path to what is being compared
	cut   bool     // the path has lost its start
	quiet bool     // this is a trial, which counts changes but does not list them
	path  []byte

	followed  int
	seen      map[visit]bool // compared, or being compared further up
	visits    []visit        // the keys of seen in order, so that a trial can be undone
	postponed [][2]reflect.Value
	depth     int
}

func (c *comparer) run(a, b reflect.Value) {
	c.compare(a, b)
	for c.cut = true; len(c.postponed) > 0; {
		next := c.postponed[0]
		c.postponed = c.postponed[1:]
		c.compare(next[0], next[1])
	}
}

// note records a change at the current path.
func (c *comparer) note(lost bool) {
	if c.found++; lost {
		c.lost++
	}
	if c.quiet {
		return
	}
	c.path = c.path[:0]
	for _, step := range c.steps[max(len(c.steps)-maxSteps, 0):] {
		c.path = append(c.path, step...)
	}
	path := bytes.TrimPrefix(c.path, []byte("."))
	if c.cut || len(c.steps) > maxSteps {
		path = append([]byte("..."), path...)
	}
	for i := range c.changes {
		if c.changes[i].Path == string(path) {
			c.changes[i].Lost = c.changes[i].Lost || lost
			return
		}
	}
	if len(c.changes) < c.limit {
		c.changes = append(c.changes, Change{string(path), lost})
	} else if lost && !slices.ContainsFunc(c.changes, func(c Change) bool { return c.Lost }) {
		c.changes[0] = Change{string(path), lost} // changes of form must not hide a loss
	}
}

func (c *comparer) expect(same bool) {
	if !same {
		c.note(true)
	}
}

// trial compares without listing. It reports whether nothing changed, and whether
// nothing was lost.
func (c *comparer) trial(compare func()) (same, kept bool) {
	before := *c
	c.quiet = true
	compare()
	same, kept = c.found == before.found, c.lost == before.lost
	c.quiet, c.found, c.lost = before.quiet, before.found, before.lost
	if !same { // the pairs that it saw must be compared again
		for _, v := range c.visits[len(before.visits):] {
			delete(c.seen, v)
		}
		c.visits, c.postponed = c.visits[:len(before.visits)], c.postponed[:len(before.postponed)]
	}
	return same, kept
}

func (c *comparer) compareAt(step string, a, b reflect.Value) {
	c.steps = append(c.steps, step)
	c.compare(a, b)
	c.steps = c.steps[:len(c.steps)-1]
}

func (c *comparer) noteAt(step string) {
	c.steps = append(c.steps, step)
	c.note(true)
	c.steps = c.steps[:len(c.steps)-1]
}

// compare compares two values of one type.
func (c *comparer) compare(a, b reflect.Value) {
	if sameScalars(a, b) {
		return
	}
	if c.depth == maxDepth {
		c.postponed = append(c.postponed, [2]reflect.Value{a, b})
		return
	}
	c.depth++
	if rule := ruleOf(a.Type()); !c.compareByRule(rule, a, b) {
		c.compareByKind(rule, a, b)
	}
	c.depth--
}

// sameScalars settles the common case without a look at the type.
func sameScalars(a, b reflect.Value) bool {
	switch kind := a.Kind(); {
	case kind == reflect.String:
		return a.String() == b.String()
	case kind == reflect.Bool:
		return a.Bool() == b.Bool()
	case a.CanInt():
		return a.Int() == b.Int()
	case a.CanUint():
		return a.Uint() == b.Uint()
	case a.CanFloat():
		return equalFloats(a.Float(), b.Float())
	}
	return false
}

func (c *comparer) compareByKind(rule *rule, a, b reflect.Value) {
	switch kind := a.Kind(); {
	case (kind == reflect.Interface || kind == reflect.Pointer) && (a.IsNil() || b.IsNil()):
		c.compareNil(a, b)
	case kind == reflect.Interface:
		c.compareDynamic(a.Elem(), b.Elem())
	case kind == reflect.Pointer:
		if !c.known(a, b, 1) {
			c.compare(a.Elem(), b.Elem())
		}
	case (kind == reflect.Slice || kind == reflect.Map) && a.Len() != b.Len():
		c.note(true)
	case (kind == reflect.Slice || kind == reflect.Map) && a.IsNil() != b.IsNil():
		c.note(false)
	case kind == reflect.Slice && a.Type().Elem().Kind() == reflect.Uint8:
		if !bytes.Equal(a.Bytes(), b.Bytes()) {
			c.noteAt("[]")
		}
	case kind == reflect.Array || kind == reflect.Slice:
		if kind == reflect.Array || !c.known(a, b, a.Len()) {
			for i := range a.Len() {
				c.compareAt("[]", a.Index(i), b.Index(i))
			}
		}
	case kind == reflect.Map:
		if !c.known(a, b, a.Len()) {
			c.compareEntries(a, b)
		}
	case kind == reflect.Struct:
		a, b = addressable(a), addressable(b)
		for _, f := range rule.fields {
			x, y := field(a, f.index), field(b, f.index)
			if !f.nilIsEmpty || x.Len()+y.Len() > 0 {
				c.compareAt(f.step, x, y)
			}
		}
	case a.CanComplex():
		x, y := a.Complex(), b.Complex()
		c.expect(equalFloats(real(x), real(y)) && equalFloats(imag(x), imag(y)))
	case kind == reflect.Func:
		c.expect(a.Pointer() == b.Pointer())
	default:
		c.expect(a.Equal(b))
	}
}

// compareNil compares two pointers or interfaces of which one at least is nil. An
// interface that holds a nil has lost nothing by becoming nil.
func (c *comparer) compareNil(a, b reflect.Value) {
	if a.IsNil() && b.IsNil() {
		return
	}
	held := a.Elem()
	isReference := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, held.Kind())
	c.note(a.Kind() != reflect.Interface || !isReference || !held.IsNil())
}

// compareDynamic compares the contents of two interfaces. If their types differ,
// nothing is lost provided that b converts back to a.
func (c *comparer) compareDynamic(a, b reflect.Value) {
	if a.Type() == b.Type() {
		c.compare(a, b)
		return
	}
	back := reflect.New(a.Type())
	_, kept := c.trial(func() {
		c.expect(succeeds(func() bool {
			data, err := json.Marshal(b.Interface())
			return err == nil && json.Unmarshal(data, back.Interface()) == nil
		}))
		c.compare(a, back.Elem())
	})
	c.note(!kept)
}

// known reports whether two references to n elements each need no comparing.
// If they do, it notes them, which ends cycles and keeps shared parts cheap.
func (c *comparer) known(a, b reflect.Value, n int) bool {
	v := visit{a.UnsafePointer(), b.UnsafePointer(), n, a.Type()}
	if n == 0 || v.a == v.b || c.seen[v] {
		return true
	}
	if c.followed++; c.followed <= untracked {
		return false
	}
	if c.seen == nil {
		c.seen = map[visit]bool{}
	}
	c.seen[v] = true
	c.visits = append(c.visits, v)
	return false
}

func equalFloats(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

// addressable returns v, or a copy of it that has an address.
func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

// field returns a field of an addressable struct, free of the restrictions that
// reflect puts on unexported ones.
func field(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanInterface() {
		return f
	}
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}
