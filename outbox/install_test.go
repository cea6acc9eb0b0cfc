package outbox_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// newRole creates a role with no rights. Roles belong to the server, so it is named after the database.
func (db database) newRole() string {
	role := "role_" + db.Config().ConnConfig.Database
	db.exec("CREATE ROLE " + role + " LOGIN")
	return role
}

func (db database) as(role string) database {
	return connect(db.tb, strings.Replace(db.url, "postgres@", role+"@", 1))
}

// wantProblem checks that the only trigger has a problem that contains text, or none if text is empty.
func (db database) wantProblem(text string) {
	db.tb.Helper()
	triggers := db.status().Triggers
	if len(triggers) != 1 {
		db.tb.Fatalf("got triggers %+v, want one", triggers)
	}
	if got := strings.Join(triggers[0].Problems, "\n"); !strings.Contains(got, text) || text == "" && got != "" {
		db.tb.Errorf("got problems %q, want %q", got, text)
	}
}

func TestABadTriggerIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+`
		CREATE EXTENSION citext;
		CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE DOMAIN cents AS numeric(10, 2);
		CREATE TABLE odd (f float8, at timestamptz, email citext, name text COLLATE loose, amount cents, n numeric, ids int[]);
		CREATE VIEW cheap AS SELECT * FROM products`)
	keyed := func(table string, key ...string) outbox.Trigger {
		return outbox.Trigger{Table: table, Cache: "c", Key: key}
	}
	tagged := func(name string, columns ...string) outbox.Trigger {
		return outbox.Trigger{Table: "products", Tags: []outbox.Tag{{Name: name, Columns: columns}}}
	}
	for want, trigger := range map[string]outbox.Trigger{
		`table "prodcts" does not exist`:        keyed("prodcts", "id"),
		`table "a.b.c.d" does not exist`:        keyed("a.b.c.d", "id"),
		`table "no\x00pe" does not exist`:       keyed("no\x00pe", "id"),
		`no column "sku"; it has id, price`:     keyed("products", "sku"),
		`no column ""`:                          keyed("products", ""),
		"public.cheap is not an ordinary":       keyed("cheap", "id"),
		`"f" of public.odd has type double`:     keyed("odd", "f"),
		"has type timestamp with time zone":     keyed("odd", "at"),
		"has type citext":                       keyed("odd", "email"),
		"nondeterministic collation":            keyed("odd", "name"),
		"has type cents":                        keyed("odd", "amount"),
		"has type numeric":                      keyed("odd", "n"),
		"has type integer[]":                    keyed("odd", "ids"),
		"names no table":                        keyed(" ", "id"),
		"has no key":                            keyed("products"),
		"same cache and key":                    productTrigger,
		"invalidates nothing":                   {Table: "products"},
		"a key but no cache":                    {Table: "products", Key: []string{"id"}},
		"the cache name contains ':'":           {Table: "products", Cache: "product:", Key: []string{"id"}},
		`no column "colour"`:                    {Table: "products", Cache: "c", Key: []string{"id"}, Watch: []string{"colour"}},
		`no column "brand_id"`:                  tagged("brand", "brand_id"),
		`the tag name ""`:                       tagged("", "id"),
		`"#brand" without the # before it`:      tagged("#brand", "id"),
		`"brand:" without the # before it or t`: tagged("brand:", "id"),
	} {
		wantError(t, outbox.Install(t.Context(), db, namespace, productTrigger, trigger), want)
	}
	wantError(t, outbox.Install(t.Context(), db, "", productTrigger), "the namespace is empty")
	if n := db.count("pg_trigger") + db.count("pg_namespace WHERE nspname = 'larder_outbox'"); n != 0 {
		t.Errorf("failed installs left %d objects", n)
	}
}

func TestNamesAreFoundAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE "Orders" ("userId" int, total int); CREATE TABLE "order items" (id int)`)
	for _, typed := range [][3]string{
		{"Orders", "userId", "TOTAL"}, {`"Orders"`, `"userId"`, "total"}, {" public.Orders\n", " userId ", "Total"}, {`PUBLIC."Orders"`, "userId", "total"},
	} {
		db.install(outbox.Trigger{Table: typed[0], Cache: "order", Key: typed[1:]})
		want := []outbox.TriggerStatus{{Trigger: outbox.Trigger{Table: `public."Orders"`, Cache: "order", Key: []string{"userId", "total"}}}}
		if got := db.status().Triggers; !reflect.DeepEqual(got, want) {
			t.Errorf("%q installed %+v, want %+v", typed, got, want)
		}
	}
	db.install(outbox.Trigger{Table: "order items", Cache: "item", Key: []string{"id"}})
	db.expect(`INSERT INTO "order items" VALUES (1)`, "item:1")
}

func TestInstallingAgainIsHarmlessAndWaitsForNoWriter(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable)
	var installers errgroup.Group
	for range 4 {
		installers.Go(func() error { return outbox.Install(t.Context(), db, namespace, productTrigger) })
	}
	must(t, installers.Wait())

	writer := db.begin("INSERT INTO products VALUES (1)")
	db.install(productTrigger)
	must(t, writer.Commit(t.Context()))
	if n := db.count("larder_outbox.pending"); n != 1 {
		t.Errorf("one INSERT wrote %d outbox rows", n)
	}
}

func TestInstallGivesUpOnABusyTable(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db := newDatabase(t, productsTable)
	db.begin("INSERT INTO products VALUES (1)")
	wantError(t, outbox.Install(t.Context(), db, namespace, productTrigger), "a long transaction is using the table")
}

func TestATriggerReplacesOnlyTheOneWithItsCacheAndKey(t *testing.T) {
	t.Parallel()
	from := outbox.Trigger{Table: "transfers", Cache: "account", Key: []string{"source"}, Tags: []outbox.Tag{{Name: "old"}}}
	to := outbox.Trigger{Table: "transfers", Cache: "account", Key: []string{"target"}}
	db := newDatabase(t, "CREATE TABLE transfers (source int, target int)", from, to)
	from.Tags, from.PerRow = []outbox.Tag{{Name: "new"}}, true
	db.install(from)
	db.expect("INSERT INTO transfers VALUES (1, 2)", "account:1", "account:2", "#new")

	for _, step := range []struct {
		namespace string
		match     outbox.Trigger
		removed   int
		left      []string
	}{
		{"other", outbox.Trigger{Table: "transfers"}, 0, []string{"account:1", "account:2", "#new"}},
		{namespace, outbox.Trigger{Table: "transfers", Cache: "user"}, 0, []string{"account:1", "account:2", "#new"}},
		{namespace, from, 1, []string{"account:2"}},
		{namespace, outbox.Trigger{Table: "transfers"}, 1, nil},
		{namespace, outbox.Trigger{Table: "transfers"}, 0, nil},
	} {
		removed, err := outbox.Uninstall(t.Context(), db, step.namespace, step.match)
		if err != nil || removed != step.removed {
			t.Errorf("Uninstall(%+v) = %d, %v; want %d", step.match, removed, err, step.removed)
		}
		db.expect("INSERT INTO transfers VALUES (1, 2)", step.left...)
	}
	if n := db.count("pg_proc WHERE proname LIKE 'record\\_%' AND pronamespace = 'larder_outbox'::regnamespace"); n != 0 {
		t.Errorf("%d trigger functions are left", n)
	}
}

func TestUninstallingFromARenamedTableSparesItsSuccessor(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable, productTrigger)
	db.exec("ALTER TABLE products RENAME TO retired; CREATE TABLE products (id int)")
	db.install(productTrigger)
	_, err := outbox.Uninstall(t.Context(), db, namespace, outbox.Trigger{Table: "retired"})
	must(t, err)
	db.expect("INSERT INTO retired VALUES (1); INSERT INTO products VALUES (2)", "product:2")
}

func TestPrintedScriptsWorkInPsqlAndMayRunTwice(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable)
	script, err := outbox.InstallScript(t.Context(), db, namespace, productTrigger)
	must(t, err)
	if db.status().Installed {
		t.Fatal("InstallScript changed the database")
	}
	postgres.Get(t).Psql(t, db.url, script+script)
	db.wantProblem("")
	db.expect("INSERT INTO products VALUES (1)", "product:1")

	script, err = outbox.UninstallScript(t.Context(), db, namespace, productTrigger)
	must(t, err)
	postgres.Get(t).Psql(t, db.url, script+script)
	db.expect("INSERT INTO products VALUES (2)")
}

func TestInstallRepairsWhatStatusReports(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable, productTrigger)
	for damage, problem := range map[string]string{
		"ALTER TABLE products DISABLE TRIGGER USER": "the update trigger on products is disabled",
		"ALTER TABLE products ENABLE TRIGGER USER":  "skipped when session_replication_role is replica",
		"DROP TABLE larder_outbox.pending":          "writes fail",
	} {
		db.exec(damage)
		db.wantProblem(problem)
		db.install(productTrigger)
		db.wantProblem("")
		db.expect("TRUNCATE products", "*product")
	}
	db.exec("ALTER TABLE products ALTER id TYPE float8")
	db.wantProblem("now has type double precision")
}

func TestARoleThatCannotWriteTheOutboxCannotInstallTriggers(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable)
	db.install()
	role := db.newRole()
	db.exec("ALTER TABLE products OWNER TO " + role + "; GRANT USAGE, CREATE ON SCHEMA larder_outbox TO " + role)
	wantError(t, outbox.Install(t.Context(), db.as(role), namespace, productTrigger), "needs INSERT on larder_outbox.pending")

	db.exec("GRANT INSERT ON larder_outbox.pending TO " + role)
	db.as(role).install(productTrigger)
	db.expect("INSERT INTO products VALUES (1)", "product:1")
}

func TestBacklogCountsOneNamespaceAndStopsAtALimit(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db := newDatabase(t, legacyTable)
	if _, err := outbox.ReadBacklog(t.Context(), db, namespace); !errors.Is(err, outbox.ErrNotInstalled) {
		t.Errorf("got %v, want ErrNotInstalled", err)
	}
	db.install()
	check := func(rows int64, capped bool, oldest time.Duration, legacyTables ...string) {
		t.Helper()
		got, err := outbox.ReadBacklog(t.Context(), db, namespace, legacyTables...)
		must(t, err)
		if got.Rows != rows || got.Capped != capped || got.Oldest.Truncate(time.Hour) != oldest {
			t.Errorf("got %+v, want %d rows, capped %v, oldest %v", got, rows, capped, oldest)
		}
	}
	check(0, false, 0)
	db.exec(`
		INSERT INTO larder_outbox.pending (namespace, refs, created_at)
		VALUES ('other', '{a:1}', now() - interval '9h'), ('shop', '{a:1}', now() - interval '2h'), ('shop', '{a:2}', now());
		INSERT INTO cache_outbox (key, created_at, processed_at)
		VALUES ('a:1', now() - interval '8h', now()), ('a:1', now() - interval '3h', NULL)`)
	check(2, false, 2*time.Hour)
	check(3, false, 3*time.Hour, "cache_outbox")

	db.exec("INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', '{a:1}' FROM generate_series(1, 100000)")
	check(100_000, true, 2*time.Hour)
	if status := db.status(); status.Backlog.Rows != 100_002 || !slices.Equal(status.OtherNamespaces, []string{"other"}) {
		t.Errorf("got status %+v, want 100002 rows and the other namespace", status)
	}
}
