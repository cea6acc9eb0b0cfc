package pgshape

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func meets(buckets [][]byte, ordinal int64) bool {
	for own := range bucketsOf(ordinal) {
		if slices.ContainsFunc(buckets, func(b []byte) bool { return bytes.Equal(b, own) }) {
			return true
		}
	}
	return false
}

func TestBucketsCoverTheirIntervalAndWithRoomNothingElse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() int64 {
		edge := []int64{0, 1 << random.IntN(63), -1 << random.IntN(64), int64(random.Uint64()) >> random.IntN(64), math.MaxInt64}[random.IntN(5)]
		return edge + int64(random.IntN(3)) - 1 // it may wrap
	}
	for range 2000 {
		i, limit := Interval{Low: number(), High: number()}, []int{0, 1, 20, 100, 1000}[random.IntN(5)]
		buckets := i.Buckets(limit)
		if len(buckets) > max(limit, 1) {
			t.Fatalf("%+v has %d buckets, over %d", i, len(buckets), limit)
		}
		for _, n := range []int64{i.Low, i.High, i.Low - 1, i.High + 1, i.Low/2 + i.High/2, number()} {
			inside, exact := i.Low <= n && n <= i.High, limit == 1000 && -1<<24 <= n && n < 1<<56
			if met := meets(buckets, n); inside && !met || !inside && met && exact {
				t.Fatalf("%+v in %d buckets: %d is met: %v", i, limit, n, met)
			}
		}
	}
}

func TestOrdinalsFollowPostgreSQLsOrder(t *testing.T) {
	for form, ascending := range map[Form][]string{
		Whole:       {"-9223372036854775808", "-1", "0", "9223372036854775807"},
		Day:         {"-infinity", "0001-01-01", "2019-12-31", "2020-01-01", "infinity"},
		Moment:      {"-infinity", "1969-12-31 23:59:59.5+00", "2020-01-01 05:29:59+05:30", "2020-01-01T00:00:00Z", "2019-12-31 23:00:01-01", "infinity"},
		WallClock:   {"2020-01-01", "2020-01-01 00:00:01+09", "2020-01-01 00:00:02"},
		Approximate: {"-Infinity", "-1e300", "-0.5", "-0", "1e-300", "1.00", "1.001", "Infinity", "NaN"},
	} {
		var last int64
		for i, text := range ascending {
			n, ok := form.Ordinal(text)
			if !ok || i > 0 && n <= last {
				t.Errorf("%s is %d (%v), after %d", text, n, ok, last)
			}
			last = n
		}
	}
	for _, unsure := range []string{"now", "2020-01-01 00:00:00", "2020-01-01 00:00:00+00 BC", "2020-01-01 00:00:00.0000005+00", "01/02/2020 00:00:00 UTC"} {
		if _, ok := Moment.Ordinal(unsure); ok {
			t.Errorf("%s was read", unsure)
		}
	}
}
