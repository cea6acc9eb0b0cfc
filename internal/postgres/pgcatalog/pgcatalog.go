// Package pgcatalog notices changes of schema, for which the WAL stream has no
// message, by comparing readings of PostgreSQL's catalogs.
package pgcatalog

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// partsSQL gives the catalog rows that make up each object. A row's version is
// its xmin where it has one, which also shows a change that was made and undone.
const partsSQL = `
	WITH publication AS (SELECT tableoid, oid, xmin FROM pg_publication WHERE pubname = '` + pginstall.Publication + `'),
	published AS (SELECT prrelid, xmin FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM publication)),
	temporary AS (SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(toast_)?temp_'),
	relations (oid, version) AS (
	    -- TRUNCATE and REFRESH rewrite this row, which is no change for what is not followed.
	    SELECT oid, CASE WHEN relkind IN ('r', 'm') AND oid NOT IN (SELECT prrelid FROM published)
	                     THEN ROW(relname, relnamespace, relowner, relacl, relrowsecurity)::text ELSE xmin::text END
	      FROM pg_class WHERE oid >= 16384 AND ` + isRelation + `
	    UNION ALL SELECT attrelid, xmin::text FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0
	    UNION ALL SELECT ev_class, xmin::text FROM pg_rewrite WHERE ev_class >= 16384
	    UNION ALL SELECT polrelid, xmin::text FROM pg_policy
	    UNION ALL SELECT inhrelid, xmin::text FROM pg_inherits
	    UNION ALL SELECT inhparent, xmin::text FROM pg_inherits
	    UNION ALL SELECT indrelid, xmin::text FROM pg_index WHERE indrelid >= 16384 AND indisunique
	    UNION ALL SELECT prrelid, xmin::text FROM published),
	parts (catalog, oid, version) AS (
	    SELECT 'pg_class'::regclass::oid, oid, version FROM relations
	    UNION ALL SELECT tableoid, oid, xmin::text FROM publication
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_namespace WHERE oid NOT IN (SELECT oid FROM temporary)
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_proc WHERE oid >= 16384 AND pronamespace NOT IN (SELECT oid FROM temporary)
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
	    UNION ALL SELECT 'pg_type'::regclass, enumtypid, xmin::text FROM pg_enum
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_operator WHERE oid >= 16384
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_cast WHERE oid >= 16384
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_collation WHERE oid >= 16384
	    UNION ALL SELECT tableoid, oid, xmin::text FROM pg_ts_dict
	    UNION ALL SELECT tableoid, mapcfg, xmin::text FROM pg_ts_config_map
	    UNION ALL SELECT 'pg_authid'::regclass, oid, ROW(rolname, rolsuper, rolinherit, rolbypassrls)::text FROM pg_roles
	    UNION ALL SELECT 'pg_authid'::regclass, member, xmin::text FROM pg_auth_members)`

const isRelation = "relkind IN ('r', 'p', 'v', 'm', 'f', 'c') AND relpersistence <> 't'"

const hashSQL = "(sum(hashtextextended(version, oid::int8)) % 9223372036854775807)::int8"

// nestedSQL selects the relations whose rows are the values of a column or of another type.
const nestedSQL = `
	SELECT r.typrelid FROM pg_type r, unnest(ARRAY[r.oid, r.typarray]) used
	 WHERE r.typrelid >= 16384 AND used IN (
	       SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND deptype = 'n'
	          AND classid IN ('pg_class'::regclass, 'pg_type'::regclass))`

const objectsSQL = partsSQL + `
	SELECT o.catalog, o.oid, o.hash, coalesce(c.relname, ''), concat(c.relnamespace, c.relname),
	       c.oid IS NOT NULL AND c.oid IN (` + pginstall.FollowedSQL + `),
	       o.catalog IN ('pg_operator'::regclass, 'pg_cast'::regclass) OR o.catalog = 'pg_proc'::regclass AND
	           EXISTS (SELECT FROM pg_proc p JOIN pg_proc q USING (proname) WHERE p.oid = o.oid AND q.oid <> o.oid),
	       coalesce(c.relkind = 'c' OR c.oid IN (` + nestedSQL + `), false)
	  FROM (SELECT catalog, oid, ` + hashSQL + ` FROM parts GROUP BY 1, 2) o (catalog, oid, hash)
	  LEFT JOIN pg_class c ON o.catalog = 'pg_class'::regclass AND c.oid = o.oid AND ` + isRelation + `
	 WHERE o.catalog <> 'pg_class'::regclass OR c.oid IS NOT NULL`

const writersSQL = `
	SELECT relation, array_agg(virtualtransaction) FROM pg_locks
	 WHERE relation = ANY ($1) AND mode = 'RowExclusiveLock' AND granted
	   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	 GROUP BY 1`

type objectID struct{ catalog, oid uint32 }

type object struct {
	hash      int64
	relation  string // its name, if it is one
	place     string // its schema and name
	followed  bool
	overloads bool // by existing, it can change what earlier SQL means
	isType    bool // its columns shape values that other relations and functions give
}

// A Change is the difference between two readings.
type Change struct {
	Any       bool     // plans may be out of date
	Relations []uint32 // entries that read these are
	All       bool     // any entry may be
}

// A Watcher remembers the last reading. The zero Watcher has made none.
type Watcher struct {
	hash     int64 // of all parts, those of temporary tables and indexes too
	objects  map[objectID]object
	followed map[uint32]bool

	// writers has the transactions that were writing a table when it was first seen
	// in the publication. What they wrote before it was added is never streamed.
	writers map[uint32][]string
}

// Look reads the catalogs and returns what has changed. On the first reading, nothing has.
func (w *Watcher) Look(ctx context.Context, conn *pgx.Conn) (Change, error) {
	var hash int64
	if err := conn.QueryRow(ctx, partsSQL+" SELECT "+hashSQL+" FROM parts").Scan(&hash); err != nil || hash == w.hash {
		return Change{}, err
	}
	objects := make(map[objectID]object, len(w.objects))
	var id objectID
	var o object
	rows, _ := conn.Query(ctx, objectsSQL) // ForEachRow returns the error
	if _, err := pgx.ForEachRow(rows, []any{&id.catalog, &id.oid, &o.hash, &o.relation, &o.place, &o.followed, &o.overloads, &o.isType}, func() error {
		objects[id] = o
		return nil
	}); err != nil {
		return Change{}, err
	}
	var change Change
	if w.objects != nil {
		change = compare(w.objects, objects)
	}
	followed := map[uint32]bool{}
	var added []uint32
	for id, o := range objects {
		if o.followed {
			followed[id.oid] = true
			if !w.followed[id.oid] || w.objects[id].hash != o.hash { // it may have been taken out and put back
				added = append(added, id.oid)
			}
		}
	}
	writers, err := readWriters(ctx, conn, added)
	if err != nil {
		return Change{}, err
	}
	for oid, open := range w.writers {
		writers[oid] = append(writers[oid], open...)
	}
	w.hash, w.objects, w.followed, w.writers = hash, objects, followed, writers
	return change, nil
}

func compare(before, after map[objectID]object) (c Change) {
	newNames := map[string]bool{}
	for id, now := range after {
		if was, existed := before[id]; !existed || was.hash != now.hash {
			c.Any, c.All = true, c.All || !existed && now.overloads
		}
		if before[id].place != now.place {
			newNames[now.relation] = true // it may hide a namesake further along a search_path
		}
	}
	for id, was := range before {
		now, exists := after[id]
		switch changed := !exists || was.hash != now.hash; {
		case changed && (was.relation == "" || was.isType):
			c.All = true
		case changed || was.relation != "" && newNames[was.relation]:
			c.Relations = append(c.Relations, id.oid)
		}
	}
	c.Any = c.Any || c.All || c.Relations != nil
	return c
}

func readWriters(ctx context.Context, conn *pgx.Conn, tables []uint32) (map[uint32][]string, error) {
	writers := map[uint32][]string{}
	if len(tables) == 0 {
		return writers, nil
	}
	var oid uint32
	var open []string
	rows, _ := conn.Query(ctx, writersSQL, tables) // ForEachRow returns the error
	_, err := pgx.ForEachRow(rows, []any{&oid, &open}, func() error {
		writers[oid] = slices.Clone(open)
		return nil
	})
	return writers, err
}

// Settle forgets the writers that have ended, and reports whether a table can now be trusted.
func (w *Watcher) Settle(ctx context.Context, conn *pgx.Conn) (settled bool, err error) {
	now, err := readWriters(ctx, conn, slices.Collect(maps.Keys(w.writers)))
	if err != nil {
		return false, err
	}
	for oid, open := range w.writers {
		if !slices.ContainsFunc(open, func(tx string) bool { return slices.Contains(now[oid], tx) }) {
			delete(w.writers, oid)
			settled = true
		}
	}
	return settled, nil
}

// Trust forgets all writers, for a reading that an earlier Watcher had settled.
func (w *Watcher) Trust() { clear(w.writers) }

// Refusal says why a table's changes cannot be relied on to arrive, or returns "".
func (w *Watcher) Refusal(table uint32) string {
	switch {
	case !w.followed[table]:
		return "the table is not followed; `larder postgres status` says why"
	case w.writers[table] != nil:
		return "a transaction that was writing the table when following began is still open"
	}
	return ""
}

// Digest identifies the reading. Watchers that have read the same schema agree on it.
func (w *Watcher) Digest() (digest int64, settled bool) {
	for _, o := range w.objects {
		digest += o.hash
	}
	return digest, len(w.writers) == 0
}
