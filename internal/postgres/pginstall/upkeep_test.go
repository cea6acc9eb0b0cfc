package pginstall_test

import (
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// A site is a database whose tables an ordinary role owns, with a leader whose role may only replicate.
type site struct {
	database                 // as a superuser
	owner, leader, installer database
	trigger                  bool
}

func newSite(t *testing.T, trigger bool, schema string) site {
	d := newDatabase(t, "")
	s := site{database: d, owner: d.asOwner("owner"), leader: d.as("leader", "REPLICATION"), trigger: trigger}
	s.installer = s.owner
	if trigger {
		s.installer = d
	}
	s.owner.exec(schema)
	return s
}

// inBothModes runs a test with and without the right to make an event trigger.
func inBothModes(t *testing.T, schema string, test func(site)) {
	t.Parallel()
	t.Run("trigger", func(t *testing.T) { test(newSite(t, true, schema)) })
	t.Run("leader", func(t *testing.T) { test(newSite(t, false, schema)) })
}

// writeAll has PostgreSQL check, for every table, that it may be updated.
const writeAll = `DO $$ DECLARE t regclass; BEGIN
	FOR t IN SELECT oid FROM pg_class WHERE relkind = 'r' AND oid >= 16384 AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE') LOOP
		EXECUTE pg_catalog.format('DELETE FROM %s WHERE false', t);
	END LOOP; END $$`

// migrate runs sql as the owner, or as a superuser if it starts with "super:". Writes must work
// in the same transaction where there is a trigger, and otherwise once the leader has looked.
func (s site) migrate(sql string) {
	s.Helper()
	by := s.owner
	if rest, ok := strings.CutPrefix(sql, "super:"); ok {
		by, sql = s.database, rest
	}
	if s.trigger {
		by.exec(sql + ";" + writeAll)
	} else {
		by.exec(sql)
		s.Reset() // a session that has written a partition does not notice that its parent moved to another schema
		s.agreesWithTheServer()
		s.look()
	}
	s.exec(writeAll)
	s.agreesWithTheServer()
}

func (s site) look() {
	s.Helper()
	if err := s.leader.maintain(); err != nil {
		s.Fatal(err)
	}
}

// agreesWithTheServer checks that Read says that writes fail exactly where they do.
func (s site) agreesWithTheServer() {
	s.Helper()
	for _, table := range s.leader.read().Tables {
		_, err := s.Exec(s.Context(), "DELETE FROM ONLY "+table.Name+" WHERE false")
		if table.WritesFail != (err != nil) {
			s.Fatalf("Read gives %+v, and a DELETE gives %v", table, err)
		}
	}
}

const (
	keyed   = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL);"
	keyless = "CREATE TABLE t (id int, n int);"
	indexed = "CREATE TABLE t (id int NOT NULL, n int); CREATE UNIQUE INDEX by_id ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX by_id;"
	parted  = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);"
	stored  = "ALTER TABLE t ADD g int GENERATED ALWAYS AS (n + 1) STORED;"
	virtual = "ALTER TABLE t ADD g int GENERATED ALWAYS AS (n + 1) VIRTUAL;"
)

func TestNoMigrationMakesAWriteFail(t *testing.T) {
	if testing.Short() {
		t.Skip("each case has a database of its own")
	}
	onKey, named := pginstall.Options{OnKey: []string{"t"}}, pginstall.Options{Tables: []string{"t"}}
	cases := map[string]struct {
		schema     string
		opts       pginstall.Options
		migrations []string
		want       string
		want18     string // if that differs
		back       string // after uninstall
	}{
		"a new table": {migrations: []string{`CREATE TABLE a (); CREATE TABLE "b'; %s" AS SELECT 1 AS n; SELECT 1 AS n INTO c; CREATE SCHEMA s CREATE TABLE d (n int)`},
			want: "a=f+ b'; %s=f+ c=f+ d=f+", back: "a=d b'; %s=d c=d d=d"},
		"a new table as a replica": {migrations: []string{"super: SET LOCAL session_replication_role = replica; SET LOCAL ROLE OWNER;" + keyless},
			want: "t=f+", back: "t=d"},
		"new partitions of a named table": {schema: parted, opts: named, migrations: []string{
			"CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); CREATE TABLE other (n int)",
			"CREATE TABLE sub (LIKE t) PARTITION BY LIST (id); CREATE TABLE t3 PARTITION OF sub DEFAULT",
			"ALTER TABLE t ATTACH PARTITION sub FOR VALUES IN (3)",
			"ALTER TABLE t RENAME TO renamed", "CREATE TABLE t4 PARTITION OF renamed FOR VALUES IN (4)"},
			want: "other=d t1=f+ t2=f+ t3=f+ t4=f+", back: "other=d t1=d t2=d t3=d t4=d"},
		"a new child of a named table":   {schema: keyed, opts: named, migrations: []string{"CREATE TABLE u () INHERITS (t)"}, want: "t=f+ u=f+", back: "t=d u=d"},
		"a new partition on its key":     {schema: parted, opts: onKey, migrations: []string{"CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)"}, want: "t1=d+ t2=d+"},
		"a column list":                  {schema: keyed, migrations: []string{"CREATE PUBLICATION p FOR TABLE t (id)"}, want: "t=d+", back: "t=d"},
		"a column list added":            {schema: keyed + "CREATE PUBLICATION p", migrations: []string{"ALTER PUBLICATION p ADD TABLE t (id, n)"}, want: "t=d+"},
		"a column list set":              {schema: keyed + "CREATE PUBLICATION p FOR TABLE t", migrations: []string{"ALTER PUBLICATION p SET TABLE t (id)"}, want: "t=d+"},
		"a column list over an index":    {schema: indexed, migrations: []string{"CREATE PUBLICATION p FOR TABLE t (id)"}, want: "t=i+", back: "t=i"},
		"a column list only for inserts": {schema: keyless, migrations: []string{"CREATE PUBLICATION p FOR TABLE t (id) WITH (publish = 'insert')"}, want: "t=f+"},
		"a column list that gains updates": {schema: keyed + "CREATE PUBLICATION p FOR TABLE t (id) WITH (publish = 'insert')",
			migrations: []string{"ALTER PUBLICATION p SET (publish = 'update, delete')"}, want: "t=d+"},
		"a column list on the root": {schema: parted + "CREATE TABLE t2 (n int, id int PRIMARY KEY)", migrations: []string{
			"CREATE PUBLICATION p FOR TABLE t (id) WITH (publish_via_partition_root)",
			"ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2)", "CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3)"},
			want: "t1=d+ t2=d+ t3=d+"},
		"a row filter":                   {schema: keyed, migrations: []string{"CREATE PUBLICATION p FOR TABLE t WHERE (id > 0)"}, want: "t=f+", back: "t=d"},
		"a row filter that needs FULL":   {schema: keyed, migrations: []string{"CREATE PUBLICATION p FOR TABLE t WHERE (n > 0)"}, want: "t=f+", back: "t=f"},
		"a row filter beside the key":    {schema: keyed, opts: onKey, migrations: []string{"CREATE PUBLICATION p FOR TABLE t WHERE (n > 0)"}, want: "t=f+", back: "t=f"},
		"a row filter and a column list": {schema: keyed, migrations: []string{"CREATE PUBLICATION p FOR TABLE t (id) WHERE (id > 0)"}, want: "t=d+"},
		"a column list on Larder's own":  {schema: keyed, migrations: []string{"super: ALTER PUBLICATION larder_tracking SET TABLE t (id)"}, want: "t=f+"},

		"the key is dropped":        {schema: keyed, opts: onKey, migrations: []string{"ALTER TABLE t DROP CONSTRAINT t_pkey"}, want: "t=f+", back: "t=d"},
		"the key is replaced":       {schema: keyed, opts: onKey, migrations: []string{"ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t ADD PRIMARY KEY (n)"}, want: "t=d+"},
		"the key becomes deferred":  {schema: keyed, opts: onKey, migrations: []string{"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE"}, want: "t=f+"},
		"the key's column goes":     {schema: keyed, opts: onKey, migrations: []string{"ALTER TABLE t DROP id"}, want: "t=f+"},
		"the root's key is dropped": {schema: parted, opts: onKey, migrations: []string{"ALTER TABLE t DROP CONSTRAINT t_pkey"}, want: "t1=f+"},
		"the key's type goes": {schema: "CREATE DOMAIN code AS int; CREATE TABLE t (id code PRIMARY KEY)", opts: onKey,
			migrations: []string{"DROP DOMAIN code CASCADE"}, want: "t=f+"},
		"the identity's index is dropped": {schema: indexed, opts: onKey, migrations: []string{"DROP INDEX by_id"}, want: "t=f+", back: "t=d"},
		"the former index is dropped":     {schema: indexed, migrations: []string{"DROP INDEX by_id"}, want: "t=f+", back: "t=d"},

		"the user sets DEFAULT":             {schema: keyed, migrations: []string{"ALTER TABLE t REPLICA IDENTITY DEFAULT"}, want: "t=d+", back: "t=d"},
		"the user sets DEFAULT with no key": {schema: keyless, migrations: []string{"ALTER TABLE t REPLICA IDENTITY DEFAULT"}, want: "t=f+", back: "t=d"},
		"the user sets NOTHING":             {schema: keyed, migrations: []string{"ALTER TABLE t REPLICA IDENTITY NOTHING"}, want: "t=n", back: "t=n"},
		"the user sets an index":            {migrations: []string{indexed}, want: "t=i+", back: "t=i"},
		"the user sets FULL on a key":       {schema: keyed, opts: onKey, migrations: []string{"ALTER TABLE t REPLICA IDENTITY FULL"}, want: "t=f+", back: "t=f"},
		"the user makes a table FULL":       {migrations: []string{keyed + "ALTER TABLE public.T REPLICA IDENTITY FULL"}, want: "t=f+", back: "t=f"},
		"a table becomes logged":            {schema: "CREATE UNLOGGED TABLE t (n int)", migrations: []string{"ALTER TABLE t SET LOGGED"}, want: "t=f+"},

		"a stored column":             {schema: keyed, migrations: []string{stored}, want: "t=f+"},
		"a stored column, all tables": {schema: keyed, migrations: []string{"super: CREATE PUBLICATION p FOR ALL TABLES", stored}, want: "t=f+", want18: "t=d+"},
		"all tables, a stored column": {schema: keyed + stored, migrations: []string{"super: CREATE PUBLICATION p FOR ALL TABLES"}, want: "t=f+", want18: "t=d+"},
		"a published schema": {schema: parted + stored, migrations: []string{"super: CREATE PUBLICATION p FOR TABLES IN SCHEMA public"},
			want: "t1=f+", want18: "t1=d+"},
		"a move into a published schema": {schema: parted + stored + "CREATE SCHEMA s",
			migrations: []string{"super: CREATE PUBLICATION p FOR TABLES IN SCHEMA s", "ALTER TABLE t SET SCHEMA s"}, want: "t1=f+", want18: "t1=d+"},

		"18: a virtual column":              {schema: keyed, migrations: []string{virtual}, want18: "t=d+", back: "t=d"},
		"18: a virtual column on the root":  {schema: parted, migrations: []string{virtual}, want18: "t1=d+"},
		"18: a virtual column with no key":  {schema: keyless, migrations: []string{virtual}, want18: "t=d", back: "t=d"},
		"18: a virtual column, the key too": {schema: keyed, migrations: []string{virtual, "ALTER TABLE t DROP id"}, want18: "t=d"},
		"18: a virtual column, user's FULL": {schema: keyed + "ALTER TABLE t REPLICA IDENTITY FULL", migrations: []string{virtual}, want18: "t=f", back: "t=f"},
		"18: as after an upgrade from 17": {schema: keyed + stored,
			migrations: []string{"super: ALTER PUBLICATION larder_tracking SET (publish_generated_columns = none)"}, want18: "t=f+"},
	}
	is18 := newDatabase(t, "").is18()
	for name, c := range cases {
		if is18 && c.want18 != "" {
			c.want = c.want18
		}
		if c.want == "" {
			continue // the SQL is new in 18
		}
		t.Run(name, func(t *testing.T) {
			inBothModes(t, c.schema, func(s site) {
				s.installer.install(c.opts)
				if s.hasTrigger() != s.trigger {
					s.Fatalf("it has a trigger: %t", !s.trigger)
				}
				for _, sql := range c.migrations {
					s.migrate(strings.Replace(sql, "ROLE OWNER", "ROLE "+s.owner.text("SELECT current_user"), 1))
				}
				s.has(c.want)
				s.look()
				s.has(c.want)
				if c.back != "" {
					s.installer.uninstall()
					s.has(c.back)
					s.exec(writeAll)
					s.hasNothingOfLarders()
				}
			})
		})
	}
}

func TestAnUninstalledTableStaysOut(t *testing.T) {
	inBothModes(t, parted+"CREATE TABLE u (n int)", func(s site) {
		s.installer.install(pginstall.Options{})
		s.installer.uninstall("t")
		s.migrate("ALTER TABLE t ADD m int; CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)")
		s.has("t1=d t2=d u=f+")
		s.installer.install(pginstall.Options{Tables: []string{"t2"}})
		s.has("t1=d t2=f+ u=f+")
		s.installer.install(pginstall.Options{})
		s.has("t1=f+ t2=f+ u=f+")
	})
}

// values returns SQL that inserts rows whose text has so many kB, and does not compress.
func values(table string, rows, kB string) string {
	return "INSERT INTO " + table + " SELECT n, (SELECT string_agg(md5(n || '/' || i), '') FROM generate_series(1, 32 * " + kB + ") i) " +
		"FROM generate_series((SELECT count(*) + 1 FROM " + table + "), " + rows + ") n;"
}

func TestATableWithLargeValuesStaysOnItsKey(t *testing.T) {
	schema := `CREATE TABLE articles (id int PRIMARY KEY, body text); CREATE TABLE files (LIKE articles INCLUDING ALL);
		CREATE TABLE forced (LIKE articles INCLUDING ALL); CREATE TABLE growing (LIKE articles INCLUDING ALL); CREATE TABLE keyless (LIKE articles);` +
		values("articles", "50", "20") + values("files", "200", "0") + values("files", "201", "500") + values("forced", "1", "500") + values("keyless", "1", "500")
	inBothModes(t, schema, func(s site) {
		notes := s.installer.install(pginstall.Options{Full: []string{"forced"}}).Notes
		if !strings.Contains(notes[0], "public.files stays on its key, since it holds large values") {
			s.Errorf("notes: %q", notes)
		}
		s.has("articles=f+ files=d+ forced=f+ growing=f+ keyless=f+")
		s.owner.exec(values("growing", "1", "500"))
		s.look()
		s.has("articles=f+ files=d+ forced=f+ growing=d+ keyless=f+")
		if again := s.installer.install(pginstall.Options{}).Script(); again != "" {
			s.Errorf("a second install ran:\n%s", again)
		}
		s.installer.install(pginstall.Options{Full: []string{"growing"}})
		s.migrate("CREATE TABLE copied AS TABLE files; ALTER TABLE copied ADD PRIMARY KEY (id)")
		s.look()
		s.has("articles=f+ copied=d+ files=d+ forced=f+ growing=f+ keyless=f+")
	})
}
