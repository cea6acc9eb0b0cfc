// Command demo-postgres starts PostgreSQL, Redis and two instances of the shop. It
// changes rows with plain SQL and shows the cached pages following. Everything
// listens on loopback, and is gone when it ends.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	products = 60
	visits   = 50 // of each page on each instance, after each change
)

var (
	pages = []string{"/products/3", "/p/tea-3", "/products/4", "/categories/tea", "/categories/jam", "/search?q=mate"}

	changes = []struct{ sql, page, shows string }{
		{"UPDATE products SET cents = 2500 WHERE id = 3", "/categories/tea", `"name":"Tea no. 3","price":"25.00"`},
		{"UPDATE brands SET name = 'Leaf' WHERE id = 1", "/p/tea-3", `"brand":"Leaf"`},
		{"INSERT INTO reviews VALUES (4, 'ann', 5, 'Strong.')", "/products/4", `"reviews":5`},
		{"INSERT INTO products (id, name, category, cents) VALUES (0, 'Mate', 'tea', 700)", "/search?q=mate", `"name":"Mate"`},
		{"UPDATE products SET stock = 0 WHERE id = 3", "/products/3", `"in_stock":false`},
	}
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := testserver.Within(func(s *testserver.Scope) { run(ctx, s, os.Stdout) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo-postgres:", err)
		os.Exit(1)
	}
}

// An instance shares only PostgreSQL and Redis with the other.
type instance struct {
	db     *shop.DB
	server *httptest.Server
}

type demo struct {
	testing.TB // owns the servers
	ctx        context.Context
	instances  []instance
}

func run(ctx context.Context, tb testing.TB, out io.Writer) {
	d := &demo{TB: tb, ctx: ctx}
	database, redis := testserver.StartPostgres(tb, testserver.Logical()...).URL(), testserver.StartRedis(tb).URL()
	d.check(shop.SetUpPostgres(ctx, database, products))
	d.instances = []instance{d.start(database, redis), d.start(database, redis)}
	outsider, err := pgx.Connect(ctx, database)
	d.check(err)
	defer outsider.Close(ctx)

	uncached := d.queriesWithoutCache()
	for _, page := range pages {
		d.await(page, "", true)
	}
	fmt.Fprintf(out, "Two instances have cached %s.\nAnother connection, of which they know nothing, now changes rows.\n", strings.Join(pages, ", "))
	var served, queries int64
	for _, change := range changes {
		_, err := outsider.Exec(ctx, change.sql)
		d.check(err)
		committed, before := time.Now(), d.queries()
		d.await(change.page, change.shows, false)
		fmt.Fprintf(out, "\n%s\n    %v later, %s has %s on both instances\n", change.sql, time.Since(committed).Round(100*time.Microsecond), change.page, change.shows)
		for range visits {
			for _, page := range pages {
				for _, i := range d.instances {
					d.get(i, page)
					served++
				}
			}
		}
		fmt.Fprintf(out, "    %d queries to serve every page %d more times\n", d.queries()-before, visits*len(d.instances))
		queries += d.queries() - before
	}
	fmt.Fprintf(out, "\n%d pages took %d queries; without the cache they take %d.\n", served, queries, served/int64(len(pages))*uncached)
}

func (d *demo) check(err error) {
	if err != nil {
		d.Fatal(err)
	}
}

func (d *demo) start(database, redis string) instance {
	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := larder.Open(redis, larder.Config{Namespace: "catalog", Logger: warnings})
	d.check(err)
	d.Cleanup(func() { _ = client.Close(context.Background()) })
	db, err := shop.OpenPostgres(d.ctx, client, database)
	d.check(err)
	d.Cleanup(func() { _ = db.Close() })
	catalog, err := shop.New(client, db)
	d.check(err)
	d.Cleanup(func() { _ = catalog.Close(context.Background()) })
	server := httptest.NewServer(catalog.Routes())
	d.Cleanup(server.Close)
	return instance{db, server}
}

func (d *demo) get(i instance, page string) (body string, hit bool) {
	request, err := http.NewRequestWithContext(d.ctx, http.MethodGet, i.server.URL+page, nil)
	d.check(err)
	request.Host = "shop.example" // as behind a load balancer
	response, err := i.server.Client().Do(request)
	d.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	d.check(err)
	if response.StatusCode != http.StatusOK {
		d.Fatalf("GET %s: %s", page, response.Status)
	}
	return string(text), strings.HasSuffix(response.Header.Get("Cache-Status"), "; hit")
}

// await returns once both instances show text, and with cached, do so from the cache.
func (d *demo) await(page, text string, cached bool) {
	for _, i := range d.instances {
		testserver.Eventually(d, page+" to show "+text, func() bool {
			body, hit := d.get(i, page)
			return strings.Contains(body, text) && (hit || !cached)
		})
	}
}

func (d *demo) queries() (n int64) {
	for _, i := range d.instances {
		n += i.db.Reads.Load()
	}
	return n
}

// queriesWithoutCache returns how many it takes to make each page once.
func (d *demo) queriesWithoutCache() int64 {
	before := d.queries()
	for _, page := range pages {
		d.instances[0].db.Routes().ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(d.ctx, http.MethodGet, page, nil))
	}
	return d.queries() - before
}
