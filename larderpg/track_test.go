package larderpg_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestAShopsPagesAreEndedOnlyByWhatTheyShow(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.expect("product", selecting(s.pool, "SELECT p.name, b.name FROM products p LEFT JOIN brands b ON b.id = p.brand WHERE p.slug = $1", "p1"),
		[]string{"UPDATE products SET name = 'x' WHERE id = 2", "UPDATE products SET stock = 0", "UPDATE brands SET name = 'x' WHERE id = 2"},
		[]string{"UPDATE brands SET name = 'x' WHERE id = 1", "UPDATE products SET brand = 3 WHERE id = 1", "DELETE FROM brands WHERE id = 3"})
	s.expect("stars", selecting(s.pool, "SELECT count(*), avg(stars) FROM reviews WHERE product = $1", 1),
		[]string{"INSERT INTO reviews VALUES (3, 2, 1)"},
		[]string{"INSERT INTO reviews VALUES (4, 1, 1)", "UPDATE reviews SET product = 2 WHERE id = 4", "TRUNCATE reviews"})
	s.expect("list", selecting(s.pool, "SELECT id, name, stock FROM products WHERE category = $1 ORDER BY price LIMIT $2", 1, 2),
		[]string{"INSERT INTO products VALUES (8, 'p8', 1, 0, 'n', 1, 1)", "UPDATE products SET stock = 9 WHERE id = 5"},
		[]string{"UPDATE products SET stock = 9 WHERE id = 3", "UPDATE products SET price = 1 WHERE id = 5", "UPDATE products SET stock = 8 WHERE id = 5"})
	s.expect("search", selecting(s.pool, "SELECT id, stock FROM products WHERE name ILIKE $1", "%T 4"),
		[]string{"UPDATE products SET stock = 7 WHERE id <> 4"},
		[]string{"UPDATE products SET stock = 7 WHERE id = 4", "UPDATE products SET name = 'hat 4' WHERE id = 6"})
	s.expect("any case", selecting(s.pool, "SELECT price FROM products WHERE slug = lower($1)", "P2"),
		[]string{"UPDATE products SET price = 0 WHERE id = 4"}, []string{"UPDATE products SET price = 0 WHERE id = 2"})
	s.expect("absent", selecting(s.pool, "SELECT name FROM products WHERE id IN ($1, $2)", 70, 71),
		[]string{"INSERT INTO products VALUES (72)"}, []string{"INSERT INTO products VALUES (71)"})
}

func TestEveryQueryModeIsTracked(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE TABLE visits (id uuid, day date, paid bool, token bytea, n int2, count int)`)
	id, day := uuid.New(), time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC)
	s.write(fmt.Sprintf(`INSERT INTO visits VALUES ('%s', '2024-02-29', true, '\x01', 3, 0), ('%[1]s', '2024-02-29', true, '\x01', 4, 0)`, id))
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		pool := s.attach(s.url, func(c *pgx.ConnConfig) { c.DefaultQueryExecMode = mode })
		s.expect(mode.String(), selecting(pool, "SELECT count FROM visits WHERE id = $1 AND day = $2 AND paid = $3 AND token = $4 AND n = ANY($5)",
			pgtype.UUID{Bytes: id, Valid: true}, day, true, []byte{1}, []int16{2, 3}),
			[]string{"UPDATE visits SET count = count + 1 WHERE n = 4"}, []string{"UPDATE visits SET count = count + 1 WHERE n = 3"})
		s.expect("list "+mode.String(), selecting(s.pool, "SELECT p.id, stock, b.name FROM products p JOIN brands b ON b.id = brand WHERE category = $1 ORDER BY 1 LIMIT 1", mode, 1),
			[]string{"UPDATE products SET stock = stock + 1 WHERE id = 3"}, []string{"UPDATE products SET stock = stock + 1 WHERE id = 1"})
	}
}

func TestEveryWayOfSendingAQueryIsTracked(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	const sql = "-- name: GetStock :one\nSELECT stock FROM products WHERE id = $1"
	db := stdlib.OpenDB(*s.pool.Config().ConnConfig)
	defer db.Close()
	prepared, err := db.PrepareContext(t.Context(), sql)
	noError(t, err)
	defer prepared.Close()
	inTransaction := func(level pgx.TxIsoLevel) loader {
		return func(ctx context.Context) (value string, err error) {
			err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
				value, err = selecting(tx, sql, 1)(ctx)
				return err
			})
			return value, err
		}
	}
	s.get("registers the shape", selecting(s.pool, sql, 1))
	for name, load := range map[string]loader{
		"named arguments": selecting(s.pool, "SELECT stock FROM products WHERE id = @id", pgx.NamedArgs{"id": 1}),
		"a constant":      selecting(s.pool, "SELECT stock FROM products WHERE id = 1;"),
		"transaction":     inTransaction(pgx.ReadCommitted),
		"one snapshot":    inTransaction(pgx.RepeatableRead),
		"as sqlc writes it": func(ctx context.Context) (string, error) {
			var stock pgtype.Int4
			err := s.pool.QueryRow(ctx, sql, pgtype.Int8{Int64: 1, Valid: true}).Scan(&stock)
			return fmt.Sprint(stock), err
		},
		"database/sql": func(ctx context.Context) (stock string, err error) {
			err = db.QueryRowContext(ctx, sql, 1).Scan(&stock)
			return stock, err
		},
		"database/sql, prepared": func(ctx context.Context) (stock string, err error) {
			err = prepared.QueryRowContext(ctx, 1).Scan(&stock)
			return stock, err
		},
		"batch": func(ctx context.Context) (string, error) {
			var batch pgx.Batch
			batch.Queue("SELECT name FROM brands WHERE id = $1", 1)
			batch.Queue(sql, 1)
			return "", s.pool.SendBatch(ctx, &batch).Close()
		},
		"prepared by name": func(ctx context.Context) (string, error) {
			conn, err := s.pool.Acquire(ctx)
			if err != nil {
				return "", err
			}
			defer conn.Release()
			if _, err := conn.Conn().Prepare(ctx, "stock", sql); err != nil {
				return "", err
			}
			return selecting(conn, "stock", 1)(ctx)
		},
	} {
		s.expect(name, load, []string{"UPDATE products SET stock = stock + 1 WHERE id = 2"}, []string{"UPDATE products SET stock = stock + 1 WHERE id = 1"})
	}
}

func TestAProcessSeesItsOwnWritesAtOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	ctx := t.Context()
	exec := func(sql string) func() error {
		return func() error {
			_, err := s.pool.Exec(ctx, sql)
			return err
		}
	}
	const update = "UPDATE products SET stock = stock + 1"
	load, next := selecting(s.pool, "SELECT sum(stock) FROM products"), 100
	for name, write := range map[string]func() error{
		"update":      exec(update),
		"in a WITH":   exec("WITH u AS (" + update + " RETURNING 1) SELECT count(*) FROM u"),
		"by function": exec("SELECT nightly()"),
		"chained":     exec("BEGIN; " + update + "; COMMIT AND CHAIN; ROLLBACK"),
		"returning":   func() error { return s.pool.QueryRow(ctx, update+" RETURNING 1").Scan(new(int)) },
		"transaction": func() error {
			return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, update)
				return err
			})
		},
		"batch": func() error {
			var batch pgx.Batch
			batch.Queue(update)
			return s.pool.SendBatch(ctx, &batch).Close()
		},
		"copy": func() error {
			next++
			_, err := s.pool.CopyFrom(ctx, pgx.Identifier{"products"}, []string{"id", "stock"}, pgx.CopyFromRows([][]any{{next, 1}}))
			return err
		},
	} {
		for range 5 {
			before, _ := s.get("stock", load)
			noError(t, write())
			if after, _ := s.get("stock", load); after == before {
				t.Errorf("%s: still %s", name, before)
			}
		}
	}
}

func TestWhatIsNotStoredIsAnsweredAndLoggedOnceWithoutValues(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.write("CREATE TABLE late (id int); ALTER TABLE late REPLICA IDENTITY NOTHING")
	for sql, reason := range map[string]string{
		"SELECT brand_name(1), 'secret'":                          "calls brand_name",
		"SELECT * FROM late WHERE id::text = 'secret'":            "late",
		"UPDATE brands SET name = 'secret' WHERE false":           "writes",
		"SELECT current_setting('app.secret', true), 1 AS one":    "SessionInKey",
		"SELECT name FROM brands WHERE name = 'secret' FOR SHARE": "locks",
	} {
		for range 2 {
			if _, loaded := s.get(sql, selecting(s.pool, sql)); !loaded {
				t.Errorf("%s was stored", sql)
			}
		}
		if !slices.ContainsFunc(s.queries(), func(q insight.Query) bool { return q.NotStored == 2 && strings.Contains(q.Reason, reason) }) {
			t.Errorf("%s: no reason has %q in %+v", sql, reason, s.queries())
		}
	}
	if all := s.log.String() + fmt.Sprint(s.queries()); strings.Count(all, "result is not stored") != 5 || strings.Contains(all, "secret") {
		t.Error(all)
	}
}

func TestStatisticsShowWhatEndsAQuery(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.expect("total", selecting(s.pool, "SELECT sum(stock) FROM products"), nil, []string{"UPDATE products SET stock = 0 WHERE id = 1"})
	got := s.queries()[0]
	if got.Runs != 2 || got.Cache != "page" || len(got.DependsOn) != 1 || got.DependsOn[0].Text != "products reading stock" || !got.DependsOn[0].Wide || got.DependsOn[0].Ended != 1 {
		t.Errorf("%+v", got)
	}
}

func TestTrackingDoesNotAbortATransaction(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE DOMAIN required AS int NOT NULL")
	s.get("page", func(ctx context.Context) (string, error) {
		return "", pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			if _, err := selecting(tx, "SELECT $1::required", 1)(ctx); err != nil { // planning it with a NULL fails
				return err
			}
			_, err := selecting(tx, "SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1", 1)(ctx)
			return err
		})
	})
}

func TestACallersTransactionIsNotStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	const sql = "SELECT name FROM brands WHERE id = 1"
	tx, err := s.pool.Begin(t.Context())
	noError(t, err)
	_, err = tx.Exec(t.Context(), "UPDATE brands SET name = 'uncommitted'")
	noError(t, err)
	if got, _ := s.get("brand", selecting(tx, sql)); got != "[[uncommitted]]" {
		t.Errorf("in the transaction: %s", got)
	}
	noError(t, tx.Rollback(t.Context()))
	if got, _ := s.get("brand", selecting(s.pool, sql)); got != "[[brand 1]]" {
		t.Errorf("after it: %s", got)
	}
}

// The loader takes its snapshot, a commit goes by with no shape to publish it for, and then the query is first seen.
func TestASnapshotOlderThanItsShapeIsNotStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	const sql = "SELECT name FROM brands WHERE id = 1"
	s.get("brand", func(ctx context.Context) (value string, err error) {
		err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "SELECT 1"); err != nil {
				return err
			}
			s.write("UPDATE brands SET name = 'new'")
			value, err = selecting(tx, sql)(ctx)
			return err
		})
		return value, err
	})
	if got, _ := s.get("brand", selecting(s.pool, sql)); got != "[[new]]" {
		t.Errorf("got %s", got)
	}
}

func TestOneTextIsPlannedForEachSearchPath(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE SCHEMA tenant; CREATE TABLE tenant.brands (id int PRIMARY KEY, name text)")
	load := selecting(s.pool, "SELECT count(*) FROM brands")
	s.expect("public", load, []string{"INSERT INTO tenant.brands VALUES (1)"}, []string{"INSERT INTO public.brands VALUES (10)"})
	_, err := s.pool.Exec(t.Context(), "SELECT set_config('search_path', 'tenant', false)")
	noError(t, err)
	s.expect("tenant", sessionInKey(load), []string{"INSERT INTO public.brands VALUES (11)"}, []string{"INSERT INTO tenant.brands VALUES (2)"})
}

func TestRowSecurityIsStoredOnlyWithTheSessionInTheKey(t *testing.T) {
	t.Parallel()
	s := newShopAt(t, ownServer(t), `CREATE ROLE visitor;
		GRANT SELECT ON reviews TO visitor; ALTER TABLE reviews ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON reviews USING (id = current_setting('app.visitor')::int)`)
	as := func(visitor string, with func(context.Context) context.Context) loader {
		return func(ctx context.Context) (value string, err error) {
			err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, "SET LOCAL ROLE visitor; SET LOCAL app.visitor = "+visitor); err != nil {
					return err
				}
				value, err = selecting(tx, "SELECT stars FROM reviews")(with(ctx))
				return err
			})
			return value, err
		}
	}
	s.get("stars", selecting(s.pool, "SELECT stars FROM reviews")) // the owner's rows must not reach a visitor either
	for visitor, want := range map[string]string{"1": "[[5]]", "2": "[[3]]"} {
		if got, _ := s.get("stars", as(visitor, context.WithoutCancel)); got != want {
			t.Errorf("visitor %s got %s", visitor, got)
		}
	}
	s.expect("stars of 1", as("1", larderpg.SessionInKey), nil, []string{"UPDATE reviews SET stars = 1"})
}

// A blind query may rest on its caller's session, so a caller that joins its load must not get its result.
func TestABlindResultIsNotShared(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	var private bool
	s.get("brand", func(ctx context.Context) (string, error) {
		value, err := selecting(s.pool, "SELECT brand_name(1)")(ctx)
		private = scope.From(ctx).IsPrivate()
		return value, err
	})
	if !private {
		t.Error("it is not private")
	}
}

func TestALockOnAnotherPartitionDoesNotHoldUpAQuery(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE TABLE events (id int, brand int) PARTITION BY LIST (id);
		CREATE TABLE ones PARTITION OF events FOR VALUES IN (1); CREATE TABLE twos PARTITION OF events FOR VALUES IN (2)`)
	const join = "SELECT b.name FROM events e JOIN brands b ON b.id = e.brand WHERE e.id > 1"
	s.get("planned", selecting(s.pool, join))
	tx, err := s.other.Begin(t.Context())
	noError(t, err)
	defer tx.Rollback(t.Context()) //nolint:errcheck // the test is over
	_, err = tx.Exec(t.Context(), "LOCK ones")
	noError(t, err)
	s.get("probed", selecting(s.pool, join))
	s.get("new", selecting(s.pool, "SELECT brand FROM events WHERE id = 2"))
}

func TestAChangeOfSchemaMakesANewPlan(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE VIEW names AS SELECT name FROM brands")
	s.expect("names", selecting(s.pool, "SELECT count(name) FROM names"), []string{"DELETE FROM products WHERE id = 1"},
		[]string{"CREATE OR REPLACE VIEW names AS SELECT name FROM products", "DELETE FROM products WHERE id = 2"})
}

// The leader's catalog readings are held up, so that it finds the object new and not changed.
func TestAnObjectMadeAndReplacedBetweenTwoReadingsIsNotMissed(t *testing.T) {
	testserver.SkipIfShort(t)
	for sql, define := range map[string]string{
		"SELECT * FROM answer": "CREATE OR REPLACE VIEW answer AS SELECT ",
		"SELECT answer()":      "CREATE OR REPLACE FUNCTION answer() RETURNS int IMMUTABLE RETURN ",
	} {
		t.Run(sql, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, "")
			exec := func(sql string) {
				_, err := s.other.Exec(t.Context(), sql)
				noError(t, err)
			}
			tx, err := s.other.Begin(t.Context())
			noError(t, err)
			_, err = tx.Exec(t.Context(), "LOCK pg_ts_config_map")
			noError(t, err)
			exec(define + "1")
			s.get("answer", selecting(s.pool, sql))
			exec(define + "2")
			noError(t, tx.Rollback(t.Context()))
			noError(t, s.tracker.Sync(t.Context()))
			if got, _ := s.get("answer", selecting(s.pool, sql)); got != "[[2]]" {
				t.Errorf("got %s", got)
			}
			s.expect("answer", selecting(s.pool, sql), nil, []string{define + "3"})
		})
	}
}

func TestANewPartitionEndsItsTablesEntries(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE TABLE events (id int, n int) PARTITION BY LIST (id); CREATE TABLE loose AS SELECT 1 AS id, 1 AS n;
		CREATE TABLE ones PARTITION OF events FOR VALUES IN (1) PARTITION BY LIST (n)`)
	s.expect("events", selecting(s.pool, "SELECT count(*) FROM events"), nil,
		[]string{"ALTER TABLE ones ATTACH PARTITION loose FOR VALUES IN (1)", "DELETE FROM loose"})
}

func TestAnotherDatabaseIsNotStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	load := selecting(s.attach(postgres.NewDatabase(t), func(*pgx.ConnConfig) {}), "SELECT 1")
	s.get("one", load)
	if _, loaded := s.get("one", load); !loaded || !strings.Contains(s.log.String(), "another database") {
		t.Error(s.log.String())
	}
}

func TestDependenciesByHand(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.expect("function", func(ctx context.Context) (string, error) {
		if err := s.tracker.Depend(ctx, "SELECT * FROM brands WHERE id = $1", 1); err != nil {
			return "", err
		}
		return selecting(s.pool, "SELECT brand_name(1)")(larderpg.Untracked(ctx))
	}, []string{"UPDATE brands SET name = 'x' WHERE id = 2"}, []string{"UPDATE brands SET name = 'x' WHERE id = 1"})

	s.expect("nested", func(ctx context.Context) (string, error) { // Untracked is for this loader's own SQL
		return s.cache.GetWith(larderpg.Untracked(ctx), "inner", selecting(s.pool, "SELECT count(*) FROM reviews"))
	}, nil, []string{"DELETE FROM reviews"})
}

func TestClosingTheClientClosesDependsConnection(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.get("brands", func(ctx context.Context) (string, error) { return "", s.tracker.Depend(ctx, "TABLE brands") })
	noError(t, s.client.Close(t.Context()))
	s.other.Reset()
	testserver.Eventually(t, "no other session to be left", func() bool {
		n, err := selecting(s.other, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")(t.Context())
		return err == nil && n == "[[1]]"
	})
}

func TestWhatTheStreamLeavesOutOrSpellsDifferentlyStillEndsEntries(t *testing.T) {
	const id = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
	t.Parallel()
	s := newShop(t, `CREATE TABLE events (id int, n int) PARTITION BY LIST (id); CREATE TABLE ones PARTITION OF events FOR VALUES IN (1);
		CREATE TABLE notes (id uuid PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED, views int, body text);
		ALTER TABLE notes ALTER body SET STORAGE EXTERNAL; INSERT INTO notes (id, n, body) VALUES ('`+id+`', 1, repeat('x', 9000))`)
	s.expect("partition", selecting(s.pool, "SELECT sum(n) FROM events WHERE id = $1", 1), nil,
		[]string{"INSERT INTO ones VALUES (1, 1)", "UPDATE ones SET n = 2", "TRUNCATE ones"})
	s.expect("generated", selecting(s.pool, "SELECT count(*) FROM notes WHERE twice = $1", 4), []string{"UPDATE notes SET views = 1"}, []string{"UPDATE notes SET n = 2"})
	s.expect("large", selecting(s.pool, "SELECT length(body) FROM notes WHERE id = $1", id), []string{"UPDATE notes SET views = 2"}, []string{"UPDATE notes SET body = NULL"})
}

func TestAQueryIsPlannedOnceWhetherOrNotItIsStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	server := postgres.Get(t)
	proxy := testserver.StartProxy(t, server.Addr())
	pool := s.attach(server.Through(proxy.Addr(), s.url), func(*pgx.ConnConfig) {})
	var plans atomic.Int64
	proxy.Hold(func(request []byte) bool {
		plans.Add(int64(strings.Count(string(request), "EXPLAIN")))
		return false
	})
	for id := range 3 {
		s.get(fmt.Sprint("stored ", id), selecting(pool, "SELECT name FROM brands WHERE id = $1", id))
		s.get(fmt.Sprint("blind ", id), selecting(pool, "SELECT brand_name($1)", id))
	}
	if plans.Load() != 2 {
		t.Errorf("%d plans for two texts", plans.Load())
	}
}

func TestPerKeyEndsOnlyTheKeyWhoseRowsChanged(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	var loaded []int
	brands, err := larder.New(s.client, "brand", nil, larder.Options[int, string]{
		LoadMany: func(ctx context.Context, ids []int) (map[int]string, error) {
			loaded = append(loaded, ids...)
			rows, _ := s.pool.Query(larderpg.PerKey(ctx), "SELECT p.id, b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = ANY($1)", ids)
			found := map[int]string{}
			var id int
			var name string
			_, err := pgx.ForEachRow(rows, []any{&id, &name}, func() error {
				found[id] = name
				return nil
			})
			return found, err
		},
	})
	noError(t, err)
	for _, step := range []struct {
		write string
		want  []int
	}{
		{"SELECT", []int{1, 2, 3}}, {"UPDATE products SET brand = 1 WHERE id = 2", []int{2}},
		{"UPDATE brands SET name = 'x' WHERE id = 3", []int{3}}, {"UPDATE brands SET name = 'x' WHERE id = 1", []int{1, 2}},
	} {
		s.write(step.write)
		loaded = nil
		_, err := brands.GetMany(t.Context(), []int{1, 2, 3})
		if slices.Sort(loaded); err != nil || !slices.Equal(loaded, step.want) {
			t.Errorf("after %s: loaded %v, %v", step.write, loaded, err)
		}
	}
}

func TestPastTheLimitsAnEntryDependsOnMore(t *testing.T) {
	t.Parallel()
	s := newShop(t, "INSERT INTO reviews SELECT i, 3, i FROM generate_series(10, 700) i")
	ids := make([]int, 5000)
	for i := range ids {
		ids[i] = i
	}
	s.expect("values", selecting(s.pool, "SELECT sum(stock) FROM products WHERE id = ANY($1)", ids), []string{"UPDATE products SET price = 1"}, []string{"INSERT INTO products VALUES (4999)"})
	s.expect("joined", selecting(s.pool, "SELECT count(*) FROM reviews r JOIN brands b ON b.id = r.stars WHERE r.product = $1", 3), nil, []string{"INSERT INTO brands VALUES (700)"})
	s.expect("returned", selecting(s.pool, "SELECT id, stars FROM reviews ORDER BY id LIMIT 600"), nil, []string{"UPDATE reviews SET stars = 0 WHERE id = 500"})
}

// beforeQuery runs after the tracker's own tracer, and so between a probe and its query.
type beforeQuery struct {
	countingTracer
	fn func()
}

func (b *beforeQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	b.fn()
	return ctx
}

// The probe finds brand 1, the product moves to brand 2, and the query reads that.
func TestAJoinThatChangesAfterItsProbeIsLoadedAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	move := &beforeQuery{fn: sync.OnceFunc(func() { s.write("UPDATE products SET brand = 2 WHERE id = 1") })}
	pool := s.attach(s.url, func(c *pgx.ConnConfig) {
		s.tracker.Attach(c)
		c.Tracer = multitracer.New(c.Tracer, move)
	})
	load := selecting(pool, "SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1", 1)
	s.get("brand", load)
	s.write("UPDATE brands SET name = 'new' WHERE id = 2")
	if got, _ := s.get("brand", load); got != "[[new]]" {
		t.Errorf("got %s", got)
	}
}

func TestALoaderMayLeaveItsRowsOpen(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	var rows pgx.Rows
	s.get("list", func(ctx context.Context) (_ string, err error) {
		rows, err = s.pool.Query(context.WithoutCancel(ctx), "SELECT id, stock FROM products ORDER BY price LIMIT 2")
		return "", err
	})
	rows.Close()
	s.write("UPDATE products SET stock = 0 WHERE id = 1")
	if _, loaded := s.get("list", selecting(s.pool, "SELECT 1")); !loaded {
		t.Error("the entry outlived a change to its first row")
	}
}

func TestQueriesThroughAPoolerAreTracked(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	pool := s.attach(testserver.StartPgBouncer(t, postgres.Get(t)).URL(s.url), func(c *pgx.ConnConfig) { c.DefaultQueryExecMode = pgx.QueryExecModeExec })
	s.expect("brand", selecting(pool, "SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1", 1),
		[]string{"UPDATE brands SET name = 'x' WHERE id = 2"}, []string{"UPDATE brands SET name = 'x' WHERE id = 1"})
}

type countingTracer struct{ queries atomic.Int64 }

func (c *countingTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (c *countingTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {
	c.queries.Add(1)
}

func TestAttachKeepsATracerAndMayBeRepeated(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	var own countingTracer
	pool := s.attach(s.url, func(c *pgx.ConnConfig) {
		c.Tracer = &own
		s.tracker.Attach(c)
	})
	s.expect("count", selecting(pool, "SELECT count(*) FROM brands"), nil, []string{"DELETE FROM brands"})
	if own.queries.Load() != 2 || s.queries()[0].Runs != 2 {
		t.Errorf("traced %d, tracked %+v", own.queries.Load(), s.queries())
	}
}
