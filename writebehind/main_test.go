package writebehind_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) {
	if moment := os.Getenv(stopAtVariable); moment != "" {
		log.Fatal(flushUntilKilled(moment))
	}
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}

// never is an Interval that leaves flushing to Flush.
const never = time.Hour

type (
	counterOptions = writebehind.Options[string, writebehind.Total]
	cacheOptions   = writebehind.Options[string, string]
	delta          = writebehind.Delta[string]
	write          = writebehind.Write[string, string]
)

var errDown = errors.New("the database is down")

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// patient returns a context that outlasts anything but a hang.
func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	tb.Cleanup(cancel)
	return ctx
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func testConfig() larder.Config {
	return larder.Config{Namespace: "shop", Timeout: 5 * time.Second, MaxLag: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)}
}

func open(tb testing.TB, url string, adjust ...func(*larder.Config)) *larder.Client {
	tb.Helper()
	cfg := testConfig()
	for _, change := range adjust {
		change(&cfg)
	}
	client, err := larder.Open(url, cfg)
	check(tb, err)
	tb.Cleanup(func() { _ = client.Close(patient(tb)) })
	return client
}

// onEachJournal runs a test with the journal in Redis, and with it in the process.
func onEachJournal(t *testing.T, test func(t *testing.T, client *larder.Client)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(t, open(t, testserver.StartRedis(t).URL())) })
	t.Run("in process", func(t *testing.T) { test(t, open(t, "")) })
}

// A table is a source whose sinks fence as the documented ones do.
type table struct {
	mu      sync.Mutex
	rows    map[string]row
	batches [][]string // the keys of each call of a sink
	loads   int

	// around, if set, stands in for a sink and decides whether it commits.
	around func(keys []string, commit func()) error
	// beforeLoad, if set, runs before a loader reads.
	beforeLoad func()
}

type row struct {
	n, seq  int64
	value   string
	deleted bool
}

func newTable() *table { return &table{rows: map[string]row{}} }

func locked[T any](db *table, read func() T) T {
	db.mu.Lock()
	defer db.mu.Unlock()
	return read()
}

func (db *table) change(fn func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	fn()
}

func (db *table) intercept(around func(keys []string, commit func()) error) {
	db.change(func() { db.around = around })
}

func (db *table) row(key string) row { return locked(db, func() row { return db.rows[key] }) }
func (db *table) all() map[string]row {
	return locked(db, func() map[string]row { return maps.Clone(db.rows) })
}
func (db *table) sinkCalls() [][]string {
	return locked(db, func() [][]string { return slices.Clone(db.batches) })
}
func (db *table) loadCount() int { return locked(db, func() int { return db.loads }) }

func (db *table) read(key string) (row, error) {
	if hook := locked(db, func() func() { db.loads++; return db.beforeLoad }); hook != nil {
		hook()
	}
	if r := db.row(key); r != (row{}) && !r.deleted {
		return r, nil
	}
	return row{}, larder.ErrNotFound
}

func (db *table) loadTotal(_ context.Context, key string) (writebehind.Total, error) {
	r, err := db.read(key)
	return writebehind.Total{N: r.n, Seq: r.seq}, err
}

func (db *table) loadValue(_ context.Context, key string) (string, error) {
	r, err := db.read(key)
	return r.value, err
}

func (db *table) apply(keys []string, next func(i int, old row) row) error {
	commit := func() {
		db.change(func() {
			for i, key := range keys {
				if r := next(i, db.rows[key]); r.seq > db.rows[key].seq {
					db.rows[key] = r
				}
			}
		})
	}
	var around func([]string, func()) error
	if db.change(func() { db.batches, around = append(db.batches, keys), db.around }); around != nil {
		return around(keys, commit)
	}
	commit()
	return nil
}

func (db *table) addDeltas(_ context.Context, batch []delta) error {
	var keys []string
	for _, d := range batch {
		keys = append(keys, d.Key)
	}
	return db.apply(keys, func(i int, old row) row { return row{n: old.n + batch[i].N, seq: batch[i].Seq} })
}

func (db *table) putValues(_ context.Context, batch []write) error {
	var keys []string
	for _, w := range batch {
		keys = append(keys, w.Key)
	}
	return db.apply(keys, func(i int, _ row) row {
		return row{value: batch[i].Value, deleted: batch[i].Deleted, seq: batch[i].Seq}
	})
}

// A stall holds up one call of a sink.
type stall struct {
	reached chan struct{}
	release func()
}

// stallOnce holds up the next call of a sink, before or after its commit.
func (db *table) stallOnce(t *testing.T, afterCommit bool) stall {
	released := make(chan struct{})
	s := stall{make(chan struct{}), sync.OnceFunc(func() { close(released) })}
	t.Cleanup(s.release)
	db.intercept(func(_ []string, commit func()) error {
		db.intercept(nil)
		if afterCommit {
			commit()
		} else {
			defer commit()
		}
		close(s.reached)
		<-released
		return nil
	})
	return s
}

// refuse makes the sinks fail every batch that has key.
func (db *table) refuse(key string, err error) {
	db.intercept(func(keys []string, commit func()) error {
		if slices.Contains(keys, key) {
			return err
		}
		commit()
		return nil
	})
}

func await(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-patient(t).Done():
		t.Fatal("timed out waiting for " + what)
	}
}

// flushInBackground returns a function that waits for the Flush to succeed.
func flushInBackground(t *testing.T, flush func(context.Context) error) func() {
	done, ctx := make(chan error, 1), patient(t)
	go func() { done <- flush(ctx) }()
	return func() {
		t.Helper()
		check(t, <-done)
	}
}

func (db *table) counter(t *testing.T, client *larder.Client, opts counterOptions) *writebehind.Counter[string] {
	t.Helper()
	c, err := writebehind.NewCounter(client, "views", db.loadTotal, db.addDeltas, opts)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(cancelled()) }) // or the client waits for a sink that fails
	return c
}

func (db *table) cache(t *testing.T, client *larder.Client, opts cacheOptions) *writebehind.Cache[string, string] {
	t.Helper()
	c, err := writebehind.New(client, "cart", db.loadValue, db.putValues, opts)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(cancelled()) }) // or the client waits for a sink that fails
	return c
}

func wantGet[V comparable](t *testing.T, c interface {
	Get(context.Context, string) (V, error)
}, key string, want V,
) {
	t.Helper()
	if got, err := c.Get(patient(t), key); err != nil || got != want {
		t.Fatalf("Get(%q) = %v, %v; want %v", key, got, err, want)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func backlog(t *testing.T, client *larder.Client, name string) writebehind.Backlog {
	t.Helper()
	all, err := writebehind.ReadBacklogs(patient(t), client)
	check(t, err)
	i := slices.IndexFunc(all, func(b writebehind.Backlog) bool { return b.Name == name })
	if i < 0 {
		t.Fatalf("no journal named %s in %v", name, all)
	}
	return all[i]
}

func wantBacklog(t *testing.T, client *larder.Client, name string, pending, dead int) {
	t.Helper()
	if b := backlog(t, client, name); b.Pending != pending || b.DeadLetters != dead {
		t.Fatalf("backlog %+v, want %d pending and %d dead", b, pending, dead)
	}
}
