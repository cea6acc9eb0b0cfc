package statuspage

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A plot is a line in a box of 100 by 100, with zero at the bottom.
type plot struct {
	Title       string
	Latest, Top string
	Path        string // for an SVG path; "" if there is nothing to draw
}

// newPlot draws a value of each point, leaving a gap for NaN. The box reaches up
// to top, or to the greatest value.
func newPlot(title string, points []point, value func(point) float64, top float64, format func(float64) string) plot {
	values, latest := make([]float64, len(points)), math.NaN()
	for i, p := range points {
		if values[i] = value(p); math.IsInf(values[i], 0) {
			values[i] = math.NaN()
		}
		if latest = values[i]; latest > top {
			top = latest
		}
	}
	var path strings.Builder
	for i, v := range values {
		if math.IsNaN(v) {
			continue
		}
		x, y := 100*float64(i+1)/float64(len(values)), 100.0
		if v > 0 {
			y -= 100 * v / top
		}
		if i == 0 || math.IsNaN(values[i-1]) { // so that a lone point shows, as a level across its interval
			fmt.Fprintf(&path, "M%.1f %.1f", 100*float64(i)/float64(len(values)), y)
		}
		fmt.Fprintf(&path, "L%.1f %.1f", x, y)
	}
	return plot{Title: title, Latest: format(latest), Top: format(top), Path: path.String()}
}

const noValue = "–"

func formatPercent(ratio float64) string {
	if math.IsNaN(ratio) {
		return noValue
	}
	// Rounding down keeps 100% for no misses at all.
	return strconv.FormatFloat(math.Floor(ratio*1000+1e-9)/10, 'f', -1, 64) + "%"
}

type unit struct {
	size   float64
	suffix string
}

func formatNumber(n float64) string {
	if n >= 1000 && n < 10_000 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	return scaled(n, unit{1, ""}, unit{1e3, "k"}, unit{1e6, "M"}, unit{1e9, "G"})
}

func formatCount(n int64) string { return formatNumber(float64(n)) }

func formatDuration(d time.Duration) string { return formatSeconds(d.Seconds()) }

func formatSeconds(s float64) string {
	return scaled(s, unit{1e-6, " µs"}, unit{1e-3, " ms"}, unit{1, " s"}, unit{60, " min"}, unit{3600, " h"}, unit{86400, " d"})
}

// scaled returns n to three digits, in the largest of the rising units that fits.
func scaled(n float64, units ...unit) string {
	switch {
	case math.IsNaN(n) || math.IsInf(n, 0):
		return noValue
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
