package load

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"time"

	goccy "github.com/goccy/go-json"
)

// JSONDecoder returns the default codec's decoder for values of type t. It gives
// the results of encoding/json, whose own decoder would be half of a Redis hit.
func JSONDecoder(t reflect.Type) func(data []byte, v any) error {
	if decodersDiffer(t, map[reflect.Type]bool{}) {
		return json.Unmarshal
	}
	return goccy.Unmarshal
}

// decodersDiffer reports whether t holds something that goccy reads in its own way:
//
//   - It refuses the largest float32.
//   - It gives the option "string" another meaning on a type with a text form.
//   - It hands a type's own Unmarshal method a buffer that it then reuses. A type that
//     keeps that would come to hold another key's value.
func decodersDiffer(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	if decodesItself(t) && canKeepBytes(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Map:
		return decodersDiffer(t.Key(), seen) || decodersDiffer(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return decodersDiffer(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if (f.IsExported() || f.Anonymous) && (strings.Contains(f.Tag.Get("json"), ",string") || decodersDiffer(f.Type, seen)) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Float32
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// canKeepBytes reports whether a value of type t has a place for a reference to them.
// A time and a RawMessage have, but are known to copy what they are given.
func canKeepBytes(t reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[json.RawMessage]() {
		return false
	}
	return holdsReferences(t)
}

// holdsReferences reports whether a copy of a value of type t can share memory with it.
func holdsReferences(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return holdsReferences(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if holdsReferences(f.Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128 // the kinds up to that are booleans and numbers
}
