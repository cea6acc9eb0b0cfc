package pgplan

import (
	"context"
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// firstUserOID is the lowest OID of anything made after initdb.
const firstUserOID = 16384

// A table is what the catalog says of a scanned relation.
type table struct {
	OID          uint32
	Schema, Name string
	Kind         string // relkind
	Logged       bool
	Pages        int
	Probeable    bool     // a probe may read it, and sees every row
	InHierarchy  bool     // it is a partition, a child or a parent
	OldRowsInWAL bool     // it has REPLICA IDENTITY FULL
	Distinct     []string // the columns in which ANALYZE found hardly any value twice
	Columns      []column
	Indexes      []index

	// The partitioned table at its top, or itself.
	RootOID              uint32
	RootSchema, RootName string
	Partitions           int // how many the root has; 0 if there is none
}

type column struct {
	Name          string
	Type          uint32 // of a domain, the type beneath
	ArrayType     uint32
	TypeName      string
	Enum          bool
	OwnComparison bool   // a user's operator or cast may be what compares it
	NamesObjects  bool   // its values show the names of tables, roles or the like, which change with no write
	Generated     string // the expression
	Mutable       bool   // the expression uses a user's function or the like, so the same inputs may give another value
}

type index struct {
	Unique, Primary bool
	Columns         []string // "" for an expression
	Predicate       string
}

// A user's comparison between built-in types of one category counts for all of it, and that of strings for enums, which cast to text.
const tablesSQL = `
WITH scanned AS (
	SELECT c.oid, coalesce(pg_partition_root(c.oid), c.oid) AS root FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = ANY($1::name[]) AND n.nspname = ANY($2::name[])),
roots AS MATERIALIZED (
	SELECT root, (SELECT count(*) FROM pg_partition_tree(root) WHERE isleaf) AS partitions FROM scanned WHERE root <> oid GROUP BY root)
SELECT json_agg(json_build_object(
	'OID', c.oid::int8, 'Schema', n.nspname, 'Name', c.relname, 'Kind', c.relkind, 'Logged', c.relpersistence = 'p',
	'Pages', c.relpages, 'RootOID', r.oid::int8, 'RootSchema', r.relnamespace::regnamespace::text, 'RootName', quote_ident(r.relname),
	'Probeable', NOT r.relrowsecurity AND NOT c.relrowsecurity AND has_table_privilege(r.oid, 'SELECT')
		AND has_schema_privilege(r.relnamespace, 'USAGE'),
	'InHierarchy', c.relhassubclass OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid),
	'Partitions', coalesce(roots.partitions, 0), 'OldRowsInWAL', c.relreplident = 'f',
	'Distinct', CASE WHEN NOT c.relispartition THEN ARRAY(
		SELECT attname FROM pg_stats WHERE schemaname = n.nspname AND tablename = c.relname AND NOT inherited AND n_distinct <= -0.95) END,
	'Columns', (
		SELECT json_agg(json_build_object(
			'Name', a.attname, 'Type', b.oid::int8, 'ArrayType', b.typarray::int8, 'TypeName', b.typname, 'Enum', b.typtype = 'e',
			'OwnComparison', t.typtype IN ('d', 'e') AND EXISTS (SELECT FROM pg_operator WHERE oprname IN ('=', '<', '<=', '>', '>=', '~~', '~~*') AND t.oid IN (oprleft, oprright))
				OR b.typtype = 'e' AND EXISTS (SELECT FROM pg_cast k JOIN pg_type other ON other.oid IN (castsource, casttarget)
					WHERE b.oid IN (castsource, casttarget) AND castmethod = 'f' AND other.oid <> b.oid AND other.typcategory IN ('S', 'E'))
				OR translate(b.typcategory::text, 'E', 'S') IN (SELECT l.typcategory::text FROM pg_operator o, pg_type l, pg_type r
					WHERE o.oid >= 16384 AND (oprname IN ('=', '<', '<=', '>', '>=') OR oprname IN ('~~', '~~*', '||') AND l.typcategory = 'S')
						AND l.oid = oprleft AND r.oid = oprright
						AND l.oid < 16384 AND r.oid < 16384 AND l.typcategory = r.typcategory),
			'NamesObjects', EXISTS (WITH RECURSIVE parts(oid) AS (SELECT t.oid UNION
					SELECT part FROM parts JOIN pg_type whole USING (oid), LATERAL (VALUES (whole.typbasetype), (whole.typelem)
						UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = whole.typrelid AND attnum > 0) inside(part))
				SELECT FROM parts JOIN pg_type USING (oid) WHERE oid < 16384 AND typname = ANY($3::name[])),
			'Mutable', a.attgenerated <> '' AND EXISTS (SELECT FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
				WHERE adrelid = c.oid AND adnum = a.attnum AND refobjid >= 16384 AND refclassid <> c.tableoid),
			'Generated', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
				WHERE a.attgenerated <> '' AND adrelid = c.oid AND adnum = a.attnum)) ORDER BY a.attnum)
		FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
		JOIN pg_type b ON b.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
	'Indexes', (
		SELECT json_agg(json_build_object(
			'Unique', i.indisunique, 'Primary', i.indisprimary, 'Predicate', pg_get_expr(i.indpred, i.indrelid),
			'Columns', ARRAY(SELECT coalesce((SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = i.indkey[k]), '')
				FROM generate_series(0, i.indnkeyatts - 1) k)) ORDER BY NOT i.indisprimary, i.indexrelid)
		FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid)))
FROM scanned JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_class r ON r.oid = scanned.root LEFT JOIN roots USING (root)`

// readTables gives each scan its table.
func readTables(ctx context.Context, conn Borrowed, scans []*scan) error {
	if len(scans) == 0 {
		return nil
	}
	names, schemas := set{}, set{}
	for _, s := range scans {
		names[s.node.labels["Relation Name"]], schemas[s.node.labels["Schema"]] = true, true
	}
	var tables []*table
	if err := queryJSON(ctx, conn, &tables, tablesSQL, names.array(), schemas.array(), catalogTypes.array()); err != nil {
		return err
	}
	for _, s := range scans {
		name := s.node.labels["Relation Name"]
		i := slices.IndexFunc(tables, func(t *table) bool { return t.Name == name && t.Schema == s.node.labels["Schema"] })
		switch {
		case i < 0: // a plan calls the schema of temporary tables pg_temp
			return unfollowablef("it reads %s, a temporary table", name)
		case tables[i].OID < firstUserOID:
			return unfollowablef("it reads %s, a system table", name)
		case tables[i].Kind == "m":
			return unfollowablef("it reads %s, a materialized view, whose refresh is not in the WAL", name)
		case tables[i].Kind != "r":
			return unfollowablef("it reads %s, which is not a table", name)
		case !tables[i].Logged:
			return unfollowablef("it reads %s, whose changes are not in the WAL", name)
		}
		s.tables = tables[i : i+1 : i+1]
	}
	return nil
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

func (c *column) kind() pgshape.Kind {
	switch {
	case c == nil || c.Generated != "" || c.OwnComparison:
		return pgshape.Incomparable
	case c.Enum:
		return pgshape.Text
	}
	return pgshape.KindOf(c.Type)
}

// hasKeyWithin reports whether no two rows can be equal in all of columns.
func (t *table) hasKeyWithin(columns []string) bool {
	return slices.ContainsFunc(t.Indexes, func(i index) bool { return i.Predicate == "" && i.isUniqueWithin(columns) })
}

func (i index) isUniqueWithin(columns []string) bool {
	return i.Unique && !slices.ContainsFunc(i.Columns, func(c string) bool { return !slices.Contains(columns, c) })
}

// uniqueWithin returns a unique index on some of columns, the primary key first.
// It guides choices between safe answers: a partial index will do.
func (t *table) uniqueWithin(columns []string) *index {
	for i, index := range t.Indexes {
		if index.isUniqueWithin(columns) {
			return &t.Indexes[i]
		}
	}
	return nil
}
