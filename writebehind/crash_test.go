package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

const stopAtVariable = "LARDER_TEST_STOP_AT"

func newShop(tb testing.TB, url string) shop {
	tb.Helper()
	db, err := pgxpool.New(context.Background(), url+"&pool_max_conns=16")
	check(tb, err)
	tb.Cleanup(db.Close)
	s := shop{db}
	s.exec(tb, schema)
	return s
}

func (s shop) exec(tb testing.TB, sql string) {
	tb.Helper()
	_, err := s.db.Exec(context.Background(), sql)
	check(tb, err)
}

func (s shop) number(tb testing.TB, query string) (n int64) {
	tb.Helper()
	check(tb, s.db.QueryRow(context.Background(), query).Scan(&n))
	return n
}

// An instance is an application with the documented sinks.
type instance struct {
	views *writebehind.Counter[int64]
	carts *writebehind.Cache[int64, string]
}

// start runs each call of a sink through around.
func (s shop) start(client *larder.Client, interval time.Duration, around func(context.Context, func(context.Context) error) error) (instance, error) {
	views, err := writebehind.NewCounter(client, "views", s.loadViews, func(ctx context.Context, batch []writebehind.Delta[int64]) error {
		return around(ctx, func(ctx context.Context) error { return s.saveViews(ctx, batch) })
	}, writebehind.Options[int64, writebehind.Total]{Interval: interval, SinkTimeout: time.Second, Strict: true})
	if err != nil {
		return instance{}, err
	}
	carts, err := writebehind.New(client, "cart", s.loadCart, func(ctx context.Context, batch []writebehind.Write[int64, string]) error {
		return around(ctx, func(ctx context.Context) error { return s.saveCarts(ctx, batch) })
	}, writebehind.Options[int64, string]{Interval: interval, SinkTimeout: time.Second, Strict: true})
	return instance{views, carts}, err
}

func directly(ctx context.Context, save func(context.Context) error) error { return save(ctx) }

// flushUntilKilled is the child process. Its sinks stop at a moment of their commit.
func flushUntilKilled(moment string) error {
	db, dbErr := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	client, err := larder.Open(os.Getenv("REDIS_URL"), testConfig())
	if err = errors.Join(dbErr, err); err != nil {
		return err
	}
	_, err = shop{db}.start(client, time.Millisecond, func(_ context.Context, save func(context.Context) error) error {
		if moment != "before" {
			if err := save(context.Background()); err != nil {
				return err
			}
		}
		fmt.Println("stopped")
		select {}
	})
	if err != nil {
		return err
	}
	select {}
}

// commitsWait makes each COMMIT that wrote a row wait for advisory lock 1.
const commitsWait = `
CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER wait AFTER INSERT OR UPDATE ON views INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
CREATE CONSTRAINT TRIGGER wait AFTER INSERT OR UPDATE ON carts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();`

func TestEveryWriteArrivesOnceWhenAFlusherIsKilledAroundItsCommit(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for _, moment := range []string{"before", "during", "after"} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
			url, ctx := postgres.NewDatabase(t), patient(t)
			s := newShop(t, url)
			client := open(t, server.URL())
			app, err := s.start(client, never, directly)
			check(t, err)
			for product := range int64(20) {
				check(t, errors.Join(app.views.Add(ctx, product, 5), app.carts.Put(ctx, product, "first")))
			}
			check(t, client.Close(ctx))

			holder, err := s.db.Begin(ctx)
			check(t, err)
			defer func() { _ = holder.Rollback(ctx) }()
			if moment == "during" {
				s.exec(t, commitsWait)
				_, err = holder.Exec(ctx, `SELECT pg_advisory_xact_lock(1)`)
				check(t, err)
			}
			child := testserver.StartSelf(t, []string{stopAtVariable + "=" + moment, "REDIS_URL=" + server.URL(), "DATABASE_URL=" + url})
			if moment == "during" {
				testserver.Eventually(t, "both commits to be under way", func() bool {
					return s.number(t, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`) == 2
				})
			} else {
				child.WaitForLine("stopped")
				child.WaitForLine("stopped")
			}
			child.Kill()
			server.Restart()

			app, err = s.start(open(t, server.URL()), never, directly)
			check(t, err)
			check(t, errors.Join(app.views.Add(ctx, 0, 1), app.carts.Put(ctx, 0, "second"), app.carts.Delete(ctx, 1)))
			check(t, holder.Rollback(ctx)) // the dead process's commits now complete
			if n, err := app.views.Get(ctx, 0); n != 6 {
				t.Errorf("read %d, %v before the recovery; want 6", n, err)
			}
			check(t, errors.Join(app.views.Close(ctx), app.carts.Close(ctx)))

			for query, want := range map[string]int64{
				`SELECT count(*) FROM views WHERE n = 5`:                             19,
				`SELECT n FROM views WHERE product = 0`:                              6,
				`SELECT count(*) FROM carts WHERE items = 'first'`:                   18,
				`SELECT count(*) FROM carts WHERE customer = 0 AND items = 'second'`: 1,
				`SELECT count(*) FROM carts WHERE customer = 1 AND items IS NULL`:    1,
			} {
				if got := s.number(t, query); got != want {
					t.Errorf("%s: %d, want %d", query, got, want)
				}
			}
		})
	}
}

// Each read must lie between the Adds that had returned when it began and those that
// had begun when it returned, while sinks fail before and after their commits.
func TestCountsStayExactUnderFailingSinksAndARedisRestart(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	s := newShop(t, postgres.NewDatabase(t))
	var calls, reads atomic.Int64
	var calm atomic.Bool
	flaky := func(ctx context.Context, save func(context.Context) error) error {
		switch turn := calls.Add(1) % 9; {
		case calm.Load():
		case turn == 3:
			return errDown
		case turn == 6:
			return errors.Join(save(ctx), errDown)
		}
		return save(ctx)
	}

	var begun, done [4]atomic.Int64
	var apps []instance
	var workers sync.WaitGroup
	running, stop := context.WithCancel(t.Context())
	defer workers.Wait()
	defer stop()
	for seed := range uint64(3) {
		app, err := s.start(open(t, server.URL()), 2*time.Millisecond, flaky)
		check(t, err)
		apps = append(apps, app)
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); running.Err() == nil; {
				key := random.Int64N(int64(len(begun)))
				begun[key].Add(1)
				if err := app.views.Add(running, key, 1); err == nil {
					done[key].Add(1)
				} else if !errors.Is(err, writebehind.ErrUnconfirmed) {
					begun[key].Add(-1)
					time.Sleep(20 * time.Millisecond) // leaves the CPU to the server that is starting
				}
				least := done[key].Load()
				if n, err := app.views.Get(running, key); err == nil {
					if reads.Add(1); n < least || n > begun[key].Load() {
						t.Errorf("read %d, want from %d to %d", n, least, begun[key].Load())
						return
					}
				}
			}
		})
	}
	busyForAWhile := func() {
		moreCalls, moreReads := calls.Load()+18, reads.Load()+100
		testserver.Eventually(t, "traffic", func() bool { return t.Failed() || calls.Load() > moreCalls && reads.Load() > moreReads })
	}
	busyForAWhile()
	server.Restart()
	busyForAWhile()
	stop()
	workers.Wait()

	calm.Store(true)
	check(t, apps[0].views.Flush(patient(t)))
	replay(t, open(t, server.URL()), "views") // a record may have been unlucky five times
	for _, app := range apps {
		check(t, app.views.Close(patient(t)))
	}
	for key := range begun {
		if n := s.number(t, fmt.Sprint(`SELECT n FROM views WHERE product = `, key)); n < done[key].Load() || n > begun[key].Load() {
			t.Errorf("row %d ends at %d, want from %d to %d", key, n, done[key].Load(), begun[key].Load())
		}
	}
}

func TestARowThatBreaksAConstraintBecomesADeadLetterAtOnce(t *testing.T) {
	t.Parallel()
	s, client, ctx := newShop(t, postgres.NewDatabase(t)), open(t, testserver.StartRedis(t).URL()), patient(t)
	s.exec(t, `ALTER TABLE views ADD CHECK (n >= 0)`)
	app, err := s.start(client, never, directly)
	check(t, err)
	check(t, app.views.Add(ctx, 1, -1))
	check(t, app.views.Flush(ctx))
	wantBacklog(t, client, "views", 0, 1)
}
