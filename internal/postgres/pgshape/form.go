package pgshape

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// A Form says how to read a column's text, where that is not just compared as it is.
type Form uint8

// The Forms. Processes exchange their numbers, so a new one goes last.
const (
	AsText Form = iota
	Folded      // text that a query compares in lower case
	Whole       // an integer
	Day
	Moment      // a timestamp with time zone
	WallClock   // one without
	Approximate // a numeric or a float8, rounded to the nearest float8
	Searched    // text that a query matches with a pattern
)

// Reduce returns bytes that are the same for equal values, and seldom for others. It
// reports false unless it is sure. nil is NULL.
func (f Form) Reduce(text []byte) ([]byte, bool) {
	switch {
	case text == nil || f == AsText || f == Whole || f == Day:
		return text, true
	case f == Folded:
		return fold(string(text)), true
	}
	n, ok := f.number(string(text))
	return binary.BigEndian.AppendUint64(nil, uint64(n)), ok
}

// fold gives the same for a text and for its lower case in any locale. It keeps ASCII,
// and the few other letters whose lower case can have an ASCII one.
func fold(text string) []byte {
	folded := make([]byte, 0, len(text))
	for _, r := range text {
		switch {
		case strings.ContainsRune("İıÌÍĨìíĩ", r):
			folded = append(folded, 'i')
		case r == '\u212a': // the Kelvin sign
			folded = append(folded, 'k')
		case 'A' <= r && r <= 'Z':
			folded = append(folded, byte(r-'A'+'a'))
		case r < 0x80:
			folded = append(folded, byte(r))
		}
	}
	return folded
}

// Ordered reports whether the Form has an order, as numbers and times do.
func (f Form) Ordered() bool { return Whole <= f && f <= Approximate }

// Exact reports whether only equal values have the same Ordinal.
func (f Form) Exact() bool { return f == Whole || f == Day }

// Ordinal returns a number that is never less for a greater value. Times are rounded to
// about a millisecond and numbers to seven digits, since each further digit is one more
// Ref for every change.
func (f Form) Ordinal(text string) (int64, bool) {
	n, ok := f.number(text)
	switch f {
	case Moment, WallClock:
		return n >> 10, ok
	case Approximate:
		return n >> 28, ok
	default:
		return n, ok
	}
}

// origin is the time whose number is 0. Small numbers have the fewest Refs.
var origin = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

const secondsPerDay = 24 * 60 * 60

func (f Form) number(text string) (int64, bool) {
	switch {
	case f == Whole:
		n, err := strconv.ParseInt(text, 10, 64)
		return n, err == nil
	case f == Approximate:
		x, err := strconv.ParseFloat(text, 64)
		return floatNumber(x), err == nil || errors.Is(err, strconv.ErrRange)
	case text == "infinity":
		return math.MaxInt64, true
	case text == "-infinity":
		return math.MinInt64, true
	case f == Day:
		day, err := time.Parse(time.DateOnly, text)
		return (day.Unix() - origin.Unix()) / secondsPerDay, err == nil
	}
	t, ok := parseTime(text, f == Moment)
	return t.UnixMicro() - origin.UnixMicro(), ok
}

// floatNumber orders floats as PostgreSQL does: the two zeros are equal, and NaN is last.
func floatNumber(x float64) int64 {
	switch {
	case math.IsNaN(x):
		return math.MaxInt64
	case x < 0:
		return -int64(math.Float64bits(-x))
	}
	return int64(math.Float64bits(math.Abs(x)))
}

// parseTime reads ISO 8601. If zoned, it needs an offset, since the session's time zone is
// not known. Otherwise it ignores one, as PostgreSQL does.
func parseTime(text string, zoned bool) (t time.Time, ok bool) {
	const dateSize = len(time.DateOnly)
	if len(text) <= dateSize {
		t, err := time.Parse(time.DateOnly, text)
		return t, err == nil && !zoned
	}
	date, clock, zone := text[:dateSize], text[dateSize+1:], ""
	if i := strings.IndexAny(clock, "Z+-"); i >= 0 {
		clock, zone = clock[:i], clock[i:]
	}
	t, err := time.Parse(time.DateTime, date+" "+clock)
	if err != nil || text[dateSize] != ' ' && text[dateSize] != 'T' || len(clock) > len("15:04:05.000000") {
		return t, false // more digits would be rounded
	}
	if zone == "" {
		return t, !zoned
	}
	layout := "Z07:00:00"
	z, err := time.Parse(layout[:min(max(len(zone), len("Z07")), len(layout))], zone)
	if _, offset := z.Zone(); zoned {
		t = t.Add(-time.Duration(offset) * time.Second)
	}
	return t, err == nil
}
