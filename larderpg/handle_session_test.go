package larderpg_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestOnlyWhatCanBeRepeatedIsStored(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "CREATE SEQUENCE tickets; CREATE UNLOGGED TABLE scratch (id int);")
		h := s.open(kind)
		h.warm(productName, 1)
		for _, text := range []string{
			"SELECT 1",
			"SELECT version()",
			"SHOW server_version",
			"SELECT count(*) FROM pg_catalog.pg_class",
			"SELECT count(*) FROM information_schema.tables",
			"SELECT count(*) FROM pg_am",
			"SELECT * FROM scratch",
			"SELECT name FROM products WHERE id = 1 FOR UPDATE",
			"SELECT name FROM products WHERE id = 1 FOR KEY SHARE",
			"SELECT nextval('tickets') FROM products WHERE id = 1",
			"SELECT name, random() FROM products WHERE id = 1",
			"SELECT name, now() FROM products WHERE id = 1",
			"SELECT name, pg_backend_pid() FROM products WHERE id = 1",
			"SELECT name, current_setting('application_name') FROM products WHERE id = 1",
			"SELECT pg_try_advisory_xact_lock(id) FROM products WHERE id = 1",
			"SELECT pg_notify('channel', name) FROM products WHERE id = 1",
			"SELECT nightly() FROM brands WHERE id = 1",
			"-- name: Touch :one\nUPDATE brands SET name = name WHERE id = 1 RETURNING id",
			"WITH touched AS (UPDATE brands SET name = name WHERE id = 1 RETURNING id) SELECT * FROM touched",
			"SELECT /* larder:fresh */ name FROM products WHERE id = 1",
			"SELECT name FROM products WHERE id = 1 -- Larder: fresh",
		} {
			h.expectNoHit(text)
		}
		h.expectNoHit("SELECT $1::timestamptz FROM products WHERE id = 1", "now")

		before := h.sent.Load()
		_, err := h.query(larderpg.Fresh(t.Context()), productName, 1)
		if err != nil || h.sent.Load() == before {
			t.Errorf("a fresh read sent nothing: %v", err)
		}
		if accounts := fmt.Sprint(s.queries()); strings.Contains(accounts, "information_schema") {
			t.Errorf("a migration tool's query was planned: %s", accounts)
		}
		if log := s.log.String(); strings.Contains(log, "not stored") {
			t.Errorf("nobody asked for these to be stored, yet the log has:\n%s", log)
		}
	})
}

func TestATransactionSeesItsOwnWritesAndNobodyElseDoes(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h, other := s.open(kind), s.open(kind)
		h.warm(productName, 1)
		var name string
		var finish func() error
		if h.db != nil {
			tx, err := h.db.Begin()
			noError(t, err)
			_, err = tx.Exec("UPDATE products SET name = 'mine' WHERE id = 1")
			noError(t, err)
			noError(t, tx.QueryRow(productName, 1).Scan(&name))
			finish = tx.Commit
		} else {
			tx, err := h.pool.Begin(t.Context())
			noError(t, err)
			_, err = tx.Exec(t.Context(), "UPDATE products SET name = 'mine' WHERE id = 1")
			noError(t, err)
			noError(t, tx.QueryRow(t.Context(), productName, 1).Scan(&name))
			finish = func() error { return tx.Commit(t.Context()) }
		}
		if name != "mine" {
			t.Errorf("the transaction read %q", name)
		}
		other.expectAnswer("product 1", productName, 1)
		noError(t, finish())
		other.expectAnswer("mine", productName, 1)
	})
}

func TestAResultNeverCrossesSessions(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShopAt(t, ownServer(t), `CREATE SCHEMA other; CREATE TABLE other.products AS SELECT id, 'other ' || id AS name FROM products;
			ALTER TABLE other.products ADD PRIMARY KEY (id);
			CREATE TABLE events (id int PRIMARY KEY, at timestamptz, size float8); INSERT INTO events VALUES (1, '2020-01-01 12:00Z', 1.0/3);
			CREATE TABLE notes (id int PRIMARY KEY, tenant text); INSERT INTO notes VALUES (1, 'ann'), (2, 'bob');
			ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (tenant = current_setting('app.tenant'));`)
		const role = "reader"
		s.write("CREATE ROLE reader; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
		h := s.open(kind)
		const event = "SELECT at::text, size::text FROM events WHERE id = 1"
		for _, step := range []struct{ set, undo, text, want string }{
			{"SET search_path = other", "RESET search_path", "SELECT name FROM products WHERE id = 1", "other 1"},
			{"SELECT set_config('search_path', 'other', false)", "RESET ALL", "SELECT name FROM products WHERE id = 1", "other 1"},
			{"CREATE TEMP TABLE products AS SELECT 1 AS id, 'temporary' AS name", "DROP TABLE pg_temp.products", "SELECT name FROM products WHERE id = 1", "temporary"},
			{"SET timezone = 'Asia/Tokyo'", "RESET timezone", event, "21:00:00+09"},
			{"SET extra_float_digits = -12", "RESET extra_float_digits", event, "0.333]"},
		} {
			usual := h.warm(step.text)
			h.exec(step.set)
			for range 4 {
				h.expectAnswer(step.want, step.text)
			}
			h.exec(step.undo)
			h.expectAnswer(usual, step.text)
		}

		const tenants = "SELECT string_agg(tenant, '+' ORDER BY id) FROM notes"
		h.expectAnswer("[ann+bob]", tenants)
		h.exec("SET ROLE " + role)
		for range 3 {
			for _, tenant := range []string{"ann", "bob"} {
				h.exec("SELECT set_config('app.tenant', $1, false)", tenant)
				h.expectAnswer("["+tenant+"]", tenants)
			}
		}

		h.warm(productName, 1)
		s.write("REVOKE SELECT ON products FROM " + role)
		if _, err := h.query(t.Context(), productName, 1); err == nil {
			t.Error("a hit has outlived a REVOKE")
		}
	})
}

func TestAPoolThatSetsThePathForEachCallerIsServedByCaller(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE SCHEMA other; CREATE TABLE other.brands (id int PRIMARY KEY, name text); INSERT INTO other.brands VALUES (1, 'other')`)
	h := s.open("pool", func(c *pgxpool.Config) {
		c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			_, err := conn.Exec(ctx, "SELECT set_config('search_path', $1, false)", ctx.Value(tenantKey{}))
			return true, err
		}
	})
	const text = "SELECT name FROM brands WHERE id = 1"
	for range 5 {
		for schema, want := range map[string]string{"public": "brand 1", "other": "[other]"} {
			ctx := context.WithValue(t.Context(), tenantKey{}, schema)
			got, err := h.query(ctx, text)
			if err != nil || !strings.Contains(got, want) {
				t.Fatalf("in %s: %s, %v", schema, got, err)
			}
			// A typed cache's key does not have the path, so its entry must not be built on the hit.
			got, err = s.cache.GetWith(ctx, "brand", func(ctx context.Context) (string, error) { return h.query(ctx, text) })
			if schema == "other" && (err != nil || !strings.Contains(got, want)) {
				t.Fatalf("through a typed cache, in %s: %s, %v", schema, got, err)
			}
		}
	}
	if s.account("FROM brands").Hits == 0 {
		t.Error("it had no hits")
	}
}

func TestAHitNeedsNoConnectionOnlyWhileAllAreAlike(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE SCHEMA other; CREATE TABLE other.products AS SELECT id, 'other ' || id AS name FROM products`)
	h := s.open("pool")
	pool := h.pool.(*larderpg.Pool)
	h.warm(productName, 1)
	conn, err := pool.Acquire(t.Context())
	noError(t, err)
	h.expectAnswer("product 1", productName, 1) // while the only connection is taken
	_, err = conn.Conn().PgConn().Exec(t.Context(), "SET search_path = other").ReadAll()
	noError(t, err)
	conn.Release()
	h.expectAnswer("other 1", productName, 1)

	const third = "SELECT (price / 30.0)::float8::text FROM products WHERE id = 1"
	pool.Reset()
	h.exec("SET extra_float_digits = -12")
	h.warm(third)
	pool.Reset()
	h.expectAnswer("0.3333333", third)
}

func TestASessionThatHoldsAnAdvisoryLockReadsTheDatabase(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		h := newShop(t, "").open(kind)
		h.warm(productName, 1)
		h.exec("SELECT pg_advisory_lock(1)")
		h.expectNoHit(productName, 1)
		h.exec("SELECT pg_advisory_unlock(1)")
		h.warm(productName, 1)
	})
}

func TestExcludedTablesAreNeverStored(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShopWith(t, postgres.NewDatabase(t), `CREATE VIEW rated AS SELECT * FROM reviews;
			CREATE TABLE "Keys" (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE first_keys PARTITION OF "Keys" DEFAULT`,
			larderpg.Config{Exclude: []string{" public.Reviews", `"Keys"`, "misspelt"}})
		h := s.open(kind)
		h.warm(productName, 1)
		for _, text := range []string{
			"SELECT * FROM reviews", "SELECT * FROM rated", `SELECT * FROM "Keys"`, "SELECT * FROM first_keys",
			"SELECT name FROM products WHERE id IN (SELECT product FROM reviews)",
		} {
			h.expectNoHit(text)
		}
		if q := s.account("FROM rated"); q.State != insight.NotStored || !strings.Contains(q.Reason, "Exclude") {
			t.Errorf("its account is %+v", q)
		}
		if !strings.Contains(s.log.String(), "names=[misspelt]") {
			t.Errorf("the log does not name the unknown table:\n%s", s.log.String())
		}
	})
}

func TestAMigrationThroughTheHandleIsSeenAtOnce(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		h := newShop(t, "").open(kind, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec })
		const text = "SELECT * FROM brands WHERE id = 1"
		h.warm(text)
		h.exec("ALTER TABLE brands ADD COLUMN country text DEFAULT 'Peru'")
		h.expectAnswer("Peru", text)
		h.warm(text)
		h.exec("DROP TABLE brands")
		if _, err := h.query(t.Context(), text); err == nil {
			t.Error("a hit has outlived its table")
		}
	})
}

func TestHandlesWorkBehindPgBouncer(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		s.url = testserver.StartPgBouncer(t, postgres.Get(t)).URL(s.url)
		h := s.open(kind, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })
		for i := range 3 {
			h.warm(productName, 1)
			h.exec("UPDATE products SET name = $1 WHERE id = 1", fmt.Sprint("name ", i))
			h.expectAnswer(fmt.Sprint("name ", i), productName, 1)
		}
	})
}

func TestAHandleOnAStandbyStoresOnlyWhatItHasReplayed(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	primary := testserver.StartPostgres(t, testserver.Logical()...)
	s := newShopAt(t, primary.URL(), "")
	standby := primary.StartReplica(t)
	s.url = standby.URL()
	h := s.open("db")
	h.warm(productName, 1)
	standby.Psql(t, standby.URL(), "SELECT pg_wal_replay_pause()")
	testserver.Eventually(t, "the replay to pause", func() bool {
		return strings.Contains(standby.Psql(t, standby.URL(), "SELECT pg_get_wal_replay_pause_state()"), "paused")
	})
	s.write("UPDATE products SET name = 'later' WHERE id = 1")
	h.expectNoHit(productName, 1)
	standby.Psql(t, standby.URL(), "SELECT pg_wal_replay_resume()")
	if got := h.warm(productName, 1); !strings.Contains(got, "later") {
		t.Errorf("got %s", got)
	}
}

func TestHitsDoNotHideThatAConnectionHasBeenCut(t *testing.T) {
	testserver.SkipIfShort(t)
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h := s.open(kind, func(c *pgxpool.Config) {
			c.ConnConfig.RuntimeParams["application_name"] = "doomed"
			c.AfterConnect = func(context.Context, *pgx.Conn) error { return nil } // so that hits take a connection
		})
		h.warm(productName, 1)
		s.write("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'doomed' AND datname = current_database()")
		for began := time.Now(); time.Since(began) < 1200*time.Millisecond; time.Sleep(50 * time.Millisecond) {
			h.read(productName, 1)
		}
		h.exec("UPDATE brands SET name = name") // the driver would have pinged a connection that was idle so long
	})
}
