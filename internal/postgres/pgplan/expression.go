package pgplan

import (
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A plan puts every operation in parentheses, so these functions need no
// rules of precedence.

// closing returns the index of the bracket that closes the one at open, or -1.
func closing(e pgtext.Tokens, open int) int {
	depth := 0
	for i := open; i < len(e); i++ {
		if depth += nesting(e[i]); depth == 0 {
			return i
		}
	}
	return -1
}

func nesting(t pgtext.Token) int {
	switch {
	case t.Is("("), t.Is("["), t.Is("case"):
		return 1
	case t.Is(")"), t.Is("]"), t.Is("end"):
		return -1
	}
	return 0
}

// maxNesting bounds the work spent on one expression. What lies deeper is not recognised.
const maxNesting = 8

// bare removes the parentheses around e.
func bare(e pgtext.Tokens) pgtext.Tokens {
	for i := 0; i < maxNesting && e.At(0).Is("(") && closing(e, 0) == len(e)-1; i++ {
		e = e[1 : len(e)-1]
	}
	return e
}

// split cuts e at each separator that is outside all brackets.
func split(e pgtext.Tokens, separator string) []pgtext.Tokens {
	var parts []pgtext.Tokens
	depth, start := 0, 0
	for i, t := range e {
		if depth += nesting(t); depth == 0 && t.Is(separator) {
			parts, start = append(parts, e[start:i]), i+1
		}
	}
	return append(parts, e[start:])
}

// conjuncts returns the conditions that all hold under the given keys of n.
func (n *node) conjuncts(keys ...string) []pgtext.Tokens {
	var all []pgtext.Tokens
	for _, key := range keys {
		for _, e := range n.expressions[key] {
			all = append(all, splitAnd(e)...)
		}
	}
	return all
}

// splitAnd returns the parts of an AND, or else e alone.
func splitAnd(e pgtext.Tokens) []pgtext.Tokens {
	parts := split(bare(e), "and")
	for i, part := range parts {
		parts[i] = bare(part)
	}
	return parts
}

// uncast splits `x::type` into x and the type's name, without its schema. The
// name is "" if there is no cast, and "?" if it is not a plain one.
func uncast(e pgtext.Tokens) (pgtext.Tokens, string) {
	parts := split(bare(e), "::")
	if len(parts) == 1 {
		return parts[0], ""
	}
	name := parts[1]
	if name.At(1).Is(".") {
		name = name[2:]
	}
	var words []string
	for _, t := range name {
		if len(parts) > 2 || !t.IsName() && !t.Is("[") && !t.Is("]") {
			return nil, "?"
		}
		words = append(words, t.Text)
	}
	return bare(parts[0]), strings.ReplaceAll(strings.Join(words, " "), " [ ]", "[]")
}

// A reference names a column. Its alias is "" if it has none, and its column is "" for the whole row.
type reference struct{ alias, column string }

// asReference reads `alias.column`.
func asReference(e pgtext.Tokens) (reference, bool) {
	e = bare(e)
	return reference{e.At(0).Text, e.At(2).Text}, len(e) == 3 && e[0].IsName() && e[1].Is(".") && e[2].IsName()
}

// plainReference is asReference without parentheses. Within them a column is a
// lateral subquery's copy, which an outer join may make NULL.
func plainReference(e pgtext.Tokens) (reference, bool) {
	r, ok := asReference(e)
	return r, ok && len(e) == 3
}

// references returns everything in e that may name a column.
func references(e pgtext.Tokens) []reference {
	var found []reference
	for i, t := range e {
		switch before, after := e.At(i-1), e.At(i+1); {
		case !t.IsName() || before.Is(".") || before.Is("::"):
		case !after.Is("."):
			found = append(found, reference{"", t.Text})
		case e.At(i + 2).IsName():
			found = append(found, reference{t.Text, e[i+2].Text})
		default:
			found = append(found, reference{t.Text, ""})
		}
	}
	return found
}

func sameTokens(a, b pgtext.Tokens) bool {
	return slices.EqualFunc(a, b, func(x, y pgtext.Token) bool { return x.Kind == y.Kind && x.Text == y.Text })
}
