package larderpg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderpg"
)

const reachSchema = `
CREATE TABLE visits (id serial PRIMARY KEY, at timestamptz, n int);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = now(); RETURN NEW; END';
CREATE TRIGGER touch BEFORE INSERT ON visits FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE events (id int) PARTITION BY RANGE (id);
CREATE TABLE events_rest PARTITION OF events DEFAULT;
CREATE TABLE makers (id int PRIMARY KEY); INSERT INTO makers SELECT id FROM brands;
ALTER TABLE products ADD FOREIGN KEY (brand) REFERENCES makers ON DELETE SET NULL;
CREATE FUNCTION sell() RETURNS int LANGUAGE sql AS 'UPDATE products SET stock = stock - 1 RETURNING 1';
CREATE FUNCTION sold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM sell(); RETURN NEW; END';
CREATE TABLE orders (id int); CREATE TRIGGER sold AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION sold();
CREATE TABLE defaulted (id int, n int DEFAULT sell());
CREATE TABLE ruled (id int); CREATE RULE also AS ON INSERT TO ruled DO ALSO UPDATE products SET stock = stock + 2;
CREATE VIEW shelf AS SELECT * FROM products;`

func TestAWriterWaitsOnlyIfItMayHaveWrittenATableInUse(t *testing.T) {
	t.Parallel()
	s := newShop(t, reachSchema)
	load := selecting(s.pool, "SELECT brand, stock FROM products WHERE id = 1")
	s.awaitStored("product", load)
	// A process whose lease has run out waits after any write, so a busy machine may take a second try.
	waits := func(sql string) (every bool) {
		for range 3 {
			before := s.tracker.Waits()
			_, err := s.pool.Exec(t.Context(), sql)
			noError(t, err)
			got, _ := s.get("product", load)
			if want, _ := selecting(s.other, "SELECT brand, stock FROM products WHERE id = 1")(t.Context()); got != want {
				t.Errorf("after %s, got %s; want %s", sql, got, want)
			}
			if s.tracker.Waits() == before {
				return false
			}
			noError(t, s.tracker.Sync(t.Context()))
		}
		return true
	}
	for sql, want := range map[string]bool{
		"INSERT INTO visits (n) SELECT count(*) FROM products":                          false,
		"WITH gone AS (DELETE FROM reviews RETURNING id) INSERT INTO events TABLE gone": false,
		"UPDATE products SET stock = stock + 1":                                         true,
		"UPDATE shelf SET stock = stock + 1":                                            true,
		"DELETE FROM makers WHERE id = 1":                                               true,
		"INSERT INTO orders VALUES (1)":                                                 true,
		"INSERT INTO defaulted (id) VALUES (1)":                                         true,
		"INSERT INTO ruled VALUES (1)":                                                  true,
		"INSERT INTO visits (n) VALUES (sell())":                                        true,
	} {
		if got := waits(sql); got != want {
			t.Errorf("%s: it waits: %t", sql, got)
		}
	}

	s.write("CREATE TRIGGER sold AFTER INSERT ON visits FOR EACH ROW EXECUTE FUNCTION sold()")
	if _, loaded := s.get("product", load); loaded {
		t.Error("a trigger on another table ended the entry")
	}
	if !waits("INSERT INTO visits (n) SELECT count(*) FROM products") {
		t.Error("a second trigger went unnoticed")
	}
	s.awaitStored("events", selecting(s.pool, "SELECT count(*) FROM events"))
	if !waits("INSERT INTO events VALUES (1)") {
		t.Error("a partition's coming into use went unnoticed")
	}
}

func TestAnotherProcessSeesACommitAsSoonAsItHasReturned(t *testing.T) {
	t.Parallel()
	s := newShop(t, reachSchema)
	other := &shop{tb: t, url: s.url}
	var err error
	other.client, err = larder.Open("", larder.Config{Namespace: "shop"})
	noError(t, err)
	t.Cleanup(func() { other.client.Close(context.Background()) })
	other.tracker, err = larderpg.Open(t.Context(), other.client, s.url, larderpg.Config{})
	noError(t, err)
	other.cache, err = larder.New[string, string](other.client, "page", nil, larder.Options[string, string]{})
	noError(t, err)
	const sql = "SELECT stock FROM products WHERE id = 1"
	load := selecting(other.attachPool(s.url, func(*pgxpool.Config) {}), sql)

	for range 20 {
		other.awaitStored("stock", load)
		tx, err := s.pool.Begin(t.Context())
		noError(t, err)
		for _, write := range []string{"UPDATE products SET stock = stock + 1", "INSERT INTO visits DEFAULT VALUES"} {
			_, err = tx.Exec(t.Context(), write)
			noError(t, err)
		}
		noError(t, tx.Commit(t.Context()))
		got, _ := other.get("stock", load)
		if want, _ := selecting(s.other, sql)(t.Context()); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
