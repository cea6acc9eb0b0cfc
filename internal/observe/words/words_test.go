package words

import (
	"math"
	"testing"
)

func TestFiguresAreShortAndNeverRoundedUpToPerfect(t *testing.T) {
	for _, c := range [][2]string{
		{Percent(0.99999), "99.9%"}, {Percent(0.57), "57%"}, {Percent(math.NaN()), NoValue},
		{Number(0.2), "0.2"}, {Number(1234), "1234"}, {Number(12345), "12.3k"}, {Number(999_999), "1M"},
		{Counted(1, "query", "queries"), "1 query"}, {Counted(0, "query", "queries"), "0 queries"},
		{Seconds(0), "0"}, {Seconds(0.0123456), "12.3 ms"}, {Seconds(-0.002), "-2 ms"}, {Seconds(math.NaN()), NoValue},
		{Seconds(59.9), "59.9 s"}, {Seconds(59.99), "1 min"}, {Seconds(110), "1 min 50 s"}, {Seconds(3599.9), "1 h"},
		{Seconds(5400), "1 h 30 min"}, {Seconds(86399), "1 d"}, {Seconds(200_000), "2 d 8 h"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
