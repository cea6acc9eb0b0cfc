package pginstall_test

import (
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

func TestEachLastingChangeOfSchemaWritesAMessage(t *testing.T) {
	s := newSite(t, true, keyed)
	s.install(pginstall.Options{})
	s.exec("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
	defer s.exec("SELECT pg_drop_replication_slot(current_database())")
	for _, step := range []struct {
		sql     string
		message bool
	}{
		{"CREATE TEMP TABLE a (id serial PRIMARY KEY, n int DEFAULT 1 CHECK (n > 0), s text); CREATE INDEX ON a (n); ALTER TABLE a ADD m int, DROP n; DROP TABLE a", false},
		{"CREATE TEMP VIEW v AS TABLE t; DROP VIEW v; CREATE TEMP TABLE b ON COMMIT DROP AS TABLE t", false},
		{"CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1; DROP FUNCTION pg_temp.f", false},
		{"BEGIN; ALTER TABLE t ADD m int; ROLLBACK", false},
		{"DROP TABLE IF EXISTS missing; ANALYZE t", false},
		{"ALTER TABLE t ADD m int", true},
		{"GRANT SELECT ON t TO PUBLIC", true},
		{"REVOKE SELECT ON t FROM PUBLIC", true},
		{"CREATE VIEW v AS TABLE t", true},
		{"DROP VIEW v", true},
		{"CREATE POLICY p ON t USING (true)", true},
		{"DROP POLICY p ON t", true},
		{"CREATE INDEX CONCURRENTLY by_n ON t (n)", true},
		{"DROP INDEX CONCURRENTLY by_n", true},
		{"DO $$ BEGIN CREATE TYPE mood AS ENUM ('ok'); END $$", true},
		{"SET LOCAL larder.working = on; ALTER TABLE t DROP m", true},
		{"DROP OWNED BY CURRENT_USER", true},
	} {
		s.owner.exec(step.sql)
		// In the protocol, a message starts with M, and then 1 if it is transactional.
		got := s.text(`SELECT (count(*) > 0)::text FROM pg_logical_slot_get_binary_changes(current_database(), NULL, NULL,
			'proto_version', '1', 'publication_names', 'larder_tracking', 'messages', 'true')
			WHERE substr(data, 1, 2) = '\x4d01' AND position('` + pginstall.SchemaMessage + `' IN data) > 0`)
		if (got == "true") != step.message {
			t.Errorf("%s: wrote a message: %s", step.sql, got)
		}
	}
}

func TestATableMayBecomeUnlogged(t *testing.T) {
	s := newSite(t, true, keyed+`CREATE SCHEMA tenant; CREATE TABLE tenant.t (n int); CREATE TABLE "U ""u" (n int)`)
	s.install(pginstall.Options{})
	s.migrate(`SET LOCAL search_path = tenant; alter table if exists only T add m int, set  unlogged`)
	if got := s.text("SELECT string_agg(prrelid::regclass::text, ' ' ORDER BY prrelid) FROM (" + pginstall.FollowedSQL + ") f"); got != `t "U ""u"` {
		t.Errorf("followed: %s", got)
	}
	s.migrate(`DROP TABLE tenant.t; DO $$ BEGIN EXECUTE format('ALTER TABLE public.%I SET ' || 'UNLOGGED', 'U "u'); END $$`)
	s.has(`U "u=d t=f+`)
	s.migrate("ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (1, 1); ALTER TABLE t SET LOGGED; CREATE TEMP TABLE x (); ALTER TABLE x ADD n int; DROP TABLE x")
	s.has(`U "u=d t=f+`)
}

func TestABrokenInstallationFailsNoMigration(t *testing.T) {
	for _, damage := range []string{
		"DROP PUBLICATION larder_tracking",
		"DROP PUBLICATION larder_tracking_full",
		"DROP FUNCTION larder_tracking.survey, larder_tracking.altered",
		"REVOKE USAGE ON SCHEMA larder_tracking FROM PUBLIC",
		"COMMENT ON PUBLICATION larder_tracking IS 'ours'",
	} {
		t.Run(damage, func(t *testing.T) {
			s := newSite(t, true, keyed)
			s.install(pginstall.Options{})
			s.exec(damage)
			s.owner.exec("CREATE TABLE u (n int); ALTER TABLE t ADD m int; DROP TABLE u;" + writeAll)
			if strings.HasPrefix(damage, "COMMENT") {
				s.exec("COMMENT ON PUBLICATION larder_tracking IS NULL")
			}
			s.install(pginstall.Options{})
			s.migrate("CREATE TABLE u (n int)")
			s.has("t=f+ u=f+")
		})
	}
}

func TestTheTriggerLeavesTheSessionAsItWas(t *testing.T) {
	s := newSite(t, true, "")
	s.install(pginstall.Options{})
	const settings = "SELECT string_agg(name || setting, ' ') || coalesce(current_setting('larder.working', true), '') FROM pg_settings WHERE name !~ '^plpgsql'"
	tx := s.owner.begin("SET LOCAL lock_timeout = '7s'; SET LOCAL standard_conforming_strings = off")
	var before, after string
	_ = tx.QueryRow(t.Context(), settings).Scan(&before)
	_, err := tx.Exec(t.Context(), keyed+"CREATE PUBLICATION p FOR TABLE t (id)")
	_ = tx.QueryRow(t.Context(), settings).Scan(&after)
	if err != nil || before == "" || before != after {
		t.Errorf("%v, and the settings went from\n%s to\n%s", err, before, after)
	}
}

// The count of catalog rows stands in for time.
func TestTheTriggerReadsNoMoreInALargeSchema(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes many tables")
	}
	s := newSite(t, true, parted)
	s.install(pginstall.Options{})
	rowsRead := func() (rows int) {
		const migration = `CREATE TABLE a (id int PRIMARY KEY, n int); ALTER TABLE a ADD m int; ALTER TABLE a DROP m;
			ALTER TABLE t ATTACH PARTITION a FOR VALUES IN (2); DROP TABLE a;`
		const sum = `SELECT sum(pg_stat_get_xact_tuples_returned(r) + pg_stat_get_xact_tuples_fetched(r))::int FROM (
			SELECT indexrelid FROM pg_index WHERE indexrelid < 16384 UNION SELECT indrelid FROM pg_index WHERE indexrelid < 16384) catalogs (r)`
		for range 2 { // the first run fills the session's caches
			tx := s.owner.begin("")
			var before, after int
			_ = tx.QueryRow(t.Context(), sum).Scan(&before)
			if _, err := tx.Exec(t.Context(), migration); err != nil {
				t.Fatal(err)
			}
			_ = tx.QueryRow(t.Context(), sum).Scan(&after)
			_ = tx.Rollback(t.Context())
			rows = after - before
		}
		return rows
	}
	small := rowsRead()
	s.owner.exec(`DO $$ BEGIN FOR n IN 1..300 LOOP EXECUTE format('CREATE TABLE more%s (n int)', n); END LOOP; END $$`)
	if large := rowsRead(); small == 0 || large > small+150 {
		t.Errorf("a migration read %d rows of the catalogs, and %d with 300 more tables", small, large)
	}
}

func TestAnOrdinaryRoleGainsNoPower(t *testing.T) {
	s := newSite(t, true, keyed)
	owner := s.owner.text("SELECT current_user")

	// The owner installs first, and then plants a function of its own.
	s.owner.install(pginstall.Options{})
	s.owner.exec("CREATE FUNCTION larder_tracking.keep(oid[], oid[], int = 0) RETURNS void LANGUAGE sql AS ''")
	s.install(pginstall.Options{})
	if s.text(`SELECT (count(*))::text FROM pg_shdepend WHERE refobjid = '`+owner+`'::regrole AND deptype = 'o' AND classid <> 'pg_class'::regclass`) != "0" {
		t.Error("the owner still owns a part of the installation")
	}
	s.owner.install(pginstall.Options{Tables: []string{"t"}}) // as an application does at each start
	if _, err := pginstall.Uninstall(t.Context(), s.owner.Pool, nil, false); err == nil || !strings.Contains(err.Error(), "as that role") {
		t.Errorf("uninstall gave %v", err)
	}

	stranger := s.as("stranger", "")
	for _, sql := range []string{
		"SELECT larder_tracking.maintain('t'::regclass, 1)",
		"SELECT larder_tracking.change('t'::regclass, 'release')",
		"SELECT larder_tracking.remember(true, '{}')",
		"CREATE FUNCTION larder_tracking.f() RETURNS int RETURN 1",
	} {
		if _, err := stranger.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "42501") {
			t.Errorf("%s gave %v", sql, err)
		}
	}
	stranger.exec("SELECT larder_tracking.release('t'::regclass)")
	s.has("t=f+")

	// Each of these fails if it runs with another role's rights, which would leave the table as it is.
	s.owner.exec(`CREATE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE plpgsql AS
			$$ BEGIN IF current_user <> '` + owner + `' THEN RAISE 'run as %', current_user; END IF; RETURN 1; END $$;
		CREATE FUNCTION format(text, regclass) RETURNS text RETURN trap()::text;
		CREATE TABLE files (id int PRIMARY KEY, body text); CREATE INDEX ON files ((id + trap()));` + values("files", "1", "500"))
	s.look()
	s.owner.exec("SET LOCAL search_path = public, pg_catalog; CREATE TEMP TABLE pg_class (); CREATE TABLE u (n int); DROP TABLE pg_temp.pg_class")
	s.has("files=d+ t=f+ u=f+")
}

func TestTheTriggerFollowsNoRecordOfAnotherRole(t *testing.T) {
	s := newSite(t, true, "")
	s.install(pginstall.Options{})
	s.exec("DROP PUBLICATION larder_tracking")
	s.asOwner("other").exec(`CREATE PUBLICATION larder_tracking; COMMENT ON PUBLICATION larder_tracking IS '{"larder": 2, "all": true}'`)
	s.migrate(keyed)
	s.look()
	s.has("t=d")
	s.install(pginstall.Options{})
	s.has("t=f+")
}

func TestDropOwnedByTheInstallerGoesThrough(t *testing.T) {
	s := newSite(t, true, keyed)
	admin := s.as("admin", "SUPERUSER")
	admin.install(pginstall.Options{})
	admin.exec("DROP OWNED BY CURRENT_USER")
	s.hasNothingOfLarders()
	s.owner.exec("CREATE TABLE u (n int);" + writeAll)
}
