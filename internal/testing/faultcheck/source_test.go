package faultcheck_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/larderpg"
	"github.com/larder-cache/larder/outbox"
)

const (
	idCount    = 32 // in each cache
	groupCount = 8

	// ledger is the cache that only the outbox invalidates.
	ledger = "ledger"
)

// A row that was never changed is absent, and has version 0.
const schema = `
	CREATE TABLE versions (ref text PRIMARY KEY, version bigint NOT NULL);
	CREATE TABLE ledger (
		ref text PRIMARY KEY, version bigint NOT NULL,
		id text GENERATED ALWAYS AS (split_part(ref, ':', 2)) STORED);
	CREATE VIEW all_versions AS SELECT ref, version FROM versions UNION ALL SELECT ref, version FROM ledger;`

func createSource(tb testing.TB) (url string) {
	tb.Helper()
	url = postgres.NewDatabase(tb)
	pool, err := pgxpool.New(tb.Context(), url)
	must(tb, err)
	defer pool.Close()
	_, err = pool.Exec(tb.Context(), schema)
	must(tb, err)
	must(tb, outbox.Install(tb.Context(), pool, namespace, outbox.Trigger{Table: "ledger", Cache: ledger, Key: []string{"id"}}))
	return url
}

func keyRef(cache string, id int) string { return fmt.Sprintf("%s:%d", cache, id) }
func clearRef(cache string) string       { return "*" + cache }
func groupTag(id int) string             { return fmt.Sprintf("group:%d", id%groupCount) }
func groupRef(id int) string             { return "#" + groupTag(id) }

// source is a process's access to the database. No fault touches that unless it is tracked.
type source struct {
	pool    *pgxpool.Pool
	process string

	// The cached handles, if it is tracked.
	cached *larderpg.Pool
	db     *sql.DB

	tracked, writeWait bool
}

// commit gives a row its next version.
func (s source) commit(ref string) faultcheck.Row {
	table := "versions"
	if strings.HasPrefix(ref, ledger+":") {
		table = "ledger"
	}
	row := faultcheck.Row{Ref: ref}
	check(s.pool.QueryRow(context.Background(), `INSERT INTO `+table+` AS t (ref, version) VALUES ($1, 1)
		ON CONFLICT (ref) DO UPDATE SET version = t.version + 1 RETURNING version`, ref).Scan(&row.Version))
	return row
}

// build makes the value for key from the current versions of refs.
func (s source) build(ctx context.Context, key string, refs ...string) (faultcheck.Value, error) {
	value := faultcheck.Value{Key: key, Builder: s.process, Built: now()}
	var err error
	value.Rows, err = s.read(ctx, refs...)
	dawdle(ctx)
	return value, err
}

func (s source) read(ctx context.Context, refs ...string) ([]faultcheck.Row, error) {
	if s.tracked {
		return s.readTracked(ctx, refs)
	}
	rows, err := s.pool.Query(ctx, `
		SELECT wanted, coalesce((SELECT version FROM all_versions WHERE ref = wanted), 0) FROM unnest($1::text[]) wanted`, refs)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[faultcheck.Row])
}

// dawdle sometimes holds a value back after it was read, so that changes overtake it.
// It always holds back one that will not be stored, since only brief faults make those.
func dawdle(ctx context.Context) {
	if load := scope.From(ctx); load != nil && !load.Storable() {
		time.Sleep(rand.N(maxLag / 2))
	}
	switch n := rand.IntN(1000); {
	case n == 0:
		time.Sleep(rand.N(2 * maxLag))
	case n < 30:
		time.Sleep(rand.N(20 * time.Millisecond))
	}
}
