package keys

import (
	"database/sql/driver"
	"encoding"
	"fmt"
	"reflect"
	"strings"
	"time"
)

const variantTag = "variant"

var (
	marshalerType   = reflect.TypeFor[encoding.TextMarshaler]()
	unmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
	valuerType      = reflect.TypeFor[driver.Valuer]()
	timeType        = reflect.TypeFor[time.Time]()
)

// A part is one integer, string, bool, byte array or text marshaler within a key.
type part struct {
	name    string // such as "Owner.ID"; empty if the part is the whole key
	typ     reflect.Type
	kind    reflect.Kind
	offset  uintptr // from the start of the key
	text    bool    // encoded by MarshalText, whatever its kind
	variant bool

	// A nullable part is NULL unless the bool at the offset valid is set.
	nullable bool
	valid    uintptr

	// isValid marks that bool, where it is a part of its own in the id.
	isValid bool

	// emptyIfNull says that NULL is written as no text.
	emptyIfNull bool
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
		if valid, ok := validOffset(p.typ); ok {
			p.nullable, p.valid = true, p.offset+valid
		}
		return append(parts, p), nil
	}
	if p.kind == reflect.Struct {
		fields, err := flattenFields(nil, p)
		return append(parts, markNullable(p, fields)...), err
	}
	zero := reflect.Zero(p.typ)
	isBytes := p.kind == reflect.Array && p.typ.Elem().Kind() == reflect.Uint8 && p.typ.Len() > 0
	if p.kind == reflect.String || p.kind == reflect.Bool || zero.CanInt() || zero.CanUint() || isBytes {
		return append(parts, p), nil
	}
	return nil, fmt.Errorf("%s is not supported: %s; use integers, strings, bools, byte arrays, types with MarshalText, or structs of those", &p, whyRefused(p.kind))
}

// validOffset finds the flag of a struct such as sql.NullString: one of a value
// and a bool named Valid, or one that only wraps such a struct.
func validOffset(t reflect.Type) (offset uintptr, ok bool) {
	if t.Kind() != reflect.Struct {
		return 0, false
	}
	switch t.NumField() {
	case 1:
		return validOffset(t.Field(0).Type)
	case 2:
		for f := range t.Fields() {
			if f.Name == "Valid" && f.Type.Kind() == reflect.Bool {
				return f.Offset, true
			}
		}
	}
	return 0, false
}

// markNullable returns the parts of a struct, with their roles if it is nullable.
//
// The flag stays in the id, which keeps NULL apart from an empty string. A byte
// array's text is never empty, so there the flag is left out if the type is known to mean NULL by it.
func markNullable(parent part, parts []part) []part {
	offset, ok := validOffset(parent.typ)
	if !ok || len(parts) != 2 || parts[0].variant != parts[1].variant {
		return parts
	}
	value, flag := &parts[0], &parts[1]
	if value.offset == parent.offset+offset {
		value, flag = flag, value
	}
	value.nullable, value.valid, flag.isValid = true, flag.offset, true
	if value.kind == reflect.Array && !value.text && reflect.PointerTo(parent.typ).Implements(valuerType) {
		value.emptyIfNull = true
		return []part{*value}
	}
	return parts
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
