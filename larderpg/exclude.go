package larderpg

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// An exclusion is Config.Exclude.
type exclusion struct {
	names  []string
	found  atomic.Pointer[excludedTables]
	warned atomic.Bool
}

// excludedTables is what the names stand for in one generation of the schema.
type excludedTables struct {
	generation *generation
	Tables     []uint32 // with their whole families of partitions
	Unknown    []string // names that stand for nothing
}

const excludedSQL = `
	WITH RECURSIVE named (name, oid) AS (
	    SELECT name, c.oid FROM json_array_elements_text($1::json) name
	      LEFT JOIN (pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace)
	        ON relkind IN ('r', 'p', 'v', 'm') AND lower(translate(trim(name), '"', '')) IN (lower(relname), lower(nspname || '.' || relname))),
	family (oid) AS (
	    SELECT oid FROM named WHERE oid IS NOT NULL
	    UNION SELECT CASE WHEN inhparent = oid THEN inhrelid ELSE inhparent END FROM family JOIN pg_catalog.pg_inherits ON oid IN (inhparent, inhrelid))
	SELECT json_build_object('Tables', ARRAY(SELECT oid::int8 FROM family), 'Unknown', ARRAY(SELECT name FROM named WHERE oid IS NULL))`

// covers reports whether a plan reads an excluded table or view.
func (e *exclusion) covers(ctx context.Context, t *tracer, s *session, plan *pgplan.Plan) (bool, error) {
	if len(e.names) == 0 {
		return false, nil
	}
	found := e.found.Load()
	if found == nil || found.generation != s.tx.generation {
		names, _ := json.Marshal(e.names) // strings cannot fail
		rows, err := s.borrow(ctx).Query(ctx, excludedSQL, names)
		if err != nil {
			return false, err
		}
		found = &excludedTables{generation: s.tx.generation}
		if err := json.Unmarshal(rows[0][0], found); err != nil {
			return false, err
		}
		e.found.Store(found)
		if len(found.Unknown) > 0 && !e.warned.Swap(true) {
			t.core.Logger().Warn("larder: Config.Exclude has names of no table or view", "tracker", t.name, "names", found.Unknown)
		}
	}
	excluded := func(oid uint32) bool { return slices.Contains(found.Tables, oid) }
	reads := slices.ContainsFunc(plan.Shapes(), func(shape pgshape.Shape) bool { return excluded(shape.Table) })
	return reads || slices.ContainsFunc(plan.Unscanned, excluded), nil
}
