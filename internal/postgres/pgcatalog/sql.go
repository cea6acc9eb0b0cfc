package pgcatalog

import (
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// An object is made of parts: rows of the catalogs, given as (kind, oid, version). A
// row's version is its xmin where that will do, which also shows a change that was made
// and undone. Objects that came with the server have OIDs below 16384.

const isRelation = "relkind IN ('r', 'p', 'v', 'm', 'f', 'c') AND relpersistence <> 't'"

const ownRelationsSQL = "SELECT oid FROM pg_class WHERE oid >= 16384 AND " + isRelation

const temporarySchemasSQL = "SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(toast_)?temp_'"

const publishedSQL = `
	SELECT prrelid, xmin FROM pg_publication_rel
	 WHERE prpubid IN (SELECT oid FROM pg_publication WHERE pubname = '` + pginstall.Publication + `')`

// relationParts are the many rows that grow with the number of tables and columns.
const relationParts = `
	SELECT 'relation', oid, version FROM (
	    -- TRUNCATE and REFRESH rewrite this row, which is no change for what is not followed.
	    SELECT oid, CASE WHEN relkind IN ('r', 'm') AND oid NOT IN (SELECT prrelid FROM (` + publishedSQL + `) p)
	                     THEN ROW(relname, relnamespace, relowner, relacl, relrowsecurity, relpersistence)::text ELSE xmin::text END
	      FROM pg_class
	    UNION ALL SELECT attrelid, xmin::text FROM pg_attribute WHERE attnum > 0
	    UNION ALL SELECT adrelid, xmin::text FROM pg_attrdef
	    UNION ALL SELECT ev_class, xmin::text FROM pg_rewrite
	    UNION ALL SELECT polrelid, xmin::text FROM pg_policy
	    UNION ALL SELECT inhrelid, xmin::text FROM pg_inherits
	    UNION ALL SELECT inhparent, xmin::text FROM pg_inherits
	    UNION ALL SELECT indrelid, xmin::text FROM pg_index WHERE indisunique
	    UNION ALL SELECT prrelid, xmin::text FROM (` + publishedSQL + `) p) part (oid, version)
	 WHERE oid IN (` + ownRelationsSQL + `)`

// writePathParts say where else a write to a table can lead: by a trigger, a foreign key or a
// function in a check. They change no result, but processes remember what follows from them.
const writePathParts = `
	SELECT 'write path', 0, version FROM (
	    SELECT tgrelid, xmin::text FROM pg_trigger
	    UNION ALL SELECT conrelid, xmin::text FROM pg_constraint WHERE contype = 'c') part (oid, version)
	 WHERE oid IN (` + ownRelationsSQL + `)`

// schemaUsers gives the roles that may use the schema n; only 0 if every role may.
const schemaUsers = `(
	SELECT CASE WHEN bool_or(grantee = 0) THEN '{0}' ELSE array_agg(DISTINCT grantee ORDER BY grantee) END
	  FROM aclexplode(coalesce(n.nspacl, acldefault('n', n.nspowner))) WHERE privilege_type = 'USAGE')`

// Only these access methods say how a type's values compare. The others serve indexes alone.
const comparingMethods = "(SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))"

// definitionParts are those of everything but relations and roles.
const definitionParts = `
	SELECT 'publication', oid, xmin::text FROM pg_publication WHERE pubname = '` + pginstall.Publication + `'
	UNION ALL SELECT 'schema', oid, xmin::text FROM pg_namespace WHERE oid NOT IN (` + temporarySchemasSQL + `)
	UNION ALL SELECT 'function', oid, xmin::text FROM pg_proc
	           WHERE (oid >= 16384 OR proacl IS NOT NULL) AND pronamespace NOT IN (` + temporarySchemasSQL + `)
	UNION ALL SELECT 'type', oid, xmin::text FROM pg_type
	           WHERE oid >= 16384 AND typrelid = 0 AND typinput <> 'array_in'::regproc AND typnamespace NOT IN (` + temporarySchemasSQL + `)
	UNION ALL SELECT 'type', contypid, xmin::text FROM pg_constraint WHERE contypid >= 16384
	UNION ALL SELECT 'label', oid, xmin::text FROM pg_enum
	UNION ALL SELECT 'operator', oid, xmin::text FROM pg_operator WHERE oid >= 16384
	UNION ALL SELECT 'cast', oid, xmin::text FROM pg_cast WHERE oid >= 16384
	UNION ALL SELECT 'operator class', oid, xmin::text FROM pg_opclass WHERE oid >= 16384 AND opcmethod IN ` + comparingMethods + `
	UNION ALL SELECT 'operator family', amopfamily, xmin::text FROM pg_amop WHERE oid >= 16384 AND amopmethod IN ` + comparingMethods + `
	UNION ALL SELECT 'operator family', amprocfamily, xmin::text FROM pg_amproc
	           WHERE oid >= 16384 AND amprocfamily IN (SELECT oid FROM pg_opfamily WHERE opfmethod IN ` + comparingMethods + `)
	UNION ALL SELECT 'collation', oid, xmin::text FROM pg_collation WHERE oid >= 16384
	UNION ALL SELECT 'conversion', oid, xmin::text FROM pg_conversion WHERE oid >= 16384
	UNION ALL SELECT 'transform', oid, xmin::text FROM pg_transform
	UNION ALL SELECT 'search configuration', oid, xmin::text FROM pg_ts_config
	UNION ALL SELECT 'search configuration', mapcfg, xmin::text FROM pg_ts_config_map
	UNION ALL SELECT 'search dictionary', oid, xmin::text FROM pg_ts_dict
	UNION ALL SELECT 'search parser', oid, xmin::text FROM pg_ts_parser`

// Since PostgreSQL 16, whoever creates a role becomes a member of it that gains nothing.
const membershipsSQL = `
	SELECT member, roleid, xmin FROM pg_auth_members m WHERE NOT to_jsonb(m) @> '{"inherit_option": false, "set_option": false}'`

// roleParts are those for which no event trigger fires.
const roleParts = `
	SELECT 'role', oid, ROW(rolname, rolsuper, rolinherit, rolbypassrls)::text FROM pg_roles
	UNION ALL SELECT 'role', member, xmin::text FROM (` + membershipsSQL + `) m
	UNION ALL SELECT 'role', datdba, 'owns the database' FROM pg_database WHERE datname = current_database()`

// otherPublicationParts end no entry, but may make a table's replica identity unsafe.
const otherPublicationParts = `
	SELECT 'publication', oid, xmin::text FROM pg_publication
	UNION ALL SELECT 'publication', prpubid, xmin::text FROM pg_publication_rel
	UNION ALL SELECT 'publication', pnpubid, xmin::text FROM pg_publication_namespace`

const objectParts = relationParts + " UNION ALL " + writePathParts + " UNION ALL " + definitionParts + " UNION ALL " + roleParts

const partsHash = "(sum(hashtextextended(kind || version, oid::int8)) % 9223372036854775807)::int8"

// hashOf selects one number that changes with any of the parts.
func hashOf(parts string) string {
	return "SELECT " + partsHash + " FROM (" + parts + ") parts (kind, oid, version)"
}

// nestedSQL selects the relations whose rows are the values of a column or of another type.
const nestedSQL = `
	SELECT r.typrelid FROM pg_type r, unnest(ARRAY[r.oid, r.typarray]) used
	 WHERE r.typrelid >= 16384 AND used IN (
	       SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND deptype = 'n'
	          AND classid IN ('pg_class'::regclass, 'pg_type'::regclass))`

// openSQL selects the relations that a role with no rights of its own can read.
const openSQL = `
	SELECT oid FROM pg_class, aclexplode(relacl) WHERE grantee = 0
	UNION ALL SELECT attrelid FROM pg_attribute, aclexplode(attacl) WHERE attacl IS NOT NULL AND grantee = 0`

// detailsSQL gives (kind, oid, name, schema, related). See [object] for the last.
const detailsSQL = `
	SELECT 'relation', oid, relname, relnamespace, NULL::oid[] FROM pg_class WHERE ` + isRelation + `
	UNION ALL SELECT 'schema', oid, nspname, 0, ` + schemaUsers + ` FROM pg_namespace n
	UNION ALL SELECT 'function', oid, proname, pronamespace, CASE WHEN oid >= 16384 THEN ARRAY(SELECT unnest(proargtypes)) END FROM pg_proc
	UNION ALL SELECT 'type', oid, typname, typnamespace, NULL FROM pg_type WHERE typrelid = 0
	UNION ALL SELECT 'label', oid, '', 0, ARRAY[enumtypid] FROM pg_enum
	UNION ALL SELECT 'operator', oid, oprname, oprnamespace, ARRAY[oprleft, oprright] FROM pg_operator
	UNION ALL SELECT 'cast', oid, '', 0, ARRAY[castsource, CASE WHEN castcontext = 'i' THEN castsource ELSE casttarget END] FROM pg_cast
	UNION ALL SELECT 'operator class', oid, '', 0, ARRAY[opcintype] FROM pg_opclass
	UNION ALL SELECT 'collation', oid, collname, collnamespace, NULL FROM pg_collation
	UNION ALL SELECT 'search configuration', oid, cfgname, cfgnamespace, NULL FROM pg_ts_config
	UNION ALL SELECT 'search dictionary', oid, dictname, dictnamespace, NULL FROM pg_ts_dict
	UNION ALL SELECT 'search parser', oid, prsname, prsnamespace, NULL FROM pg_ts_parser
	UNION ALL SELECT 'role', oid, '', 0, ARRAY(SELECT roleid FROM (` + membershipsSQL + `) m WHERE member = r.oid
	                                           UNION ALL SELECT r.oid WHERE rolsuper) FROM pg_roles r`

// unnamedSQL finds the functions that can run without a query's text naming them.
const unnamedSQL = `
	own AS MATERIALIZED (
	    SELECT p.oid, lower(proname) AS name, CASE WHEN lanname NOT IN ('c', 'internal') THEN lower(prosrc) END AS body
	      FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384),
	-- A cast, an operator, a domain and the like call these. The text of a view or a policy counts as the query's.
	attached (oid) AS (
	    SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid >= 16384 AND classid NOT IN (
	           'pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_attrdef'::regclass, 'pg_trigger'::regclass, 'pg_event_trigger'::regclass)),
	-- These take a row, so they can be written like a column of it.
	columnlike (oid) AS (
	    SELECT p.oid FROM pg_proc p JOIN pg_type t ON t.oid = proargtypes[0]
	     WHERE p.oid >= 16384 AND pronargs - pronargdefaults <= 1 AND (typtype IN ('c', 'd') OR typtype = 'p' AND typname ~ '^(any|record)')),
	unnamed (oid) AS (
	    (SELECT oid FROM attached UNION SELECT oid FROM columnlike)
	    UNION SELECT callee.oid FROM unnamed JOIN own caller USING (oid) JOIN own callee ON strpos(caller.body, callee.name) > 0
	           WHERE caller.body IS NOT NULL),
	unseen (bodies) AS (SELECT coalesce(string_agg(body, ' '), '') FROM own WHERE oid IN (SELECT oid FROM unnamed))`

const commonNames = "string_to_array('" + pgshape.CommonNames + "', ' ')"

// objectsSQL gives the fields of each [objectID] and [object].
const objectsSQL = `
	WITH RECURSIVE ` + unnamedSQL + `,
	details (kind, oid, name, schema, related) AS MATERIALIZED (` + detailsSQL + `)
	SELECT kind, oid, hash, coalesce(name, ''), coalesce(schema, 0), related,
	       coalesce((kind, name) IN (SELECT kind, name FROM details WHERE oid < 16384 AND name <> ''), false),
	       CASE WHEN kind = 'schema' THEN (SELECT concat(nspowner, nspacl) FROM pg_namespace n WHERE n.oid = o.oid) ELSE '' END,
	       kind = 'relation' AND oid IN (` + pginstall.FollowedSQL + `),
	       kind = 'relation' AND oid IN (SELECT oid FROM pg_class WHERE relkind = 'c' UNION ALL ` + nestedSQL + `),
	       kind = 'relation' AND oid IN (` + openSQL + `),
	       kind = 'function' AND oid IN (SELECT oid FROM attached),
	       CASE kind WHEN 'function' THEN name = ANY(` + commonNames + `) OR oid IN (SELECT oid FROM columnlike) OR strpos((SELECT bodies FROM unseen), lower(name)) > 0
	                 WHEN 'operator' THEN name = ANY(` + commonNames + `) OR strpos((SELECT bodies FROM unseen), name) > 0
	                 ELSE false END
	  FROM (SELECT kind, oid, ` + partsHash + ` FROM (` + objectParts + `) parts (kind, oid, version) GROUP BY 1, 2) o (kind, oid, hash)
	  LEFT JOIN details USING (kind, oid)`
