package pgplan

import (
	"strconv"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A limit is a LIMIT or FETCH with its OFFSET. A plan shows neither number, so they come from the text.
type limit struct{ count, offset amount }

// An amount is a parameter, or else a constant.
type amount struct {
	param    int
	constant int64
}

// addLimits reads the limits of a text. The first text is the query's.
func (w *words) addLimits(tokens pgtext.Tokens, inFunction bool) {
	depth := 0
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		depth += nesting(t)
		if !t.Is("limit") && !t.Is("offset") && !t.Is("fetch") || tokens.At(i-1).Is(".") || tokens.At(i-1).Is("as") {
			continue
		}
		l, rest, ok := cutLimit(tokens[i:])
		if !ok || inFunction && (l.count.param > 0 || l.offset.param > 0) {
			w.unreadLimit = true
			continue
		}
		w.limits = append(w.limits, l)
		if len(w.texts) == 0 && depth == 0 && (len(rest) == 0 || rest[0].Is(";")) && !w.unreadLimit {
			w.lastLimit = &l
		}
		i = len(tokens) - len(rest) - 1
	}
}

// cutLimit reports false unless the tokens begin with a limit that has a count, and that ends its query.
func cutLimit(e pgtext.Tokens) (l limit, rest pgtext.Tokens, ok bool) {
	counted := false
	skip := func(words ...string) {
		for _, word := range words {
			if e.At(0).Is(word) {
				e = e[1:]
			}
		}
	}
	for ok = true; ok; {
		switch first := e.At(0); {
		case first.Is("limit"):
			l.count, e, ok = cutAmount(e[1:])
			counted = true
		case first.Is("offset"):
			l.offset, e, ok = cutAmount(e[1:])
			skip("row", "rows")
		case first.Is("fetch"):
			skip("fetch", "first", "next")
			l.count, counted = amount{constant: 1}, true
			if !e.At(0).Is("row") && !e.At(0).Is("rows") {
				l.count, e, ok = cutAmount(e)
			}
			skip("row", "rows", "only", "with", "ties")
		default:
			return l, e, counted && (len(e) == 0 || first.Is(")") || first.Is(";"))
		}
	}
	return l, nil, false
}

var integerTypeNames = setOf("int integer bigint int4 int8", " ")

func cutAmount(e pgtext.Tokens) (_ amount, rest pgtext.Tokens, ok bool) {
	t := e.At(0)
	n, err := strconv.ParseInt(t.Text, 10, 32)
	if err != nil || t.Kind != pgtext.Number && t.Kind != pgtext.Param {
		return amount{}, nil, false
	}
	rest = e[1:]
	if rest.At(0).Is("::") && integerTypeNames[rest.At(1).Text] {
		rest = rest[2:]
	}
	if t.Kind == pgtext.Param {
		return amount{param: int(n)}, rest, true
	}
	return amount{constant: n}, rest, true
}

// limitsOf returns limits of which one is that of a Limit step, or nil if that is not sure.
func (a *analysis) limitsOf(n *node) []limit {
	limits := a.words.limits
	switch {
	case n == a.tree && a.words.lastLimit != nil:
		limits = []limit{*a.words.lastLimit}
	case a.words.unreadLimit:
		return nil
	}
	for _, l := range limits {
		for _, param := range []int{l.count.param, l.offset.param} {
			if param > 0 && pgshape.KindOf(a.params[param-1]) != pgshape.Integer {
				return nil
			}
		}
	}
	return limits
}

// maySkipRows reports whether the query may have an OFFSET.
func (w *words) maySkipRows() bool { return w.names["offset"] }

// value reports false for NULL, which is no limit, and for what is out of all proportion.
func (m amount) value(run Run) (int64, bool) {
	if m.param == 0 {
		return m.constant, true
	}
	text, known := run.Argument(m.param)
	n, err := strconv.ParseInt(string(text), 10, 32)
	return n, known && err == nil && n >= 0
}
