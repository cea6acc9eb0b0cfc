package testserver_test

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestPostgresKeepsCommitsAcrossACrash(t *testing.T) {
	t.Parallel()
	pg := testserver.StartPostgres(t, "max_connections=17")
	url := pg.NewDatabase(t)
	pg.Psql(t, url, "CREATE TABLE t AS SELECT 'é' AS v")
	pg.Restart()
	equal(t, "rows", pg.Psql(t, url, "SELECT v FROM t; SHOW max_connections"), "é\n17")
}

func TestTheSharedServerOutlivesATestAndKeepsDatabasesApart(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			rows := postgres.Get(t).Psql(t, postgres.NewDatabase(t), "CREATE TABLE t AS SELECT 1; SELECT count(*) FROM t")
			equal(t, "rows", rows, "1")
		})
	}
}

func TestPgBouncerSharesAServerConnectionBetweenClients(t *testing.T) {
	t.Parallel()
	pg := postgres.Get(t)
	url := testserver.StartPgBouncer(t, pg).URL(pg.NewDatabase(t))
	equal(t, "backend", pg.Psql(t, url, "SELECT pg_backend_pid()"), pg.Psql(t, url, "SELECT pg_backend_pid()"))
}
