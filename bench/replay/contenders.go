package main

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/larderpg"
)

// A contender is one way to cache an application's queries.
type contender struct {
	flag, name string
	workload   string // the only one that it can run, if not ""
	// shared marks a cache in memory that stands for one which all processes reach at
	// no cost. One process then plays every step.
	shared bool
	// promises marks Larder, for which a wrong answer past its bounds fails the run.
	promises bool

	prepare func(*lab)                 // starts what the processes need; may be nil
	start   func(*player) http.Handler // runs in each process
}

var (
	// noCache gives the right answers, by which the others are judged.
	noCache = contender{flag: "none", name: "No cache", start: startRecorder}
	best    = contender{flag: "best", name: "Best possible", shared: true, start: startBest}

	// A run has the two above, and those of these that its flags choose.
	contenders = []contender{
		{flag: "ttl", name: "10 s TTL", shared: true, start: startTTL},
		{flag: "pgpool", name: "Pgpool-II", prepare: startPgpool, start: startPlain},
		{flag: "larder", name: "Larder", promises: true, prepare: prepareLarder, start: startLarder},
		{flag: "responses", name: "Larder, with its response cache", workload: "shop", promises: true, prepare: prepareLarder, start: startResponses},
	}
)

func startPlain(p *player) http.Handler { return p.routes(stdlib.OpenDB(*p.connConfig())) }

// startRecorder caches nothing, and notes what each read returned.
func startRecorder(p *player) http.Handler {
	return p.routes(intercept(p.connConfig(), func(q read) (rows, error) {
		result, err := q.run()
		return &hashedRows{rows: result, done: func(h hash) { p.results = append(p.results, h) }}, err
	}))
}

// startTTL keeps each result for ten seconds of the application's clock.
func startTTL(p *player) http.Handler {
	kept := memory[time.Time]{}
	return p.routes(intercept(p.connConfig(), func(q read) (rows, error) {
		return kept.get(q, p.now(), func(loaded time.Time) bool { return p.now().Sub(loaded) < 10*time.Second })
	}))
}

// startBest knows from the run with no cache what each read will return, and asks
// the database only if that differs from the result it holds.
func startBest(p *player) http.Handler {
	kept := memory[hash]{}
	return p.routes(intercept(p.connConfig(), func(q read) (rows, error) {
		if len(p.foreseen) == 0 {
			return nil, errUnforeseen
		}
		right := p.foreseen[0]
		p.foreseen = p.foreseen[1:]
		return kept.get(q, right, func(held hash) bool { return held == right })
	}))
}

func prepareLarder(l *lab) {
	conn, err := pgx.Connect(l.ctx, l.Database)
	l.Check(err)
	defer conn.Close(l.ctx)
	l.Check(larderpg.Install(l.ctx, conn, larderpg.InstallOptions{}))
	l.startRedis()
}

// openLarder has every setting at its default.
func openLarder(p *player) (*larder.Client, *sql.DB) {
	ctx := context.Background()
	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := larder.Open(p.Redis, larder.Config{Logger: warnings})
	p.Check(err)
	p.Cleanup(func() { _ = client.Close(ctx) })
	tracker, err := larderpg.Open(ctx, client, p.Database, larderpg.Config{})
	p.Check(err)
	p.Check(tracker.Sync(ctx))
	return client, tracker.OpenDB(p.connConfig())
}

func startLarder(p *player) http.Handler {
	_, db := openLarder(p)
	return p.routes(db)
}

func startResponses(p *player) http.Handler {
	client, db := openLarder(p)
	pages, err := shop.NewPageCache(client)
	p.Check(err)
	return pages.Middleware(p.routes(db))
}
