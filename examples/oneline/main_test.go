package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// TestMain lets the test binary be the service.
func TestMain(m *testing.M) {
	if os.Getenv("ONELINE_TEST_SERVICE") != "" {
		main()
	}
	m.Run()
}

// get returns the status and the body, or the error.
func get(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func TestItAnswersWithoutTheDatabaseUntilARowChanges(t *testing.T) {
	testserver.SkipIfShort(t)
	postgres := testserver.StartPostgres(t, testserver.Logical("shared_preload_libraries=pg_stat_statements")...)
	psql := func(sql string) string { return postgres.Psql(t, postgres.URL(), sql) }
	psql(`CREATE EXTENSION pg_stat_statements;
		CREATE TABLE brands (id int PRIMARY KEY, name text);
		CREATE TABLE products (slug text PRIMARY KEY, brand_id int, name text);
		INSERT INTO brands VALUES (1, 'Acme'); INSERT INTO products VALUES ('jam', 1, 'jam')`)
	conn, err := pgx.Connect(t.Context(), postgres.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if err := larderpg.Install(t.Context(), conn, larderpg.InstallOptions{}); err != nil {
		t.Fatal(err)
	}
	addr := testserver.FreeAddr(t)
	testserver.StartSelf(t, []string{
		"ONELINE_TEST_SERVICE=1", "ADDR=" + addr, "DATABASE_URL=" + postgres.URL(), "REDIS_URL=" + testserver.StartRedis(t).URL(),
	})

	awaitHit := func(slug, want string) {
		t.Helper()
		const queries = "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE 'SELECT b.name%'"
		testserver.Eventually(t, "a hit with "+want, func() bool {
			before := psql(queries)
			return get("http://"+addr+"/products/"+slug) == want && before != "" && psql(queries) == before
		})
	}
	awaitHit("jam", "200 \"Acme jam\"\n")
	psql("UPDATE brands SET name = 'Apex'")
	awaitHit("jam", "200 \"Apex jam\"\n")

	awaitHit("tea", "404 404 page not found\n")
	psql("INSERT INTO products VALUES ('tea', 1, 'tea')")
	awaitHit("tea", "200 \"Apex tea\"\n")
}
