package larderpg_test

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A plan writes a union's column as its first branch's expression, which may be a constant or another table's column.
func TestEveryBranchOfAUnionCounts(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "")
	const kinds = "(SELECT 1 AS n, id FROM brands UNION ALL SELECT 2, id FROM products) u"
	const both = "products p, LATERAL (SELECT p.brand AS n UNION ALL SELECT p.stock) u"
	const stars, brand = "UPDATE reviews SET stars = stars + 1 WHERE product = 2", "UPDATE brands SET name = name || 'x' WHERE id = 5"
	for sql, write := range map[string]string{
		"SELECT (SELECT sum(stars) FROM reviews WHERE product = u.n) FROM " + kinds:                                             stars,
		"SELECT count(*) FROM " + kinds + " WHERE 3 < (SELECT sum(stars) FROM reviews WHERE product = u.n)":                     stars,
		"SELECT r.* FROM " + kinds + ", LATERAL (SELECT stars FROM reviews WHERE product = u.n LIMIT 1) r":                      stars,
		"SELECT b.name FROM " + both + ", brands b WHERE b.id = u.n AND p.id = 1":                                               brand,
		"SELECT (SELECT name FROM brands WHERE id = u.n) FROM " + both + " WHERE p.id = 1":                                      brand,
		"SELECT name FROM brands JOIN (SELECT (SELECT brand FROM products WHERE id = 1) AS id UNION ALL SELECT 5) u USING (id)": brand,
		"SELECT u.n, name FROM products p, LATERAL (SELECT p.id AS n UNION ALL SELECT 0) u ORDER BY 1, price LIMIT 1":           "UPDATE products SET name = 'x' WHERE id = 1",
	} {
		s.expect(sql, selecting(s.pool, sql), nil, []string{write})
	}
}

// A plan calls a partition's columns what they were called when the view, function or policy was made.
func TestAColumnRenamedUnderAViewStillCounts(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE TABLE events (id int, gone int, n int) PARTITION BY LIST (id);
		CREATE TABLE ones PARTITION OF events FOR VALUES IN (1); CREATE TABLE twos PARTITION OF events FOR VALUES IN (2);
		CREATE TABLE parent ("a (b)" int, n int); CREATE TABLE child () INHERITS (parent);
		INSERT INTO events VALUES (1, 0, 1), (2, 0, 1); INSERT INTO child VALUES (1, 1);
		CREATE VIEW of_events AS SELECT id, n FROM events; CREATE VIEW of_parent AS SELECT n FROM parent;
		CREATE FUNCTION listed() RETURNS SETOF int STABLE BEGIN ATOMIC SELECT n FROM events; END;
		ALTER TABLE events DROP gone`)
	s.expect("as made", selecting(s.pool, "SELECT n FROM of_events WHERE id = 1"), []string{"UPDATE twos SET n = 2"}, nil)
	s.write("ALTER TABLE events RENAME n TO old; ALTER TABLE events ADD n int; ALTER TABLE parent RENAME n TO old")
	for sql, write := range map[string]string{
		"SELECT sum(n) FROM of_events":                "UPDATE events SET old = old + 1",
		"SELECT count(*) FROM of_events WHERE n = 70": "INSERT INTO events (id, old) VALUES (1, 70)",
		"SELECT * FROM listed()":                      "UPDATE events SET old = old + 100",
		"SELECT sum(n) FROM of_parent":                "UPDATE child SET old = 2",
	} {
		s.expect(sql, selecting(s.pool, sql), nil, []string{write})
	}
}

func TestAGeneratedColumnThatIsComputedAgainEndsEntries(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE FUNCTION taxed(int) RETURNS int IMMUTABLE RETURN $1 * 2;
		CREATE TABLE prices (id int PRIMARY KEY, net int, gross int GENERATED ALWAYS AS (taxed(net)) STORED);
		INSERT INTO prices VALUES (1, 1), (2, 1)`)
	s.write("CREATE OR REPLACE FUNCTION taxed(int) RETURNS int IMMUTABLE RETURN $1 * 3")
	s.expect("gross", selecting(s.pool, "SELECT gross FROM prices WHERE id = 1"),
		[]string{"UPDATE prices SET net = net WHERE id = 2"}, []string{"UPDATE prices SET net = net WHERE id = 1"})
}

func TestATypeWithItsOwnEqualityIsNotMatched(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE DOMAIN email AS text; CREATE TABLE users (address email); INSERT INTO users VALUES ('ann');
		CREATE FUNCTION same(email, text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1) = lower($2); END';
		CREATE OPERATOR = (function = same, leftarg = email, rightarg = text)`)
	s.expect("ann", selecting(s.pool, "SELECT count(*) FROM users WHERE address = $1::text", "ANN"), nil, []string{"DELETE FROM users"})
}

func TestAChangeToABuiltInTextSearchConfigurationEndsEntries(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "")
	s.expect("search", selecting(s.pool, "SELECT to_tsvector('english', 'the cats')::text"), nil, []string{
		"ALTER TEXT SEARCH DICTIONARY english_stem (StopWords)",
		"ALTER TEXT SEARCH CONFIGURATION english ALTER MAPPING FOR asciiword WITH simple",
	})
}

func TestAFunctionThatIsNotVolatileMayChangeTheSearchPath(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE SCHEMA tenant; CREATE TABLE tenant.brands (id int PRIMARY KEY, name text);
		CREATE FUNCTION enter(text) RETURNS text STABLE RETURN set_config('search_path', $1, false)`)
	load := selecting(s.pool, "SELECT count(*) FROM brands")
	s.get("public", load)
	_, err := s.pool.Exec(t.Context(), "SELECT enter('tenant')")
	noError(t, err)
	s.expect("tenant", sessionInKey(load), nil, []string{"INSERT INTO tenant.brands VALUES (1)"})
}

// A plan writes a lateral subquery's copy of a key as the key, though the join may have made it NULL.
func TestAKeyReturnedThroughAnOuterJoinDoesNotNarrow(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "")
	for _, join := range []string{"(SELECT p.id FROM reviews WHERE product = p.id LIMIT 1) x ON true", "(SELECT p.id) x ON price < 20"} {
		sql := "SELECT x.id, name FROM products p LEFT JOIN LATERAL " + join + " ORDER BY price LIMIT 4"
		s.expect(sql, selecting(s.pool, sql), nil, []string{"UPDATE products SET name = name || 'x' WHERE id = 3"})
	}
}

// USING casts the key to a float, and the plan's output leaves the cast out.
func TestAKeyReturnedAsAnotherTypeDoesNotNarrow(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "CREATE TABLE weights (id float8); INSERT INTO weights VALUES (1)")
	s.expect("weighed", selecting(s.pool, "SELECT id, name FROM products LEFT JOIN weights USING (id) WHERE price < 50"),
		nil, []string{"UPDATE products SET name = 'x' WHERE id = 1"})
}

func TestAUsersEqualityForABuiltInTypeIsNotMatched(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE TABLE users (address varchar); INSERT INTO users VALUES ('ann');
		CREATE FUNCTION same(varchar, varchar) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1) = lower($2); END';
		CREATE OPERATOR = (function = same, leftarg = varchar, rightarg = varchar)`)
	s.expect("ann", selecting(s.pool, "SELECT count(*) FROM users WHERE address = $1", "ANN"), nil, []string{"DELETE FROM users"})
	s.expect("brand", selecting(s.pool, "SELECT name FROM brands WHERE id = $1", 1), []string{"DELETE FROM brands WHERE id = 2"}, nil)
}
