package larderpg

import (
	"context"
	"encoding/json"
	"slices"
)

// A reach is where a write to the relations with one name can lead. Going by the name
// alone, in every schema, makes it the same for every search_path.
type reach struct {
	generation *generation
	failed     *setback // why the rest is not known

	Tables    []uint32 // those relations, their whole families of partitions, and what their foreign keys cascade to
	Functions []string // that their triggers, defaults and checks may call, as mentions
	Anywhere  bool     // one is a view or a foreign table, or has a rule; or there is none
}

type reachKey struct {
	server server
	name   string
}

func newReachMemo() *memo[reachKey, *reach] {
	weigh := func(_ reachKey, r *reach) int { return 256 + 4*len(r.Tables) + 64*len(r.Functions) }
	return &memo[reachKey, *reach]{limit: 4 << 20, weigh: weigh}
}

// A foreign key's action is a trigger on the table that it refers to. Any column may be of any domain.
const reachSQL = `
	WITH RECURSIVE reached (oid) AS (
	    SELECT oid FROM pg_catalog.pg_class WHERE relname = $1::name AND relkind IN ('r', 'p', 'v', 'f')
	    UNION SELECT next FROM reached, LATERAL (
	        SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = reached.oid
	        UNION ALL SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = reached.oid
	        UNION ALL SELECT tgconstrrelid FROM pg_catalog.pg_trigger
	                   WHERE tgrelid = reached.oid AND tgisinternal AND tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)') step (next)),
	callers (catalog, oid) AS (
	    SELECT tableoid, oid FROM pg_catalog.pg_trigger WHERE tgrelid IN (TABLE reached) AND NOT tgisinternal
	    UNION ALL SELECT tableoid, oid FROM pg_catalog.pg_attrdef WHERE adrelid IN (TABLE reached)
	    UNION ALL SELECT tableoid, oid FROM pg_catalog.pg_constraint WHERE conrelid IN (TABLE reached) OR contypid >= 16384
	    UNION ALL SELECT tableoid, oid FROM pg_catalog.pg_type WHERE typtype = 'd' AND typdefault IS NOT NULL)
	SELECT json_build_object(
	    'Tables', ARRAY(SELECT oid::int8 FROM reached),
	    'Anywhere', (SELECT coalesce(bool_or(relkind IN ('v', 'f') OR relhasrules), true) FROM pg_catalog.pg_class WHERE oid IN (TABLE reached)),
	    'Functions', ARRAY(
	        SELECT DISTINCT coalesce(proname || '(', oprname) FROM callers JOIN pg_catalog.pg_depend ON classid = catalog AND objid = callers.oid
	          LEFT JOIN pg_catalog.pg_proc p ON refclassid = p.tableoid AND refobjid = p.oid
	          LEFT JOIN pg_catalog.pg_operator o ON refclassid = o.tableoid AND refobjid = o.oid
	         WHERE coalesce(p.oid, o.oid) IS NOT NULL))`

// written is the tables that a transaction may have written.
type written struct {
	reaches  []*reach
	anywhere bool
}

// noteWrite adds to the session's transaction what a statement may write. Unless mayAsk, it sends no SQL to find out.
func (t *tracer) noteWrite(ctx context.Context, s *session, st *statement, mayAsk bool) {
	w := &s.tx.written
	if w.anywhere || t.noWriteWait || st.targets == nil || s.conn.PgConn().TxStatus() == 'E' {
		w.anywhere = true
		return
	}
	known := t.effectsFor(ctx, s, mayAsk)
	mayWrite := func(mention string) bool { return known.byMention[mention].has(writes) }
	w.anywhere = known == nil || known.failed != nil || slices.ContainsFunc(st.mentions, mayWrite)
	for _, name := range st.targets {
		if w.anywhere {
			return
		}
		r := t.reachOf(ctx, s, name, mayAsk)
		w.anywhere = r == nil || r.failed != nil || r.Anywhere || slices.ContainsFunc(r.Functions, mayWrite)
		if !slices.Contains(w.reaches, r) {
			w.reaches = append(w.reaches, r)
		}
	}
}

// reachOf returns nil if it is not known.
func (t *tracer) reachOf(ctx context.Context, s *session, name string, mayAsk bool) *reach {
	key, now, spare := reachKey{s.server, name}, s.tx.generation, timeToSpare(ctx)
	known, ok := t.reaches.get(key)
	if ok && known.generation.number >= now.number && !known.failed.isWorthRetrying(spare) {
		return known
	}
	if !mayAsk {
		return nil
	}
	known = &reach{generation: now}
	rows, err := s.borrow(ctx).Query(ctx, reachSQL, []byte(name))
	if err == nil {
		err = json.Unmarshal(rows[0][0], known)
	}
	if err != nil {
		known.failed = newSetback(err, spare, nil)
	}
	t.reaches.set(key, known)
	return known
}

// mayChangeEntries reports whether a transaction that has just committed may have written
// a table that is in use. If it has not, there is nothing to wait for.
func (t *tracer) mayChangeEntries(tx *transaction) bool {
	inUse := func(r *reach) bool { return t.follower.InUse(r.Tables) }
	// The schema is looked at last, since InUse vouches for what the process has heard up to then.
	return tx.written.anywhere || slices.ContainsFunc(tx.written.reaches, inUse) || tx.generation != t.currentGeneration()
}
