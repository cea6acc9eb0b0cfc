package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	noCacheName = "No cache"
	ttlName     = "60 s TTL"
	byTableName = "Invalidation by table"
	pgpoolName  = "Pgpool-II's query cache"
	larderName  = "Larder"
	bestName    = "Best possible"
)

// A contender starts the instances of the shop.
type contender struct {
	flag, name string
	start      func(*lab) []http.Handler
}

// The first gives the right answers, by which the others are judged.
var contenders = []contender{
	{"none", noCacheName, func(l *lab) []http.Handler { return []http.Handler{l.connect(l.url, nil)} }},
	{"ttl", ttlName, startTTL},
	{"table", byTableName, startByTable},
	{"pgpool", pgpoolName, startPgpool},
	{"larder", larderName, startLarder},
}

// startTTL is one map for all instances, whose pages expire by the shop's clock.
func startTTL(l *lab) []http.Handler {
	type entry struct {
		body    []byte
		expires int
	}
	routes, pages := l.connect(l.url, nil), map[[2]string]entry{}
	return []http.Handler{http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := [2]string{r.URL.RequestURI(), r.Header.Get("Cookie")}
		if r.Method != http.MethodGet || l.step >= pages[key].expires {
			made := httptest.NewRecorder()
			routes.ServeHTTP(made, r)
			w.WriteHeader(made.Code)
			pages[key] = entry{made.Body.Bytes(), l.step + 60*perSecond}
		}
		_, _ = w.Write(pages[key].body)
	})}
}

// twoInstances share one Redis, and each puts the shop's page cache round its routes.
func twoInstances(l *lab, routes func(*larder.Client) http.Handler) (instances []http.Handler) {
	redis := testserver.StartRedis(l)
	for range 2 {
		warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
		client, err := larder.Open(redis.URL(), larder.Config{Logger: warnings, Timeout: time.Second})
		l.check(err)
		l.Cleanup(func() { _ = client.Close(context.Background()) })
		pages, err := shop.NewPageCache(client)
		l.check(err)
		instances = append(instances, pages.Middleware(routes(client)))
	}
	return instances
}

func startLarder(l *lab) []http.Handler {
	return twoInstances(l, func(client *larder.Client) http.Handler {
		db, err := shop.OpenPostgres(l.ctx, client, l.url)
		l.check(err)
		return l.routes(db)
	})
}

// startByTable works as the caches of ORMs do: a page ends when the application
// writes a table that it read.
func startByTable(l *lab) []http.Handler {
	return twoInstances(l, func(client *larder.Client) http.Handler {
		tracer := new(tableTracer)
		routes := l.connect(l.url, tracer)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			tracer.written = nil
			routes.ServeHTTP(w, r)
			if err := client.Invalidate(r.Context(), tracer.written...); err != nil {
				l.Errorf("invalidating a table: %v", err)
			}
		})
	})
}

// A tableTracer tags pages with the tables that they read, and notes the tables
// in which a request changed a row.
type tableTracer struct {
	writing larder.Ref
	written []larder.Ref
}

var tableName = regexp.MustCompile(`(?:FROM|JOIN|INTO|UPDATE) ([a-z_]+)`)

func (t *tableTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	for i, match := range tableName.FindAllStringSubmatch(query.SQL, -1) {
		if larder.DependsOn(ctx, larder.Tag(match[1])); i == 0 {
			t.writing = larder.Tag(match[1])
		}
	}
	return ctx
}

func (t *tableTracer) TraceQueryEnd(_ context.Context, _ *pgx.Conn, end pgx.TraceQueryEndData) {
	if end.CommandTag.RowsAffected() > 0 && !end.CommandTag.Select() {
		t.written = append(t.written, t.writing)
	}
}
