package larderhttp_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/larderpg"
)

// trackedPool returns an attached pool to a database with an empty table of teas.
func trackedPool(t *testing.T, client *larder.Client) *pgxpool.Pool {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	pg, ctx := testserver.StartPostgres(t, testserver.Logical()...), t.Context()
	pg.Psql(t, pg.URL(), "CREATE TABLE teas (name text PRIMARY KEY)")
	admin, err := pgxpool.New(ctx, pg.URL())
	check(err)
	defer admin.Close()
	check(larderpg.Install(ctx, admin, larderpg.InstallOptions{}))
	tracker, err := larderpg.Open(ctx, client, pg.URL(), larderpg.Config{})
	check(err)
	t.Cleanup(func() { _ = tracker.Close(context.Background()) })
	config := admin.Config()
	tracker.Attach(config.ConnConfig)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	check(err)
	t.Cleanup(pool.Close)
	check(tracker.Sync(ctx))
	return pool
}

func TestATrackedNotFoundIsStoredAndOutlivesRedisOnlyIfAsked(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for an outage to pass MaxLag")
	}
	t.Parallel()
	const maxLag = time.Second
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	client, err := larder.Open(proxy.URL(), larder.Config{MaxLag: maxLag, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	pool := trackedPool(t, client)
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var name string
		if pool.QueryRow(r.Context(), "SELECT name FROM teas WHERE name = $1", "oolong").Scan(&name) != nil {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	sites := map[bool]*site{}
	for _, outlive := range []bool{false, true} {
		pages, err := larderhttp.NewCache(client, fmt.Sprint("page-", outlive), larderhttp.CacheOptions{OutliveRedis: outlive})
		if err != nil {
			t.Fatal(err)
		}
		sites[outlive] = &site{t: t, handler: pages.Middleware(page)}
		testserver.Eventually(t, "a hit", func() bool { return sites[outlive].get("/").header.Get("Cache-Status") == "Larder; hit" })
	}

	proxy.Silence()
	testserver.Eventually(t, "the outage to pass MaxLag", func() bool { return client.Stats().SyncAge > 2*maxLag })
	sites[false].get("/").want(404, "", wasMiss)
	testserver.Eventually(t, "a hit from before the outage", func() bool {
		age, _ := strconv.Atoi(sites[true].get("/").header.Get("Age"))
		return age >= 2
	})
}
