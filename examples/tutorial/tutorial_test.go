package tutorial

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachHandleServesOnceTheTrialIsOver(t *testing.T) {
	testserver.SkipIfShort(t)
	server := testserver.StartPostgres(t, testserver.Logical("shared_preload_libraries=pg_stat_statements")...)
	url := server.URL()
	server.Psql(t, url, `CREATE EXTENSION pg_stat_statements;
		CREATE TABLE products (id int PRIMARY KEY, stock int); INSERT INTO products VALUES (1, 5)`)
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	must(t, larderpg.Install(t.Context(), conn, larderpg.InstallOptions{}))
	t.Setenv("DATABASE_URL", url)
	t.Setenv("REDIS_URL", "")

	// isHit makes a read, checks its answer, and reports whether the database was spared.
	isHit := func(t *testing.T, read func() (int, error)) bool {
		t.Helper()
		const sql = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ~ '^SELECT \"?stock'"
		var before, after int
		must(t, conn.QueryRow(t.Context(), sql).Scan(&before))
		if stock, err := read(); stock != 5 || err != nil {
			t.Fatalf("the stock is %d (%v); want 5", stock, err)
		}
		must(t, conn.QueryRow(t.Context(), sql).Scan(&after))
		return after == before
	}

	for _, mode := range []string{"trial", "on"} {
		t.Run(mode, func(t *testing.T) {
			t.Setenv("CACHE", mode)
			ctx := t.Context()
			client, tracker, err := Start(ctx)
			must(t, err)
			defer client.Close(context.Background())
			db, err := OpenDB(tracker, url)
			must(t, err)
			defer db.Close()
			pool, err := OpenPool(ctx, tracker, url)
			must(t, err)
			defer pool.Close()
			orm, err := OpenGORM(db)
			must(t, err)

			const sql = "SELECT stock FROM products WHERE id = $1"
			for name, read := range map[string]func() (int, error){
				"database/sql": func() (n int, err error) { err = db.QueryRowContext(ctx, sql, 1).Scan(&n); return n, err },
				"pgx":          func() (n int, err error) { err = pool.QueryRow(ctx, sql, 1).Scan(&n); return n, err },
				"GORM": func() (n int, err error) {
					err = orm.Table("products").Select(`"stock"`).Where("id = ?", 1).Scan(&n).Error
					return n, err
				},
			} {
				if mode == "on" {
					testserver.Eventually(t, "a hit on "+name, func() bool { return isHit(t, read) })
					continue
				}
				for range 10 {
					if isHit(t, read) {
						t.Fatalf("%s served a result in a trial", name)
					}
				}
			}
			if isHit(t, func() (int, error) { return Stock(ctx, db, 1) }) {
				t.Error("a fresh read came from the cache")
			}
		})
	}
}
