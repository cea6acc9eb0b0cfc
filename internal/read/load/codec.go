package load

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
)

// A Codec applies a cache's codec to values of one Type. Values stay as they are if
// Unmarshal is nil, and are not even measured if Marshal is.
type Codec struct {
	Type      reflect.Type
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, v any) error
}

// catch turns a panic of the user's code into an error that names it.
func catch(what string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s panicked: %v", what, p)
	}
}

// decode survives a codec that panics on bytes from Redis, since the flight that
// called it has to finish.
func (c *Codec) decode(payload []byte) (_ entry.Value, err error) {
	defer catch("the codec", &err)
	into := reflect.New(c.Type)
	return entry.Value{Ptr: into.UnsafePointer()}, c.Unmarshal(payload, into.Interface())
}

// encode returns the bytes for value, and what they decode to: a copy that shares no
// memory with it. If the copy would differ in any way, it returns an error, together
// with the bytes, which still tell the value's size.
func (c *Codec) encode(value entry.Value) (payload []byte, decoded entry.Value, err error) {
	if c.Marshal == nil {
		return nil, decoded, nil
	}
	defer catch("the codec", &err)
	payload, err = c.Marshal(reflect.NewAt(c.Type, value.Ptr).Interface())
	if err != nil || c.Unmarshal == nil {
		return payload, decoded, err
	}
	if len(payload) > envelope.MaxSize {
		return nil, decoded, fmt.Errorf("a value of %d bytes is %w of %d", len(payload), ref.ErrLimit, envelope.MaxSize)
	}
	candidate, err := c.decode(payload)
	if err != nil {
		return payload, decoded, err
	}
	if field, differs := c.Difference(value, candidate); differs {
		return payload, decoded, fmt.Errorf("the codec does not bring back %s as it was", cmp.Or(field, "the value"))
	}
	return payload, candidate, nil
}

// Difference returns the first field in which two values differ.
func (c *Codec) Difference(a, b entry.Value) (field string, differs bool) {
	return gotype.Difference(c.Type, a.Ptr, b.Ptr)
}
