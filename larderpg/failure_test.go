package larderpg_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestNothingIsStoredFromALoadInWhichTheDatabaseFailed(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	const failing = "SELECT 1 / (id - 3) FROM brands" // at its third row
	server := postgres.Get(t)
	proxy := testserver.StartProxy(t, server.Addr())
	down := s.attach(server.Through(proxy.Addr(), s.url), func(*pgx.ConnConfig) {})
	proxy.Cut()
	downDB := stdlib.OpenDB(*down.Config().ConnConfig)
	defer downDB.Close()
	query := func(ctx context.Context, db querier, sql string) error {
		_, err := selecting(db, sql)(ctx)
		return err
	}
	briefly := func(ctx context.Context, fn func(context.Context, *pgxpool.Conn) error) error {
		return s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			return fn(ctx, conn)
		})
	}
	cache, err := larder.New[string, string](s.client, "absent", nil, larder.Options[string, string]{TTL: time.Hour, NotFoundTTL: time.Hour})
	noError(t, err)
	isStored := func(name string, run func(context.Context) error, answer error) bool {
		loads := 0
		for range 2 {
			_, err := cache.GetWith(t.Context(), fmt.Sprint(name, answer), func(ctx context.Context) (string, error) {
				loads++
				if run(ctx) == nil {
					t.Errorf("%s did not fail", name)
				}
				return "default", answer
			})
			if !errors.Is(err, answer) {
				t.Fatal(err)
			}
		}
		return loads == 1
	}
	for name, run := range map[string]func(context.Context) error{
		"rows":      func(ctx context.Context) error { return query(ctx, s.pool, failing) },
		"untracked": func(ctx context.Context) error { return query(larderpg.Untracked(ctx), s.pool, failing) },
		"scan":      func(ctx context.Context) error { return s.pool.QueryRow(ctx, firstBrand).Scan(new(int)) },
		"batch": func(ctx context.Context) error {
			var batch pgx.Batch
			batch.Queue(firstBrand)
			batch.Queue(failing)
			return s.pool.SendBatch(ctx, &batch).Close()
		},
		"timeout": func(ctx context.Context) error {
			return briefly(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
				return query(ctx, conn, "SELECT pg_sleep(30) FROM brands WHERE id = 1")
			})
		},
		"acquire": func(ctx context.Context) error {
			return briefly(ctx, func(ctx context.Context, _ *pgxpool.Conn) error { return query(ctx, s.pool, firstBrand) })
		},
		"prepare": func(ctx context.Context) error {
			return s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
				_, err := conn.Conn().Prepare(ctx, "late", "SELECT * FROM late")
				return err
			})
		},
		"connect":               func(ctx context.Context) error { return query(ctx, down, firstBrand) },
		"database/sql, connect": func(context.Context) error { return downDB.QueryRow(firstBrand).Err() },
	} {
		if isStored(name, run, nil) || isStored(name, run, larder.ErrNotFound) {
			t.Errorf("%s: stored", name)
		}
	}

	const absent = "SELECT name FROM brands WHERE id = 70"
	for name, run := range map[string]func(context.Context) error{
		"no row": func(ctx context.Context) error { return s.pool.QueryRow(ctx, absent).Scan(nil) },
		"no row in a batch": func(ctx context.Context) error {
			var batch pgx.Batch
			batch.Queue(absent).QueryRow(func(row pgx.Row) error { return row.Scan(nil) })
			return s.pool.SendBatch(ctx, &batch).Close()
		},
	} {
		if !isStored(name, run, larder.ErrNotFound) {
			t.Errorf("%s: not stored\n%s", name, s.log.String())
		}
	}
}

func TestMalformedSQLLeavesNoValueInTheLog(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	for i, sql := range []string{
		"SELECT id FROM brands WHERE name = 'it's secret'",
		"SELECT name FROM brands WHERE name IN ('O'secret', 'D'secret')",
		`SELECT slug FROM products WHERE name = "secret"`,
		"SELECT price FROM products WHERE name = secret",
		"UPDATE brands SET name = 'a 'secret' b'",
	} {
		s.get(sql, func(ctx context.Context) (string, error) {
			if _, err := s.pool.Exec(ctx, sql); err == nil {
				t.Errorf("%s ran", sql)
			}
			return "", nil
		})
		if all := s.log.String() + fmt.Sprint(s.queries()); strings.Contains(all, "secret") || strings.Count(all, "is not stored") != i+1 {
			t.Fatal(all)
		}
	}
}
