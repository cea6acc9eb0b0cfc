package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/larderpg"
)

const (
	culprit  = "SELECT name, seen_at FROM users WHERE email = ?"
	harmless = "SELECT count(*), max(title) FROM articles WHERE title <> ?"
)

// A blog is one process with a cached handle, whose profile page notes each visit in the row that it reads.
type blog struct {
	t       *testing.T
	client  *larder.Client
	site    http.Handler
	monitor *larderhttp.Monitor
}

// startBlogServers returns the settings of a Redis and of an installed database.
func startBlogServers(t *testing.T) (pg *testserver.Postgres, redisURL string, env []string) {
	testserver.SkipIfShort(t)
	t.Parallel()
	pg, redisURL = testserver.StartPostgres(t, testserver.Logical()...), testserver.StartRedis(t).URL()
	pg.Psql(t, pg.URL(), `CREATE TABLE users (email text PRIMARY KEY, name text, seen_at timestamptz);
		CREATE TABLE articles AS SELECT i AS id, 'secret-' || i AS title FROM generate_series(1, 20000) i;
		ALTER TABLE articles ADD PRIMARY KEY (id);
		INSERT INTO users VALUES ('secret@example.com', 'secret-name', now())`)
	env = []string{"REDIS_URL=" + redisURL, "DATABASE_URL=" + pg.URL()}
	runLarder(t, env, "postgres", "install", "--all").succeeds()
	return pg, redisURL, env
}

func openBlog(t *testing.T, redisURL, databaseURL string, config larderpg.Config) *blog {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, err := larder.Open(redisURL, larder.Config{Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	monitor, err := larderhttp.New(client, larderhttp.Config{})
	check(err)
	tracker, err := larderpg.Open(t.Context(), client, databaseURL, config)
	check(err)
	connConfig, err := pgx.ParseConfig(databaseURL)
	check(err)
	db := tracker.OpenDB(connConfig)
	t.Cleanup(func() { db.Close() })

	mux := http.NewServeMux()
	read := func(w http.ResponseWriter, r *http.Request, query string, args ...any) {
		if db.QueryRowContext(r.Context(), query, args...).Scan(new(any), new(any)) != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) { read(w, r, "SELECT 1, 2") })
	mux.HandleFunc("GET /articles", func(w http.ResponseWriter, r *http.Request) {
		read(w, r, "SELECT count(*), max(title) FROM articles WHERE title <> 'secret-constant'")
	})
	mux.HandleFunc("GET /me", func(w http.ResponseWriter, r *http.Request) {
		read(w, r, "SELECT name, seen_at FROM users WHERE email = $1", "secret@example.com")
		_, err := db.ExecContext(r.Context(), "UPDATE users SET seen_at = now()")
		check(err)
		check(tracker.Sync(r.Context())) // in a trial, nothing else waits
	})
	return &blog{t, client, monitor.Middleware(mux), monitor}
}

func serve(h http.Handler, target string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Body.String()
}

// visit asks for every page, until the process knows what the visits do to the cache.
func (b *blog) visit() {
	visits := 0
	testserver.Eventually(b.t, "hits, and reloads with their cause", func() bool {
		for _, target := range []string{"/health", "/articles", "/me"} {
			serve(b.site, target)
		}
		visits++
		s := insight.QueriesOf(addon.Of(b.client)).Summary()
		return visits >= 30 && s.Totals.Hits > 0 && strings.Contains(s.Queries[0].Advice, "users.seen_at")
	})
}

func (b *blog) page() string {
	_, page, _ := strings.Cut(serve(b.monitor.StatusPage(), "/?paused"), "<main>")
	return page
}

func TestTheCulpritOfCachedHandlesLeadsThePageAndTheReport(t *testing.T) {
	for name, trial := range map[string]bool{"serving": false, "trial": true} {
		t.Run(name, func(t *testing.T) {
			pg, redisURL, env := startBlogServers(t)
			blogs := []*blog{openBlog(t, redisURL, pg.URL(), larderpg.Config{Trial: trial}), openBlog(t, redisURL, pg.URL(), larderpg.Config{Trial: trial})}
			var hits int64
			for _, b := range blogs {
				b.visit()
				page := b.page()
				_, losers, _ := strings.Cut(page, "Queries that lose most")
				losers, _, _ = strings.Cut(losers, "<h2>")
				if strings.Count(losers, "<article") != 1 || !strings.Contains(losers, culprit) || !strings.Contains(losers, "GET /me") ||
					strings.Contains(page, "secret") || strings.Contains(page, "No answer would have been wrong") != trial {
					t.Error(page)
				}
				hits += insight.QueriesOf(addon.Of(b.client)).Totals().Hits
				if err := b.client.Close(t.Context()); err != nil {
					t.Fatal(err)
				}
			}

			t.Log(runLarder(t, env, "report").succeeds("2 processes", "1.  "+culprit, "leave seen_at out", "Routes: GET /me").hides("secret").stdout)
			var report fleetReport
			if err := json.Unmarshal([]byte(runLarder(t, env, "report", "--json").succeeds().hides("secret").stdout), &report); err != nil {
				t.Fatal(err)
			}
			g := report.Groups()[0]
			if len(report.Groups()) != 1 || g.Trial != trial || g.Totals.Hits != hits || g.Totals.Wrong != 0 || g.Queries[0].SQL != culprit {
				t.Errorf("got %+v", g)
			}
			for _, q := range g.Queries[1:] {
				if q.Advice != "" || q.SQL == harmless && q.Saved == 0 {
					t.Errorf("got %+v", q)
				}
			}
		})
	}
}

func TestAColumnThatACachedHandleMissesIsRedAndNamedInPlainWords(t *testing.T) {
	pg, redisURL, _ := startBlogServers(t)
	b := openBlog(t, redisURL, pg.URL(), larderpg.Config{})
	b.visit()
	pg.Psql(t, pg.URL(), "ALTER TABLE articles RENAME title TO heading")
	testserver.Eventually(t, "the failure to be named", func() bool {
		serve(b.site, "/articles")
		return strings.Contains(b.page(), "A query named a column or a table that does not exist")
	})
	page := b.page()
	first, _, _ := strings.Cut(page, "</article>")
	if !strings.Contains(first, "query bad") || !strings.Contains(first, "a column that it names does not exist") || strings.Contains(page, "cannot plan") {
		t.Error(page)
	}
}
