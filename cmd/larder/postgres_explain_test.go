package main

import "testing"

func TestPostgresExplainSaysWhatEndsAQuery(t *testing.T) {
	server, url := postgres.Get(t), postgres.NewDatabase(t)
	env := []string{"DATABASE_URL=" + url}
	server.Psql(t, url, `CREATE TABLE brands (id int PRIMARY KEY, name text);
		CREATE TABLE products (id int PRIMARY KEY, brand int, stock int);
		CREATE FUNCTION hidden() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM brands); END'`)
	explain := func(args ...string) []string { return append([]string{"postgres", "explain"}, args...) }
	const join = "SELECT b.name, now() FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1;"

	runLarder(t, env, explain(join)...).succeeds("Not stored", "larder postgres install")
	runLarder(t, env, "postgres", "install", "--all").succeeds()
	runLarder(t, env, explain(join)...).succeeds("Stored.", "since it calls now. So it lasts CommitLag at most",
		"rows of products where id = $1: an INSERT, a DELETE, or an UPDATE that changes id, brand",
		"rows of brands where id = products.brand of those rows").hides("stock")
	const page = "SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id > $1 ORDER BY p.stock LIMIT 5"
	runLarder(t, env, explain(page)...).succeeds("stock is not past the page's last", "A page that is not full", "more than 500 values of products.brand", "one more statement")
	server.Psql(t, url, "INSERT INTO products SELECT i, i, i FROM generate_series(1, 30000) i; ANALYZE products")
	runLarder(t, env, explain("SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE stock = $1")...).succeeds(
		"any row of brands", "An index on products (stock) would let Larder find which rows of brands are joined.")
	runLarder(t, env, explain("SELECT current_user")...).succeeds("Not stored", "larderpg.SessionInKey")
	runLarder(t, env, explain("--json", "SELECT count(*) FROM brands")...).succeeds(`"stored": true`, `"table": "brands"`)
	runLarder(t, env, explain("SELECT hidden()")...).succeeds("Not stored: it calls hidden")
	runLarder(t, env, explain("SELECT * FROM missing")...).fails(`"missing" does not exist`)
	runLarder(t, env, explain("SELECT 1; DELETE FROM brands")...).fails("one SELECT")
}
