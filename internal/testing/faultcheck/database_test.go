package faultcheck_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// A database is the PostgreSQL of a fleet of tracked workers, which faults may trouble.
type database struct {
	t       *testing.T
	primary *testserver.Postgres
	admin   *pgx.Conn // not attached, and through no proxy
	history *faultcheck.Recorder

	commitLag time.Duration // of the trackers

	queries *testserver.Proxy            // for every worker's pool
	streams map[string]*testserver.Proxy // for each worker's tracker

	mostHeld int64 // bytes of WAL that a slot was seen to hold
}

// The rows that no worker reads are for the large UPDATE.
const trackedSchema = `
	CREATE TABLE versions (ref text PRIMARY KEY, version bigint NOT NULL DEFAULT 0, is_read bool NOT NULL DEFAULT true);
	CREATE TABLE quiet (LIKE versions INCLUDING ALL);
	INSERT INTO quiet (ref) SELECT 'quiet:' || id FROM generate_series(0, %d) id;
	INSERT INTO versions (ref) SELECT '#group:' || id FROM generate_series(0, %d) id;
	INSERT INTO versions (ref) SELECT DISTINCT unnest(ARRAY[cache || ':' || id, '*' || cache])
		FROM unnest('{item,tagged,local,remote,small,brief,page,variant,pool,db,stacked}'::text[]) cache, generate_series(0, %d) id;
	INSERT INTO versions (ref, is_read) SELECT id, false FROM generate_series(1, %d) id;
	CREATE INDEX ON versions (ref) WHERE is_read;
	ANALYZE;
	CREATE ROLE worker;
	GRANT SELECT, UPDATE ON versions, quiet TO worker;`

// startDatabase records the commits that faults make in the file history.
func startDatabase(t *testing.T, history string) *database {
	d := &database{t: t, primary: testserver.StartPostgres(t, testserver.Logical()...), streams: map[string]*testserver.Proxy{}}
	d.queries = testserver.StartProxy(t, d.primary.Addr())
	d.connect()
	// A change of leader or of route is free only if it fits in what is left of a lease. The short
	// run has the race detector, so its leases are twice as long. The soak has the defaults.
	bulk := 50_000
	d.commitLag = 2 * time.Second
	if *soakFlag {
		bulk, d.commitLag = 1_000_000, time.Second
	}
	d.exec(fmt.Sprintf(trackedSchema, quietCount-1, groupCount-1, idCount-1, bulk))
	must(t, larderpg.Install(t.Context(), d.admin, larderpg.InstallOptions{}))
	file, err := os.Create(history)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	d.history = faultcheck.NewRecorder("another program", file)
	return d
}

func (d *database) connect() {
	conn, err := pgx.Connect(d.t.Context(), d.primary.URL())
	must(d.t, err)
	d.t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	d.admin = conn
}

func (d *database) exec(sql string) {
	d.t.Helper()
	_, err := d.admin.Exec(d.t.Context(), sql)
	must(d.t, err)
}

func scalar[T any](d *database, sql string, args ...any) (value T) {
	d.t.Helper()
	must(d.t, d.admin.QueryRow(d.t.Context(), sql, args...).Scan(&value))
	return value
}

// admit returns the URLs of a worker's pool and of its tracker. Its role has its
// name, which is how the server tells who leads.
func (d *database) admit(worker string) (queries, stream string) {
	d.exec("CREATE ROLE " + worker + " LOGIN REPLICATION IN ROLE worker")
	d.streams[worker] = testserver.StartProxy(d.t, d.primary.Addr())
	url := strings.Replace(d.primary.URL(), "postgres@", worker+"@", 1)
	return d.primary.Through(d.queries.Addr(), url), d.primary.Through(d.streams[worker].Addr(), url)
}

// leader waits until a worker other than not streams the WAL, and returns its name.
func (d *database) leader(not string) (worker string) {
	d.t.Helper()
	testserver.Eventually(d.t, "a worker to lead", func() bool {
		worker = scalar[string](d, `SELECT coalesce(max(usename), '') FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE slot_type = 'logical' AND state <> 'startup' AND usename <> $1`, not)
		return worker != ""
	})
	return worker
}

// update raises the versions of some rows, and returns those of them that workers read.
func (d *database) update(by int, condition string) []faultcheck.Row {
	rows, err := queryRows(d.t.Context(), d.admin,
		"WITH changed AS (UPDATE versions SET version = version + $1 WHERE "+condition+" RETURNING *) SELECT ref, version FROM changed WHERE is_read", by)
	must(d.t, err)
	return rows
}

// committed records that rows have just been committed.
func (d *database) committed(rows []faultcheck.Row) {
	done := now()
	for _, row := range rows {
		d.history.Change(faultcheck.Change{Row: row, Call: "COMMIT", Outcome: faultcheck.Committed, Done: done})
	}
	_, err := d.history.Flush(nil)
	must(d.t, err)
}

func (d *database) noteHeld() {
	d.mostHeld = max(d.mostHeld, scalar[int64](d,
		"SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::int8 FROM pg_replication_slots WHERE slot_type = 'logical'"))
}

// awaitRelease fails the test unless every slot soon lets go of the WAL written so
// far. A slot moves to where a checkpoint lists the open transactions.
func (d *database) awaitRelease() {
	d.t.Helper()
	d.noteHeld()
	written := scalar[string](d, "SELECT pg_current_wal_lsn()::text")
	testserver.Eventually(d.t, "the slots to let go of the WAL up to "+written, func() bool {
		d.exec("CHECKPOINT; SELECT pg_sleep(0.25)")
		return scalar[bool](d, "SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE restart_lsn < $1::text::pg_lsn)", written)
	})
}

// requireNoSlot is for when every worker has ended.
func (d *database) requireNoSlot() {
	testserver.Eventually(d.t, "the last slot to go", func() bool { return scalar[int](d, "SELECT count(*) FROM pg_replication_slots") == 0 })
	d.t.Logf("a slot held %.1f MB of WAL at most", float64(d.mostHeld)/1e6)
}
