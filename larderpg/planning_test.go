package larderpg_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// countingPlans returns a URL through which the plans that Larder asks for are counted.
func countingPlans(t *testing.T, url string) (string, *atomic.Int64) {
	server := postgres.Get(t)
	proxy := testserver.StartProxy(t, server.Addr())
	plans := new(atomic.Int64)
	proxy.Hold(func(request []byte) bool {
		plans.Add(int64(bytes.Count(request, []byte("EXPLAIN"))))
		return false
	})
	return server.Through(proxy.Addr(), url), plans
}

func TestAPoolerInStatementModeIsTracked(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE DOMAIN required AS int NOT NULL; CREATE TABLE events (id int, brand int) PARTITION BY LIST (id);
		CREATE TABLE ones PARTITION OF events FOR VALUES IN (1); CREATE TABLE others PARTITION OF events DEFAULT;
		INSERT INTO events VALUES (1, 1)`)
	pooler := testserver.StartPgBouncer(t, postgres.Get(t))
	console, err := pgconn.Connect(t.Context(), "postgres://postgres@"+pooler.Addr()+"/pgbouncer?sslmode=disable")
	noError(t, err)
	defer console.Close(t.Context())
	noError(t, console.Exec(t.Context(), "SET pool_mode = 'statement'").Close())
	noError(t, console.Exec(t.Context(), "SET default_pool_size = 1").Close())
	pool := s.attach(pooler.URL(s.url), unprepared)

	s.expectFirstBrand("brand", selecting(pool, "SELECT b.name FROM events e JOIN brands b ON b.id = e.brand WHERE e.id = $1", 1))
	s.get("planning fails", selecting(pool, "SELECT $1::required", 1))
	left, err := selecting(pool, "SELECT count(*), current_setting('enable_indexscan'), current_setting('statement_timeout') FROM pg_prepared_statements")(t.Context())
	if left != "[[0 on 0]]" || err != nil {
		t.Errorf("planning left %s, %v", left, err)
	}
}

func TestSlowPlanningFailsNoQueryAndIsRemembered(t *testing.T) {
	testserver.SkipIfShort(t)
	if testing.Short() {
		t.Skip("it waits for planning to run out of time")
	}
	t.Parallel()
	// The planner folds the call. Only Larder plans without index scans.
	s := newShop(t, `CREATE FUNCTION slow() RETURNS int IMMUTABLE LANGUAGE plpgsql AS
		$$BEGIN IF current_setting('enable_indexscan') = 'off' THEN PERFORM pg_sleep(60); END IF; RETURN 1; END$$`)
	url, plans := countingPlans(t, s.url)
	pool := s.attach(url, func(*pgx.ConnConfig) {})
	for i, inTransaction := range []bool{false, true} {
		load := func(ctx context.Context) (value string, err error) {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			sql := fmt.Sprintf("SELECT slow(), %d", i)
			if !inTransaction {
				return selecting(pool, sql)(ctx)
			}
			err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				value, err = selecting(tx, sql)(ctx)
				return err
			})
			return value, err
		}
		plans.Store(0)
		s.expectNotStored("slow", load, "planning it takes more than")
		if plans.Load() > 2 { // the pause after the first attempt may have ended
			t.Errorf("%d attempts in three loads", plans.Load())
		}
	}
	if n := pool.Stat().NewConnsCount(); n != 1 {
		t.Errorf("%d connections were opened", n)
	}
}

func TestConcurrentMissesPlanOnce(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	const misses = 16
	s := newShop(t, "")
	url, plans := countingPlans(t, s.url)
	pool := s.attachPool(url, func(c *pgxpool.Config) { c.MaxConns = misses })
	var ready, done sync.WaitGroup
	ready.Add(misses)
	for id := range misses {
		conn, err := pool.Acquire(t.Context())
		noError(t, err)
		// Each session has a temporary schema of its own, which changes no name's meaning.
		_, err = conn.Exec(t.Context(), "CREATE TEMP TABLE scratch ()")
		noError(t, err)
		defer conn.Release()
		defer done.Wait()
		done.Go(func() {
			ready.Done()
			ready.Wait()
			if _, err := s.cache.GetWith(t.Context(), fmt.Sprint(id), selecting(conn, "SELECT name FROM brands WHERE id = $1", id)); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if plans.Load() != 1 {
		t.Errorf("%d plans", plans.Load())
	}
}

func TestASQLASCIIDatabaseIsCached(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := postgres.Get(t)
	name := fmt.Sprint("ascii_", time.Now().UnixNano())
	server.Psql(t, server.URL(), "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING SQL_ASCII")
	s := newShopAt(t, strings.Replace(server.URL(), "/postgres?", "/"+name+"?", 1), "CREATE VIEW cafes AS SELECT id FROM brands WHERE name = 'caf\xe9'")
	const sql = "SELECT count(*) FROM brands WHERE name = $1"
	s.expect("UTF-8", selecting(s.pool, sql, "café"), []string{renameOtherBrand}, []string{"UPDATE brands SET name = 'café' WHERE id = 1"})
	s.expect("Latin-1", selecting(s.pool, sql, "th\xe9"), nil, []string{"UPDATE brands SET name = 'th\xe9' WHERE id = 1"})
	s.expectNotStored("constant", selecting(s.pool, "SELECT count(*) FROM cafes"), "not UTF-8")
}

func TestAUsersCastIsNotTakenForPlainText(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE TYPE state AS ENUM ('new', 'paid'); CREATE TABLE orders (state state); INSERT INTO orders VALUES ('new');
		CREATE FUNCTION label(state) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN CASE $1 WHEN 'new' THEN 'N' ELSE 'P' END; END$$;
		CREATE FUNCTION parse(text) RETURNS state IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN CASE $1 WHEN 'N' THEN 'new'::state ELSE 'paid' END; END$$;
		CREATE CAST (state AS text) WITH FUNCTION label; CREATE CAST (text AS state) WITH FUNCTION parse;
		CREATE TYPE maker AS ENUM ('first'); CREATE TABLE parts (made maker); INSERT INTO parts VALUES ('first');
		CREATE FUNCTION described(maker) RETURNS json STABLE LANGUAGE plpgsql AS 'BEGIN RETURN to_json(brand_name(1)); END';
		CREATE CAST (maker AS json) WITH FUNCTION described`)
	for _, sql := range []string{"SELECT count(*) FROM orders WHERE state::text = $1", "SELECT count(*) FROM orders WHERE state = $1::text::state"} {
		s.expect(sql, selecting(s.pool, sql, "N"), nil, []string{"INSERT INTO orders VALUES ('new')"})
	}
	s.expectNotStored("to_json", selecting(s.pool, "SELECT to_json(p) FROM parts p"), "calls described")
}

func TestWhatRestsOnTheCatalogsOrOnADomainsCheckIsNotStored(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE DOMAIN roles AS regrole[]; CREATE TYPE place AS (relation regclass);
		CREATE TABLE audits (id int, relation regclass, readers roles, place place); INSERT INTO audits VALUES (1, 'brands');
		CREATE DOMAIN brand_id AS int CHECK (brand_name(VALUE) IS NOT NULL OR VALUE IS NULL)`)
	for _, column := range []string{"relation", "readers", "place"} {
		s.expectNotStored(column, selecting(s.pool, "SELECT "+column+"::text FROM audits"), "audits."+column)
	}
	s.expectNotStored("domain", selecting(s.pool, "SELECT $1::int::brand_id", 1), "calls brand_name")
	s.expect("other columns", selecting(s.pool, "SELECT id FROM audits"), nil, []string{"DELETE FROM audits"})
}

// From PostgreSQL 17 on, the plan leaves that partition or child out.
func TestAPartitionWithItsOwnNotNullStillCounts(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, `CREATE TABLE events (id int, n int) PARTITION BY LIST (id); CREATE TABLE ones PARTITION OF events FOR VALUES IN (1);
		CREATE TABLE twos PARTITION OF events (n NOT NULL) FOR VALUES IN (2);
		CREATE TABLE parent (id int, n int); CREATE TABLE child (n int NOT NULL) INHERITS (parent)`)
	for table, part := range map[string]string{"events": "twos", "parent": "child"} {
		s.expect(table, selecting(s.pool, "SELECT count(*) FROM "+table+" WHERE n IS NULL"), nil,
			[]string{"ALTER TABLE " + part + " ALTER n DROP NOT NULL; INSERT INTO " + part + " VALUES (2, NULL)"})
	}
}

func TestAPreparedStatementThatReadsAShadowedTableIsFollowed(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "CREATE SCHEMA tenant; CREATE TABLE tenant.next (id int PRIMARY KEY, name text)")
	pool := s.attach(s.url, func(c *pgx.ConnConfig) { c.RuntimeParams["search_path"] = "tenant, public" })
	load := selecting(pool, "SELECT name FROM brands WHERE id = $1", 1)
	s.get("brand", load)
	s.write("ALTER TABLE tenant.next RENAME TO brands")
	s.awaitStored("brand", load)
	s.write(renameFirstBrand)
	want, err := load(t.Context())
	noError(t, err)
	if got, _ := s.get("brand", load); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	pool.Reset()
	s.expect("prepared since", load, []string{renameFirstBrand}, []string{"INSERT INTO tenant.brands VALUES (1)"})
}
