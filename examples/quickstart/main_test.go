package main

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestItPrintsTheOldLabelAndThenTheNew(t *testing.T) {
	testserver.SkipIfShort(t)
	ctx, program, database := t.Context(), testserver.Build(t, "."), testserver.StartPostgres(t, testserver.Logical()...).URL()
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `CREATE TABLE brands (id int PRIMARY KEY, name text);
		CREATE TABLE products (id int PRIMARY KEY, brand_id int, name text);
		INSERT INTO brands VALUES (1, ''); INSERT INTO products VALUES (42, 1, 'jam')`); err != nil {
		t.Fatal(err)
	}
	if err := larderpg.Install(ctx, conn, larderpg.InstallOptions{}); err != nil {
		t.Fatal(err)
	}
	for name, url := range map[string]string{
		"in process": "", "on Redis": testserver.StartRedis(t).URL(), "with Redis down": testserver.FreeAddr(t),
	} {
		if _, err := conn.Exec(ctx, "UPDATE brands SET name = 'Acme'"); err != nil {
			t.Fatal(err)
		}
		p := testserver.StartProcess(t, []string{"REDIS_URL=" + url, "DATABASE_URL=" + database}, program)
		if status := p.Wait(); status != 0 || p.Stdout() != "Acme jam\nApex jam\n" {
			t.Errorf("%s, it ended with %d after:\n%s", name, status, p.Output())
		}
	}
}
