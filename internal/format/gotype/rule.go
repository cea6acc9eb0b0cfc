package gotype

import (
	"bytes"
	"database/sql/driver"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A rule says how the values of one type are compared.
type rule struct {
	isTime   bool
	standard bool                          // of the standard library
	equal    func(a, b reflect.Value) bool // by the type's own method; or nil
	loosely  bool                          // equal may overlook data, as an entity's Equal compares only its id
	fields   []comparedField
}

type comparedField struct {
	index int
	step  string

	nilIsEmpty bool // as protobuf defines for its repeated fields
}

var rules sync.Map // reflect.Type → *rule

func ruleOf(t reflect.Type) *rule {
	if r, ok := rules.Load(t); ok {
		return r.(*rule)
	}
	r := &rule{isTime: isTime(t), standard: isStandard(t.PkgPath())}
	exports := false
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if holdsData(t, f) {
				repeated := f.Type.Kind() == reflect.Slice || f.Type.Kind() == reflect.Map
				r.fields = append(r.fields, comparedField{f.Index[0], "." + f.Name, repeated && reflect.PointerTo(t).Implements(protoMessageType)})
				exports = exports || f.IsExported()
			}
		}
	}
	// An entity's Equal often compares its id alone, so it does not speak for
	// fields that the codec itself encodes.
	if encodesItself := marshalFormats(t) != ""; encodesItself || !exports {
		r.equal, r.loosely = ownEquality(t, encodesItself)
	}
	rules.Store(t, r)
	return r
}

var (
	protoMessageType = reflect.TypeFor[interface{ ProtoMessage() }]()
	valuerType       = reflect.TypeFor[driver.Valuer]()

	lockTypes   = []reflect.Type{reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once]()}
	protoCaches = []string{"state", "sizeCache", "XXX_sizecache", "XXX_lazyUnmarshalInfo"}
)

func holdsData(t reflect.Type, f reflect.StructField) bool {
	return f.Name != "_" && !slices.Contains(lockTypes, f.Type) &&
		(!slices.Contains(protoCaches, f.Name) || !reflect.PointerTo(t).Implements(protoMessageType))
}

// ownEquality returns what compares two addressable values of t by a method of t.
func ownEquality(t reflect.Type, encodesItself bool) (same func(a, b reflect.Value) bool, loosely bool) {
	pointer := reflect.PointerTo(t)
	binary := func(m reflect.Method, result reflect.Kind, means func(reflect.Value) bool) func(a, b reflect.Value) bool {
		f := m.Type
		if f == nil || f.NumIn() != 2 || f.In(1) != t && f.In(1) != pointer || f.NumOut() != 1 || f.Out(0).Kind() != result {
			return nil
		}
		return func(a, b reflect.Value) bool {
			if f.In(1) == pointer {
				b = b.Addr()
			}
			return means(m.Func.Call([]reflect.Value{a.Addr(), b})[0])
		}
	}
	// With constant names, the linker keeps these methods and not all.
	cmp, _ := pointer.MethodByName("Cmp")
	if f := binary(cmp, reflect.Int, reflect.Value.IsZero); f != nil {
		return f, false
	}
	equal, _ := pointer.MethodByName("Equal")
	if f := binary(equal, reflect.Bool, reflect.Value.Bool); f != nil {
		return f, true
	}
	if encodesItself && pointer.Implements(valuerType) && !embeds(t, valuerType) {
		return sameInDatabase, false
	}
	return nil, false
}

// embeds reports whether t may have iface's methods from one of several fields.
func embeds(t, iface reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 1 {
		return false
	}
	return slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
		return f.Anonymous && (f.Type.Implements(iface) || reflect.PointerTo(f.Type).Implements(iface))
	})
}

// sameInDatabase serves types such as pgtype.Numeric. A Value that is itself JSON
// would hide what JSON loses, so it does not count.
func sameInDatabase(a, b reflect.Value) bool {
	x, errX := a.Addr().Interface().(driver.Valuer).Value()
	y, errY := b.Addr().Interface().(driver.Valuer).Value()
	text, isText := x.(string)
	return errX == nil && errY == nil && (x == nil || isText && strings.IndexAny(text, `{["`) != 0) && x == y
}

// compareByRule compares a and b if their type needs more than its structure, and
// reports whether it did.
func (c *comparer) compareByRule(r *rule, a, b reflect.Value) bool {
	if r.isTime {
		if x, y := timeOf(a), timeOf(b); !x.Equal(y) || !sameZone(x, y) {
			c.note(!x.Equal(y))
		}
		return true
	}
	if r.standard {
		if textA, ok := standardText(a); ok {
			textB, ok := standardText(b)
			if !ok || !bytes.Equal(textA, textB) {
				c.note(true)
			} else if a.Type() == rawMessageType && (a.IsNil() != b.IsNil() || !bytes.Equal(a.Bytes(), b.Bytes())) {
				c.note(false)
			}
			return true
		}
	}
	if r.equal == nil {
		return false
	}
	a, b = addressable(a), addressable(b)
	if same, _ := c.trial(func() { c.compareByKind(r, a, b) }); !same {
		if equal := succeeds(func() bool { return r.equal(a, b) }); !equal || r.loosely {
			c.note(!equal)
		}
	}
	return true
}

// succeeds runs a user's method, which may panic on a zero value.
func succeeds(method func() bool) (ok bool) {
	defer func() { _ = recover() }()
	return method()
}
