package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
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

// follow makes each change behind the back of two instances, and says how soon both
// show it. With stay, it then serves them until the context ends.
func (d *demo) follow(stay bool) {
	s := d.newSite(products)
	plain := s.plain()
	uncached := s.statementsDuring(func() { s.visitAll(plain) })
	instances := []http.Handler{s.wholeShop(), s.wholeShop()}
	for _, page := range pages {
		s.await(instances, page, "", true)
	}
	fmt.Fprintf(d.out, "Two instances have cached %s.\nAnother connection, of which they know nothing, now changes rows.\n", strings.Join(pages, ", "))

	var total int64
	for _, change := range changes {
		s.exec(change.sql)
		committed := time.Now()
		statements := s.statementsDuring(func() {
			s.await(instances, change.page, change.shows, false)
			fmt.Fprintf(d.out, "\n%s\n    %v later, %s has %s on both instances\n", change.sql, time.Since(committed).Round(100*time.Microsecond), change.page, change.shows)
			for range visits {
				for _, instance := range instances {
					s.visitAll(instance)
				}
			}
		})
		fmt.Fprintf(d.out, "    %d statements to serve every page %d more times\n", statements, visits*len(instances))
		total += statements
	}
	rounds := int64(len(changes) * visits * len(instances))
	fmt.Fprintf(d.out, "\n%d pages took %d statements, Larder's own included; without the cache they take %d.\n", rounds*int64(len(pages)), total, rounds*uncached)
	if stay {
		s.serve(instances)
	}
}

// wholeShop starts an instance with its view counter and a status page.
func (s *site) wholeShop() http.Handler {
	client, db := s.open()
	catalog, err := shop.New(client, db)
	s.Check(err)
	s.Cleanup(func() { _ = catalog.Close(context.Background()) })
	monitor, err := larderhttp.New(client, larderhttp.Config{})
	s.Check(err)
	catalog.Routes().Handle("GET /status", monitor.StatusPage())
	return monitor.Middleware(catalog.Routes())
}

func (s *site) serve(instances []http.Handler) {
	fmt.Fprintf(s.out, "\nUntil you press Ctrl-C, change rows with\n    psql '%s'\nand look at\n", s.database)
	for _, instance := range instances {
		server := httptest.NewServer(instance)
		s.Cleanup(server.Close)
		fmt.Fprintf(s.out, "    %[1]s/categories/tea and %[1]s/status\n", server.URL)
	}
	<-s.ctx.Done()
}

func (s *site) get(instance http.Handler, page string) (body string, hit bool) {
	w := httptest.NewRecorder()
	instance.ServeHTTP(w, httptest.NewRequestWithContext(s.ctx, http.MethodGet, page, nil))
	s.Check(s.ctx.Err())
	if w.Code != http.StatusOK {
		s.Fatalf("GET %s: %d %s", page, w.Code, w.Body)
	}
	return w.Body.String(), strings.HasSuffix(w.Header().Get("Cache-Status"), "; hit")
}

func (s *site) visitAll(instance http.Handler) {
	for _, page := range pages {
		s.get(instance, page)
	}
}

// await returns once every instance shows text, and with cached, does so from the cache.
func (s *site) await(instances []http.Handler, page, text string, cached bool) {
	for _, instance := range instances {
		testserver.Eventually(s, page+" to show "+text, func() bool {
			body, hit := s.get(instance, page)
			return strings.Contains(body, text) && (hit || !cached)
		})
	}
}
