package pgplan

import (
	"slices"
	"strings"
	"testing"
)

func TestWhatEndsAQuery(t *testing.T) {
	conn := connect(t)
	for _, c := range [][]string{
		// One table.
		{"SELECT name FROM products WHERE id = $1 AND deleted IS NULL", "products where id = $1: id deleted name"},
		{"SELECT name FROM products WHERE slug = $1", "products where slug = $1: slug name"},
		{"SELECT name FROM products WHERE slug = lower($1)", "products where slug = lower($1): slug name"},
		{"SELECT name FROM products WHERE id = ANY($1)", "products where id is in $1: id name"},
		{"SELECT name FROM products WHERE slug IN ($1, $2)", "products where slug = $1 or = $2: slug name"},
		{"SELECT name FROM products WHERE brand IN (1, -2)", "products where brand = '1' or = '-2': brand name"},
		{"SELECT name FROM products WHERE brand = $1 OR brand IS NULL", "products where brand = $1 or is NULL: brand name"},
		{"SELECT count(*) FROM products WHERE category = $1 AND active", "products where active = 't' and category = $1: active category"},
		{"SELECT count(*), avg(stars) FROM reviews WHERE product = $1", "reviews where product = $1: product stars"},
		{"SELECT count(*) FROM reviews", "reviews: "},
		{"SELECT max(price) FROM products", "products: price"},
		{"SELECT twice FROM products WHERE twice = $1", "products: stock"},
		{"SELECT to_json(b) FROM brands b WHERE id = $1", "brands where id = $1: *"},
		{"SELECT name FROM cheap WHERE category = $1", "products where category = $1 and price < '10': category price name"},
		{"SELECT stars FROM of_product($1)", "reviews where product = $1: product stars"},
		{"SELECT doubled(stars) FROM reviews WHERE id = $1", "reviews where id = $1: id stars"},
		{"SELECT n FROM events WHERE id = $1", "events where id = $1: id n"},
		{"SELECT name FROM brands WHERE false"},
		{"SELECT to_tsvector('english'::regconfig, name) AS regtype FROM brands WHERE id = $1", "brands where id = $1: id name"},

		// Ranges, OR and lower case.
		{"SELECT stock FROM products WHERE price = $1", "products where price = $1: price stock"},
		{"SELECT 1 FROM kinds WHERE f = $1 AND d BETWEEN $2 AND $3", "kinds where f = $1 and d >= $2 and d <= $3: f d"},
		{"SELECT 1 FROM products WHERE $1 > deleted AND stock > 0", "products where deleted < $1: deleted stock"},
		{"SELECT 1 FROM products WHERE (price, id) < ($1, $2)", "products where price <= $1: price id"},
		{"SELECT 1 FROM products WHERE lower(slug) = lower($1)", "products where lower(slug) = lower($1): slug"},
		{"SELECT 1 FROM products WHERE brand = $1 OR stock < $2", "products where brand = $1: brand stock", "products where stock < $2: stock brand"},

		// Lists whose key is returned.
		{
			"SELECT id, name, stock FROM products WHERE category = $1 ORDER BY price LIMIT 20 OFFSET $2",
			"products where category = $1 and price is not past the page's last: category price", "products that the query returned: id category name price stock",
		},
		{"SELECT id, stock FROM products WHERE name ILIKE $1", "products where name may match the pattern: name", "products that the query returned: id name stock"},
		{"SELECT DISTINCT id, stock FROM products WHERE name ILIKE $1 GROUP BY id, name HAVING count(*) > 0", "products where name may match the pattern: name id stock"},

		// Patterns.
		{"SELECT 1 FROM products WHERE slug LIKE '%' || $1 || '%'", "products where slug may match the pattern: slug"},
		{"SELECT 1 FROM products WHERE name ILIKE concat('%', $1::text, '%') AND brand = $2", "products where brand = $2 and name may match the pattern: brand name"},
		{"SELECT 1 FROM products WHERE lower(name) LIKE lower($1) ESCAPE '!'", "products where name may match the pattern: name"},
		{"SELECT 1 FROM products WHERE brand = $1 OR name LIKE 'tea%'", "products where brand = $1: brand name", "products where name may match the pattern: name brand"},
		{"SELECT 1 FROM products WHERE stock > $1 AND name LIKE $2", "products where stock > $1: stock name"},
		{"SELECT 1 FROM products WHERE lower(name) = $1 AND name LIKE $2", "products where lower(name) = $1: name"},

		// Conditions that do not narrow.
		{"SELECT stock FROM products WHERE brand = $1 OR name NOT LIKE $2", "products: brand name stock"},
		{"SELECT 1 FROM products WHERE $1 LIKE name", "products: name"},
		{"SELECT 1 FROM products WHERE upper(name) LIKE $1", "products: name"},
		{"SELECT 1 FROM products WHERE name LIKE $1 ESCAPE 'x'", "products: name"},
		{"SELECT 1 FROM products WHERE name LIKE $1 ESCAPE $2", "products: name"},
		{"SELECT 1 FROM products WHERE name LIKE reverse($1)", "products: name"},
		{"SELECT 1 FROM products WHERE name LIKE concat('tea' || $1, '%')", "products: name"},
		{"SELECT 1 FROM products WHERE name LIKE ANY($1)", "products: name"},
		{"SELECT 1 FROM kinds WHERE ci LIKE $1 AND pad LIKE $2", "kinds: ci pad"},
		{"SELECT stock FROM products WHERE deleted > $1::timestamp", "products: deleted stock"},
		{"SELECT stock FROM products WHERE price::numeric(5, 1) > $1", "products: price stock"},
		{"SELECT stock FROM products WHERE name > $1", "products: name stock"},
		{"SELECT stock FROM products ORDER BY name LIMIT 3", "products: name stock"},
		{"SELECT stock FROM products ORDER BY stock + 1 LIMIT 3", "products: stock"},
		{"SELECT stock FROM products ORDER BY stock LIMIT 1 + $1", "products: stock"},
		{"SELECT stock FROM products ORDER BY stock OFFSET 3", "products: stock"},
		{"SELECT DISTINCT stock FROM products ORDER BY stock LIMIT 3", "products: stock"},
		{"SELECT stock, count(*) OVER () FROM products ORDER BY stock LIMIT 3", "products: stock"},
		{"SELECT stock FROM products WHERE NOT (brand = $1)", "products: brand stock"},
		{"SELECT stock FROM products WHERE brand::text = $1", "products: brand stock"},
		{"SELECT stock FROM products WHERE slug::varchar(2) = $1", "products: slug stock"},
		{"SELECT 1 FROM (SELECT brand FROM products ORDER BY name LIMIT 3) s WHERE brand = $1", "products: brand name"},
		{"SELECT r FROM (SELECT brand, rank() OVER (ORDER BY stock) r FROM products) s WHERE brand = $1", "products: brand stock"},
		{"SELECT 1 FROM brands b(visits, name, id) WHERE id = $1", "brands: *"},
		{"SELECT 1 FROM kinds WHERE ci = $1 AND pad = $2", "kinds: ci pad"},
		{"SELECT 1 FROM kinds WHERE folded = $1", "kinds: folded"},
		{"SELECT 1 FROM kinds WHERE t = $1 COLLATE loose", "kinds: t"},
		{"SELECT 1 FROM kinds WHERE d = this_day()", "kinds: d"},
		{"SELECT 1 FROM kinds WHERE d = 'today'", "kinds: d"},
		{"SELECT 1 FROM kinds WHERE u = $1 AND s = $2 AND c = $3 AND d = $4 AND b = $5", "kinds where u = $1 and s = $2 and c = $3 and d = $4 and b = $5: b c d s u"},

		// Joins.
		{
			"SELECT p.name, b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.slug = $1",
			"products where slug = $1: slug brand name", "brands where id = products.brand of those rows: id name",
		},
		{
			"SELECT p.name, count(r.id) FROM products p LEFT JOIN reviews r ON r.product = p.id WHERE p.slug = $1 GROUP BY p.id",
			"products where slug = $1: slug id name", "reviews where product = products.id of those rows: product id",
		},
		{
			"SELECT (SELECT avg(stars) FROM reviews WHERE product = p.id) FROM products p WHERE category = $1",
			"products where category = $1: category id", "reviews where product = products.id of those rows: product stars",
		},
		{
			"SELECT name FROM products WHERE brand = (SELECT id FROM brands WHERE name = $1)",
			"brands where name = $1: name id", "products where brand = brands.id of those rows: brand name",
		},
		{
			"SELECT e.n FROM brands b JOIN events e ON e.brand = b.id WHERE b.name = $1",
			"brands where name = $1: name id", "events where brand = brands.id of those rows: brand n",
		},
		{
			"SELECT p.name, b.visits FROM products p LEFT JOIN brands b ON b.id = p.brand AND b.name = $1",
			"brands where name = $1: name id visits", "products: brand name",
		},
		{
			"SELECT p.name, s.stars FROM products p LEFT JOIN (SELECT product, avg(stars) AS stars FROM reviews GROUP BY product) s ON s.product = p.id WHERE p.slug = $1",
			"products where slug = $1: slug id name", "reviews where product = products.id of those rows: product stars",
		},
		{
			"SELECT r.body FROM products p, LATERAL (SELECT body FROM reviews WHERE product = p.id ORDER BY stars LIMIT $2) r WHERE p.category = $1",
			"products where category = $1: category id", "reviews where product = products.id of those rows: product body stars",
		},
		{
			"SELECT b.name FROM reviews r JOIN products p ON p.id = r.product JOIN brands b ON b.id = p.brand WHERE r.id = $1",
			"reviews where id = $1: id product", "products where id = reviews.product of those rows: id brand", "brands where id = products.brand of those rows: id name",
		},
		{
			"SELECT name FROM brands WHERE id IN (SELECT brand FROM products WHERE category = $1)",
			"products where category = $1: category brand", "brands where id = products.brand of those rows: id name",
		},
		{
			"WITH p AS (SELECT brand FROM products WHERE category = $1 ORDER BY price LIMIT 5) SELECT b.name FROM p JOIN brands b ON b.id = p.brand",
			"products where category = $1 and price is not past the page's last: category price brand", "brands where id = products.brand of those rows: id name",
		},
		{
			"WITH p AS (SELECT stock AS brand, brand AS stock FROM products WHERE slug = $1) SELECT name, (SELECT count(*) FROM reviews WHERE stars IN (SELECT stock FROM p)) FROM p JOIN brands ON id = p.brand",
			"products where slug = $1: slug brand stock", "brands where id = products.stock of those rows: id name", "reviews where stars = products.brand of those rows: stars",
		},
		{
			"SELECT b.name FROM (SELECT * FROM products ORDER BY stock LIMIT 5) p JOIN brands b ON b.id = p.brand WHERE p.id > 0",
			"products where stock is not past the page's last: stock brand id", "brands where id = products.brand of those rows: id name",
		},
		{
			"WITH p(stock, brand) AS MATERIALIZED (SELECT brand, stock FROM products WHERE slug = $1) SELECT name FROM p JOIN brands ON id = p.brand",
			"products where slug = $1: slug brand stock", "brands: id name",
		},
		{"SELECT p.name, b.name FROM products p FULL JOIN brands b ON b.id = p.brand", "products: brand name", "brands: id name"},
		{"SELECT p.name FROM products p LEFT JOIN brands b ON b.id = p.brand WHERE p.id = $1", "products where id = $1: id name"},
		{
			"SELECT (SELECT count(*) FROM reviews WHERE stars = $1), (SELECT count(*) FROM brands WHERE visits = $1)",
			"reviews where stars = $1: stars", "brands where visits = $1: visits",
		},
		{
			"SELECT b.name FROM brands b JOIN (SELECT brand FROM products WHERE id = $1 UNION ALL SELECT stars FROM reviews WHERE id = $1) u ON u.brand = b.id",
			"products where id = $1: id brand", "reviews where id = $1: id stars", "brands: id name",
		},
	} {
		p := mustMake(t, conn, c[0])
		got, want := summary(p), c[1:]
		slices.Sort(got)
		slices.Sort(want)
		if p.Unfollowable != "" || p.PerSession != "" || !slices.Equal(got, want) {
			t.Errorf("%s\n got %q %s%s\nwant %q", c[0], got, p.Unfollowable, p.PerSession, want)
		}
	}
}

func TestColumnsThatAPlanHidesStillCount(t *testing.T) {
	conn := connect(t)
	for _, sql := range []string{
		"SELECT count(*) FROM products WHERE stock NOT IN (SELECT stars FROM reviews)",
		"SELECT count(*) FILTER (WHERE stock IN (SELECT stars FROM reviews)) FROM products",
		"SELECT count(*) FROM products p WHERE active OR EXISTS (SELECT FROM reviews WHERE stars = p.stock)",
		"SELECT count(*) FROM products p WHERE (stock, 1) < (SELECT stars, 1 FROM reviews WHERE id = p.id)",
		"SELECT r.id FROM products p, LATERAL (SELECT id FROM reviews LIMIT p.stock) r",
		"SELECT count(*) FROM (SELECT visits FROM brands UNION ALL SELECT stock FROM products) u WHERE 1 < (SELECT count(*) FROM reviews WHERE stars = u.visits)",
		"SELECT count(*) FROM products p, LATERAL (SELECT FROM brands b WHERE p.stock + b.id NOT IN (SELECT stars FROM reviews) LIMIT 1) x",
		"SELECT count(*) FROM products p WHERE 0 < (SELECT count(*) FROM brands b WHERE b.id = 9 OR EXISTS (SELECT FROM reviews WHERE stars = b.id + p.stock))",
		"SELECT v.n FROM products p, LATERAL (VALUES (p.stock), (1)) v(n)",
		"SELECT sum((SELECT count(*) FROM (SELECT FROM reviews OFFSET p.stock) s)) FROM products p",
	} {
		if !slices.ContainsFunc(mustMake(t, conn, sql).Causes(), func(c Cause) bool {
			return c.Table == "products" && (c.AllColumns || slices.Contains(c.Columns, "stock"))
		}) {
			t.Errorf("%s does not read stock", sql)
		}
	}
}

func TestWhatCannotBeFollowedSaysWhy(t *testing.T) {
	conn := connect(t)
	for sql, want := range map[string]string{
		"SELECT hidden(1)":                              "calls hidden",
		"SELECT liar()":                                 "calls liar",
		"SELECT wrapper()":                              "calls liar",
		"SELECT n FROM lying":                           "calls liar",
		"SELECT 1 <~> 2":                                "calls near",
		"VALUES (hidden(1)), ('')":                      "calls hidden",
		"SELECT * FROM not_inlined(1)":                  "calls not_inlined",
		"SELECT nextval('counter')":                     "calls nextval",
		"SELECT table_to_xml('brands', true, true, '')": "calls table_to_xml",
		"SELECT to_regclass('later')":                   "calls to_regclass",
		"SELECT $1::regclass::oid":                      "casts to regclass",
		"SELECT CAST($1 AS regtype)::text":              "casts to regtype",
		"SELECT regclass 'brands'":                      "casts to regclass",
		"SELECT * FROM counter":                         "not a table",
		"SELECT * FROM totals":                          "materialized view",
		"SELECT * FROM scratch":                         "not in the WAL",
		"SELECT * FROM mine":                            "temporary",
		"SELECT relname FROM pg_class":                  "system table",
		"SELECT xmin FROM brands":                       "xmin",
		"SELECT * FROM brands FOR UPDATE":               "locks rows",
		"SELECT * FROM missing WHERE password = 'abc'":  "42P01",
		`SELECT U&"li\0061r"()`:                         "cannot read",
		"SELECT 1" + strings.Repeat(" ", MaxText):       "over 128 KiB",
	} {
		if got := mustMake(t, conn, sql).Unfollowable; !strings.Contains(got, want) {
			t.Errorf("%.60s: got %q, want %q", sql, got, want)
		}
	}
}

func TestTheSessionAndTheClockAreNoticed(t *testing.T) {
	conn := connect(t)
	for _, sql := range []string{"SELECT id FROM secrets", "SELECT current_user", "SELECT 1 FROM brands WHERE name = current_setting('app.brand', true)"} {
		if p := mustMake(t, conn, sql); p.PerSession == "" || p.Unfollowable != "" {
			t.Errorf("%s: %+v", sql, p)
		}
	}
	for _, sql := range []string{"SELECT now()", "SELECT current_date", "SELECT name FROM brands ORDER BY random()"} {
		if p := mustMake(t, conn, sql); p.Varies == "" || p.Unfollowable != "" {
			t.Errorf("%s: %+v", sql, p)
		}
	}
}

func TestATableThatThePlannerRemovedIsListed(t *testing.T) {
	if p := mustMake(t, connect(t), "SELECT p.name FROM products p LEFT JOIN brands b ON b.id = p.brand"); len(p.Unscanned) != 1 {
		t.Errorf("unscanned: %v", p.Unscanned)
	}
}

func TestPlanningLeavesATransactionAsItWas(t *testing.T) {
	conn := connect(t)
	run(t, conn, "BEGIN; INSERT INTO brands VALUES (1)")
	for _, sql := range []string{"SELECT * FROM brands", "SELECT * FROM missing", "SELECT 1/0"} {
		mustMake(t, conn, sql)
	}
	run(t, conn, "COMMIT")
	row := conn.ExecParams(t.Context(), `SELECT concat_ws(' ', (SELECT count(*) FROM brands), (SELECT count(*) FROM pg_prepared_statements),
		current_setting('enable_indexscan'))`, nil, nil, nil, nil).Read()
	if row.Err != nil || string(row.Rows[0][0]) != "1 0 on" {
		t.Errorf("got %q, %v", row.Rows, row.Err)
	}
}

func TestEachPartitionsOwnExpressionDecidesAPage(t *testing.T) {
	conn := connect(t)
	if majorVersion(conn) < 16 {
		t.Skip("partitions must share a generated column's expression")
	}
	run(t, conn, `CREATE TABLE scores (id int PRIMARY KEY, a int, b int, note text, total int GENERATED ALWAYS AS (a) STORED) PARTITION BY LIST (id);
		CREATE TABLE ones PARTITION OF scores FOR VALUES IN (1);
		CREATE TABLE twos PARTITION OF scores (total GENERATED ALWAYS AS (b) STORED) FOR VALUES IN (2)`)
	if got := summary(mustMake(t, conn, "SELECT id, note FROM scores ORDER BY total LIMIT 1")); got[0] != "scores: a b" {
		t.Errorf("got %q", got)
	}
}

func TestATestOfInputIsNotStored(t *testing.T) {
	conn := connect(t)
	if majorVersion(conn) < 16 {
		t.Skip("there is no pg_input_is_valid")
	}
	if got := mustMake(t, conn, "SELECT pg_input_is_valid($1, 'code')").Unfollowable; !strings.Contains(got, "calls pg_input_is_valid") {
		t.Errorf("got %q", got)
	}
}
