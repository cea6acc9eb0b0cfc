package statuspage

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestThePageListsWhatARealTrackerSawWithoutValues(t *testing.T) {
	pg, m, ctx := testserver.StartPostgres(t, testserver.Logical()...), newMonitor(t, "", Config{Interval: time.Hour}), t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	pg.Psql(t, pg.URL(), "CREATE TABLE products (id text PRIMARY KEY, name text)")
	config, err := pgxpool.ParseConfig(pg.URL())
	check(err)
	admin, err := pgxpool.New(ctx, pg.URL())
	check(err)
	defer admin.Close()
	check(larderpg.Install(ctx, admin, larderpg.InstallOptions{}))
	tracker, err := larderpg.Open(ctx, m.client, pg.URL(), larderpg.Config{})
	check(err)
	defer tracker.Close(ctx)
	tracker.Attach(config.ConnConfig)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	check(err)
	defer pool.Close()
	check(tracker.Sync(ctx))

	products := newCache(t, m, "product", func(ctx context.Context, id string) (name string, err error) {
		err = pool.QueryRow(ctx, "SELECT coalesce(max(name), 'secret-constant') FROM products WHERE id = $1", id).Scan(&name)
		return name, err
	})
	testserver.Eventually(t, "the query's dependency", func() bool {
		_, err := products.Get(ctx, "secret-key")
		check(err)
		return strings.Contains(pageText(m), "Rests on products(id = ?)")
	})
	if page := pageText(m); !strings.Contains(page, "FROM products WHERE id") || !strings.Contains(page, "Rows decoded here") || strings.Contains(page, "secret") {
		t.Error(page)
	}

	unattached := newCache(t, m, "count", func(ctx context.Context, _ string) (n string, err error) {
		err = admin.QueryRow(ctx, "SELECT count(*)::text FROM products").Scan(&n)
		return n, err
	})
	_, err = unattached.Get(ctx, "all")
	check(err)
	for _, want := range []string{`count<br><small class="warn">kept right by only Invalidate and the TTL<`, "kept right by tracked SQL", "attach that pool"} {
		if page := pageText(m); !strings.Contains(page, want) {
			t.Errorf("%q is not in %s", want, page)
		}
	}
}
