package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/larderpg"
)

// must is for steps that only set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// servers are a Redis, and a database of products that is ready for tracking.
type servers struct {
	redis *testserver.Redis
	pg    *testserver.Postgres
}

func startServers(t *testing.T) servers {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := servers{testserver.StartRedis(t), testserver.StartPostgres(t, testserver.Logical()...)}
	s.pg.Psql(t, s.pg.URL(), `CREATE TABLE categories (id int PRIMARY KEY, title text);
		CREATE TABLE products (id int PRIMARY KEY, category int, name text, price int);
		INSERT INTO categories VALUES (1, 'secret-title');
		INSERT INTO products SELECT i, 1, 'secret-tea', i FROM generate_series(1, 9) i`)
	admin := must(pgxpool.New(t.Context(), s.pg.URL()))
	defer admin.Close()
	if err := larderpg.Install(t.Context(), admin, larderpg.InstallOptions{}); err != nil {
		t.Fatal(err)
	}
	return s
}

// A shop is one process, whose pages are in the response cache. Each page runs a harmless query beside its own.
type shop struct {
	t       *testing.T
	tracker *larderpg.Tracker
	pool    *pgxpool.Pool
	site    http.Handler
	monitor *larderhttp.Monitor
}

func (on servers) openShop(t *testing.T) *shop {
	client := must(larder.Open(on.redis.URL(), larder.Config{Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	s := &shop{t: t, monitor: must(larderhttp.New(client, larderhttp.Config{}))}
	s.tracker = must(larderpg.Open(t.Context(), client, on.pg.URL(), larderpg.Config{}))
	config := must(pgxpool.ParseConfig(on.pg.URL()))
	s.tracker.Attach(config.ConnConfig)
	s.pool = must(pgxpool.NewWithConfig(t.Context(), config))
	t.Cleanup(s.pool.Close)

	mux := http.NewServeMux()
	page := func(pattern, query string, argument any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			read := func(query string, arguments ...any) ([]map[string]any, error) {
				rows, _ := s.pool.Query(r.Context(), query, arguments...) // CollectRows returns its error
				return pgx.CollectRows(rows, pgx.RowToMap)
			}
			menu, menuErr := read("SELECT title FROM categories")
			products, err := read(query, argument)
			if menuErr != nil || err != nil {
				http.Error(w, "try later", http.StatusServiceUnavailable)
				return
			}
			fmt.Fprint(w, menu, products)
		})
	}
	page("GET /search", "SELECT id, name FROM products WHERE name LIKE $1", "secret%")
	page("GET /category", "SELECT id, price FROM products WHERE category = $1", 1)
	s.site = s.monitor.Middleware(must(larderhttp.NewCache(client, "page", larderhttp.CacheOptions{OutliveRedis: true})).Middleware(mux))
	return s
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func (s *shop) awaitHit(target string) {
	s.t.Helper()
	testserver.Eventually(s.t, "a hit", func() bool { return get(s.site, target).Header().Get("Cache-Status") == "Larder; hit" })
}

type problem struct {
	Cause, Effect string
	Severe        bool
}

type status struct {
	Problems []problem
	Past     []problem `json:"past_problems"`
	Stats    larder.Stats
	Trackers []insight.Tracker
	Queries  []insight.Query
}

// status also checks that the page names no value, user or host, and quotes no driver.
func (s *shop) status() (got status) {
	s.t.Helper()
	data := get(s.monitor.StatusPage(), "/?format=json").Body.String()
	if err := json.Unmarshal([]byte(data), &got); err != nil {
		s.t.Fatal(err)
	}
	_, page, _ := strings.Cut(get(s.monitor.StatusPage(), "/?paused").Body.String(), "<main>")
	for _, unwanted := range []string{"secret", "127.0.0.1", "user=", "FATAL", "EOF", "dial", "conn closed", "cannot plan"} {
		if strings.Contains(data+page, unwanted) || strings.Contains(page, "`") {
			s.t.Fatalf("%q or a backtick is in %s\n%s", unwanted, data, page)
		}
	}
	return got
}

// await requests a page, unless target is "", until the status has each of the texts.
func (s *shop) await(target string, part func(status) any, texts ...string) {
	s.t.Helper()
	var got string
	defer func() {
		if s.t.Failed() {
			s.t.Log(got)
		}
	}()
	testserver.Eventually(s.t, strings.Join(texts, " and "), func() bool {
		if target != "" {
			get(s.site, target)
		}
		got = fmt.Sprintf("%+v", part(s.status()))
		for _, text := range texts {
			if !strings.Contains(got, text) {
				return false
			}
		}
		return true
	})
}

func lasting(s status) any { return s.Problems }
func past(s status) any    { return s.Past }

func TestAFailingDatabaseIsRedInPlainWordsAndThenOver(t *testing.T) {
	on := startServers(t)
	s := on.openShop(t)
	s.awaitHit("/category")

	on.pg.Psql(t, on.pg.URL(), "ALTER TABLE products RENAME price TO cost")
	s.await("/category", lasting, "got a server error (5xx), on GET /category. Effect:Visitors are getting errors. Severe:true", "of page failed")
	if got := s.status(); got.Stats.Caches[0].LoadErrors == 0 || !strings.Contains(got.Queries[0].Advice, "a column that it names does not exist") {
		t.Errorf("got %+v", got)
	}

	on.pg.Psql(t, on.pg.URL(), "ALTER TABLE products RENAME cost TO price")
	on.pg.Kill()
	s.await("/category", lasting, "are not being followed: PostgreSQL cannot be reached.")
	on.pg.Restart()
	s.await("/category", past, "got a server error", "of page failed", "were not followed, and now are again")
	s.await("/category", lasting, "[]")
}

func TestWithoutRedisThePageSaysThatTrackedPagesAreStillServed(t *testing.T) {
	on := startServers(t)
	s := on.openShop(t)
	s.awaitHit("/category")
	on.redis.Kill()
	s.await("", lasting, "Redis is unavailable", "The tracked entries of page are still served")
	s.awaitHit("/category")
	on.redis.Restart()
	s.await("", past, "and has recovered")
}

func TestProcessesThatStartTogetherReportNoGap(t *testing.T) {
	on := startServers(t)
	var starting sync.WaitGroup
	shops := make([]*shop, 3)
	for i := range shops {
		starting.Go(func() { shops[i] = on.openShop(t) })
	}
	starting.Wait()
	for _, s := range shops {
		s.awaitHit("/category")
		if got := s.status(); got.Trackers[0].Gaps != 0 || got.Stats.Resets != 0 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestTheQueryWhoseRowsChangeLeadsThePage(t *testing.T) {
	for column, c := range map[string]struct {
		route, change string
		times         int
	}{
		"name":  {"/search", "UPDATE products SET name = name || '!' WHERE id = 1", 40},
		"price": {"/category", "UPDATE products SET price = price + 1 WHERE id = 1", 1},
	} {
		t.Run(column, func(t *testing.T) {
			s := startServers(t).openShop(t)
			s.awaitHit("/search")
			s.awaitHit("/category")
			for range c.times {
				must(s.pool.Exec(t.Context(), c.change))
				get(s.site, c.route)
			}
			s.await("", func(s status) any { return s.Queries[0] }, "Changes to products."+column+" made it load again", "Routes:[GET "+c.route+"]")
			for _, other := range s.status().Queries[1:] {
				if other.Advice != "" {
					t.Errorf("a harmless query is blamed: %+v", other)
				}
			}
		})
	}
}
