package shape

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

const (
	// maxSteps bounds the length of a path; a longer one keeps its end.
	maxSteps = 32

	// maxDepth bounds recursion, because a stack overflow cannot be recovered
	// from. What lies deeper is compared afterwards, from an empty stack.
	maxDepth = 10_000
)

// Difference returns the first place where a and b differ, as a path such as
// "Items[].Price", or "" for the value itself. A path holds only field names,
// so it is safe to log.
//
// Unexported fields count, and so does the type inside an interface. Nil equals
// empty, NaN equals NaN, and times are equal if instant and offset are. Other
// types of the standard library compare by what they marshal to.
func Difference[V any](a, b V) (path string, differs bool) {
	var c comparer
	if c.equal(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem()) {
		for len(c.postponed) > 0 {
			next := c.postponed[0]
			c.postponed = c.postponed[1:]
			if !c.equal(next[0], next[1]) {
				return "..." + c.path(), true
			}
		}
		return "", false
	}
	if len(c.steps) > maxSteps {
		return "..." + c.path(), true
	}
	return c.path(), true
}

// A visit is a pair of pointers, maps or slices.
type visit struct {
	a, b unsafe.Pointer
	len  int
	typ  reflect.Type
}

type comparer struct {
	seen      map[visit]bool // found equal, or being compared further up
	visits    []visit        // the keys of seen in order, so that a trial can be undone
	postponed [][2]reflect.Value
	depth     int
	steps     []string // the path to the difference, innermost first
}

func (c *comparer) path() string {
	steps := c.steps[:min(len(c.steps), maxSteps)]
	slices.Reverse(steps)
	return strings.TrimPrefix(strings.Join(steps, ""), ".")
}

// differsAt adds a step to the path, and returns false.
func (c *comparer) differsAt(step string) bool {
	c.steps = append(c.steps, step)
	return false
}

// equal compares two values of one type.
func (c *comparer) equal(a, b reflect.Value) bool {
	if c.depth == maxDepth {
		c.postponed = append(c.postponed, [2]reflect.Value{a, b})
		return true
	}
	if textA, ok := standardText(a); ok {
		textB, ok := standardText(b)
		return ok && bytes.Equal(textA, textB)
	}
	c.depth++
	same := c.equalByKind(a, b)
	c.depth--
	return same
}

func (c *comparer) equalByKind(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return equalFloats(a.Float(), b.Float())
	case reflect.Complex64, reflect.Complex128:
		x, y := a.Complex(), b.Complex()
		return equalFloats(real(x), real(y)) && equalFloats(imag(x), imag(y))
	case reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && c.equal(a.Elem(), b.Elem())
	case reflect.Pointer:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return c.known(a, b, 1) || c.equal(a.Elem(), b.Elem())
	case reflect.Slice:
		if a.Type().Elem().Kind() == reflect.Uint8 {
			return bytes.Equal(a.Bytes(), b.Bytes()) || a.Len() == b.Len() && c.differsAt("[]")
		}
		return a.Len() == b.Len() && (c.known(a, b, a.Len()) || c.equalElements(a, b))
	case reflect.Array:
		return c.equalElements(a, b)
	case reflect.Map:
		return a.Len() == b.Len() && (c.known(a, b, a.Len()) || c.equalEntries(a, b) || c.differsAt("[]"))
	case reflect.Struct:
		return c.equalFields(addressable(a), addressable(b))
	default:
		return a.Equal(b)
	}
}

// known reports whether two references to n elements each need no comparing.
// If they do, it notes them, which ends cycles and keeps shared parts cheap.
func (c *comparer) known(a, b reflect.Value, n int) bool {
	v := visit{a.UnsafePointer(), b.UnsafePointer(), n, a.Type()}
	if n == 0 || v.a == v.b || c.seen[v] {
		return true
	}
	if c.seen == nil {
		c.seen = map[visit]bool{}
	}
	c.seen[v] = true
	c.visits = append(c.visits, v)
	return false
}

func (c *comparer) equalElements(a, b reflect.Value) bool {
	for i := range a.Len() {
		if !c.equal(a.Index(i), b.Index(i)) {
			return c.differsAt("[]")
		}
	}
	return true
}

func (c *comparer) equalFields(a, b reflect.Value) bool {
	for i := range a.NumField() {
		if !c.equal(field(a, i), field(b, i)) {
			return c.differsAt("." + a.Type().Field(i).Name)
		}
	}
	return true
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
