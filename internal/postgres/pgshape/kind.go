package pgshape

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A Kind is a family of types whose values Larder can compare.
type Kind uint8

// The kinds. Up to Bytes, values are equal only if their text output is. Every other
// type is Incomparable, such as padded char and citext.
const (
	Incomparable Kind = iota
	Integer
	Text // under a deterministic collation; enums too
	Boolean
	UUID
	Date
	Bytes
	Timestamp
	TimestampTZ
	Numeric
	Float // float8 only, since a float4 is compared as what it widens to
)

// Spelled reports whether equal values of the kind have equal text output.
func (k Kind) Spelled() bool { return k <= Bytes }

// Form returns how values of the kind are ordered, or AsText if they are not.
func (k Kind) Form() Form {
	switch k {
	case Integer:
		return Whole
	case Date:
		return Day
	case Timestamp:
		return WallClock
	case TimestampTZ:
		return Moment
	case Numeric, Float:
		return Approximate
	default:
		return AsText
	}
}

// KindOf returns the kind of the built-in type with the given OID.
func KindOf(typeOID uint32) Kind {
	switch typeOID {
	case 20, 21, 23: // int8, int2, int4
		return Integer
	case 25, 1043: // text, varchar
		return Text
	case 16:
		return Boolean
	case 2950:
		return UUID
	case 1082:
		return Date
	case 17:
		return Bytes
	case 1114:
		return Timestamp
	case 1184:
		return TimestampTZ
	case 1700:
		return Numeric
	case 701:
		return Float
	}
	return Incomparable
}

// Canonical returns the text output, under [Settings], of the value that
// PostgreSQL would read from input. It reports false unless it is sure. Of a kind that is
// not Spelled, it returns any input that its Form can read.
func (k Kind) Canonical(input string) ([]byte, bool) {
	switch k {
	case Integer:
		n, err := strconv.ParseInt(input, 10, 64)
		return strconv.AppendInt(nil, n, 10), err == nil
	case Text:
		return append([]byte{}, input...), utf8.ValidString(input)
	case Boolean:
		b, err := strconv.ParseBool(input)
		return []byte(strconv.FormatBool(b)[:1]), err == nil
	case UUID:
		id, err := uuid.Parse(input)
		return []byte(id.String()), err == nil
	case Date:
		_, err := time.Parse(time.DateOnly, input)
		return []byte(input), err == nil
	case Bytes:
		digits, isHex := strings.CutPrefix(input, `\x`)
		raw, err := hex.DecodeString(digits)
		return hex.AppendEncode([]byte(`\x`), raw), isHex && err == nil
	case Timestamp, TimestampTZ, Numeric, Float:
		_, ok := k.Form().Ordinal(input)
		return []byte(input), ok
	default:
		return nil, false
	}
}
