package outbox_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// inBothModes runs a test with statement triggers and with row triggers.
func inBothModes(t *testing.T, schema string, trigger outbox.Trigger, test func(*testing.T, database)) {
	for name, perRow := range map[string]bool{"per statement": false, "per row": true} {
		t.Run(name, func(t *testing.T) {
			trigger.PerRow = perRow
			test(t, newDatabase(t, schema, trigger))
		})
	}
}

func numbered(prefix string, first, last int) (refs []string) {
	for n := first; n <= last; n++ {
		refs = append(refs, fmt.Sprint(prefix, n))
	}
	return refs
}

func TestEveryKindOfWriteNamesItsKeys(t *testing.T) {
	t.Parallel()
	inBothModes(t, productsTable, productTrigger, func(t *testing.T, db database) {
		db.expect("INSERT INTO products VALUES (1), (2), (-3)", "product:1", "product:2", "product:-3")
		db.expect("UPDATE products SET price = 5 WHERE id = 1", "product:1")
		db.expect("UPDATE products SET id = 9 WHERE id = 2", "product:2", "product:9")
		db.expect("DELETE FROM products WHERE id = 9", "product:9")
		db.expect("INSERT INTO products VALUES (1), (4) ON CONFLICT (id) DO UPDATE SET price = 6", "product:1", "product:4")
		db.expect(`MERGE INTO products USING (VALUES (4), (5)) v (n) ON id = n
			WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (n)`, "product:4", "product:5")
		db.expect("BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM products WHERE id = 5; COMMIT", "product:5")
		db.expect("BEGIN; UPDATE products SET price = 7; ROLLBACK")
		db.expect("TRUNCATE products", "*product")

		postgres.Get(t).Psql(t, db.url, "COPY products (id) FROM STDIN;\n7\n8\n\\.\n")
		db.expect("", "product:7", "product:8")

		db.exec("UPDATE products SET price = 1 WHERE false")
		if n := db.count("larder_outbox.pending"); n != 0 {
			t.Errorf("an UPDATE of no rows wrote %d outbox rows", n)
		}
	})
}

func TestABulkWriteNamesEachRefOnceInRowsOfAThousand(t *testing.T) {
	t.Parallel()
	trigger := productTrigger
	trigger.Tags = []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}, {Name: "all"}}
	db := newDatabase(t, productsTable, trigger)
	want := append(numbered("product:", 1, 2500), "#category:0", "#category:1", "#all")
	for _, sql := range []string{
		"INSERT INTO products SELECT n, 0, n % 2 FROM generate_series(1, 2500) n",
		"UPDATE products SET price = 1",
		"DELETE FROM products",
	} {
		db.exec(sql)
		if rows, refs := db.count("larder_outbox.pending"), db.count("larder_outbox.pending, unnest(refs)"); rows != 3 || refs != len(want) {
			t.Errorf("%s wrote %d Refs in %d rows, want %d in 3", sql, refs, rows, len(want))
		}
		db.expect("", want...)
	}
}

func TestABulkUpdateThatChangesOneKeyOrTagNamesBothVersions(t *testing.T) {
	t.Parallel()
	trigger := productTrigger
	trigger.Tags = []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}}
	db := newDatabase(t, productsTable+"INSERT INTO products SELECT n, 0, n / 1500 FROM generate_series(1, 1500) n", trigger)
	db.expect("UPDATE products SET id = id + id / 1500", append(numbered("product:", 1, 1501), "#category:0", "#category:1")...)
	db.expect("UPDATE products SET category_id = nullif(category_id, 1)",
		append(numbered("product:", 1, 1499), "product:1501", "#category:0", "#category:1", "#category:")...)
}

func TestNoKeyIsLostAroundTheSizeOfARow(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for _, watch := range [][]string{nil, {"price"}} {
		trigger := productTrigger
		trigger.Watch = watch
		db := newDatabase(t, productsTable, trigger)
		for _, n := range []int{500, 501, 1000, 1001, 1002} {
			db.expect(fmt.Sprintf("INSERT INTO products SELECT generate_series(1, %d)", n), numbered("product:", 1, n)...)
			db.expect(fmt.Sprintf("UPDATE products SET id = id + %d", n), numbered("product:", 1, 2*n)...)
			db.expect("DELETE FROM products", numbered("product:", n+1, 2*n)...)
		}
	}
}

func TestTagsComeFromTheOldAndTheNewRow(t *testing.T) {
	t.Parallel()
	trigger := outbox.Trigger{Table: "products", Tags: []outbox.Tag{
		{Name: "category", Columns: []string{"category_id"}},
		{Name: "band", Columns: []string{"price", "category_id"}},
		{Name: "all"},
	}}
	inBothModes(t, productsTable, trigger, func(_ *testing.T, db database) {
		db.expect("INSERT INTO products VALUES (1, 5, 7)", "#category:7", "#band:5:7", "#all")
		db.expect("UPDATE products SET category_id = 8", "#category:7", "#category:8", "#band:5:7", "#band:5:8", "#all")
		db.expect("TRUNCATE products", "*")
	})
}

func TestATagNeedsNoColumn(t *testing.T) {
	t.Parallel()
	for _, watch := range [][]string{nil, {"price"}} {
		trigger := outbox.Trigger{Table: "products", Tags: []outbox.Tag{{Name: "all"}}, Watch: watch}
		inBothModes(t, productsTable, trigger, func(_ *testing.T, db database) {
			db.expect("INSERT INTO products SELECT generate_series(1, 1500)", "#all")
			db.expect("UPDATE products SET price = 1", "#all")
			db.expect("UPDATE products SET price = 2 WHERE id = 1", "#all")
		})
	}
}

func TestOnlyChangesToWatchedColumnsCount(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	const schema = `CREATE TABLE reviews (product_id int, place int, body json, score numeric, views int)`
	trigger := outbox.Trigger{Table: "reviews", Cache: "reviews", Key: []string{"product_id"}, Watch: []string{"place", "body", "score"}}
	inBothModes(t, schema, trigger, func(_ *testing.T, db database) {
		db.expect("INSERT INTO reviews VALUES (1, 1, '{}', 1.0), (1, 2, '{}', 1.0), (2, 1, NULL, NULL)", "reviews:1", "reviews:2")
		db.expect("UPDATE reviews SET views = 1, place = place")
		db.expect("UPDATE reviews SET place = 3 - place WHERE product_id = 1", "reviews:1")
		db.expect("UPDATE reviews SET body = '{}'", "reviews:2")
		db.expect("UPDATE reviews SET score = score * 1.0", "reviews:1")
		db.expect("UPDATE reviews SET product_id = 3 WHERE product_id = 2", "reviews:2", "reviews:3")

		// The session has planned for a few rows; a nested loop would now take hours.
		db.exec("INSERT INTO reviews SELECT n, 0 FROM generate_series(10, 20000) n")
		db.takeRefs()
		db.expect("UPDATE reviews SET views = 2")
		db.expect("UPDATE reviews SET place = 9 - 9 * (product_id > 11)::int WHERE product_id >= 10", "reviews:10", "reviews:11")
	})
}

func TestANullKeyCountsAsEmptyText(t *testing.T) {
	t.Parallel()
	trigger := outbox.Trigger{
		Table: "users", Cache: "user", Key: []string{"tenant", "email"},
		Tags: []outbox.Tag{{Name: "email", Columns: []string{"email"}}},
	}
	inBothModes(t, "CREATE TABLE users (tenant int, email text)", trigger, func(_ *testing.T, db database) {
		db.expect("INSERT INTO users VALUES (1, NULL)", "user:1:", "#email:")
		db.expect("UPDATE users SET email = 'a'", "user:1:", "user:1:a", "#email:", "#email:a")
	})
}

func TestWritesToAnyPartitionAreSeen(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `
		CREATE TABLE products (id bigint, price int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (100);
		CREATE TABLE high PARTITION OF products FOR VALUES FROM (100) TO (200) PARTITION BY HASH (id);
		CREATE TABLE deep (price int, id bigint);
		ALTER TABLE high ATTACH PARTITION deep FOR VALUES WITH (MODULUS 1, REMAINDER 0)`, productTrigger)
	db.expect("INSERT INTO products VALUES (1), (101)", "product:1", "product:101")
	db.expect("UPDATE low SET price = 1", "product:1")
	db.expect("UPDATE deep SET price = 1", "product:101")
	db.expect("UPDATE products SET id = 102 WHERE id = 1", "product:1", "product:102")
	db.expect("TRUNCATE deep", "*product")
	db.expect("TRUNCATE products", "*product")

	db.exec("CREATE TABLE later PARTITION OF products FOR VALUES FROM (200) TO (300)")
	db.expect("BEGIN; SET LOCAL session_replication_role = replica; INSERT INTO later VALUES (201); COMMIT", "product:201")
	db.wantProblem("the truncate trigger on later is missing")
	db.install(productTrigger)
	db.wantProblem("")
	db.expect("TRUNCATE later", "*product")

	_, err := outbox.Uninstall(t.Context(), db, namespace, productTrigger)
	must(t, err)
	if n := db.count("pg_trigger"); n != 0 {
		t.Errorf("%d triggers are left after Uninstall", n)
	}
}

func TestATriggerOnOnePartitionSeesWritesThroughItsParent(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `
		CREATE TABLE everything (id bigint) PARTITION BY RANGE (id);
		CREATE TABLE products PARTITION OF everything DEFAULT`, productTrigger)
	db.expect("INSERT INTO everything VALUES (1)", "product:1")
}

func TestWritesToAnInheritingTableAreSeen(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable, productTrigger)
	db.exec("CREATE TABLE books (isbn text) INHERITS (products)")
	db.wantProblem("now has a parent or children")
	db.install(productTrigger)
	db.wantProblem("")
	db.expect("INSERT INTO books VALUES (1)", "product:1")
	db.expect("UPDATE products SET price = 1", "product:1")
}

func TestACascadingDeleteIsSeen(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `
		CREATE TABLE categories (id int PRIMARY KEY);
		CREATE TABLE products (id int, category_id int REFERENCES categories ON DELETE CASCADE);
		INSERT INTO categories VALUES (7); INSERT INTO products VALUES (1, 7)`, productTrigger)
	db.expect("DELETE FROM categories", "product:1")
}

func TestOddNamesStayNames(t *testing.T) {
	t.Parallel()
	const table = `"My Shop"."it's ""%s"" $larder$ \ a.b"`
	schema := `CREATE SCHEMA "My Shop"; CREATE TABLE ` + table + ` ("found_refs" int, "Or'der $larder_$" text, "many" int, "select" int)`
	trigger := outbox.Trigger{
		Table: table, Cache: "odd", Key: []string{"found_refs", `"Or'der $larder_$"`}, Watch: []string{"many"},
		Tags: []outbox.Tag{{Name: `'); \ $$ é`, Columns: []string{"select"}}},
	}
	inBothModes(t, schema, trigger, func(_ *testing.T, db database) {
		db.expect("INSERT INTO "+table+" VALUES (1, 'a:%', 0, 2)", "odd:1:a%3A%25", `#'); \ $$ é:2`)
		db.expect("UPDATE "+table+" SET many = 1", "odd:1:a%3A%25", `#'); \ $$ é:2`)
		db.wantProblem("")
	})
}

func TestAChangedColumnNeverFailsAWrite(t *testing.T) {
	t.Parallel()
	trigger := productTrigger
	trigger.Watch = []string{"price"}
	inBothModes(t, productsTable, trigger, func(t *testing.T, db database) {
		db.expect("INSERT INTO products VALUES (1)", "product:1")

		// A session that has run a row trigger keeps the old type in its plan.
		db.exec("ALTER TABLE products ALTER id TYPE int; INSERT INTO products VALUES (2)")
		if got := strings.Join(db.takeRefs(), " "); got != "product:2" && got != "*product" {
			t.Errorf("after a change of type the trigger wrote %q", got)
		}

		db.exec("ALTER TABLE products DROP price")
		db.expect("UPDATE products SET views = 1", "*product")
		db.exec("ALTER TABLE products RENAME id TO sku")
		db.expect("INSERT INTO products SELECT generate_series(10, 1500)", "*product")
		db.expect("UPDATE products SET views = 2", "*product")
		db.wantProblem(`column "id" is gone`)
	})
}

func TestAWriterNeedsNoRightsOnTheOutbox(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable, productTrigger)
	role := db.newRole()
	db.exec("GRANT ALL ON products TO " + role)
	db.expect("BEGIN; SET LOCAL ROLE "+role+"; SET LOCAL search_path = ''; INSERT INTO public.products VALUES (1); COMMIT", "product:1")
}

func TestATablesOwnerCanStillAddPartitions(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE TABLE products (id int) PARTITION BY RANGE (id)")
	role := db.newRole()
	db.exec("GRANT CREATE ON SCHEMA public TO " + role + "; ALTER TABLE products OWNER TO " + role)
	db.install(productTrigger)
	db.expect("BEGIN; SET LOCAL ROLE "+role+"; CREATE TABLE rest PARTITION OF products DEFAULT; INSERT INTO rest VALUES (1); COMMIT", "product:1")
}

func TestKeyColumnsMayHaveDifferentCollations(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE words (a text COLLATE "POSIX", b text COLLATE "und-x-icu")`
	trigger := outbox.Trigger{Table: "words", Cache: "word", Key: []string{"a", "b"}, Watch: []string{"a"}}
	inBothModes(t, schema, trigger, func(_ *testing.T, db database) {
		db.expect("INSERT INTO words VALUES ('a', 'b')", "word:a:b")
		db.expect("UPDATE words SET b = 'c'", "word:a:b", "word:a:c")
		db.expect("INSERT INTO words SELECT 'a', 'b' FROM generate_series(1, 1500)", "word:a:b")
	})
}
