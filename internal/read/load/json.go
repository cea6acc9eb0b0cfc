package load

import (
	"encoding/json"
	"reflect"
	"strings"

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
// it refuses the largest float32, and gives the option "string" another meaning
// on a type with a text form.
func decodersDiffer(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return decodersDiffer(t.Elem(), seen)
	case reflect.Struct:
		for i := range t.NumField() {
			f := t.Field(i)
			if (f.IsExported() || f.Anonymous) && (strings.Contains(f.Tag.Get("json"), ",string") || decodersDiffer(f.Type, seen)) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Float32
}
