package pgcatalog

import (
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A step is a change, and what it ends as [database.describe] puts it.
type step struct{ sql, ends string }

const (
	everything = "everything"
	nothing    = "" // but plans are made again
	noChange   = "no change"
)

// describe lists relations by their names before the change, then calls as "f()" and schemas as "s.".
func (d *database) describe(before reading, c Change) string {
	switch {
	case !c.Any:
		return noChange
	case c.All:
		return everything
	}
	var ends []string
	for _, oid := range c.Relations {
		ends = append(ends, before[objectID{relation, oid}].name)
	}
	slices.Sort(ends)
	for _, call := range c.Calls {
		ends = append(ends, call+"()")
	}
	for _, schema := range c.Schemas {
		ends = append(ends, schema+".")
	}
	return strings.Join(ends, " ")
}

// play finds each change by a glance, so it also shows that each leaves a sign.
func (d *database) play(steps []step) {
	d.Helper()
	for _, s := range steps {
		before := d.watcher.objects
		d.exec(s.sql)
		if got := d.describe(before, d.glance()); got != s.ends {
			d.Errorf("%s\nends %q, want %q", s.sql, got, s.ends)
		}
	}
}

func TestAChangeEndsWhatItCanAffect(t *testing.T) {
	for name, steps := range map[string][]step{
		"tables and views": {
			{"CREATE TEMP TABLE scratch (id int PRIMARY KEY); CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1", noChange},
			{"ANALYZE items; CREATE INDEX ON items (name); INSERT INTO items VALUES (1)", noChange},
			{"CREATE TABLE staging (id int); CREATE VIEW listed AS SELECT id FROM items", nothing},
			{"TRUNCATE staging", noChange},
			{"CREATE OR REPLACE VIEW listed AS SELECT id FROM staging", "listed"},
			{"ALTER TABLE items ADD n int", "items"},
			{"ALTER TABLE items RENAME n TO m; ALTER TABLE items RENAME m TO n", "items"},
			{"CREATE POLICY mine ON items USING (n = 1)", "items"},
			{"ALTER POLICY mine ON items USING (n = 2)", "items"},
			{"GRANT SELECT (n) ON items TO PUBLIC", "items"},
			{"CREATE UNIQUE INDEX one ON items (n)", "items"},
			{"DROP INDEX one", "items"},
			{"CREATE TABLE child () INHERITS (items)", "items"},
			{"ALTER TABLE child NO INHERIT items", "child items"},
			{"CREATE TABLE parted (id int) PARTITION BY LIST (id)", nothing},
			{"CREATE TABLE part PARTITION OF parted DEFAULT", "parted"},
			{"CREATE TABLE holder (rows staging[])", nothing},
			{"ALTER TABLE staging ADD n int", everything},
			{"CREATE PUBLICATION other FOR TABLE items (id)", noChange},
			{"ALTER PUBLICATION larder_tracking DROP TABLE items", "items"},
			{"ALTER PUBLICATION larder_tracking SET (publish = 'insert')", everything},
		},
		"schemas": {
			{"CREATE SCHEMA tenant; CREATE TABLE tenant.own (id int)", nothing},
			{"CREATE TABLE tenant.items (id int)", "tenant."},
			{"GRANT USAGE ON SCHEMA public TO pg_monitor", nothing}, // every role had that
			{"GRANT CREATE ON SCHEMA tenant TO pg_monitor", nothing},
			{"GRANT USAGE ON SCHEMA tenant TO pg_monitor", "tenant."},
			{"REVOKE USAGE ON SCHEMA tenant FROM pg_monitor", "items own"},
			{"REVOKE USAGE ON SCHEMA public FROM PUBLIC", "items"},
			{"ALTER SCHEMA tenant RENAME TO former", "items own former."},
			{"ALTER SCHEMA former RENAME TO brief; ALTER SCHEMA brief RENAME TO former", "items own former."},
			{"DROP SCHEMA former CASCADE", "items own"},
			{"REVOKE USAGE ON SCHEMA pg_catalog FROM PUBLIC", everything},
		},
		"functions and operators": {
			{"CREATE FUNCTION one() RETURNS int RETURN 1", nothing},
			{"CREATE OR REPLACE FUNCTION one() RETURNS int RETURN 2", "one()"},
			{"REVOKE EXECUTE ON FUNCTION one FROM PUBLIC", "one()"},
			{"ALTER FUNCTION one RENAME TO two", "one() two()"},
			{"CREATE FUNCTION two(int DEFAULT 0) RETURNS int RETURN 2", "two()"},
			{"CREATE FUNCTION lower(varchar) RETURNS text RETURN ''", "lower()"},
			{"REVOKE EXECUTE ON FUNCTION upper(text) FROM PUBLIC", everything},
			{"CREATE FUNCTION title(items) RETURNS text RETURN 'a'", nothing},
			{"CREATE OR REPLACE FUNCTION title(items) RETURNS text RETURN 'b'", everything}, // it can be called as items.title
			{"CREATE FUNCTION inner_one() RETURNS bool RETURN true; CREATE FUNCTION near(int, int) RETURNS bool LANGUAGE sql AS 'SELECT public.inner_one()'", nothing},
			{"CREATE OPERATOR ~=~ (function = near, leftarg = int, rightarg = int)", nothing},
			{"CREATE OR REPLACE FUNCTION inner_one() RETURNS bool RETURN false", everything},
			{"CREATE OPERATOR <-> (function = near, leftarg = int, rightarg = int)", "<->()"},
			{"CREATE OPERATOR = (function = near, leftarg = int, rightarg = int)", everything},
			{"CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int)", nothing},
			{"CREATE OR REPLACE AGGREGATE total(int) (sfunc = int4mul, stype = int)", "total()"},
		},
		"types": {
			{"CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN small AS int; CREATE TYPE pair AS (a int)", nothing},
			{"ALTER TYPE mood ADD VALUE 'bad' BEFORE 'ok'", "enum_first() enum_last() enum_range()"},
			{"ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", everything},
			{"ALTER DOMAIN small ADD CHECK (VALUE < 10)", everything},
			{"ALTER TYPE pair ADD ATTRIBUTE b int", everything},
			{"CREATE CAST (mood AS text) WITH INOUT", everything},
			{"CREATE TYPE size AS ENUM ('s'); CREATE CAST (size AS text) WITH INOUT AS IMPLICIT", nothing},
			{"CREATE TYPE hue AS ENUM ('red'); CREATE CAST (text AS hue) WITH INOUT AS IMPLICIT", everything},
			{"CREATE SCHEMA tenant; CREATE TYPE tenant.mood AS ENUM ('other')", "tenant."},
			{"CREATE DOMAIN pg_catalog.small AS text", everything},
			{"CREATE OPERATOR CLASS backwards FOR TYPE int USING btree AS OPERATOR 1 >, FUNCTION 1 btint4cmp(int, int)", everything},
			{"ALTER OPERATOR FAMILY backwards USING btree ADD OPERATOR 5 < (int, int)", everything},
			{`CREATE COLLATION plain FROM "C"`, nothing},
			{"ALTER COLLATION plain RENAME TO other", everything},
		},
		"text search": {
			{"CREATE TEXT SEARCH CONFIGURATION a (COPY = english); CREATE TEXT SEARCH CONFIGURATION b (COPY = simple)", nothing},
			{`ALTER TEXT SEARCH CONFIGURATION a RENAME TO c; ALTER TEXT SEARCH CONFIGURATION b RENAME TO a;
			  ALTER TEXT SEARCH CONFIGURATION c RENAME TO b`, everything},
			{"ALTER TEXT SEARCH CONFIGURATION a DROP MAPPING FOR word", everything},
			{"CREATE SCHEMA tenant; CREATE TEXT SEARCH CONFIGURATION tenant.a (COPY = simple)", "tenant."},
			{"ALTER TEXT SEARCH CONFIGURATION b SET SCHEMA tenant", everything},
			{"ALTER TEXT SEARCH CONFIGURATION pg_catalog.english RENAME TO british", everything},
			{"ALTER TEXT SEARCH DICTIONARY english_stem (StopWords)", everything},
			{`ALTER TEXT SEARCH PARSER "default" RENAME TO usual`, everything},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newDatabase(t, postgres.Get(t), "").play(steps)
		})
	}
}

func TestAChangeToARoleEndsWhatItCanAffect(t *testing.T) {
	t.Parallel()
	setUp := "CREATE TABLE notices (id int); GRANT SELECT ON notices TO PUBLIC; CREATE ROLE maker CREATEROLE"
	d := newDatabase(t, testserver.StartPostgres(t, testserver.Logical()...), setUp)
	d.play([]step{
		{"CREATE ROLE unused; CREATE ROLE readers; CREATE ROLE reader IN ROLE readers; CREATE ROLE chief SUPERUSER", nothing},
		{"SET ROLE maker; CREATE ROLE made; RESET ROLE", nothing},
		{"ALTER ROLE unused PASSWORD 'new' CONNECTION LIMIT 3", noChange},
		{"DROP ROLE unused, made", "notices"},
		{"ALTER ROLE reader BYPASSRLS", everything},
		{"REVOKE readers FROM reader", everything},
		{"GRANT readers TO reader", everything},
		{"DROP ROLE reader", everything},
		{"DROP ROLE chief", everything},
		{"ALTER DATABASE " + d.app.Config().Database + " OWNER TO readers", everything},
	})
}

func TestAnExtensionEndsOnlyWhatCallsItsNames(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, postgres.Get(t), "")
	for _, extension := range []string{"pgcrypto", "pg_trgm", "citext", "hstore", "btree_gist", "unaccent", "ltree"} {
		d.exec("CREATE EXTENSION " + extension)
		if c := d.glance(); !c.Any || c.All || c.Relations != nil || c.Schemas != nil {
			t.Errorf("%s: %+v", extension, c)
		}
	}
}
