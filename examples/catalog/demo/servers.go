package main

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

type demo struct {
	*testserver.Scope // owns the servers and the instances
	ctx               context.Context
	out               io.Writer
	postgres          *testserver.Postgres
}

func newDemo(ctx context.Context, s *testserver.Scope, out io.Writer) *demo {
	return &demo{s, ctx, out, testserver.StartPostgres(s, testserver.Logical("shared_preload_libraries=pg_stat_statements")...)}
}

// A site is a database and a Redis, which are all that its instances share.
type site struct {
	*demo
	database, redis string
	outsider        *pgx.Conn // of which Larder knows nothing
}

func (d *demo) newSite(products int) *site {
	database := d.postgres.NewDatabase(d)
	d.Check(shop.SetUp(d.ctx, database, products))
	outsider, err := pgx.Connect(d.ctx, database)
	d.Check(err)
	d.Cleanup(func() { _ = outsider.Close(context.Background()) })
	s := &site{d, database, testserver.StartRedis(d).URL(), outsider}
	s.exec("CREATE EXTENSION pg_stat_statements; ANALYZE")
	return s
}

func (s *site) exec(text string) {
	_, err := s.outsider.Exec(s.ctx, text)
	s.Check(err)
}

// statementsDuring returns how many the database ran during work, Larder's own included.
func (s *site) statementsDuring(work func()) (n int64) {
	s.exec("SELECT pg_stat_statements_reset()")
	work()
	s.Check(s.outsider.QueryRow(s.ctx, `
		SELECT coalesce(sum(calls), 0) FROM pg_stat_statements s JOIN pg_database d ON d.oid = s.dbid
		WHERE d.datname = current_database() AND s.query NOT LIKE '%pg_stat_statements%'`).Scan(&n))
	return n
}

// plain starts an instance with no cache.
func (s *site) plain() http.Handler {
	conns, err := sql.Open("pgx", s.database)
	s.Check(err)
	s.Cleanup(func() { _ = conns.Close() })
	return shop.NewDB(conns).Routes()
}

// withHandle starts an instance whose *sql.DB is Larder's.
func (s *site) withHandle() http.Handler {
	_, db := s.open()
	return db.Routes()
}

func (s *site) open() (*larder.Client, *shop.DB) {
	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := larder.Open(s.redis, larder.Config{Namespace: "catalog", Logger: warnings})
	s.Check(err)
	s.Cleanup(func() { _ = client.Close(context.Background()) })
	db, err := shop.Open(s.ctx, client, s.database)
	s.Check(err)
	s.Cleanup(func() { _ = db.Close() })
	return client, db
}
