// Package words writes figures for people, alike on the status page and in reports.
package words

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// NoValue stands where there was nothing to measure.
const NoValue = "–"

// Percent writes a ratio. It rounds down, which keeps 100% for no misses at all.
func Percent(ratio float64) string {
	if math.IsNaN(ratio) {
		return NoValue
	}
	return strconv.FormatFloat(math.Floor(ratio*1000+1e-9)/10, 'f', -1, 64) + "%"
}

// Number writes n in full below 10,000, and to three digits above, as in "12.3k".
func Number(n float64) string {
	if n >= 1000 && n < 10_000 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	return scaled(n, unit{1, ""}, unit{1e3, "k"}, unit{1e6, "M"}, unit{1e9, "G"})
}

// Count is Number for a whole number.
func Count(n int64) string { return Number(float64(n)) }

// Counted writes a count with its noun, as in "1 query" and "2 queries".
func Counted(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Count(n) + " " + many
}

// Duration is Seconds for a time.Duration.
func Duration(d time.Duration) string { return Seconds(d.Seconds()) }

// Seconds writes a time to three digits below a minute, as in "12.3 ms", and above that
// in two whole units, as in "1 min 50 s".
func Seconds(s float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch {
	case s < 0:
		return "-" + Seconds(-s)
	case math.IsNaN(s) || math.IsInf(s, 0) || s < minute-0.05:
		return scaled(s, unit{1e-6, " µs"}, unit{1e-3, " ms"}, unit{1, " s"})
	case s < hour-0.5:
		return inTwoUnits(s, unit{minute, " min"}, unit{1, " s"})
	case s < day-minute/2:
		return inTwoUnits(s, unit{hour, " h"}, unit{minute, " min"})
	}
	return inTwoUnits(s, unit{day, " d"}, unit{hour, " h"})
}

type unit struct {
	size   float64
	suffix string
}

func inTwoUnits(n float64, large, small unit) string {
	all, perLarge := int64(math.Round(n/small.size)), int64(large.size/small.size)
	if all%perLarge == 0 {
		return fmt.Sprintf("%d%s", all/perLarge, large.suffix)
	}
	return fmt.Sprintf("%d%s %d%s", all/perLarge, large.suffix, all%perLarge, small.suffix)
}

// scaled returns n to three digits, in the largest of the rising units that fits.
func scaled(n float64, units ...unit) string {
	switch {
	case math.IsNaN(n) || math.IsInf(n, 0):
		return NoValue
	case n == 0:
		return "0"
	}
	best := units[0]
	for _, u := range units {
		if n >= u.size*0.9995 {
			best = u
		}
	}
	digits, _ := strconv.ParseFloat(strconv.FormatFloat(n/best.size, 'e', 2, 64), 64)
	return strconv.FormatFloat(digits, 'f', -1, 64) + best.suffix
}
