package keys

import (
	"fmt"
	"reflect"
	"slices"
)

// Join returns the text of several values as a trigger writes that of its columns.
// Each is of a type that a key may have, a pointer to one, or nil for NULL.
func Join(values []any) (string, error) {
	var texts []string
	for i, value := range values {
		v := reflect.Indirect(reflect.ValueOf(value))
		if !v.IsValid() {
			texts = append(texts, "")
			continue
		}
		parts, err := flatten(nil, part{typ: v.Type()})
		if err != nil {
			return "", fmt.Errorf("value %d: %w", i+1, err)
		}
		own := reflect.New(v.Type())
		own.Elem().Set(v)
		for _, p := range slices.DeleteFunc(parts, func(p part) bool { return p.isValid }) {
			p.emptyIfNull = p.nullable
			text, err := join([]part{p}, own.UnsafePointer(), own.UnsafePointer())
			if err != nil {
				return "", fmt.Errorf("value %d: %w", i+1, err)
			}
			texts = append(texts, text)
		}
	}
	var buf []byte
	for i, text := range texts {
		if i > 0 {
			buf = append(buf, ':')
		}
		buf = appendText(buf, text, len(texts) > 1)
	}
	return string(buf), nil
}

// Parts returns how many parts an id has.
func (e *Layout) Parts() int { return len(e.alias) }
