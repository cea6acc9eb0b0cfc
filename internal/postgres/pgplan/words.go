package pgplan

import (
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// words is what is known from the text of a query, of its plan, and of all that
// those name. Names are matched without regard to scope, which errs on the safe side.
type words struct {
	names, calls, operators set
	planCalls               set // calls that the planner did not replace by their bodies
	tables                  []uint32

	session          string
	varies           bool
	defined          bool // as Plan.Defined
	looseConstants   bool // a constant such as 'today' means something else tomorrow
	folded           bool // the planner may have put a constant in place of a user's function
	looseCollation   bool // equal strings may differ
	formerNames      bool // the plan may call the columns of a partition or child by names that they no longer have
	comparesSubquery bool // x IN (SELECT …) and the like
	manySubplans     bool // their results' numbers may reach those of the parameters
	computedBound    bool // a LIMIT, OFFSET or window frame may read a column
}

func (w *words) hasUnion() bool { return w.names["union"] }

// A definition is what a name may stand for.
type definition struct {
	Kind, Name, Body     string
	OID                  uint32
	Language, Volatility string
	ReturnsSet           bool
}

// $1 holds new names, $2 new calls, $3 new operators, and $4 all names so far.
//
// A view, policy or function body keeps the names that a table's columns had when it
// was made, and a plan uses those for the table's partitions and children. Only the
// stored tree has them: ":colnames ("a" "b")} :rtekind 0 :relid 16400".
const definitionsSQL = `
WITH named AS (
	SELECT c.oid, c.relname, c.relkind, c.relrowsecurity FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = ANY($4::name[]) AND c.relkind IN ('r', 'p', 'v', 'm', 'f', 'c')
		AND (n.nspname = ANY($4::name[]) OR n.nspname = ANY(current_schemas(true)))),
stored(tree) AS (
	SELECT ev_action::text FROM pg_rewrite WHERE ev_class >= 16384 AND ev_class IN (SELECT oid FROM named)
	UNION ALL SELECT polqual::text FROM pg_policy WHERE polrelid IN (SELECT oid FROM named)
	UNION ALL SELECT prosqlbody::text FROM pg_proc WHERE oid >= 16384 AND proname = ANY($2::name[])),
loose AS (SELECT oid, collname FROM pg_collation WHERE NOT collisdeterministic),
found(kind, name, oid, body, language, volatility, returnsset) AS (
	SELECT CASE WHEN relkind = 'v' THEN 'view' WHEN relrowsecurity THEN 'secured' ELSE 'table' END, relname, oid,
		CASE WHEN relkind = 'v' THEN pg_get_viewdef(oid)
		WHEN relrowsecurity THEN (SELECT string_agg(pg_get_expr(polqual, polrelid), ', ') FROM pg_policy WHERE polrelid = named.oid) END,
		NULL::name, NULL::"char", NULL::bool
	FROM named
	UNION ALL
	SELECT 'table', relname, t.relid::oid, NULL, NULL, NULL, NULL FROM named, pg_partition_tree(oid) t WHERE level > 0 AND NOT isleaf
	UNION ALL
	SELECT 'function', p.proname, p.oid,
		CASE WHEN p.oid < 16384 THEN NULL
		WHEN p.prokind = 'a' THEN (SELECT string_agg(quote_ident(f.proname) || '()', ', ') FROM pg_aggregate a
			JOIN pg_proc f ON f.oid IN (a.aggtransfn, a.aggfinalfn, a.aggmtransfn, a.aggminvtransfn, a.aggmfinalfn) WHERE a.aggfnoid = p.oid)
		ELSE concat_ws('; ', CASE WHEN l.lanname IN ('sql', 'plpgsql') THEN coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) END,
			pg_get_expr(p.proargdefaults, 0)) END,
		l.lanname, p.provolatile, p.proretset
	FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.proname = ANY($2::name[])
	UNION ALL
	SELECT 'call', f.proname, f.oid, quote_ident(f.proname) || '()', NULL, NULL, NULL FROM pg_proc f WHERE f.oid IN (
		SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384 AND oprname = ANY($3::name[])
		UNION ALL
		SELECT castfunc FROM pg_cast k WHERE k.oid >= 16384 AND EXISTS (SELECT FROM pg_type t WHERE t.oid = k.casttarget
			AND (t.typname = ANY($1::name[]) OR split_part(format_type(t.oid, NULL), ' ', 1) = ANY($1::name[]))))
	UNION ALL
	SELECT 'renamed', a.attname, a.attrelid, NULL, NULL, NULL, NULL
	FROM stored, regexp_matches(tree, ':colnames \(((?:[^)\\]|\\.)*)\)\} :rtekind 0 :relid (\d+)', 'g') entry,
		regexp_matches(entry[1], '"((?:[^"\\]|\\.)*)"', 'g') WITH ORDINALITY was(name, number), pg_attribute a
	WHERE a.attrelid = entry[2]::oid AND a.attnum = was.number AND NOT a.attisdropped
		AND a.attname <> regexp_replace(was.name[1], '\\(.)', '\1', 'g')
		AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = a.attrelid)
	UNION ALL
	SELECT 'loose', collname, oid, NULL, NULL, NULL, NULL FROM loose WHERE collname = ANY($1::name[])
		OR EXISTS (SELECT FROM pg_type WHERE typcollation = loose.oid AND typname = ANY($1::name[]))
		OR EXISTS (SELECT FROM pg_attribute WHERE attcollation = loose.oid AND attname = ANY($1::name[])))
SELECT json_agg(json_build_object('Kind', kind, 'Name', name, 'OID', oid::int8, 'Body', body,
	'Language', language, 'Volatility', volatility, 'ReturnsSet', returnsset) ORDER BY oid) FROM found`

// maxDepth is how far views and functions may be nested.
const maxDepth = 16

func readWords(ctx context.Context, conn *pgconn.PgConn, sql string, tree *node) (*words, error) {
	w := &words{names: set{}, calls: set{}, operators: set{}, planCalls: set{}}
	if err := w.addText(pgtext.Split(sql), false); err != nil {
		return nil, err
	}
	for n := range tree.all() {
		w.names[n.labels["Relation Name"]], w.names[n.labels["Schema"]] = true, true
		for _, e := range n.each() {
			w.addNames(e, true)
		}
		for _, t := range pgtext.Split(n.labels["Subplan Name"]) {
			w.manySubplans = w.manySubplans || t.Kind == pgtext.Param && len(t.Text) >= len(strconv.Itoa(paramShift))
		}
	}
	askedNames, askedCalls, askedOperators := set{}, set{}, set{}
	seen := map[definition]bool{}
	var inlined []string
	for range maxDepth {
		names, calls, operators := w.names.moveNew(askedNames), w.calls.moveNew(askedCalls), w.operators.moveNew(askedOperators)
		if len(names)+len(calls)+len(operators) == 0 {
			// What was folded from the clock or a setting will be something else in a later run.
			w.looseConstants = w.looseConstants || w.folded && (w.varies || w.session != "")
			return w, w.checkInlined(inlined)
		}
		var found []definition
		if err := queryJSON(ctx, conn, &found, definitionsSQL, names.array(), calls.array(), operators.array(), w.names.array()); err != nil {
			return nil, err
		}
		for _, d := range found {
			if seen[d] {
				continue
			}
			seen[d] = true
			mustInline, err := w.addDefinition(d)
			if err != nil {
				return nil, err
			}
			if mustInline {
				inlined = append(inlined, d.Name)
			}
		}
	}
	return nil, blindf("its views and functions are nested more than %d deep", maxDepth)
}

// moveNew returns the members of s that are not in asked, and adds them to it.
func (s set) moveNew(asked set) set {
	fresh := set{}
	for name := range s {
		if !asked[name] {
			fresh[name], asked[name] = true, true
		}
	}
	return fresh
}

func (w *words) addDefinition(d definition) (mustInline bool, err error) {
	body := pgtext.Split(d.Body)
	w.defined = w.defined || d.OID >= firstUserOID && (d.Kind == "view" || d.Kind == "function")
	switch d.Kind {
	case "loose":
		w.looseCollation = true
	case "renamed":
		w.formerNames = true
	case "secured":
		w.session = d.Name + " has row security"
		fallthrough
	case "table", "view":
		w.tables = append(w.tables, d.OID)
	case "call":
		w.addNames(body, true)
	case "function":
		return w.addFunction(d, body)
	}
	return false, w.addText(body, false)
}

var sessionWords = setOf("current_user session_user current_role user system_user current_schema", " ")

var clockWords = setOf("current_date current_time current_timestamp localtime localtimestamp", " ")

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
			if tokens.At(i + 1).Is("(") {
				w.calls[name] = true
				w.planCalls[name] = w.planCalls[name] || called
			}
		}
		if before := tokens.At(i - 1); t.Kind == pgtext.Word && !before.Is(".") && !before.Is("as") {
			w.varies = w.varies || clockWords[t.Text]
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
	isFixed := func(t pgtext.Token) bool {
		return t.Kind == pgtext.Number || t.Kind == pgtext.Param && !inFunction || t.Is("all") || t.Is("unbounded")
	}
	for i, t := range tokens {
		before, after := tokens.At(i-1), tokens.At(i+1)
		switch {
		case t.Kind == pgtext.Invalid:
			return blind("it has a quote or a name that Larder cannot read")
		case t.Kind == pgtext.String || t.Kind == pgtext.Escaped:
			if hasRelativeDate(t.Text) {
				w.looseConstants = true
			}
		case t.IsName() && catalogTypes[t.Text] && isType(tokens, i):
			return blindf("it casts to %s, which reads a system table", t.Text)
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
var catalogTypes = setOf("regclass regtype regproc regprocedure regoper regoperator regnamespace regrole regcollation", " ")

// isType reports whether the name at i is that of a cast's or a constant's type.
func isType(tokens pgtext.Tokens, i int) bool {
	before, after := tokens.At(i-1), tokens.At(i+1)
	return before.Is("::") || before.Is(".") && tokens.At(i-2).Text == "pg_catalog" || before.Is("as") && (after.Is(")") || after.Is("[")) ||
		after.Is("(") || after.Kind == pgtext.String || after.Kind == pgtext.Escaped
}

func hasRelativeDate(text string) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r < 'a' || r > 'z' }) {
		if word == "now" || word == "today" || word == "tomorrow" || word == "yesterday" {
			return true
		}
	}
	return false
}
