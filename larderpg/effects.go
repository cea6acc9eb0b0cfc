package larderpg

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// An effect is a set of things that a statement may do besides reading.
type effect uint8

const (
	writes   effect = 1 << iota // change rows or the schema
	defines                     // change the schema
	sets                        // change a setting
	switches                    // change the role, or one of pgtext.SwitchedSettings

	anyEffect = writes | defines | sets | switches
)

func (e effect) has(other effect) bool { return e&other != 0 }

func effectOfText(st pgtext.Statement) (e effect) {
	if st.Writes {
		e |= writes
	}
	if st.Sets {
		e |= sets
	}
	if st.Writes && st.Sets { // DDL, or a CALL or the like
		e |= defines
	}
	if st.Switches {
		e |= switches | sets
	}
	return e
}

// effects holds the functions, views, policies and operators through which a SELECT can
// do more than read. Each server has its own, since a standby's may be out of date.
type effects struct {
	generation *generation
	byMention  map[string]effect // see pgtext.Tokens.Mentions
	failed     *setback          // why byMention is nil
}

func newEffectsMemo() *memo[server, *effects] {
	return &memo[server, *effects]{limit: 256, weigh: func(server, *effects) int { return 1 }}
}

// Each row has a mention, one that it uses, a function's body and its volatility. The body is
// NULL in a language that Larder does not read. pg_depend omits built-in functions such as set_config.
const effectsSQL = `
	SELECT NULL, NULL, ` + serverSQL + `::text, NULL
	UNION ALL
	SELECT proname || '(', NULL, CASE WHEN lanname IN ('sql', 'plpgsql') THEN coalesce(pg_get_function_sqlbody(p.oid), prosrc) END, provolatile::text
	FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
	WHERE p.oid >= 16384 AND (provolatile = 'v' OR lanname IN ('sql', 'plpgsql'))
	UNION ALL
	SELECT DISTINCT coalesce(owner.relname, own.oprname, caller.proname || '(')::text, coalesce(p.proname || '(', c.relname, o.oprname), NULL, NULL
	FROM pg_catalog.pg_depend d
	LEFT JOIN pg_catalog.pg_rewrite r ON d.classid = r.tableoid AND d.objid = r.oid AND r.ev_type = '1'
	LEFT JOIN pg_catalog.pg_policy y ON d.classid = y.tableoid AND d.objid = y.oid
	LEFT JOIN pg_catalog.pg_class owner ON owner.oid = coalesce(r.ev_class, y.polrelid) AND owner.relkind <> 'm'
	LEFT JOIN pg_catalog.pg_operator own ON d.classid = own.tableoid AND d.objid = own.oid
	LEFT JOIN pg_catalog.pg_proc caller ON d.classid = caller.tableoid AND d.objid = caller.oid
	LEFT JOIN pg_catalog.pg_proc p ON d.refclassid = p.tableoid AND d.refobjid = p.oid
	LEFT JOIN pg_catalog.pg_class c ON d.refclassid = c.tableoid AND d.refobjid = c.oid AND (c.relkind = 'v' OR c.relrowsecurity)
	LEFT JOIN pg_catalog.pg_operator o ON d.refclassid = o.tableoid AND d.refobjid = o.oid
	WHERE d.objid >= 16384 AND d.deptype = 'n' AND d.classid = ANY('{pg_rewrite,pg_policy,pg_operator,pg_proc}'::regclass[])
		AND coalesce(owner.oid, own.oid, caller.oid) IS NOT NULL AND coalesce(p.oid, c.oid, o.oid) IS NOT NULL
	UNION ALL
	SELECT relname::text, 'set_config(', NULL, NULL FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_class c ON c.oid = ev_class
	WHERE r.oid >= 16384 AND relkind = 'v' AND ev_action::text LIKE '%:funcid ' || 'pg_catalog.set_config'::regproc::oid || ' %'`

// hiddenEffects returns what a query may do through the objects that it names.
// Unless mayAsk, it sends no SQL to find out.
func (t *tracer) hiddenEffects(ctx context.Context, s *session, st *statement, mayAsk bool) effect {
	if s.conn.PgConn().TxStatus() == 'E' {
		return 0
	}
	known := t.effectsFor(ctx, s, mayAsk)
	if known == nil || known.failed != nil {
		return writes | sets | switches
	}
	var all effect
	for _, mention := range st.mentions {
		all |= known.byMention[mention]
	}
	return all
}

// effectsFor returns nil if they are not known.
func (t *tracer) effectsFor(ctx context.Context, s *session, mayAsk bool) *effects {
	if s.server == (server{}) && mayAsk {
		if _, err := s.identify(ctx, 0); err != nil {
			return nil
		}
	}
	now := s.tx.generation // an open transaction may not see a later catalog
	if now == nil {
		return nil
	}
	spare := timeToSpare(ctx)
	known, ok := t.effects.get(s.server)
	if ok && known.generation.number >= now.number && !known.failed.isWorthRetrying(spare) {
		return known
	}
	if !mayAsk {
		return nil
	}
	rows, err := s.borrow(ctx).Query(ctx, effectsSQL)
	if err != nil && !s.conn.IsClosed() && ctx.Err() == nil { // the pause stays short, since until then every SELECT counts as a write
		t.effects.set(s.server, &effects{generation: now, failed: newSetback(err, spare, nil)})
	}
	var answered server
	i := slices.IndexFunc(rows, func(row [][]byte) bool { return row[0] == nil })
	if err != nil || i < 0 || json.Unmarshal(rows[i][2], &answered) != nil {
		return nil
	}
	s.reached(answered)
	known = &effects{generation: now, byMention: findEffects(slices.Delete(rows, i, i+1))}
	if !s.tx.effects.has(defines) { // otherwise it sees a catalog that may never be committed
		t.effects.set(answered, known)
	}
	return known
}

// findEffects reads the rows of effectsSQL. What uses an object has its effects too.
func findEffects(rows pgplan.Rows) map[string]effect {
	own, usedBy := map[string]effect{}, map[string][]string{}
	for _, row := range rows {
		mention := string(row[0])
		switch used := string(row[1]); used {
		case "set_config(":
			own[mention] |= sets | switches
		case "":
			body := pgtext.Split(string(row[2]))
			own[mention] |= effectOfFunction(body, row[2] != nil, string(row[3]) == "v")
			for _, used := range body.Mentions() {
				usedBy[used] = append(usedBy[used], mention)
			}
		default:
			usedBy[used] = append(usedBy[used], mention)
		}
	}
	all := map[string]effect{}
	var spread func(mention string, e effect)
	spread = func(mention string, e effect) {
		if all[mention]|e == all[mention] {
			return
		}
		all[mention] |= e
		for _, user := range usedBy[mention] {
			spread(user, e)
		}
	}
	for mention, e := range own {
		spread(mention, e)
	}
	return all
}

var (
	writingWords  = []string{"insert", "update", "delete", "merge", "truncate", "copy", "set", "reset"}
	definingWords = []string{"create", "alter", "drop", "grant", "revoke", "execute", "call"}
)

// effectOfFunction returns what a function may do by itself. One that is not volatile cannot write.
func effectOfFunction(body pgtext.Tokens, readable, volatile bool) (e effect) {
	if body.Has("set_config") {
		e |= sets
	}
	if body.Switches() {
		e |= sets | switches
	}
	switch {
	case !volatile:
	case !readable || slices.ContainsFunc(definingWords, body.Has) || hasDoBlock(body):
		e |= anyEffect
	case slices.ContainsFunc(writingWords, body.Has):
		e |= writes | sets
	}
	return e
}

// hasDoBlock tells DO '…' from ON CONFLICT DO NOTHING.
func hasDoBlock(body pgtext.Tokens) bool {
	for i, t := range body {
		if next := body.At(i + 1); t.Is("do") && !next.Is("nothing") && !next.Is("update") {
			return true
		}
	}
	return false
}
