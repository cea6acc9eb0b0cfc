package main

import (
	"context"
	"hash/maphash"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A lab is one new copy of the shop's database, on which the trace is played.
type lab struct {
	testing.TB // owns the servers and connections
	ctx        context.Context
	server     *testserver.Postgres
	url        string
	outsider   *pgx.Conn // for the writes of other programs

	dbs   []*shop.DB // of the instances
	loads int64      // pages that a handler has made
	step  int        // the one being played
}

func newLab(ctx context.Context, tb testing.TB, server *testserver.Postgres) *lab {
	l := &lab{TB: tb, ctx: ctx, server: server, url: server.NewDatabase(tb)}
	l.check(shop.SetUpPostgres(ctx, l.url, products))
	var err error
	l.outsider, err = pgx.Connect(ctx, l.url)
	l.check(err)
	l.Cleanup(func() { _ = l.outsider.Close(context.Background()) })
	_, err = l.outsider.Exec(ctx, "CREATE EXTENSION pg_stat_statements; ANALYZE")
	l.check(err)
	return l
}

func (l *lab) check(err error) {
	if err != nil {
		l.Fatal(err)
	}
}

// connect returns the routes of a new instance, with no cache.
func (l *lab) connect(url string, tracer pgx.QueryTracer) http.Handler {
	config, err := pgx.ParseConfig(url)
	l.check(err)
	config.Tracer = tracer
	return l.routes(shop.NewDB(stdlib.OpenDB(*config)))
}

func (l *lab) routes(db *shop.DB) http.Handler {
	l.Cleanup(func() { _ = db.Close() })
	l.dbs = append(l.dbs, db)
	routes := db.Routes()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			l.loads++ // steps are played one at a time
		}
		routes.ServeHTTP(w, r)
	})
}

// queries returns how many statements other than writes and transaction control
// the database has run, whoever sent them.
func (l *lab) queries() (n int64) {
	l.check(l.outsider.QueryRow(l.ctx, `
		SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
		WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND query !~* '^\s*(insert|update|delete|begin|commit)'`).Scan(&n))
	return n
}

// An answer is the hash of a body.
type answer uint64

var seed = maphash.MakeSeed()

func (l *lab) send(h http.Handler, s step) answer {
	if s.sql != "" {
		_, err := l.outsider.Exec(l.ctx, s.sql)
		l.check(err)
		return 0
	}
	r, err := http.NewRequestWithContext(l.ctx, s.method, s.target, strings.NewReader(s.body))
	l.check(err)
	if s.session != "" {
		r.Header.Set("Cookie", "session="+s.session)
	}
	w := httptest.NewRecorder()
	if h.ServeHTTP(w, r); w.Code != http.StatusOK {
		l.Fatalf("%s %s: %d %s", s.method, s.target, w.Code, w.Body)
	}
	return answer(maphash.Bytes(seed, w.Body.Bytes()))
}

// A record is what happened at one step.
type record struct {
	answer       answer
	began, ended time.Time
	reads        int64 // the queries that the shop's code ran
}

// A replay is one contender's playing of the trace. Its counts leave out the warm-up.
type replay struct {
	records        []record
	loads, queries int64
	took           time.Duration
}

func warmUp(trace []step) int { return len(trace) / 5 }

// play sends each step when the last has ended, to the instances in turn.
func (l *lab) play(trace []step, instances []http.Handler) replay {
	p := replay{records: make([]record, len(trace))}
	reads := func() (n int64) {
		for _, db := range l.dbs {
			n += db.Reads.Load()
		}
		return n
	}
	for i, s := range trace {
		if l.step = i; i == warmUp(trace) {
			p.loads, p.queries = l.loads, l.queries()
		}
		l.check(l.ctx.Err())
		before, began := reads(), time.Now()
		got := l.send(instances[i%len(instances)], s)
		p.records[i] = record{got, began, time.Now(), reads() - before}
	}
	p.took = time.Since(p.records[warmUp(trace)].began)
	p.loads, p.queries = l.loads-p.loads, l.queries()-p.queries
	return p
}
