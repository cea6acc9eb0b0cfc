package pgplan

import (
	"context"
	"strconv"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A definition is what a name may stand for.
type definition struct {
	Kind, Name, Body     string
	OID                  uint32
	Language, Volatility string
	ReturnsSet           bool
	Library              string // of a function in C
}

// $1 holds new names, $2 new calls, $3 new operators, $4 all names so far, and $5 those of types.
//
// The planner leaves out a partition or child whose own NOT NULL contradicts the query,
// so those that may have one are listed like tables that the query names.
//
// A cast's function counts if its type is named, or if a plan may not show the cast:
// an implicit one, or one to json, which to_json and its kin use.
//
// A view, policy or function body keeps the names that a table's columns had when it
// was made, and a plan uses those for the table's partitions and children. Only the
// stored tree has them: ":colnames ("a" "b")} :rtekind 0 :relid 16400".
const definitionsSQL = `
WITH RECURSIVE named AS (
	SELECT c.oid, c.relname, c.relkind, c.relrowsecurity, c.relhassubclass, n.nspname = ANY(current_schemas(true)) AS on_path
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = ANY($4::name[]) AND c.relkind IN ('r', 'p', 'v', 'm', 'f', 'c')
		AND (n.nspname = ANY($4::name[]) OR n.nspname = ANY(current_schemas(true)))),
descendants(oid, parent) AS (
	SELECT inhrelid, inhparent FROM pg_inherits WHERE inhparent IN (SELECT oid FROM named)
	UNION SELECT inhrelid, inhparent FROM pg_inherits JOIN descendants ON inhparent = oid),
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
	SELECT 'table', c.relname, c.oid, NULL, NULL, NULL, NULL FROM descendants d JOIN pg_class c USING (oid)
	WHERE c.relkind = 'p' OR NOT c.relispartition OR EXISTS (SELECT FROM pg_attribute own JOIN pg_attribute above USING (attname)
		WHERE own.attrelid = c.oid AND above.attrelid = d.parent AND own.attnotnull AND NOT above.attnotnull)
	UNION ALL
	SELECT CASE WHEN relkind = 'r' AND NOT relhassubclass THEN 'shadowed table' ELSE 'shadowed' END, relname, oid, NULL, NULL, NULL, NULL
	FROM named WHERE on_path AND relkind <> 'c' AND NOT pg_table_is_visible(oid)
	UNION ALL
	SELECT 'shadowed', proname, p.oid, NULL, NULL, NULL, NULL FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
	WHERE proname = ANY($2::name[]) AND p.oid >= 16384 AND proretset AND nspname = ANY(current_schemas(true)) AND NOT pg_function_is_visible(p.oid)
	UNION ALL
	SELECT 'domain', typname, t.oid, concat_ws(', ', 'NULL::' || format_type(typbasetype, NULL),
		(SELECT string_agg(pg_get_expr(conbin, 0), ', ') FROM pg_constraint WHERE contypid = t.oid)), NULL, NULL, NULL
	FROM pg_type t WHERE typname = ANY($5::name[]) AND typtype = 'd' AND t.oid >= 16384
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
			AND (t.typname = ANY($1::name[]) OR split_part(format_type(t.oid, NULL), ' ', 1) = ANY($1::name[])))
		UNION ALL
		SELECT castfunc FROM pg_cast k WHERE k.oid >= 16384 AND castsource >= 16384 AND (
			castcontext = 'i' AND EXISTS (SELECT FROM pg_attribute
				WHERE attrelid IN (SELECT oid FROM named) AND attname = ANY($4::name[]) AND atttypid = castsource)
			OR casttarget = 'pg_catalog.json'::regtype AND EXISTS (SELECT FROM unnest($2::text[]) called WHERE called LIKE '%json%')))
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
	'Language', language, 'Volatility', volatility, 'ReturnsSet', returnsset,
	'Library', CASE WHEN language = 'c' THEN (SELECT probin FROM pg_proc WHERE oid = found.oid) END) ORDER BY oid) FROM found`

// maxDepth is how far views and functions may be nested.
const maxDepth = 16

func readWords(ctx context.Context, conn Borrowed, sql string, tree *node) (*words, error) {
	w := &words{names: set{}, calls: set{}, operators: set{}, planCalls: set{}, ownCalls: set{}, views: set{}, types: set{}}
	if err := w.addText(pgtext.Split(sql), false); err != nil {
		return nil, err
	}
	for n := range tree.all() {
		w.names[n.labels["Relation Name"]], w.names[n.labels["Schema"]] = true, true
		w.callsAsField = w.callsAsField || n.kind() == "Function Scan" // its alias may stand for a single value
		for _, e := range n.each() {
			w.addNames(e, true)
			for _, t := range e {
				w.relativeInPlan = w.relativeInPlan || t.Kind == pgtext.String && HasRelativeTime(t.Text)
			}
		}
		for _, t := range pgtext.Split(n.labels["Subplan Name"]) {
			w.manySubplans = w.manySubplans || t.Kind == pgtext.Param && len(t.Text) >= len(strconv.Itoa(paramShift))
		}
	}
	askedNames, askedCalls, askedOperators, askedTypes := set{}, set{}, set{}, set{}
	seen := map[definition]bool{}
	var inlined []string
	for range maxDepth {
		names, calls, operators := w.names.moveNew(askedNames), w.calls.moveNew(askedCalls), w.operators.moveNew(askedOperators)
		types := w.types.moveNew(askedTypes)
		if len(names)+len(calls)+len(operators)+len(types) == 0 {
			// What was folded from the clock or a setting will be something else in a later run.
			w.looseConstants = w.looseConstants || w.folded && (w.varies != "" || w.session != "")
			return w, w.checkInlined(inlined)
		}
		var found []definition
		if err := queryJSON(ctx, conn, &found, definitionsSQL, names.array(), calls.array(), operators.array(), w.names.array(), types.array()); err != nil {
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
	return nil, unfollowablef("its views and functions are nested more than %d deep", maxDepth)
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
	w.views[d.Name] = w.views[d.Name] || d.Kind == "view"
	if d.Kind != "view" && d.Kind != "secured" && countClockReads(body) > 0 {
		w.unforeseeable = true
	}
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
	case "shadowed", "shadowed table":
		w.shadowed = append(w.shadowed, d)
	case "call", "domain":
		w.addNames(body, true)
	case "function":
		return w.addFunction(d, body)
	}
	return false, w.addText(body, false)
}
