package pgplan

import (
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// words is what is known from the text of a query, of its plan, and of all that
// those name. Names are matched without regard to scope, which errs on the safe side.
type words struct {
	names, calls, operators set
	planCalls               set // calls that the planner did not replace by their bodies
	ownCalls                set // calls that may be of a user's function
	views                   set
	types                   set // names that stand where a type does
	tables                  []uint32
	shadowed                []definition    // what a name would mean, but for a namesake
	texts                   []pgtext.Tokens // the query's, and then those of its definitions
	limits                  []limit         // in all the texts
	lastLimit               *limit          // that of the whole query, or nil

	session          string // how the result rests on the session
	varies           string // what makes it vary
	unforeseeable    bool   // something does that is no reading of the clock in the plan
	unreadLimit      bool   // a LIMIT or OFFSET is missing from limits
	defined          bool   // as Plan.UsesDefinitions
	callsAsField     bool   // a field of a single value may be a call, as in (price).taxed
	ownPath          bool   // a function may have a search path of its own
	relativeConstant bool   // a text has a constant such as 'today'
	relativeInPlan   bool   // so has the plan
	looseConstants   bool   // a constant in the plan may be another in a later run
	folded           bool   // the planner may have put a constant in place of a user's function
	looseCollation   bool   // equal strings may differ
	formerNames      bool   // the plan may call the columns of a partition or child by names that they no longer have
	comparesSubquery bool   // x IN (SELECT …) and the like
	manySubplans     bool   // their results' numbers may reach those of the parameters
	computedBound    bool   // a LIMIT, OFFSET or window frame may read a column
}

func (w *words) hasUnion() bool { return w.names["union"] }

var commonNames = setOf(pgshape.CommonNames, " ")

// groups returns what Plan.Groups holds.
func (w *words) groups() (groups []string) {
	for _, names := range []set{w.calls, w.operators} {
		for name := range names {
			if !commonNames[name] {
				groups = append(groups, pgshape.CallGroup(name))
			}
		}
	}
	if w.callsAsField {
		groups = append(groups, pgshape.CallGroup(""))
	}
	if w.ownPath {
		groups = append(groups, pgshape.SchemaGroup(""))
	}
	slices.Sort(groups)
	return groups
}

var sessionWords = setOf("current_user session_user current_role user system_user current_schema", " ")

// addNames notes the names in a text. If called, its calls are made as the query
// runs, so that the plan does not show what they read.
func (w *words) addNames(tokens pgtext.Tokens, called bool) {
	for i, t := range tokens {
		switch {
		case t.Kind == pgtext.Operator:
			w.operators[t.Text] = true
		case t.IsName():
			name := truncated(t.Text)
			w.names[name] = true
			if isType(tokens, i) {
				w.types[name] = true
			}
			if isAgeToToday(tokens, i) {
				w.vary("calls", "age")
			}
			w.callsAsField = w.callsAsField || tokens.At(i-1).Is(".") && tokens.At(i-2).Is(")")
			if tokens.At(i + 1).Is("(") {
				w.calls[name] = true
				w.planCalls[name] = w.planCalls[name] || called
			}
		}
		if before := tokens.At(i - 1); t.Kind == pgtext.Word && !before.Is(".") && !before.Is("as") {
			if clockWords[t.Text] {
				w.vary("reads", t.Text)
			}
			if sessionWords[t.Text] {
				w.session = "it reads " + t.Text
			}
		}
	}
}

// truncated shortens a name as PostgreSQL does.
func truncated(name string) string {
	const longest = 63
	return strings.ToValidUTF8(name[:min(len(name), longest)], "")
}

// addText notes all that SQL as people write it says. In a function's body a
// parameter may stand for a column of the caller's.
func (w *words) addText(tokens pgtext.Tokens, inFunction bool) error {
	w.addNames(tokens, false)
	w.addLimits(tokens, inFunction)
	w.texts = append(w.texts, tokens)
	isFixed := func(t pgtext.Token) bool {
		return t.Kind == pgtext.Number || t.Kind == pgtext.Param && !inFunction || t.Is("all") || t.Is("unbounded")
	}
	for i, t := range tokens {
		before, after := tokens.At(i-1), tokens.At(i+1)
		switch {
		case t.Kind == pgtext.Invalid:
			return unfollowable("it has a quote or a name that Larder cannot read")
		case t.Kind == pgtext.String || t.Kind == pgtext.Escaped:
			if HasRelativeTime(t.Text) {
				w.looseConstants, w.relativeConstant = true, true
			}
		case t.IsName() && catalogTypes[t.Text] && isType(tokens, i):
			return unfollowablef("it casts to %s, which reads a system table", t.Text)
		case t.Is("limit") || t.Is("offset") || before.Is("fetch"):
			next := tokens.At(i + 2)
			w.computedBound = w.computedBound || !isFixed(after) || next.Kind == pgtext.Operator || next.Is("::")
		case t.Is("preceding") || t.Is("following"):
			w.computedBound = w.computedBound || !isFixed(before) || tokens.At(i-2).Kind == pgtext.Operator
		case t.Is("select") || t.Is("values") || t.Is("table") || t.Is("with"):
			open := i - 1
			for tokens.At(open).Is("(") {
				open--
			}
			test := tokens.At(open)
			if open < i-1 && (test.Is("in") || test.Is("any") || test.Is("all") || test.Is("some") ||
				test.Kind == pgtext.Operator && tokens.At(open-1).Is(")") || test.Is(")")) { // a row, or OPERATOR(…)
				w.comparesSubquery = true
			}
		}
	}
	return nil
}

// The values of these types are looked up in the catalogs. Text search's are left out: a change to those ends every entry.
var catalogTypes = setOf("regclass regtype regproc regprocedure regoper regoperator regnamespace regrole regcollation aclitem", " ")

// isType reports whether the name at i is that of a cast's or a constant's type.
func isType(tokens pgtext.Tokens, i int) bool {
	before, after := tokens.At(i-1), tokens.At(i+1)
	if before.Is(".") && tokens.At(i-2).Text == "pg_catalog" {
		return true
	}
	if before.Is(".") { // skip the schema
		before = tokens.At(i - 3)
	}
	inCast := before.Is("as") && (after.Is(")") || after.Is("[") || after.Is("with") || after.Is("without"))
	return before.Is("::") || inCast || after.Is("(") || after.Kind == pgtext.String || after.Kind == pgtext.Escaped
}
