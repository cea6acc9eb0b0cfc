// Package keys turns typed cache keys into text and back.
//
// A key is an integer, a string, a bool, a byte array, a text marshaler, or a
// struct of those, which flattens into a list of parts. Parts tagged
// `larder:"variant"` make up the variant and the others the id. A lone part
// stands as it is; several are joined by ':', with '%' written as %25 and ':' as
// %3A. An array of 16 bytes is written as a UUID, and any other in hex.
//
// Errors name fields and types, never the key, which may be personal data.
package keys

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

const uuidSize = 16

// A Layout encodes the keys of one type, which it is given by their addresses. It is
// safe for concurrent use.
type Layout struct {
	typ         reflect.Type
	id, variant []part
	alias       []part    // the id's parts as a trigger writes them
	strings     []uintptr // the offsets of all strings within a key
	hasText     bool
	shape       string
	decodeErr   error
}

// LayoutOf returns the Layout of t, or an error that names the field that has no
// unambiguous text.
func LayoutOf(t reflect.Type) (*Layout, error) {
	parts, err := flatten(nil, part{typ: t})
	if err != nil {
		return nil, err
	}
	e := &Layout{typ: t, strings: appendStringOffsets(nil, t, 0)}
	shapes := make([]string, len(parts))
	for i, p := range parts {
		kind := p.kind.String()
		if p.text {
			name, _, _ := strings.Cut(p.typ.Name(), "[") // type arguments spell out import paths
			kind = "text(" + name + ")"
			e.hasText = true
			if e.decodeErr == nil && !reflect.PointerTo(p.typ).Implements(unmarshalerType) {
				e.decodeErr = fmt.Errorf("%s has MarshalText but no UnmarshalText", &p)
			}
		}
		if p.kind == reflect.Array && !p.text {
			kind = fmt.Sprintf("[%d]byte", p.typ.Len())
		}
		if p.variant {
			kind += " " + variantTag
			e.variant = append(e.variant, p)
		} else {
			e.id = append(e.id, p)
		}
		if p.nullable && !p.variant {
			kind += " nullable" // entries that were stored without the alias must not be read
		}
		if !p.variant && !p.isValid {
			p.emptyIfNull = p.nullable
			e.alias = append(e.alias, p)
		}
		shapes[i] = strings.TrimSpace(p.name + " " + kind)
	}
	e.shape = strings.Join(shapes, "; ")
	return e, nil
}

// HasVariants reports whether any part belongs to the variant.
func (e *Layout) HasVariants() bool { return len(e.variant) > 0 }

// Shape describes the parts: their names, kinds, order and variant flags.
func (e *Layout) Shape() string { return e.shape }

// Type returns the type of the keys.
func (e *Layout) Type() reflect.Type { return e.typ }

// Encode returns the text of the key at an address. It fails only if a MarshalText does.
func (e *Layout) Encode(key unsafe.Pointer) (id, variant string, err error) {
	return e.encode(key, key)
}

// encode is Encode for a key that both stack and heap point to. Only MarshalText is
// given heap, so a caller that has none need not allocate.
func (e *Layout) encode(stack, heap unsafe.Pointer) (id, variant string, err error) {
	if id, err = join(e.id, stack, heap); err != nil {
		return "", "", err
	}
	if variant, err = join(e.variant, stack, heap); err != nil {
		return "", "", err
	}
	return id, variant, nil
}

// CopyStrings replaces each string in the key at an address by a copy. A caller's
// string may point into a buffer that its server reuses once the request is over.
func (e *Layout) CopyStrings(key unsafe.Pointer) {
	for _, offset := range e.strings {
		s := (*string)(unsafe.Add(key, offset))
		*s = strings.Clone(*s)
	}
}

func appendStringOffsets(offsets []uintptr, t reflect.Type, at uintptr) []uintptr {
	switch t.Kind() {
	case reflect.String:
		offsets = append(offsets, at)
	case reflect.Struct:
		for f := range t.Fields() {
			offsets = appendStringOffsets(offsets, f.Type, at+f.Offset)
		}
	case reflect.Array:
		for i := range uintptr(t.Len()) {
			offsets = appendStringOffsets(offsets, t.Elem(), at+i*t.Elem().Size())
		}
	}
	return offsets
}

// join encodes parts of the key that both stack and heap point to.
func join(parts []part, stack, heap unsafe.Pointer) (string, error) {
	if len(parts) == 0 {
		return "", nil
	}
	escape := len(parts) > 1
	if p := &parts[0]; !escape && !p.text && !p.emptyIfNull && p.kind == reflect.String {
		return *(*string)(unsafe.Add(stack, p.offset)), nil
	}
	buf := make([]byte, 0, 256)
	for i := range parts {
		if i > 0 {
			buf = append(buf, ':')
		}
		switch p := &parts[i]; {
		case p.emptyIfNull && p.isNull(stack):
		case p.text:
			text, err := p.pointer(heap).Interface().(encoding.TextMarshaler).MarshalText()
			if err != nil {
				return "", fmt.Errorf("%s: MarshalText: %w", p, err)
			}
			buf = appendText(buf, text, escape)
		case p.kind == reflect.String:
			buf = appendText(buf, *(*string)(unsafe.Add(stack, p.offset)), escape)
		case p.kind == reflect.Array:
			buf = appendBytes(buf, p.bytes(stack))
		default:
			buf = appendScalar(buf, p.kind, unsafe.Add(stack, p.offset))
		}
	}
	return string(buf), nil
}

// pointer returns the address of the part within key. Unlike Value.Field, it
// gives full access to unexported fields.
func (p *part) pointer(key unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.typ, unsafe.Add(key, p.offset))
}

func (p *part) isNull(key unsafe.Pointer) bool {
	return p.nullable && !*(*bool)(unsafe.Add(key, p.valid))
}

// bytes returns the byte array that the part is, within key.
func (p *part) bytes(key unsafe.Pointer) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(key, p.offset)), p.typ.Len())
}

func appendBytes(buf, b []byte) []byte {
	if len(b) == uuidSize {
		for _, n := range [...]int{4, 2, 2, 2} {
			buf, b = append(hex.AppendEncode(buf, b[:n]), '-'), b[n:]
		}
	}
	return hex.AppendEncode(buf, b)
}

func appendText[T string | []byte](buf []byte, text T, escape bool) []byte {
	if !escape {
		return append(buf, text...)
	}
	for i := range len(text) {
		switch c := text[i]; c {
		case '%':
			buf = append(buf, "%25"...)
		case ':':
			buf = append(buf, "%3A"...)
		default:
			buf = append(buf, c)
		}
	}
	return buf
}

// appendScalar appends the bool or integer that at points to.
func appendScalar(buf []byte, kind reflect.Kind, at unsafe.Pointer) []byte {
	switch kind {
	case reflect.Bool:
		return strconv.AppendBool(buf, *(*bool)(at))
	case reflect.Int:
		return strconv.AppendInt(buf, int64(*(*int)(at)), 10)
	case reflect.Int8:
		return strconv.AppendInt(buf, int64(*(*int8)(at)), 10)
	case reflect.Int16:
		return strconv.AppendInt(buf, int64(*(*int16)(at)), 10)
	case reflect.Int32:
		return strconv.AppendInt(buf, int64(*(*int32)(at)), 10)
	case reflect.Int64:
		return strconv.AppendInt(buf, *(*int64)(at), 10)
	case reflect.Uint8:
		return strconv.AppendUint(buf, uint64(*(*uint8)(at)), 10)
	case reflect.Uint16:
		return strconv.AppendUint(buf, uint64(*(*uint16)(at)), 10)
	case reflect.Uint32:
		return strconv.AppendUint(buf, uint64(*(*uint32)(at)), 10)
	case reflect.Uint64:
		return strconv.AppendUint(buf, *(*uint64)(at), 10)
	default: // uint and uintptr, which have the same size
		return strconv.AppendUint(buf, uint64(*(*uint)(at)), 10)
	}
}
