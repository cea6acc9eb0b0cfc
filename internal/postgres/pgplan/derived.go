package pgplan

import (
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A plan calls the columns of a CTE, and of a subquery that is planned apart, by names
// that it never defines. The query's text says which of the subquery's outputs has a name.
// Whenever a name could stand for two things, it is not followed.

// lookInside returns the expression behind `alias.column` of such a subquery, and the step that reads the subquery.
func (a *analysis) lookInside(e pgtext.Tokens) (pgtext.Tokens, *node) {
	r, ok := asReference(e)
	var reader *node
	for n := range a.tree.all() {
		if ok && n.labels["Alias"] == r.alias && n.is("CTE Scan", "Subquery Scan") {
			reader = n
		}
	}
	if reader == nil {
		return nil, nil
	}
	alias := withoutSuffix(r.alias)
	if a.words.uses(r.alias) != nil {
		if alias != r.alias && a.words.uses(alias) != nil {
			return nil, nil // the plan may have made this alias from the other
		}
		alias = r.alias
	}
	body, top := a.words.subqueryCalled(alias), reader.input("Subquery")
	if reader.is("CTE Scan") {
		body, top = a.words.cteCalled(reader.labels["CTE Name"]), a.planOfCTE(reader.labels["CTE Name"])
	}
	if body == nil || top == nil || a.words.calls[alias] { // the last may list other names for its columns
		return nil, nil
	}
	output := a.outputCalled(r.column, body, top.expressions["Output"])
	if _, plain := plainReference(output); !plain {
		return nil, nil
	}
	return output, reader
}

func (a *analysis) planOfCTE(name string) (top *node) {
	for n := range a.tree.all() {
		if n.labels["Subplan Name"] != "CTE "+name {
			continue
		}
		if top != nil {
			return nil
		}
		top = n
	}
	return top
}

// A use is a place in a text.
type use struct {
	text pgtext.Tokens
	at   int
}

func (u use) token(offset int) pgtext.Token { return u.text.At(u.at + offset) }

// uses returns the places where a name stands by itself, with no dot beside it.
func (w *words) uses(name string) (all []use) {
	for _, text := range w.texts {
		for i, t := range text {
			if t.IsName() && truncated(t.Text) == name && !text.At(i+1).Is(".") && !text.At(i-1).Is(".") {
				all = append(all, use{text, i})
			}
		}
	}
	return all
}

// cteBody returns what follows in `name AS (body)`, or nil.
func (u use) cteBody() pgtext.Tokens {
	open := 2
	for u.token(open).Is("not") || u.token(open).Is("materialized") {
		open++
	}
	if !u.token(1).Is("as") || !u.token(open).Is("(") {
		return nil
	}
	if end := closing(u.text, u.at+open); end > 0 {
		return u.text[u.at+open+1 : end]
	}
	return nil
}

// cteCalled returns the body of the only CTE with this name, or nil.
func (w *words) cteCalled(name string) (body pgtext.Tokens) {
	if w.calls[name] || w.views[name] {
		return nil
	}
	for _, u := range w.uses(name) {
		if found := u.cteBody(); found != nil {
			if body != nil {
				return nil
			}
			body = found
		}
	}
	return body
}

// subqueryCalled returns the body of the only subquery that can have this alias, or nil.
func (w *words) subqueryCalled(alias string) pgtext.Tokens {
	uses := w.uses(alias)
	if len(uses) != 1 {
		isAlias := func(u use) bool {
			return u.cteBody() == nil && !u.token(-1).Is("from") && !u.token(-1).Is("join") && !u.token(-1).Is(",")
		}
		if slices.ContainsFunc(uses, isAlias) {
			return nil
		}
		return w.cteCalled(alias)
	}
	u := uses[0]
	if u.token(-1).Is("as") {
		u.at--
	}
	switch before := u.token(-1); {
	case w.views[alias]:
	case before.IsName() && !u.token(-2).Is("."):
		return w.cteCalled(truncated(before.Text))
	case before.Is(")"):
		for depth, i := 0, u.at-1; i >= 0; i-- {
			if u.text[i].Kind == pgtext.Mark { // a column may be called end
				depth += nesting(u.text[i])
			}
			if depth == 0 {
				return u.text[i+1 : u.at-1]
			}
		}
	}
	return nil
}

// outputCalled returns the one of a subquery's outputs that its text gives this name, or nil.
func (a *analysis) outputCalled(name string, body pgtext.Tokens, outputs []pgtext.Tokens) pgtext.Tokens {
	items, from := selectList(body)
	position, stars := -1, 0
	var star pgtext.Tokens
	for i, item := range items {
		last, before := item.At(len(item)-1), item.At(len(item)-2)
		isName := func(t pgtext.Token) bool { return t.IsName() && truncated(t.Text) == name }
		_, isColumn := plainReference(item)
		switch {
		case last.Is("*"):
			star, stars = item, stars+1
		case isName(last) && (len(item) == 1 || isColumn || before.Is("as")) && position < 0 && stars == 0:
			position = i
		case before.Is("as") && !isName(last):
		case slices.ContainsFunc(item, isName), item.Has("select"), item.Has("table"), item.Has("values"):
			return nil // its own name may be that too
		}
	}
	switch {
	case position >= 0 && position < len(outputs):
		return outputs[position]
	case position < 0 && stars == 1:
		return a.outputOfStar(name, star, from, outputs)
	}
	return nil
}

// selectList returns the items of a plain SELECT, and what follows its FROM.
func selectList(body pgtext.Tokens) (items []pgtext.Tokens, from pgtext.Tokens) {
	if !body.At(0).Is("select") || slices.ContainsFunc([]string{"union", "intersect", "except"}, body.Has) {
		return nil, nil
	}
	body = body[1:]
	if body.At(0).Is("distinct") {
		body = body[1:]
		if end := closing(body, 1); body.At(0).Is("on") && end > 0 {
			body = body[end+1:]
		}
	}
	parts := split(body, "from")
	if len(parts) < 2 || parts[0].At(len(parts[0])-1).Is("distinct") {
		return nil, nil
	}
	return split(parts[0], ","), body[len(parts[0])+1:]
}

var afterFromList = setOf("where group order limit offset fetch", " ")

// outputOfStar returns the output for a column of * or alias.*, if that stands for the first table in from.
func (a *analysis) outputOfStar(name string, star, from pgtext.Tokens, outputs []pgtext.Tokens) (found pgtext.Tokens) {
	if from.At(1).Is(".") {
		from = from[2:]
	}
	relation, alias, rest := from.At(0).Text, from.At(0).Text, from[min(1, len(from)):]
	if rest.At(0).Is("as") {
		rest = rest[1:]
	}
	ends := func() bool { return len(rest) == 0 || rest[0].Kind == pgtext.Word && afterFromList[rest[0].Text] }
	if !ends() && rest[0].IsName() && (len(star) == 1 || rest[0].Text == star[0].Text) {
		alias, rest = rest[0].Text, rest[1:]
	}
	isCTE := slices.ContainsFunc(a.words.uses(relation), func(u use) bool { return u.cteBody() != nil })
	if len(star) == 1 && !ends() || len(star) > 1 && (len(star) != 3 || star[0].Text != alias) ||
		isCTE || a.words.views[relation] || a.words.calls[relation] || a.words.calls[alias] {
		return nil
	}
	for _, e := range outputs {
		r, plain := plainReference(e)
		if !plain || r.column != name || r.alias != alias && withoutSuffix(r.alias) != alias {
			continue
		}
		if found != nil && !sameTokens(found, e) {
			return nil
		}
		found = e
	}
	return found
}
