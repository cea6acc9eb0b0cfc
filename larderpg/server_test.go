package larderpg_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A replicated is a shop whose primary has a standby.
type replicated struct {
	*shop
	primary, standby *testserver.Postgres
}

func newReplicated(t *testing.T) replicated {
	testserver.SkipIfShort(t)
	t.Parallel()
	primary := testserver.StartPostgres(t, testserver.Logical()...)
	return replicated{newShopAt(t, primary.URL(), ""), primary, primary.StartReplica(t)}
}

func unprepared(c *pgx.ConnConfig) { c.DefaultQueryExecMode = pgx.QueryExecModeExec }

func (r replicated) onStandby(sql string) string { return r.standby.Psql(r.tb, r.standby.URL(), sql) }

func (r replicated) pauseStandby() {
	written := r.primary.Psql(r.tb, r.url, "SELECT pg_current_wal_flush_lsn()")
	testserver.Eventually(r.tb, "the standby to catch up", func() bool { return r.onStandby("SELECT pg_last_wal_replay_lsn() >= '"+written+"'") == "t" })
	r.onStandby("SELECT pg_wal_replay_pause()")
	testserver.Eventually(r.tb, "replay to pause", func() bool { return r.onStandby("SELECT pg_get_wal_replay_pause_state()") == "paused" })
}

func TestAStandbysResultIsStoredOnlyIfItHadCaughtUp(t *testing.T) {
	r := newReplicated(t)
	direct := r.attach(r.standby.URL(), unprepared)
	loads := map[string]loader{
		"direct": selecting(direct, firstBrand),
		"pooled": selecting(r.attach(testserver.StartPgBouncer(t, r.standby).URL(r.standby.URL()), unprepared), firstBrand),
		"one snapshot": func(ctx context.Context) (value string, err error) {
			err = pgx.BeginTxFunc(ctx, direct, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
				value, err = selecting(tx, firstBrand)(ctx)
				return err
			})
			return value, err
		},
	}
	for _, lag := range []time.Duration{time.Millisecond, 0} {
		var err error
		r.cache, err = larder.New[string, string](r.client, "lag"+lag.String(), nil, larder.Options[string, string]{TTL: time.Hour, SourceLag: lag})
		noError(t, err)
		r.pauseStandby()
		r.write(renameFirstBrand)
		for name, load := range loads {
			r.expectNotStored(name, load, "had not replayed")
		}
		r.onStandby("SELECT pg_wal_replay_resume()")
		want, err := selecting(r.other, firstBrand)(t.Context())
		noError(t, err)
		for name, load := range loads {
			r.awaitStored(name, load)
			if got, _ := r.get(name, load); got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestAStandbyMayBeSourceLagBehind(t *testing.T) {
	r := newReplicated(t)
	var err error
	r.cache, err = larder.New[string, string](r.client, "lagging", nil, larder.Options[string, string]{TTL: time.Hour, SourceLag: time.Hour})
	noError(t, err)
	standby := r.attach(r.standby.URL(), unprepared)
	const sql = "SELECT name FROM brands WHERE id = $1"
	r.awaitStored("caught up", selecting(standby, sql, 1))
	r.pauseStandby()
	r.write("DELETE FROM reviews")
	r.expect("behind", selecting(standby, sql, 2), nil, nil)
}

func TestAnotherServerWithTheSameDatabaseIsNotStored(t *testing.T) {
	r := newReplicated(t)
	r.standby.Promote() // a copy, with the primary's system identifier
	stranger := testserver.StartPostgres(t, testserver.Logical()...)
	stranger.Psql(t, stranger.URL(), shopSchema)
	for name, url := range map[string]string{
		"a copy":           r.standby.URL(),
		"a copy, pooled":   testserver.StartPgBouncer(t, r.standby).URL(r.standby.URL()),
		"a copy's standby": r.standby.StartReplica(t).URL(),
		"a stranger":       stranger.URL(),
	} {
		r.expectNotStored(name, selecting(r.attach(url, unprepared), firstBrand), "another server")
	}
	if !strings.Contains(r.log.String(), "standby of another server") {
		t.Error(r.log.String())
	}
	r.expectFirstBrand("the primary", selecting(r.pool, firstBrand))
}

func TestARestartedPrimaryIsStillThePrimary(t *testing.T) {
	r := newReplicated(t)
	r.expectFirstBrand("before", selecting(r.pool, firstBrand))
	r.primary.Restart()
	noError(t, r.tracker.Sync(t.Context()))
	r.pool.Reset()
	r.awaitStored("after", selecting(r.pool, firstBrand))
}

// expectOwnWrite checks that the process sees at once what sql changes in the result of read.
func (s *shop) expectOwnWrite(pool *pgxpool.Pool, read, sql string) {
	s.tb.Helper()
	load := selecting(s.pool, read)
	for range 5 {
		s.awaitStored(read, load)
		before, _ := s.get(read, load)
		_, err := pool.Exec(s.tb.Context(), sql)
		noError(s.tb, err)
		if after, _ := s.get(read, load); after == before {
			s.tb.Errorf("%s: still %s", sql, before)
			return
		}
	}
}

func TestALaggingStandbyDoesNotHideAFunctionThatWrites(t *testing.T) {
	r := newReplicated(t)
	standby := r.attach(r.standby.URL(), unprepared)
	r.pauseStandby()
	r.write("CREATE FUNCTION sell() RETURNS void LANGUAGE sql AS 'UPDATE products SET stock = stock - 1'")
	_, err := standby.Exec(t.Context(), "SELECT lower('A')")
	noError(t, err)
	r.expectOwnWrite(r.pool, "SELECT sum(stock) FROM products", "SELECT sell()")
}

func TestAProcessSeesWhatItsViewsAndFunctionsWrite(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE VIEW restocking AS SELECT restock()::text; CREATE VIEW above AS SELECT * FROM restocking;
		CREATE FUNCTION peek() RETURNS text STABLE LANGUAGE sql AS 'SELECT * FROM above';
		CREATE FUNCTION touch(int, int) RETURNS int LANGUAGE sql AS 'SELECT restock(); SELECT 1';
		CREATE OPERATOR ### (function = touch, leftarg = int, rightarg = int);
		CREATE SEQUENCE versions; CREATE VIEW version AS SELECT 0 AS n;
		CREATE FUNCTION migrate() RETURNS void LANGUAGE plpgsql AS
			$$BEGIN EXECUTE 'CREATE OR REPLACE VIEW version AS SELECT ' || nextval('versions') || ' AS n'; END$$;
		CREATE PROCEDURE upgrade() LANGUAGE sql AS 'SELECT migrate()'`)
	for _, sql := range []string{"SELECT * FROM restocking", "TABLE above", "SELECT peek()", "SELECT 1 ### 2"} {
		s.expectOwnWrite(s.pool, "SELECT sum(stock) FROM products", sql)
	}
	for _, sql := range []string{"SELECT migrate()", "CALL upgrade()"} {
		s.expectOwnWrite(s.pool, "SELECT n FROM version", sql)
	}
}
