package pgplan

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) { postgres.Around(m).Run() }

const shop = `
CREATE TYPE state AS ENUM ('new', 'paid');
CREATE DOMAIN code AS text;
CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE EXTENSION citext;
CREATE TABLE brands (id int PRIMARY KEY, name text, visits int);
CREATE TABLE products (id bigint PRIMARY KEY, slug varchar(40) UNIQUE, brand int, category int, name text, price numeric,
	stock int, active bool, deleted timestamptz, twice int GENERATED ALWAYS AS (stock * 2) STORED);
CREATE INDEX ON products (category) WHERE active;
CREATE INDEX ON products (price);
CREATE TABLE reviews (id int PRIMARY KEY, product bigint, stars int, body text);
CREATE TABLE kinds (u uuid, s state, c code, d date, b bytea, ci citext, f float8, pad char(4), folded text COLLATE loose, t text);
CREATE TABLE events (id int, brand int, n int, note text) PARTITION BY RANGE (id);
CREATE TABLE events_a PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE events_b PARTITION OF events FOR VALUES FROM (10) TO (20);
CREATE TABLE secrets (id int, owner text);
ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
CREATE UNLOGGED TABLE scratch (id int);
CREATE TEMP TABLE mine (id int);
CREATE SEQUENCE counter;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM brands;
CREATE VIEW cheap AS SELECT id, name, category FROM products WHERE price < 10;
CREATE FUNCTION hidden(int) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT name FROM brands WHERE id = $1); END';
CREATE FUNCTION liar() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT count(*) FROM brands';
CREATE FUNCTION wrapper() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT liar() + 1';
CREATE FUNCTION doubled(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 * 2; END';
CREATE FUNCTION of_product(p bigint) RETURNS SETOF reviews STABLE LANGUAGE sql AS 'SELECT * FROM reviews WHERE product = p';
CREATE FUNCTION not_inlined(p bigint) RETURNS SETOF reviews LANGUAGE sql AS 'SELECT * FROM reviews WHERE product = p';
CREATE FUNCTION near(int, int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT count(*) > $1 + $2 FROM brands';
CREATE OPERATOR <~> (function = near, leftarg = int, rightarg = int);
CREATE FUNCTION this_day() RETURNS date IMMUTABLE LANGUAGE sql AS 'SELECT current_date';
CREATE VIEW lying AS SELECT liar() AS n;`

func connect(t *testing.T) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), postgres.NewDatabase(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(context.Background()) })
	run(t, conn, shop)
	return conn
}

func run(t *testing.T, conn *pgconn.PgConn, sql string) {
	t.Helper()
	if err := conn.Exec(t.Context(), sql).Close(); err != nil {
		t.Fatal(err)
	}
}

func mustMake(t *testing.T, conn *pgconn.PgConn, sql string) *Plan {
	t.Helper()
	p, err := Make(t.Context(), Borrow(conn, time.Now().Add(time.Minute)), sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return p
}

func summary(p *Plan) []string {
	var lines []string
	for _, c := range p.Causes() {
		columns := strings.Join(c.Columns, " ")
		if c.AllColumns {
			columns = "*"
		}
		lines = append(lines, fmt.Sprintf("%s: %s", strings.TrimSpace(c.Table+" "+c.Rows), columns))
	}
	return lines
}
