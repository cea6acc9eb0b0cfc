package pgshape

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A Kind is a family of types in which values are equal only if their text
// output is.
type Kind uint8

// The kinds. Every other type is Incomparable: numeric, floats, times, padded
// char and citext can all spell one value in several ways.
const (
	Incomparable Kind = iota
	Integer
	Text // under a deterministic collation; enums too
	Boolean
	UUID
	Date
	Bytes
)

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
	}
	return Incomparable
}

// Canonical returns the text output, under [Settings], of the value that
// PostgreSQL would read from input. It reports false unless it is sure.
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
	default:
		return nil, false
	}
}
