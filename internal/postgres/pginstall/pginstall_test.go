package pginstall_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres = testserver.SharedPostgres{Settings: testserver.Logical("wal_retrieve_retry_interval=100ms")}

func TestMain(m *testing.M) { goleak.VerifyTestMain(postgres.Around(m)) }

type database struct {
	*testing.T
	*pgxpool.Pool
	url string
}

func newDatabase(t *testing.T, schema string) database {
	t.Parallel()
	d := connect(t, postgres.NewDatabase(t))
	d.exec(schema)
	return d
}

func connect(t *testing.T, url string) database {
	pool, err := pgxpool.New(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return database{t, pool, url}
}

func (d database) exec(sql string) {
	d.Helper()
	if _, err := d.Exec(d.Context(), sql); err != nil {
		d.Fatalf("%s: %v", sql, err)
	}
}

func (d database) text(sql string) (text string) {
	d.Helper()
	if err := d.QueryRow(d.Context(), sql).Scan(&text); err != nil {
		d.Fatal(err)
	}
	return text
}

func (d database) install(opts pginstall.Options) pginstall.Plan {
	d.Helper()
	plan, err := pginstall.Install(d.Context(), d.Pool, opts)
	if err != nil {
		d.Fatal(err)
	}
	return plan
}

func (d database) uninstall(tables ...string) pginstall.Plan {
	d.Helper()
	plan, err := pginstall.Uninstall(d.Context(), d.Pool, tables, false)
	if err != nil {
		d.Fatal(err)
	}
	return plan
}

// has checks every table's identity, with a + for those that are followed.
func (d database) has(want string) {
	d.Helper()
	got := d.text(`SELECT string_agg(relname || '=' || relreplident::text || CASE WHEN oid IN (` + pginstall.FollowedSQL + `) THEN '+' ELSE '' END,
		' ' ORDER BY relname) FROM pg_class WHERE relkind = 'r' AND oid >= 16384`)
	if got != want {
		d.Fatalf("got %s\nwant %s", got, want)
	}
}

func (d database) is18() bool { return d.text("SHOW server_version_num") >= "18" }

func (d database) hasTrigger() bool {
	return d.text("SELECT ("+pginstall.HasTriggerSQL+")::text") == "true"
}

func (d database) hasNothingOfLarders() {
	d.Helper()
	left := d.text(`SELECT concat((SELECT min(pubname) FROM pg_publication WHERE pubname ~ 'larder'),
		(SELECT min(evtname) FROM pg_event_trigger), to_regnamespace('larder_tracking'))`)
	if left != "" {
		d.Errorf("%s is left", left)
	}
}

// as connects as a role that it makes. Roles belong to the whole server, so the database's name is added to the role's.
func (d database) as(role, attributes string) database {
	d.Helper()
	name := d.text("SELECT current_database()")
	role += "_" + name
	d.exec("CREATE ROLE " + role + " LOGIN " + attributes)
	return connect(d.T, strings.Replace(d.url, "postgres@", role+"@", 1))
}

// asOwner connects as an ordinary role that may make tables and publications.
func (d database) asOwner(role string) database {
	d.Helper()
	owner := d.as(role, "")
	role = owner.text("SELECT current_user")
	d.exec("GRANT CREATE ON SCHEMA public TO " + role + "; GRANT CREATE ON DATABASE " + d.text("SELECT current_database()") + " TO " + role)
	return owner
}

// begin runs sql in a transaction that stays open.
func (d database) begin(sql string) pgx.Tx {
	d.Helper()
	tx, err := d.Begin(d.Context())
	if err != nil {
		d.Fatal(err)
	}
	d.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	if _, err := tx.Exec(d.Context(), sql); err != nil {
		d.Fatal(err)
	}
	return tx
}

func (d database) maintain() error {
	return d.AcquireFunc(d.Context(), func(conn *pgxpool.Conn) error { return pginstall.Maintain(d.Context(), conn.Conn()) })
}

func (d database) read() pginstall.State {
	d.Helper()
	state, err := pginstall.Read(d.Context(), d.Pool)
	if err != nil {
		d.Fatal(err)
	}
	return state
}

const threeKinds = `
	CREATE TABLE plain (id int PRIMARY KEY);
	CREATE TABLE indexed (code int NOT NULL); CREATE UNIQUE INDEX indexed_code ON indexed (code);
	ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code;
	CREATE TABLE "No Key" (n int); ALTER TABLE "No Key" REPLICA IDENTITY NOTHING;`

func TestUninstallPutsBackWhatInstallChanged(t *testing.T) {
	d := newDatabase(t, threeKinds+`
		CREATE TABLE whole (n int); ALTER TABLE whole REPLICA IDENTITY FULL;
		CREATE UNLOGGED TABLE scratch (n int); CREATE TABLE "x$q$'\;" (n int)`)
	d.install(pginstall.Options{})
	d.has(`No Key=f+ indexed=f+ plain=f+ scratch=d whole=f+ x$q$'\;=f+`)
	if again := d.install(pginstall.Options{}).Script(); again != "" {
		t.Errorf("a second install ran:\n%s", again)
	}
	d.exec(`ALTER TABLE plain RENAME TO renamed`)
	d.uninstall(` "No Key" `)
	d.has(`No Key=n indexed=f+ renamed=f+ scratch=d whole=f+ x$q$'\;=f+`)
	d.uninstall()
	d.has(`No Key=n indexed=i renamed=d scratch=d whole=f x$q$'\;=d`)
	d.hasNothingOfLarders()
}

func TestGeneratedColumnsAndOtherPublicationsKeepWorking(t *testing.T) {
	d := newDatabase(t, `
		CREATE TABLE stored (n int, g int GENERATED ALWAYS AS (n + 1) STORED);
		CREATE TABLE shared (n int PRIMARY KEY, g int GENERATED ALWAYS AS (n + 1) STORED);
		CREATE TABLE listed (n int PRIMARY KEY, secret int);
		CREATE PUBLICATION other FOR TABLE shared, listed (n)`)
	tables, want := []string{"stored", "shared", "listed"}, "listed=d+ shared=f+ stored=f+"
	if d.is18() {
		d.exec(`CREATE TABLE virtual (n int PRIMARY KEY, g int GENERATED ALWAYS AS (n + 1) VIRTUAL);
			CREATE TABLE virtual_keyless (n int, g int GENERATED ALWAYS AS (n + 1) VIRTUAL)`)
		tables, want = append(tables, "virtual", "virtual_keyless"), "listed=d+ shared=d+ stored=f+ virtual=d+ virtual_keyless=d"
	}
	d.install(pginstall.Options{})
	d.has(want)
	for _, table := range tables {
		d.exec("INSERT INTO " + table + " VALUES (1); UPDATE " + table + " SET n = 2; DELETE FROM " + table)
	}
}

func TestInstallMendsWhatAMigrationBroke(t *testing.T) {
	d := newDatabase(t, `CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (n int PRIMARY KEY); CREATE TABLE c (n int PRIMARY KEY)`)
	d.install(pginstall.Options{OnKey: []string{"a", "c"}})
	d.exec(`ALTER EVENT TRIGGER larder_tracking_end DISABLE; ALTER EVENT TRIGGER larder_tracking_drop DISABLE;
		ALTER TABLE a DROP CONSTRAINT a_pkey; ALTER PUBLICATION larder_tracking SET (publish = 'update')`)
	want := "a=f+ b=f+ c=d+"
	if d.is18() {
		d.exec(`ALTER TABLE b ADD g int GENERATED ALWAYS AS (n + 1) VIRTUAL`)
		want = "a=f+ b=d+ c=d+"
	}
	state, err := pginstall.Read(t.Context(), d.Pool)
	if err != nil || !state.Tables[0].WritesFail || state.Tables[1].WritesFail != d.is18() || state.Tables[2].Followed ||
		state.Upkeep != pginstall.ByLeader {
		t.Fatalf("got %+v, %v", state, err)
	}
	d.install(pginstall.Options{})
	if !d.hasTrigger() {
		t.Error("the triggers are still disabled")
	}
	d.has(want)
	d.exec(`UPDATE a SET n = 1; UPDATE b SET n = 1`)
}

func TestUninstallKeepsAnIdentityThatAnotherPublicationNeeds(t *testing.T) {
	d := newDatabase(t, `CREATE TABLE keyless (n int)`)
	d.install(pginstall.Options{})
	d.exec(`CREATE PUBLICATION other FOR ALL TABLES`)
	if notes := d.uninstall().Notes; len(notes) != 1 {
		t.Errorf("notes: %q", notes)
	}
	d.exec(`DELETE FROM keyless`)
}

func TestAnOpenWriterDelaysOnlyItsTable(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits until install gives up")
	}
	d := newDatabase(t, `CREATE TABLE busy (n int); ALTER TABLE busy REPLICA IDENTITY FULL; CREATE TABLE quiet (n int)`)
	tx := d.begin("INSERT INTO busy VALUES (1)")
	if _, err := pginstall.Install(t.Context(), d.Pool, pginstall.Options{}); err == nil || !strings.Contains(err.Error(), "public.busy locked") {
		t.Fatalf("got %v", err)
	}
	d.has("busy=f quiet=f+")
	_ = tx.Rollback(t.Context())
	d.install(pginstall.Options{})
	d.has("busy=f+ quiet=f+")
}

func TestAPrintedScriptInstallsAndMayBeRepeated(t *testing.T) {
	d := newDatabase(t, threeKinds)
	script := d.install(pginstall.Options{DryRun: true}).Script()
	d.has(`No Key=n indexed=i plain=d`)
	postgres.Get(t).Psql(t, d.url, script+"BEGIN;"+script+"COMMIT;")
	d.has(`No Key=f+ indexed=f+ plain=f+`)
	if again := d.install(pginstall.Options{DryRun: true}).Script(); again != "" || !d.hasTrigger() {
		t.Errorf("the script left this to do:\n%s", again)
	}
	removal, err := pginstall.Uninstall(t.Context(), d.Pool, nil, true)
	if err != nil {
		t.Fatal(err)
	}
	postgres.Get(t).Psql(t, d.url, removal.Script()+"BEGIN;"+removal.Script()+"COMMIT;")
	d.has(`No Key=n indexed=i plain=d`)
	d.hasNothingOfLarders()
}

func TestInstancesMayInstallAtOnce(t *testing.T) {
	d := newDatabase(t, threeKinds)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if _, err := pginstall.Install(t.Context(), d.Pool, pginstall.Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	d.uninstall()
	d.has(`No Key=n indexed=i plain=d`)
}

func TestInstallNamesCostsAndRefusals(t *testing.T) {
	d := newDatabase(t, `CREATE ROLE owner LOGIN; CREATE TABLE foreign_owned (n int); CREATE VIEW v AS SELECT 1;
		CREATE TABLE docs (body text); ALTER TABLE docs OWNER TO owner;
		INSERT INTO docs SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n;
		DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO owner', current_database()); END $$`)
	owner := connect(t, strings.Replace(d.url, "postgres@", "owner@", 1))
	for want, opts := range map[string]pginstall.Options{
		"does not own":   {Tables: []string{"foreign_owned"}},
		"no table":       {Tables: []string{"v"}},
		"no primary key": {OnKey: []string{"docs"}},
		"name it once":   {OnKey: []string{"docs"}, Full: []string{"public.docs"}},
	} {
		if _, err := pginstall.Install(t.Context(), owner.Pool, opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if notes := owner.install(pginstall.Options{}).Notes; len(notes) != 1 || !strings.Contains(notes[0], "public.docs") {
		t.Errorf("notes: %q", notes)
	}
	d.has("docs=f+ foreign_owned=d")
}
