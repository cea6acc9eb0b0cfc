package lock_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

// holders selects the sessions that hold an advisory lock in this database.
const holders = `FROM pg_stat_activity WHERE datname = current_database()
	AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')`

// isTake matches the request that opens a lock's transaction.
var isTake = testserver.Contains("SAVEPOINT fence")

// proxiedDatabase returns the URL of a new database, and its URL through a proxy.
func proxiedDatabase(t *testing.T) (direct, proxied string, proxy *testserver.Proxy) {
	addr := postgres.Get(t).Addr()
	direct, proxy = postgres.NewDatabase(t), testserver.StartProxy(t, addr)
	return direct, strings.Replace(direct, addr, proxy.Addr(), 1), proxy
}

func TestAHolderLearnsAtOnceThatItsSessionEnded(t *testing.T) {
	pg := postgres.Get(t)
	direct := postgres.NewDatabase(t)
	for _, url := range []string{direct, testserver.StartPgBouncer(t, pg).URL(direct)} {
		locker := postgresLocker(t, url, longTTL)
		held := take(t, locker, "job")
		pg.Psql(t, direct, "SELECT pg_terminate_backend(pid) "+holders)
		awaitLoss(t, held)
		wantError(t, held.Unlock(t.Context()), lock.ErrLost)
		wantAbove(t, cycle(t, locker, "job"), held.Fence())
	}
}

func TestACutOffHolderIsCancelledButKeepsItsPostgresLockUntilItUnlocks(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	direct, proxied, proxy := proxiedDatabase(t)
	ping := proxy.HoldReply(testserver.Contains("'larder lock'"))
	held := take(t, postgresLocker(t, proxied, shortTTL), "job")
	awaitLoss(t, held)

	other := postgresLocker(t, direct, longTTL)
	ctx, cancel := context.WithTimeout(t.Context(), shortTTL/3)
	defer cancel()
	_, err := other.Lock(ctx, "job")
	wantError(t, err, context.DeadlineExceeded)

	ping.Release()
	wantError(t, held.Unlock(t.Context()), lock.ErrLost)
	wantAbove(t, cycle(t, other, "job"), held.Fence())
}

func TestAHeldLockOutlastsServerTimeoutsAndHoldsNothingBack(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	pg, url := postgres.Get(t), postgres.NewDatabase(t)
	pg.Psql(t, url, `SELECT format('ALTER DATABASE %I SET %s = %s', current_database(), name, value)
		FROM pg_settings JOIN (VALUES
			('idle_in_transaction_session_timeout', '500'),
			('transaction_timeout', '2000'),
			('default_transaction_isolation', 'serializable')
		) AS wanted (name, value) USING (name) \gexec`)
	held := take(t, postgresLocker(t, url, shortTTL), "job")
	testserver.Eventually(t, "the lock to be older than its TTL", func() bool {
		check(t, context.Cause(held.Context()))
		return pg.Psql(t, url, "SELECT now() - xact_start > '3s' AND backend_xid IS NULL AND backend_xmin IS NULL "+holders) == "t"
	})
	pg.Psql(t, url, "BEGIN; LOCK larder_lock_fences_v1 NOWAIT; COMMIT")
	check(t, held.Unlock(t.Context()))
}

func TestHoldersDoNotStarveThePool(t *testing.T) {
	pool := openPool(t, postgres.NewDatabase(t)+"&pool_max_conns=1")
	locker := poolLocker(t, pool, "", longTTL)
	take(t, locker, "one")
	take(t, locker, "two")
	check(t, pool.Ping(t.Context()))
}

func TestAFenceThatWasOvertakenIsDrawnAgain(t *testing.T) {
	direct, proxied, proxy := proxiedDatabase(t)
	gate := proxy.Hold(isTake)
	slow := background(t.Context(), postgresLocker(t, proxied, longTTL).TryLock)
	receive(t, "the slow caller to have drawn", gate.Reached())
	overtaker := cycle(t, postgresLocker(t, direct, longTTL), "job")
	gate.Release()

	got := receive(t, "the slow caller", slow)
	check(t, got.err)
	check(t, got.held.Unlock(t.Context()))
	wantAbove(t, got.held.Fence(), overtaker)
}

func TestALockTakenBetweenDrawingAndLockingIsRespected(t *testing.T) {
	direct, proxied, proxy := proxiedDatabase(t)
	gate := proxy.Hold(isTake)
	slow := background(t.Context(), postgresLocker(t, proxied, longTTL).TryLock)
	receive(t, "the slow caller to have drawn", gate.Reached())
	take(t, postgresLocker(t, direct, longTTL), "job")
	gate.Release()
	wantError(t, receive(t, "the slow caller", slow).err, lock.ErrHeld)
}

func TestAnInterruptedPostgresAttemptLeavesNoLock(t *testing.T) {
	direct, proxied, proxy := proxiedDatabase(t)
	locker := postgresLocker(t, proxied, longTTL)

	dropped := proxy.DropReply(isTake)
	cycle(t, locker, "job")
	receive(t, "the reply to be dropped", dropped.Reached())

	gate := proxy.HoldReply(isTake)
	ctx, cancel := context.WithCancel(t.Context())
	done := background(ctx, locker.Lock)
	receive(t, "the lock to be granted", gate.Reached())
	cancel()
	wantError(t, receive(t, "Lock to return", done).err, context.Canceled)
	gate.Release()
	cycle(t, postgresLocker(t, direct, longTTL), "job")
}

func TestAFleetCreatesTheFenceTableOnce(t *testing.T) {
	direct, proxied, proxy := proxiedDatabase(t)
	var gates []*testserver.Gate
	var all sync.WaitGroup
	for i := range 4 {
		gate, locker := proxy.Hold(testserver.Contains("CREATE TABLE")), postgresLocker(t, proxied, longTTL)
		all.Go(func() {
			if err := locker.Do(t.Context(), strconv.Itoa(i), func(context.Context, int64) error { return nil }); err != nil {
				t.Error(err)
			}
		})
		receive(t, "a caller to find the table missing", gate.Reached())
		gates = append(gates, gate)
	}
	for _, gate := range gates {
		gate.Release()
	}
	all.Wait()
	if got := postgres.Get(t).Psql(t, direct, "SELECT count(*) FROM larder_lock_fences_v1"); got != "4" {
		t.Errorf("the table has %s rows", got)
	}
}

func TestARoleThatCannotCreateTheTableIsToldSoAndWorksOnceItExists(t *testing.T) {
	pg := testserver.StartPostgres(t)
	pg.Psql(t, pg.URL(), "CREATE ROLE app LOGIN")
	locker := postgresLocker(t, strings.Replace(pg.URL(), "postgres@", "app@", 1), longTTL)
	if _, err := locker.Lock(t.Context(), "job"); err == nil || !strings.Contains(err.Error(), "creating the table larder_lock_fences_v1") {
		t.Fatalf("Lock returned %v", err)
	}
	pg.Psql(t, pg.URL(), lock.PostgresSchema+";"+lock.PostgresSchema+"; GRANT SELECT, INSERT, UPDATE ON larder_lock_fences_v1 TO app")
	cycle(t, locker, "job")
}

func TestPostgresFencesRiseThroughACrashAndALostTable(t *testing.T) {
	t.Parallel()
	pg := testserver.StartPostgres(t)
	locker := postgresLocker(t, pg.URL(), longTTL)
	held := take(t, locker, "job")
	pg.Restart()
	awaitLoss(t, held)
	afterCrash := cycle(t, locker, "job")
	wantAbove(t, afterCrash, held.Fence())
	pg.Psql(t, pg.URL(), "DROP TABLE larder_lock_fences_v1")
	wantAbove(t, cycle(t, locker, "job"), afterCrash)
}
