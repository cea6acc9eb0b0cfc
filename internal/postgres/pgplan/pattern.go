package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A pattern says that a column, or its lower case, is LIKE or ILIKE some pieces put together.
// The rows that matter then have every word that the pieces have.
type pattern struct {
	column *column
	pieces []operand
}

// readPattern returns nil unless e is such a test. A plan writes LIKE as ~~.
func (a *analysis) readPattern(s *scan, e pgtext.Tokens) *pattern {
	sides := split(e, "~~")
	if len(sides) != 2 {
		sides = split(e, "~~*")
	}
	if len(sides) != 2 || a.mayCompareWithUnion(s.node) {
		return nil
	}
	c := a.comparable(s, sides[0])
	if arguments := a.argumentsOf(sides[0], "lower"); len(arguments) == 1 {
		c = a.comparable(s, arguments[0])
	}
	if c.kind() != pgshape.Text || c.Enum {
		return nil
	}
	text := sides[1]
	if arguments := a.argumentsOf(text, "like_escape"); len(arguments) == 2 {
		escape, ok := a.operand(c, arguments[1])
		if !ok || escape.param > 0 || !pgshape.IsPunctuation(escape.value) {
			return nil
		}
		text = arguments[0]
	}
	pieces, _ := a.readPieces(s, c, text, maxNesting)
	if pieces == nil {
		return nil
	}
	return &pattern{c, pieces}
}

// readPieces returns constants and parameters whose words are sure to be in e, in one case or
// the other, unless e is NULL. It reports whether e is known to be text.
func (a *analysis) readPieces(s *scan, c *column, e pgtext.Tokens, depth int) (pieces []operand, isText bool) {
	if o, ok := a.operand(c, e); ok {
		return []operand{o}, true
	}
	if depth == 0 {
		return nil, false
	}
	if sides := split(bare(e), "||"); len(sides) == 2 {
		left, leftIsText := a.readPieces(s, c, sides[0], depth-1)
		right, rightIsText := a.readPieces(s, c, sides[1], depth-1)
		if !leftIsText || !rightIsText { // of other types, || may do anything
			return nil, false
		}
		return slices.Concat(left, right), true
	}
	if arguments := a.argumentsOf(e, "lower"); len(arguments) == 1 {
		return a.readPieces(s, c, arguments[0], depth-1)
	}
	// concat skips a NULL, so a piece counts only if nothing else can make it NULL. What looks
	// like a constant may be a column of an outer row, which an outer join can do that to.
	for _, argument := range a.argumentsOf(e, "concat") {
		if o, ok := a.operand(c, argument); ok && !s.node.seesOuterRow() {
			pieces = append(pieces, o)
		}
	}
	return pieces, pieces != nil
}

// argumentsOf returns nil unless e is a call of that function of PostgreSQL's own.
func (a *analysis) argumentsOf(e pgtext.Tokens, function string) []pgtext.Tokens {
	e = bare(e)
	if !e.At(0).Is(function) || !e.At(1).Is("(") || closing(e, 1) != len(e)-1 || a.words.ownCalls[function] {
		return nil
	}
	return split(e[2:len(e)-1], ",")
}

// bucket returns one that holds every text that the pattern matches in a run.
func (p *pattern) bucket(run Run) []byte {
	var texts [][]byte
	for _, o := range p.pieces {
		text, known := o.value, true
		if o.param > 0 {
			text, known = run.Argument(o.param)
		}
		if known {
			texts = append(texts, text)
		}
	}
	return pgshape.TrigramOf(texts...)
}
