package lock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

const (
	partVariable = "LARDER_LOCK_TEST_PART"
	steps        = 40
)

func startPart(t *testing.T, part, lockURL, target string) *testserver.Process {
	return testserver.StartSelf(t, []string{partVariable + "=" + part}, lockURL, target)
}

// playPart is the main function of a child process. It reports "ready" or
// "locked", and then waits for SIGUSR1.
func playPart(part string, args []string) error {
	ctx, lockURL, target := context.Background(), args[0], args[1]
	proceed := make(chan os.Signal, 1)
	signal.Notify(proceed, syscall.SIGUSR1)
	locker, err := dial(ctx, lockURL)
	if err != nil {
		return err
	}

	if part == "count" {
		fmt.Println("ready")
		<-proceed
		for range steps {
			if err := locker.Do(ctx, "job", func(context.Context, int64) error { return increment(target) }); err != nil {
				return err
			}
		}
		return nil
	}

	return locker.Do(ctx, "job", func(held context.Context, fence int64) error {
		fmt.Println("locked", fence)
		<-proceed
		fmt.Println("context:", held.Err())
		// This holder writes regardless, like one paused just after it checked.
		db, err := pgxpool.New(ctx, target)
		if err != nil {
			return err
		}
		return saveReport(ctx, db, 7, "stale", fence)
	})
}

func dial(ctx context.Context, url string) (*lock.Locker, error) {
	cfg := lock.Config{TTL: shortTTL}
	if !strings.HasPrefix(url, "postgres") {
		client, err := larder.Open(url, larder.Config{})
		if err != nil {
			return nil, err
		}
		return lock.New(client, cfg)
	}
	client, clientErr := larder.Open("", larder.Config{})
	pool, poolErr := pgxpool.New(ctx, url)
	if err := errors.Join(clientErr, poolErr); err != nil {
		return nil, err
	}
	return lock.NewPostgres(client, pool, cfg)
}

// increment adds one to the number in a file, with no protection of its own.
func increment(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(strconv.Itoa(n+1)), 0o600)
}

// onServers runs a test on each kind of server that processes can share.
func onServers(t *testing.T, test func(t *testing.T, url string, locker *lock.Locker)) {
	t.Run("Redis", func(t *testing.T) {
		url := testserver.StartRedis(t).URL()
		test(t, url, redisLocker(t, url, longTTL))
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		url := postgres.NewDatabase(t)
		test(t, url, postgresLocker(t, url, longTTL))
	})
	t.Run("PgBouncer", func(t *testing.T) {
		url := testserver.StartPgBouncer(t, postgres.Get(t)).URL(postgres.NewDatabase(t))
		test(t, url, postgresLocker(t, url, longTTL))
	})
}

func awaitFence(t *testing.T, holder *testserver.Process) int64 {
	t.Helper()
	fence, err := strconv.ParseInt(strings.TrimPrefix(holder.WaitForLine("locked "), "locked "), 10, 64)
	check(t, err)
	return fence
}

func TestManyProcessesIncrementOneCounterWithoutLosingAStep(t *testing.T) {
	testserver.SkipIfShort(t)
	onServers(t, func(t *testing.T, url string, _ *lock.Locker) {
		path := filepath.Join(t.TempDir(), "counter")
		check(t, os.WriteFile(path, []byte("0"), 0o600))
		workers := make([]*testserver.Process, 5)
		for i := range workers {
			workers[i] = startPart(t, "count", url, path)
			workers[i].WaitForLine("ready")
		}
		for _, worker := range workers {
			worker.Signal(syscall.SIGUSR1)
		}
		for _, worker := range workers {
			if worker.Wait() != 0 {
				t.Fatal(worker.Output())
			}
		}
		got, err := os.ReadFile(path)
		check(t, err)
		if want := strconv.Itoa(len(workers) * steps); string(got) != want {
			t.Errorf("the counter is %s, want %s", got, want)
		}
	})
}

func TestAKilledHoldersLockFreesItself(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	onServers(t, func(t *testing.T, url string, locker *lock.Locker) {
		holder := startPart(t, "hold", url, "")
		fence := awaitFence(t, holder)
		wantHeld(t, locker, "job")
		holder.Kill()
		wantAbove(t, cycle(t, locker, "job"), fence)
	})
}

func TestAHolderPausedPastItsTTLIsFencedOut(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	url, database := testserver.StartRedis(t).URL(), postgres.NewDatabase(t)
	postgres.Get(t).Psql(t, database, reportsTable)
	db := openPool(t, database)

	paused := startPart(t, "hold", url, database)
	awaitFence(t, paused)
	paused.Signal(syscall.SIGSTOP)
	check(t, redisLocker(t, url, longTTL).Do(t.Context(), "job", func(ctx context.Context, fence int64) error {
		return errors.Join(saveReport(ctx, db, 7, "draft", fence), saveReport(ctx, db, 7, "fresh", fence))
	}))
	paused.Signal(syscall.SIGUSR1)
	paused.Signal(syscall.SIGCONT)
	paused.Wait()

	for _, want := range []string{"context: context canceled", errFenced.Error(), lock.ErrLost.Error()} {
		if !strings.Contains(paused.Output(), want) {
			t.Errorf("the paused holder did not say %q:\n%s", want, paused.Output())
		}
	}
	if got := postgres.Get(t).Psql(t, database, "SELECT body FROM reports"); got != "fresh" {
		t.Errorf("the report is %q", got)
	}
}

func TestAPausedHolderKeepsItsPostgresLock(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	url := postgres.NewDatabase(t)
	paused := startPart(t, "hold", url, "")
	awaitFence(t, paused)
	paused.Signal(syscall.SIGSTOP)
	testserver.Eventually(t, "the holder to be silent for twice its TTL", func() bool {
		return postgres.Get(t).Psql(t, url, "SELECT now() - state_change > '6s' "+holders) == "t"
	})
	wantHeld(t, postgresLocker(t, url, longTTL), "job")
}
