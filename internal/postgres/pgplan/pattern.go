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
	pieces, _ := a.readPieces(c, text, maxNesting)
	if pieces == nil {
		return nil
	}
	return &pattern{c, pieces}
}

// readPieces returns constants and parameters whose words are sure to be in e, in one case or
// the other. It reports whether e is known to be text.
func (a *analysis) readPieces(c *column, e pgtext.Tokens, depth int) (pieces []operand, isText bool) {
	if o, ok := a.operand(c, e); ok {
		return []operand{o}, true
	}
	if depth == 0 {
		return nil, false
	}
	if sides := split(bare(e), "||"); len(sides) == 2 {
		left, leftIsText := a.readPieces(c, sides[0], depth-1)
		right, rightIsText := a.readPieces(c, sides[1], depth-1)
		if !leftIsText || !rightIsText { // of other types, || may do anything
			return nil, false
		}
		return slices.Concat(left, right), true
	}
	arguments := slices.Concat(a.argumentsOf(e, "lower"), a.argumentsOf(e, "concat"))
	for _, argument := range arguments {
		more, _ := a.readPieces(c, argument, depth-1)
		pieces = append(pieces, more...)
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
