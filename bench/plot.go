package main

import (
	"fmt"
	"html"
	"strings"
)

// The plot is a grid of panels, each a bar chart on a linear scale of its own.
const (
	plotColumns = 2
	plotMargin  = 20
	panelWidth  = 440
	titleHeight = 28
	barHeight   = 20
	panelGap    = 20
	nameWidth   = 110
	longestBar  = 225
)

type bar struct {
	name, colour string
	figure       float64
}

func (r result) bars(ln line) []bar {
	var bars []bar
	for _, who := range everyone {
		figure, ok := r.figure(ln, who)
		switch {
		case !ok:
		case who == larderName:
			bars = append(bars, bar{label(who), "#c2571a", figure})
		case who == reference:
			bars = append(bars, bar{ln.reference, "#cfd4da", figure})
		default:
			bars = append(bars, bar{label(who), "#7f8fa3", figure})
		}
	}
	return bars
}

func (r report) plot() string {
	var body strings.Builder
	top, column, tallest := plotMargin, 0, 0
	for _, res := range r.results {
		for _, ln := range res.lines {
			bars := res.bars(ln)
			if ln.plot == "" || len(bars) == 0 {
				continue
			}
			if column == plotColumns {
				top, column, tallest = top+tallest+panelGap, 0, 0
			}
			drawPanel(&body, plotMargin+column*panelWidth, top, ln, bars)
			column, tallest = column+1, max(tallest, titleHeight+len(bars)*barHeight)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Larder beside other Go caches</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, 2*plotMargin+plotColumns*panelWidth, top+tallest+plotMargin, &body)
}

func drawPanel(out *strings.Builder, x, y int, ln line, bars []bar) {
	direction := "less"
	if ln.unit.better(1, 0) {
		direction = "more"
	}
	fmt.Fprintf(out, `<g transform="translate(%d %d)">`+"\n", x, y)
	fmt.Fprintf(out, `<text y="14"><tspan font-weight="bold">%s</tspan><tspan dx="8" fill="#656d76">%s is better</tspan></text>`+"\n",
		html.EscapeString(ln.plot), direction)
	largest := 1.0
	for _, b := range bars {
		largest = max(largest, b.figure)
	}
	for i, b := range bars {
		top, width := titleHeight+i*barHeight, max(b.figure/largest*longestBar, 1)
		fmt.Fprintf(out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, nameWidth-8, top+11, html.EscapeString(b.name))
		fmt.Fprintf(out, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, nameWidth, top, width, b.colour)
		fmt.Fprintf(out, `<text x="%.1f" y="%d">%s</text>`+"\n", nameWidth+width+6, top+11, ln.unit.format(b.figure))
	}
	out.WriteString("</g>\n")
}
