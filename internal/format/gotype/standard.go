package gotype

import (
	"encoding"
	"encoding/binary"
	"encoding/json"
	"reflect"
	"time"
)

var (
	timeType       = reflect.TypeFor[time.Time]()
	rawMessageType = reflect.TypeFor[json.RawMessage]()
)

// isTime also holds for `type Day time.Time`.
func isTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

func timeOf(v reflect.Value) time.Time { return *(*time.Time)(addressable(v).Addr().UnsafePointer()) }

// sameZone reports whether two equal instants print alike and go on to the same local
// times. A look half a year ahead tells a place with summer time from a fixed offset.
// A zone without a name has none to lose.
func sameZone(x, y time.Time) bool {
	if x.Location() == y.Location() {
		return true
	}
	for _, ahead := range [...]time.Duration{0, 182 * 24 * time.Hour} {
		nameX, offsetX := x.Add(ahead).Zone()
		nameY, offsetY := y.Add(ahead).Zone()
		if offsetX != offsetY || nameX != nameY && nameX != "" {
			return false
		}
	}
	return true
}

// standardText returns what a value of the standard library stands for, free of
// its caches and spare representations. It reports false for other values, and
// for those that do not marshal.
func standardText(v reflect.Value) (text []byte, ok bool) {
	t := v.Type()
	if isTime(t) {
		when := timeOf(v)
		_, offset := when.Zone()
		text = binary.AppendVarint(make([]byte, 0, 24), when.Unix())
		text = binary.AppendVarint(text, int64(when.Nanosecond()))
		return binary.AppendVarint(text, int64(offset)), true
	}
	if t.PkgPath() == "" || !isStandard(t.PkgPath()) {
		return nil, false
	}
	return marshal(addressable(v).Addr().Interface())
}

func marshal(pointer any) (text []byte, ok bool) {
	// Some marshalers panic on a zero value; ok then stays false.
	defer func() { _ = recover() }()
	var err error
	switch m := pointer.(type) {
	case *time.Location:
		text = []byte(m.String())
	case encoding.TextMarshaler:
		text, err = m.MarshalText()
	case json.Marshaler:
		text, err = json.Marshal(m) // compacts a RawMessage, as storing it does
	case encoding.BinaryMarshaler:
		text, err = m.MarshalBinary()
	default:
		return nil, false
	}
	return text, err == nil
}
