package outbox_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

const (
	namespace = "shop"

	productsTable = `CREATE TABLE products (id bigint PRIMARY KEY, price int NOT NULL DEFAULT 0, category_id int, views int);`
	legacyTable   = `CREATE TABLE cache_outbox (
		id bigserial PRIMARY KEY, key text, created_at timestamp DEFAULT now(), processed_at timestamp);`
)

var (
	postgres testserver.SharedPostgres

	productTrigger = outbox.Trigger{Table: "products", Cache: "product", Key: []string{"id"}}
)

func TestMain(m *testing.M) {
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}

// A database fails its test on any error.
type database struct {
	*pgxpool.Pool
	tb  testing.TB
	url string
}

func newDatabase(tb testing.TB, schema string, triggers ...outbox.Trigger) database {
	tb.Helper()
	db := connect(tb, postgres.NewDatabase(tb))
	db.exec(schema)
	if len(triggers) > 0 {
		db.install(triggers...)
	}
	return db
}

func connect(tb testing.TB, url string) database {
	tb.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	must(tb, err)
	tb.Cleanup(pool.Close)
	return database{pool, tb, url}
}

func (db database) exec(sql string, args ...any) {
	db.tb.Helper()
	_, err := db.Exec(db.tb.Context(), sql, args...)
	must(db.tb, err)
}

func (db database) count(from string) (n int) {
	db.tb.Helper()
	must(db.tb, db.QueryRow(db.tb.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

// begin runs sql in a transaction that stays open.
func (db database) begin(sql string) pgx.Tx {
	db.tb.Helper()
	tx, err := db.Begin(db.tb.Context())
	must(db.tb, err)
	db.tb.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(db.tb.Context(), sql)
	must(db.tb, err)
	return tx
}

func (db database) install(triggers ...outbox.Trigger) {
	db.tb.Helper()
	must(db.tb, outbox.Install(db.tb.Context(), db, namespace, triggers...))
}

func (db database) status(legacyTables ...string) outbox.Status {
	db.tb.Helper()
	status, err := outbox.ReadStatus(db.tb.Context(), db, namespace, legacyTables...)
	must(db.tb, err)
	return status
}

// takeRefs empties the outbox and returns its distinct Refs in order.
func (db database) takeRefs() (refs []string) {
	db.tb.Helper()
	must(db.tb, db.QueryRow(db.tb.Context(), `
		WITH taken AS (DELETE FROM larder_outbox.pending RETURNING refs)
		SELECT ARRAY(SELECT DISTINCT unnest(refs) FROM taken)`).Scan(&refs))
	slices.Sort(refs)
	return refs
}

// expect runs sql and checks the Refs that the outbox then holds.
func (db database) expect(sql string, want ...string) {
	db.tb.Helper()
	db.exec(sql)
	slices.Sort(want)
	if got := db.takeRefs(); !slices.Equal(got, want) {
		db.tb.Errorf("%s\nwrote %.300q\nwant  %.300q", sql, got[:min(len(got), 20)], want[:min(len(want), 20)])
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err error, text string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		tb.Errorf("got error %v, want one that contains %q", err, text)
	}
}
