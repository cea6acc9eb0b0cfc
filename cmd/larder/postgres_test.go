package main

import (
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestPostgresInstallStatusAndUninstall(t *testing.T) {
	server, url := postgres.Get(t), postgres.NewDatabase(t)
	env := []string{"DATABASE_URL=" + url}
	server.Psql(t, url, `CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE "B, b" (id int PRIMARY KEY); CREATE UNLOGGED TABLE U&"bell\0007" (id int)`)

	runLarder(t, env, "postgres", "install").fails("--table", "--all")
	runLarder(t, env, "postgres", "install", "--table", "c").fails(`no table "c"`)
	script := runLarder(t, env, "postgres", "install", "--table", "a", "--print").succeeds("REPLICA IDENTITY FULL").stdout
	runLarder(t, env, "postgres", "status").succeeds("not installed", "wal_level is replica")
	server.Psql(t, url, script)
	runLarder(t, env, "postgres", "status").succeeds("with 1 of 3 tables", "by event trigger", "public.a: followed", `"B, b": it is not installed`).hides("\a")

	runLarder(t, env, "postgres", "install", "--all", "--on-key", `"B, b"`).succeeds("has 2 tables", "by event trigger", "unlogged", "wal_level = logical").hides("\a")
	var report postgresReport
	if err := json.Unmarshal([]byte(runLarder(t, env, "postgres", "status", "--json").succeeds().stdout), &report); err != nil ||
		report.followed() != 2 || report.Tables[0].Full || len(report.Problems) != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
	runLarder(t, env, "postgres", "follow").fails("wal_level = logical")

	runLarder(t, env, "postgres", "uninstall", "--print").succeeds("DROP PUBLICATION")
	runLarder(t, env, "postgres", "uninstall").succeeds("Put back 2 tables")
	runLarder(t, env, "postgres", "uninstall", "--all").succeeds("Nothing was installed")
}

func TestDoctorAndStatusSayWhenWritesFail(t *testing.T) {
	t.Parallel()
	server, url := postgres.Get(t), postgres.NewDatabase(t)
	database := server.Psql(t, url, "SELECT current_database()")
	server.Psql(t, url, "CREATE ROLE table_owner LOGIN; ALTER DATABASE "+database+" OWNER TO table_owner")
	url = strings.Replace(url, "postgres@", "table_owner@", 1)
	env := []string{"DATABASE_URL=" + url, "REDIS_URL=" + testserver.StartRedis(t).URL()}
	server.Psql(t, url, "CREATE TABLE a (id int PRIMARY KEY, n int)")
	runLarder(t, env, "postgres", "install", "--full", "a").succeeds("Upkeep is by the leader")

	const failure = "UPDATE and DELETE fail, since a publication has a column list"
	server.Psql(t, url, "CREATE PUBLICATION other FOR TABLE a (id)")
	runLarder(t, env, "doctor").fails(failure).hides("1 table followed")
	runLarder(t, env, "postgres", "status").succeeds(failure)
	runLarder(t, env, "postgres", "install", "--all").succeeds("stays on its key").hides(failure)

	server.Psql(t, url, "DROP SCHEMA larder_tracking CASCADE")
	runLarder(t, env, "postgres", "status").succeeds("Upkeep       missing")
}

func TestFollowersSurviveEachOtherAndLeaveNoSlot(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartPostgres(t, testserver.Logical()...)
	url := server.NewDatabase(t)
	redisURL := testserver.StartRedis(t).URL()
	env := []string{"DATABASE_URL=" + url, "REDIS_URL=" + redisURL}
	reader := append([]string{}, env...)
	reader[0] = strings.Replace(env[0], "postgres@", "reader@", 1)
	server.Psql(t, url, "CREATE TABLE a (id int PRIMARY KEY); CREATE ROLE reader LOGIN")
	runLarder(t, env, "postgres", "install", "--all").succeeds()
	runLarder(t, reader, "postgres", "follow").fails("REPLICATION")
	runLarder(t, reader, "doctor").succeeds("1 table followed", "no process tracks", "may not replicate").hides("has no triggers")

	follow := func() *testserver.Process {
		p := startLarder(t, env, "postgres", "follow")
		p.WaitForLine("larder: following")
		return p
	}
	awaitStatus := func(text string) {
		testserver.Eventually(t, text, func() bool { return strings.Contains(runLarder(t, reader, "postgres", "status").stdout, text) })
	}
	first, second := follow(), follow()
	awaitStatus("and a standby")
	first.Kill()
	second.WaitForLine("reloads_all=false")

	third := follow()
	awaitStatus("and a standby")
	server.Psql(t, url, "ALTER TABLE a DROP CONSTRAINT a_pkey; ALTER TABLE a REPLICA IDENTITY DEFAULT; CREATE TABLE b ()")
	runLarder(t, reader, "doctor").succeeds("2 tables followed", "event trigger")
	testserver.Eventually(t, "the dead process to go uncounted", func() bool { return strings.Contains(runLarder(t, reader, "doctor").stdout, "2 followers") })

	awaitSchema(t, redisURL, url)
	second.Signal(syscall.SIGSTOP)
	third.WaitForLine("reloads_all=false")
	third.Signal(syscall.SIGTERM)
	if status := third.Wait(); status != 0 {
		t.Errorf("status %d:\n%s", status, third.Output())
	}
	awaitStatus("by 0 slots")
}

// awaitSchema returns once the leader has announced the schema. A standby that
// finds another when it takes over has to reload everything.
func awaitSchema(t *testing.T, redisURL, databaseURL string) {
	t.Helper()
	client, err := larder.Open(redisURL, larder.Config{})
	if err != nil {
		t.Fatal(err)
	}
	tracker, err := larderpg.Open(t.Context(), client, databaseURL, larderpg.Config{})
	if err == nil {
		err = tracker.Sync(t.Context())
	}
	if err := errors.Join(err, client.Close(t.Context())); err != nil {
		t.Fatal(err)
	}
}
