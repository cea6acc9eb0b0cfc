package pgplan

import (
	"math"
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A bound says that a column is less or greater than an operand.
type bound struct {
	column        *column
	operand       operand
	upper, strict bool

	// ofRow says that it is the first column of a row. A comparison of records looks the same
	// in a plan, and there NULL is a value, after all others.
	ofRow bool
}

var inequalities = []string{"<", "<=", ">", ">="}

// readBound reads `column < operand` and its kin. Of a comparison of rows, as in a
// keyset page, it reads the first column: (a, b) < (x, y) holds only if a <= x.
func (a *analysis) readBound(s *scan, e pgtext.Tokens) (bound, bool) {
	for _, operator := range inequalities {
		sides := split(e, operator)
		if len(sides) != 2 || a.mayCompareWithUnion(s.node) {
			continue
		}
		strict, ofRow := len(operator) == 1, false
		if left, right := firstOfRow(sides[0]), firstOfRow(sides[1]); left != nil && right != nil {
			sides, strict, ofRow = []pgtext.Tokens{left, right}, false, true
		}
		for i, side := range sides {
			c := a.comparable(s, side)
			if !c.kind().Form().Ordered() {
				continue
			}
			if o, ok := a.operand(c, sides[1-i]); ok {
				return bound{column: c, operand: o, upper: (operator[0] == '<') == (i == 0), strict: strict, ofRow: ofRow}, true
			}
		}
	}
	return bound{}, false
}

// firstOfRow returns the a of ROW(a, b), or nil.
func firstOfRow(e pgtext.Tokens) pgtext.Tokens {
	if !e.At(0).Is("row") || !e.At(1).Is("(") || closing(e, 1) != len(e)-1 {
		return nil
	}
	return split(e[2:len(e)-1], ",")[0]
}

// interval returns what b lets through in a run, or more.
func (b bound) interval(run Run) pgshape.Interval {
	all := pgshape.Interval{Low: math.MinInt64, High: math.MaxInt64, Null: b.ofRow}
	text, known := b.operand.value, true
	if b.operand.param > 0 {
		text, known = run.Argument(b.operand.param)
	}
	if known && text == nil && !b.ofRow { // nothing is less or greater than NULL
		return pgshape.Interval{Low: 1}
	}
	form := b.column.kind().Form()
	n, ok := form.Ordinal(string(text))
	if !known || !ok {
		return all
	}
	var step int64
	if b.strict && form.Exact() && n != math.MinInt64 && n != math.MaxInt64 {
		step = 1
	}
	if b.upper {
		all.High, all.Null = n-step, false
	} else {
		all.Low = n + step
	}
	return all
}

// ranged returns the column with the best bounds, or nil, and whether it has one at each end.
// It passes over those in skip.
func (s *selection) ranged(skip []string) (best *column, closed bool) {
	bestScore := 0
	for _, b := range s.bounds {
		score := 1
		if b.operand.param > 0 { // a constant, as in stock > 0, tends to let most rows through
			score++
		}
		hasOtherEnd := slices.ContainsFunc(s.bounds, func(other bound) bool { return other.column == b.column && other.upper != b.upper })
		if hasOtherEnd {
			score += 2
		}
		if score > bestScore && !slices.Contains(skip, b.column.Name) {
			best, bestScore, closed = b.column, score, hasOtherEnd
		}
	}
	return best, closed
}
