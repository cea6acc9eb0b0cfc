package keys

import (
	"encoding"
	"fmt"
	"reflect"
	"strings"
)

const variantTag = "variant"

var (
	marshalerType   = reflect.TypeFor[encoding.TextMarshaler]()
	unmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// A part is one integer, string, bool or text marshaler within a key.
type part struct {
	name    string // such as "Owner.ID"; empty if the part is the whole key
	typ     reflect.Type
	kind    reflect.Kind
	offset  uintptr // from the start of the key
	text    bool    // encoded by MarshalText, whatever its kind
	variant bool
}

// String names the part in errors.
func (p *part) String() string {
	if p.name == "" {
		return "key type " + p.typ.String()
	}
	return fmt.Sprintf("key field %s of type %s", p.name, p.typ)
}

// flatten appends the parts that p consists of, in the order of declaration.
func flatten(parts []part, p part) ([]part, error) {
	p.kind = p.typ.Kind()
	if p.text = isText(p.typ); p.text {
		if name := taggedField(p.typ); name != "" {
			return nil, fmt.Errorf("%s is encoded whole by MarshalText, so the larder tag on its field %s would have no effect; remove the tag or the method", &p, name)
		}
		return append(parts, p), nil
	}
	if p.kind == reflect.Struct {
		return flattenFields(parts, p)
	}
	zero := reflect.Zero(p.typ)
	if p.kind == reflect.String || p.kind == reflect.Bool || zero.CanInt() || zero.CanUint() {
		return append(parts, p), nil
	}
	return nil, fmt.Errorf("%s is not supported: %s; use integers, strings, bools, types with MarshalText, or structs of those", &p, whyRefused(p.kind))
}

func flattenFields(parts []part, parent part) ([]part, error) {
	for f := range parent.typ.Fields() {
		if f.Name == "_" {
			continue
		}
		p := part{name: f.Name, typ: f.Type, offset: parent.offset + f.Offset}
		if parent.name != "" {
			p.name = parent.name + "." + f.Name
		}
		if hasTag(f) && f.Tag.Get("larder") != variantTag {
			return nil, fmt.Errorf("%s has the tag `%s`; the only larder tag is `larder:%q`", &p, f.Tag, variantTag)
		}
		p.variant = parent.variant || hasTag(f)
		var err error
		if parts, err = flatten(parts, p); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func whyRefused(kind reflect.Kind) string {
	switch kind {
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		return "floating-point numbers have no single text"
	case reflect.Pointer, reflect.UnsafePointer, reflect.Chan:
		return "an address means nothing to another process"
	case reflect.Interface:
		return "values of different types could have the same text"
	default:
		return "it has no text form"
	}
}

// hasTag also sees a tag that lacks its quotes, which Lookup would pass over.
func hasTag(f reflect.StructField) bool {
	_, ok := f.Tag.Lookup("larder")
	return ok || strings.Contains(" "+string(f.Tag), " larder:")
}

// taggedField returns the name of a field of t that has a larder tag, or "".
func taggedField(t reflect.Type) string {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if hasTag(f) {
				return f.Name
			}
		}
	}
	return ""
}

// isText reports whether t has a MarshalText that speaks for all of t.
//
// A method promoted from an embedded field knows only that field. Reflection
// cannot tell it from a method that the struct declares itself, so a struct
// that embeds a marshaler counts as one only if it holds nothing else.
func isText(t reflect.Type) bool {
	if !reflect.PointerTo(t).Implements(marshalerType) {
		return false
	}
	if t.Kind() != reflect.Struct {
		return true
	}
	fields, embeds := 0, false
	for f := range t.Fields() {
		if f.Name != "_" {
			fields++
		}
		if f.Anonymous && (f.Type.Implements(marshalerType) || reflect.PointerTo(f.Type).Implements(marshalerType)) {
			if hasTag(f) || !isText(f.Type) {
				return false
			}
			embeds = true
		}
	}
	return !embeds || fields == 1
}
