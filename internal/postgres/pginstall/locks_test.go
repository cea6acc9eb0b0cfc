package pginstall_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func (d database) awaitALockWait() {
	d.Helper()
	testserver.Eventually(d.T, "a wait for a lock", func() bool {
		return d.text(`SELECT (count(*) > 0)::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event IN ('relation', 'PgSleep')`) == "true"
	})
}

// An event trigger of the test's own notes the lock_timeout of each ALTER TABLE in a sequence, which no rollback undoes.
func TestInstallBesideAnOpenReaderWaitsBrieflyAndLetsWritesThrough(t *testing.T) {
	schema := `CREATE TABLE t (id int) PARTITION BY HASH (id); CREATE SEQUENCE longest; CREATE SEQUENCE tries;
		CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM nextval('public.tries'), setval('public.longest', greatest(last_value, coalesce(nullif(setting::int, 0), 1000000)))
			   FROM pg_settings, public.longest WHERE name = 'lock_timeout'; END $$;`
	for n := range 8 {
		schema += fmt.Sprintf("CREATE TABLE t%d PARTITION OF t FOR VALUES WITH (MODULUS 8, REMAINDER %[1]d);", n)
	}
	d := newDatabase(t, schema+"CREATE EVENT TRIGGER note ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION note()")
	reader := d.begin("TABLE t")
	done := make(chan error, 1)
	go func() {
		for { // a slow machine may use up its patience
			_, err := pginstall.Install(t.Context(), d.Pool, pginstall.Options{})
			if err == nil || !strings.Contains(err.Error(), "locked") {
				done <- err
				return
			}
		}
	}()
	testserver.Eventually(t, "a second round", func() bool {
		d.exec("INSERT INTO t SELECT generate_series(1, 50); DELETE FROM t")
		return d.text("SELECT (last_value > 8)::text FROM tries") == "true"
	})
	_ = reader.Rollback(t.Context())
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	d.has("t0=f+ t1=f+ t2=f+ t3=f+ t4=f+ t5=f+ t6=f+ t7=f+")
	if longest := d.text("SELECT last_value::text FROM longest"); longest != "50" {
		t.Errorf("it would wait for %s ms", longest)
	}
}

func TestWithNothingToDoNoLockIsWaitedFor(t *testing.T) {
	inBothModes(t, "CREATE TABLE t (id int PRIMARY KEY, body text);"+values("t", "10", "20")+"CREATE PUBLICATION p FOR TABLE t", func(s site) {
		s.installer.install(pginstall.Options{Tables: []string{"t"}})
		s.begin("TRUNCATE t; SELECT pg_advisory_xact_lock(x'6c61726465725f74'::int8); COMMENT ON PUBLICATION larder_tracking IS NULL")
		if script := s.installer.install(pginstall.Options{Tables: []string{"t"}}).Script(); script != "" {
			s.Errorf("it ran:\n%s", script)
		}
		s.look()
		s.has("t=f+")
	})
}

func TestMigrationsDoNotWaitForEachOther(t *testing.T) {
	s := newSite(t, true, keyed)
	s.install(pginstall.Options{})
	first := s.owner.begin("CREATE TABLE a (n int)")
	s.migrate("CREATE TABLE b (n int); CREATE PUBLICATION p FOR TABLE t (id)")
	if err := first.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.look()
	s.has("a=f+ b=f+ t=d+")
}

func TestAColumnListWaitsForAnOpenReaderWhileWritesGoOn(t *testing.T) {
	s := newSite(t, true, keyed)
	s.install(pginstall.Options{})
	reader := s.begin("TABLE t")
	done := make(chan error, 1)
	go func() {
		_, err := s.owner.Exec(t.Context(), "CREATE PUBLICATION p FOR TABLE t (id)")
		done <- err
	}()
	s.awaitALockWait()
	s.exec(writeAll)
	_ = reader.Rollback(t.Context())
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	s.exec(writeAll)
	s.has("t=d+")
}

func TestTheTriggerDoesNotWaitForAReaderThatWaitsForIt(t *testing.T) {
	s := newSite(t, true, keyed+"CREATE TABLE u (n int)")
	s.install(pginstall.Options{})
	reader, migration := s.begin("TABLE t"), s.owner.begin("LOCK u")
	done := make(chan error, 1)
	go func() {
		_, err := reader.Exec(context.Background(), "SET LOCAL deadlock_timeout = '1h'; TABLE u; ROLLBACK")
		done <- err
	}()
	s.awaitALockWait()
	if _, err := migration.Exec(t.Context(), "CREATE PUBLICATION p FOR TABLE t (id); COMMIT"); err != nil {
		t.Error(err)
	}
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	s.agreesWithTheServer()
	s.look()
	s.has("t=d+ u=f+")
}

func TestTheLeaderLetsWritesThroughBesideAnOpenReader(t *testing.T) {
	s := newSite(t, false, keyed)
	s.owner.install(pginstall.Options{OnKey: []string{"t"}})
	s.owner.exec("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE TABLE u (n int)")
	reader := s.begin("TABLE t")
	if err := s.leader.maintain(); err == nil || !strings.Contains(err.Error(), "public.t locked") {
		t.Errorf("got %v", err)
	}
	s.exec(writeAll)
	s.has("t=d u=f+")
	_ = reader.Rollback(t.Context())
	s.look()
	s.has("t=f+ u=f+")
}
