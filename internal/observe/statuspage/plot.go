package statuspage

import (
	"fmt"
	"math"
	"strings"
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
