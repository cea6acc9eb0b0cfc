package outbox_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

func watching(columns ...string) outbox.Trigger {
	trigger := productTrigger
	trigger.Watch = columns
	return trigger
}

func TestAGeneratedColumnWorksIfStoredAndIsRefusedIfVirtual(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TABLE users (id int, email text, login text GENERATED ALWAYS AS (lower(email)) STORED)"
	for use, trigger := range map[string]outbox.Trigger{
		"key":   {Table: "users", Cache: "user", Key: []string{"login"}},
		"tag":   {Table: "users", Cache: "user", Key: []string{"id"}, Tags: []outbox.Tag{{Name: "login", Columns: []string{"login"}}}},
		"watch": {Table: "users", Cache: "user", Key: []string{"id"}, Watch: []string{"login"}},
	} {
		want := map[string][]string{"key": {"user:ann"}, "tag": {"user:1", "#login:ann"}, "watch": {"user:1"}}[use]
		inBothModes(t, schema, trigger, func(t *testing.T, db database) {
			db.expect("INSERT INTO users VALUES (1, 'Ann')", want...)
			_, err := db.Exec(t.Context(), "ALTER TABLE users DROP login, ADD login text GENERATED ALWAYS AS (lower(email)) VIRTUAL")
			if db.count("pg_settings WHERE name = 'server_version_num' AND setting::int < 180000") == 1 {
				wantError(t, err, "syntax error") // so this server has no other kind
				return
			}
			must(t, err)
			db.wantProblem(`column "login" is a virtual generated column`)
			wantError(t, outbox.Install(t.Context(), db, namespace, trigger), `"login" of public.users is a virtual generated column`)
			for _, rows := range []int{1, 1500} {
				db.exec(fmt.Sprintf(`INSERT INTO users SELECT generate_series(1, %d), 'Bob';
					UPDATE users SET email = 'Cy'; DELETE FROM users`, rows))
			}

			// A virtual column that the trigger does not read does no harm.
			_, err = outbox.Uninstall(t.Context(), db, namespace, outbox.Trigger{Table: "users"})
			must(t, err)
			db.install(outbox.Trigger{Table: "users", Cache: "user", Key: []string{"id"}, Watch: []string{"email"}})
			db.takeRefs()
			db.expect("INSERT INTO users VALUES (2, 'Di'); UPDATE users SET id = 3; DELETE FROM users", "user:2", "user:3")
		})
	}
}

func TestAnOldInstanceDoesNotNarrowATrigger(t *testing.T) {
	t.Parallel()
	tagged := watching("price")
	tagged.Tags = []outbox.Tag{{Name: "all"}}
	for name, c := range map[string]struct {
		newer outbox.Trigger
		write string
		want  []string
	}{
		"one more column": {watching("price", "views"), "UPDATE products SET views = 1", []string{"product:1"}},
		"another column":  {watching("views"), "UPDATE products SET views = 1", []string{"product:1"}},
		"every column":    {watching(), "UPDATE products SET views = 1", []string{"product:1"}},
		"a tag":           {tagged, "UPDATE products SET price = 1", []string{"product:1", "#all"}},
	} {
		t.Run(name, func(t *testing.T) {
			older := watching("price")
			db := newDatabase(t, productsTable+"INSERT INTO products VALUES (1)", older)
			db.install(c.newer)
			db.install(older)
			db.wantProblem("")
			db.expect(c.write, c.want...)

			// From now on neither has anything to change, so neither waits for a writer.
			db.begin("LOCK products IN ROW EXCLUSIVE MODE")
			db.install(c.newer)
			db.install(older)
		})
	}
}

func TestASwappedTableIsReportedUntilItHasItsTrigger(t *testing.T) {
	t.Parallel()
	for _, swap := range []string{"ALTER TABLE products RENAME TO retired", "DROP TABLE products"} {
		db := newDatabase(t, productsTable+"CREATE TABLE next (LIKE products INCLUDING ALL)", productTrigger)
		problems := func() (text string) {
			for _, trigger := range db.status().Triggers {
				for _, problem := range trigger.Problems {
					text += trigger.Table + ": " + problem
				}
			}
			return text
		}
		if db.exec(swap); problems() != "" {
			t.Errorf("after %s alone, got %q", swap, problems())
		}
		if db.exec("ALTER TABLE next RENAME TO products"); !strings.Contains(problems(), "public.products: the trigger is missing") {
			t.Errorf("after %s and a swap, got %q", swap, problems())
		}
		if db.install(productTrigger); problems() != "" {
			t.Errorf("after installing again, got %q", problems())
		}
		db.expect("INSERT INTO products VALUES (1)", "product:1")
	}
}

func TestATableThatBringsItsTriggerToASwapIsSound(t *testing.T) {
	t.Parallel()
	next := productTrigger
	next.Table = "next"
	db := newDatabase(t, productsTable+"CREATE TABLE next (LIKE products)", productTrigger, next)
	db.exec("DROP TABLE products; ALTER TABLE next RENAME TO products")
	db.wantProblem("")
}

func TestUninstallDismissesTheReportOfAMissingTrigger(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable, productTrigger)
	db.exec("DROP TABLE products;" + productsTable)
	db.wantProblem("the trigger is missing")
	_, err := outbox.Uninstall(t.Context(), db, namespace, productTrigger)
	must(t, err)
	if triggers := db.status().Triggers; len(triggers) > 0 {
		t.Errorf("got %+v", triggers)
	}
}

func TestWritesByASubscriptionAreSeen(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartPostgres(t, "wal_level=logical")
	source, db := connect(t, server.NewDatabase(t)), connect(t, server.NewDatabase(t))
	source.exec(productsTable + "CREATE PUBLICATION shop FOR TABLE products")
	source.exec("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
	db.exec(productsTable)
	db.install(productTrigger)
	db.exec(fmt.Sprintf("CREATE SUBSCRIPTION shop CONNECTION '%s' PUBLICATION shop WITH (create_slot = false, copy_data = false)", source.url))

	db.wantProblem("a subscription writes the table")
	db.install(productTrigger)
	db.wantProblem("")
	source.exec("INSERT INTO products VALUES (1)")
	testserver.Eventually(t, "the row to arrive", func() bool { return db.count("products") == 1 })
	db.expect("", "product:1")
	source.exec("TRUNCATE products")
	testserver.Eventually(t, "the row to go", func() bool { return db.count("products") == 0 })
	db.expect("", "*product")
}

func TestAnOpenSessionNamesKeysAfterAColumnChangesItsType(t *testing.T) {
	t.Parallel()
	trigger := watching("price")
	trigger.Tags = []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}}
	inBothModes(t, productsTable, trigger, func(t *testing.T, shared database) {
		db := connect(t, shared.url+"&pool_max_conns=1")
		for _, change := range []string{"views TYPE bigint", "price TYPE numeric", "id TYPE int", "category_id TYPE text", "id TYPE bigint"} {
			db.exec("ALTER TABLE products ALTER " + change)
			db.expect("INSERT INTO products VALUES (1, 0, '7')", "product:1", "#category:7")
			db.expect("UPDATE products SET views = 1")
			db.expect("UPDATE products SET price = 1", "product:1", "#category:7")
			db.expect("UPDATE products SET id = 2", "product:1", "product:2", "#category:7")
			db.expect("DELETE FROM products", "product:2", "#category:7")
		}
		db.exec("ALTER TABLE products ALTER id TYPE int, DROP category_id")
		db.expect("INSERT INTO products VALUES (1)", "*")
	})
}

func TestAWritersSettingsHideNoChange(t *testing.T) {
	t.Parallel()
	// Moscow set its clocks back that night, and called both hours MSK.
	const schema = `CREATE TABLE products (id int, weight real, sizes float8[], at timestamptz);
		INSERT INTO products VALUES (1, 12345.67, '{0.1}', '2014-10-26 01:30+04')`
	inBothModes(t, schema, watching("weight", "sizes", "at"), func(_ *testing.T, db database) {
		for _, change := range []string{"weight = 12345.72", "sizes = '{0.10000000000000002}'", "at = '2014-10-26 01:30+03'"} {
			db.expect(`BEGIN; SET LOCAL extra_float_digits = 0; SET LOCAL DateStyle = German; SET LOCAL TimeZone = 'Europe/Moscow';
				UPDATE products SET `+change+"; COMMIT", "product:1")
		}
	})
}
