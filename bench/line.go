package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A line is one metric of an experiment, as the table shows it.
type line struct {
	title   string
	metric  string
	unit    unit
	combine func([]float64) float64 // over the rounds; nil means the median
	neutral bool                    // neither more nor less is better

	against    string // if set, targets apply to the ratio to this contender
	inverse    bool   // the ratio is the other's figure ÷ this one's
	must, goal target

	reference string  // what the reference contender is
	plot      string  // the title of its panel in the plot, if it has one
	work      float64 // in the growth table: how much more work one operation is
}

func worst(values []float64) float64  { return slices.Max(values) }
func latest(values []float64) float64 { return values[len(values)-1] }

func total(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}

// A target is a bound on a figure. The zero target is none.
type target struct {
	sign  string
	bound float64
}

func atMost(bound float64) target  { return target{"≤", bound} }
func atLeast(bound float64) target { return target{"≥", bound} }

// metBy judges a figure at the two decimals that the table shows.
func (t target) metBy(figure float64) bool {
	figure = math.Round(figure*100) / 100
	return t.sign == "≤" && figure <= t.bound || t.sign == "≥" && figure >= t.bound
}

func (r result) values(metric, who string) []float64 {
	var values []float64
	for _, s := range r.samples[who] {
		if v, ok := s[metric]; ok {
			values = append(values, v)
		}
	}
	return values
}

// figure returns a contender's figure over all rounds. ok is false if it has none.
func (r result) figure(ln line, who string) (figure float64, ok bool) {
	values := r.values(ln.metric, who)
	if len(values) == 0 {
		return 0, false
	}
	if ln.combine != nil {
		return ln.combine(values), true
	}
	return median(values), true
}

// ratios returns a contender's ratio to the line's baseline in each round.
func (r result) ratios(ln line, who string) []float64 {
	own, base := r.values(ln.metric, who), r.values(ln.metric, ln.against)
	if ln.inverse {
		own, base = base, own
	}
	var ratios []float64
	for i := range min(len(own), len(base)) {
		if base[i] != 0 {
			ratios = append(ratios, own[i]/base[i])
		}
	}
	return ratios
}

// score returns Larder's figure in the terms of the line's targets.
func (r result) score(ln line) (score float64, ok bool) {
	if ln.against == "" {
		return r.figure(ln, larderName)
	}
	if ratios := r.ratios(ln, larderName); len(ratios) > 0 {
		return median(ratios), true
	}
	return 0, false
}

// A unit says how to print a figure, and which way is better.
type unit int

const (
	count unit = iota
	nanoseconds
	byteSize
	perSecond
	factor
)

func (u unit) better(a, b float64) bool {
	if u == perSecond || u == factor {
		return a > b
	}
	return a < b
}

func (u unit) format(v float64) string {
	scaled := func(names ...string) string {
		for len(names) > 1 && math.Abs(v) >= 999.5 {
			v, names = v/1000, names[1:]
		}
		return threeDigits(v) + " " + names[0]
	}
	switch u {
	case nanoseconds:
		if v == 0 {
			return "0"
		}
		return scaled("ns", "µs", "ms", "s")
	case byteSize:
		return scaled("B", "kB", "MB", "GB")
	case perSecond:
		return grouped(int(math.Round(v))) + "/s"
	case factor:
		return threeDigits(v) + "×"
	}
	if v == math.Trunc(v) || v >= 100 {
		return grouped(int(math.Round(v)))
	}
	return fmt.Sprintf("%.1f", v)
}

func threeDigits(v float64) string {
	switch size := math.Abs(v); {
	case size >= 99.95:
		return grouped(int(math.Round(v)))
	case size >= 9.995:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

// grouped writes n with commas between the thousands.
func grouped(n int) string {
	if n > -1000 && n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), max(n, -n)%1000)
}
