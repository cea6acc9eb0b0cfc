package pgplan

import (
	"path"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

var sessionFunctions = setOf("current_setting set_config current_schema current_schemas", " ")

var harmlessFunctions = setOf("pg_sleep pg_sleep_for pg_sleep_until pg_typeof age", " ")

// A stable built-in function reads only its arguments and settings, unless its name has one of these.
var hidingParts = []string{"pg_", "_to_xml", "to_reg", "txid_", "_privilege", "_description", "inet_client", "inet_server", "row_security", "mxid_", "format_type", "oidvectortypes"}

// The stable functions of these extensions read only their arguments and settings. Those of others may read the clock.
var steadyLibraries = setOf("unaccent pg_trgm hstore ltree _int citext cube fuzzystrmatch btree_gin btree_gist vector postgis", " ")

// libraryName turns "$libdir/postgis-3" into "postgis".
func libraryName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), "-")
	return name
}

// addFunction judges a function by its definition. One that reads tables is
// followed only if the planner puts its body in the plan.
func (w *words) addFunction(d definition, body pgtext.Tokens) (mustInline bool, err error) {
	if d.OID < firstUserOID {
		return false, w.addBuiltIn(d)
	}
	w.ownCalls[d.Name] = true
	var followed bool
	switch d.Language {
	case "c", "internal":
		followed = d.Volatility == "i" || d.Volatility == "s" && !d.ReturnsSet
		if d.Volatility == "s" && !steadyLibraries[libraryName(d.Library)] {
			w.vary("calls", d.Name+", which may read the clock")
		}
	case "plpgsql":
		followed = d.Volatility == "i" && !touchesTables(body)
	case "sql":
		mustInline = touchesTables(body)
		followed = !mustInline || d.ReturnsSet // the planner neither folds nor hides a call that returns a set
	}
	if !followed {
		return false, hidesReads(d.Name)
	}
	w.ownPath = w.ownPath || !mustInline && (d.Language == "sql" || d.Language == "plpgsql")
	w.folded = w.folded || d.Volatility == "i"
	w.addNames(body, !mustInline)
	return mustInline, w.addText(body, true)
}

func (w *words) addBuiltIn(d definition) error {
	switch {
	case varyingFunctions[d.Name]:
		w.vary("calls", d.Name)
	case sessionFunctions[d.Name]:
		w.session = "it calls " + d.Name
	case d.Volatility == "i" || harmlessFunctions[d.Name]:
	case d.Volatility != "s":
		return hidesReads(d.Name)
	default:
		for _, part := range hidingParts {
			if strings.Contains(d.Name, part) {
				return hidesReads(d.Name)
			}
		}
	}
	return nil
}

func (w *words) checkInlined(names []string) error {
	for _, name := range names {
		if w.planCalls[name] {
			return hidesReads(name)
		}
	}
	return nil
}

func hidesReads(name string) error {
	return unfollowablef("it calls %s, and the plan does not show what that reads", name)
}

var statementWords = setOf("table execute insert update delete merge truncate copy call do fetch open set show", " ")

// touchesTables reports whether a function's body may use a table itself.
func touchesTables(body pgtext.Tokens) bool {
	inCall := []bool{false} // for each open parenthesis, whether FROM is only syntax there
	for i, t := range body {
		before := body.At(i - 1)
		switch {
		case t.Is("("):
			inCall = append(inCall, before.Is("extract") || before.Is("substring") || before.Is("trim") || before.Is("overlay"))
		case t.Is(")") && len(inCall) > 1:
			inCall = inCall[:len(inCall)-1]
		case t.Is("select"):
			inCall[len(inCall)-1] = false
		case t.Is("from") && !inCall[len(inCall)-1] && !before.Is("distinct"), t.Kind == pgtext.Word && statementWords[t.Text]:
			return true
		}
	}
	return false
}
