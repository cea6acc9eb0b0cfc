package pgfollow

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A new slot waits for every open transaction of its server, so tests that hold one start their own.
var postgres = testserver.SharedPostgres{Settings: testserver.Logical()}

func TestMain(m *testing.M) {
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}

const (
	rows = 20

	// slowLag is a CommitLag that gives the longest lease, for tests that count loads.
	slowLag = time.Minute
)

// A world is a database with a table of rows items, and perhaps a Redis.
type world struct {
	testing.TB
	server   *testserver.Postgres
	url      string
	pool     *pgxpool.Pool
	redis    *testserver.Redis
	redisURL string
	secret   []byte
	items    uint32 // the table's OID
}

func newWorld(tb testing.TB, server *testserver.Postgres) *world {
	w := &world{TB: tb, server: server, url: server.NewDatabase(tb)}
	w.connect(w.url)
	w.createItems()
	return w
}

func (w *world) createItems() {
	w.exec(fmt.Sprintf(`CREATE TABLE items (id int PRIMARY KEY, owner int, n int NOT NULL DEFAULT 0, views int NOT NULL DEFAULT 0, body text);
		INSERT INTO items (id, owner) SELECT id, id %% 2 FROM generate_series(0, %d) id`, rows-1))
	w.install()
	w.items = w.oid("items")
}

func sharedWorld(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, postgres.Get(t))
}

func ownWorld(t *testing.T, settings ...string) *world {
	testserver.SkipIfShort(t)
	t.Parallel()
	return newWorld(t, testserver.StartPostgres(t, testserver.Logical(settings...)...))
}

func (w *world) withRedis() *world {
	w.redis = testserver.StartRedis(w.TB)
	w.redisURL = w.redis.URL()
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) connect(url string) {
	var err error
	w.pool, err = pgxpool.New(w.Context(), url+"&pool_max_conns=40")
	w.must(err)
	w.Cleanup(w.pool.Close)
}

func (w *world) install(onKey ...string) {
	_, err := pginstall.Install(w.Context(), w.pool, pginstall.Options{OnKey: onKey})
	w.must(err)
}

func (w *world) exec(sql string, args ...any) {
	w.Helper()
	_, err := w.pool.Exec(w.Context(), sql, args...)
	w.must(err)
}

func (w *world) number(sql string, args ...any) (n int64) {
	w.Helper()
	w.must(w.pool.QueryRow(w.Context(), sql, args...).Scan(&n))
	return n
}

func (w *world) oid(table string) uint32 {
	return uint32(w.number("SELECT $1::regclass::oid::int8", table))
}

func (w *world) slots() int64 {
	return w.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
}

func (w *world) begin(sql string) pgx.Tx {
	tx, err := w.pool.Begin(w.Context())
	w.must(err)
	w.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(w.Context(), sql)
	w.must(err)
	return tx
}

func (w *world) eventually(what string, cond func() bool) {
	w.Helper()
	testserver.Eventually(w.TB, what, cond)
}

// A process is a client with a follower, and caches whose loaders do what larderpg's tracer does.
type process struct {
	*world
	f       *Follower
	client  *larder.Client
	proxy   *testserver.Proxy         // between the follower and PostgreSQL
	toRedis *testserver.Proxy         // between the client and Redis; nil unless it was started by isolable
	byID    *larder.Cache[int, int64] // n of an item
	byOwner *larder.Cache[int, int64] // the sum of n over an owner's items
	loads   atomic.Int64
}

// start starts a process. The Config needs no Conn and no Name.
func (w *world) start(cfg Config) *process {
	w.Helper()
	return w.open(cfg, time.Minute)
}

// open is start with a limit on Open's wait.
func (w *world) open(cfg Config, wait time.Duration) *process {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), wait)
	defer cancel()
	p := &process{world: w, proxy: testserver.StartProxy(w.TB, w.server.Addr())}
	var err error
	p.client, err = larder.Open(w.redisURL, larder.Config{Timeout: time.Second, IDSecret: w.secret, Logger: slog.New(slog.NewTextHandler(w.Output(), nil))})
	w.must(err)
	w.Cleanup(func() { _ = p.client.Close(context.Background()) }) // fails if the test has stopped Redis
	if cfg.Conn == nil {
		cfg.Conn, err = pgx.ParseConfig(w.server.Through(p.proxy.Addr(), w.url))
		w.must(err)
	}
	cfg.Name, cfg.CommitLag = "db", cmp.Or(cfg.CommitLag, slowLag)
	p.f, err = Open(ctx, p.core(), cfg)
	w.must(err)
	w.Cleanup(func() {
		p.proxy.Cut() // spares the wait for a handover
		p.close()
	})
	p.byID = p.cache("by-id", "id", "SELECT coalesce(sum(n), -1) FROM items WHERE id = $1")
	p.byOwner = p.cache("by-owner", "owner", "SELECT coalesce(sum(n), -1) FROM items WHERE owner = $1")
	return p
}

// synced is start for a process that is expected to catch up.
func (w *world) synced(cfg Config) *process {
	w.Helper()
	p := w.start(cfg)
	p.sync()
	return p
}

func (p *process) cache(name, column, sql string) *larder.Cache[int, int64] {
	shape := pgshape.New(p.items, []string{column}, []string{"n"}, false)
	cache, err := larder.New(p.client, name, func(ctx context.Context, key int) (n int64, err error) {
		p.loads.Add(1)
		s, src := scope.From(ctx), p.f.Source()
		if s.RestOn(src); p.f.Register(ctx, shape) != nil {
			s.DoNotStore()
		}
		s.Depend(src.Ref(pgshape.SchemaGroup("postgres"), "")) // the role's own, which is first on its search path
		s.Depend(src.Ref(pgshape.TableGroup(p.items), ""), src.Ref(shape.Group(), ""), src.Ref(pgshape.DropGroup(shape.Group()), ""),
			src.Ref(shape.Group(), pgshape.Detail(fmt.Append(nil, key))))
		err = p.pool.QueryRow(ctx, sql, key).Scan(&n)
		return n, err
	}, larder.Options[int, int64]{TTL: 1000 * time.Hour, OutliveRedis: true})
	p.must(err)
	return cache
}

func (p *process) core() addon.Core { return addon.Of(p.client) }

func (p *process) now() clock.Time { return p.core().Now() }

// refsOf returns the Refs that the process hears because of sql.
func (p *process) refsOf(sql string) map[string]bool {
	p.sync()
	var mu sync.Mutex
	heard := map[string]bool{}
	p.f.Source().OnRefs(func(refs []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, ref := range refs {
			heard[ref] = true
		}
	})
	p.exec(sql)
	p.sync()
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(heard)
}

// awaitBeat returns just after one of the leader's ticks, so that the next is as far off as can be.
func (p *process) awaitBeat() {
	const sql = "SELECT hashtext(string_agg(application_name, '' ORDER BY pid)) FROM pg_stat_activity WHERE datname = current_database()"
	for last := p.number(sql); p.number(sql) == last; {
		time.Sleep(time.Millisecond)
	}
}

func (p *process) close() { p.must(p.f.Close(context.Background())) }

func (p *process) syncWithin(d time.Duration) error {
	ctx, cancel := context.WithTimeout(p.Context(), d)
	defer cancel()
	return p.f.Sync(ctx)
}

func (p *process) sync() {
	p.Helper()
	p.must(p.syncWithin(time.Minute))
}

func (p *process) get(id int) int64 {
	p.Helper()
	n, err := p.byID.Get(p.Context(), id)
	p.must(err)
	return n
}

// readAll reads every item, checks it against the database, and returns how many it loaded.
func (p *process) readAll() int64 {
	p.Helper()
	before := p.loads.Load()
	for id := range rows {
		if got, want := p.get(id), p.number("SELECT coalesce(sum(n), -1) FROM items WHERE id = $1", id); got != want {
			p.Fatalf("item %d is %d in the cache and %d in the database", id, got, want)
		}
	}
	return p.loads.Load() - before
}

// warm reads until every item is cached.
func (p *process) warm() {
	p.Helper()
	p.eventually("every item to be cached", func() bool {
		p.sync()
		return p.readAll() == 0
	})
}

// reloads checks that the process, once it has caught up, is right after so many loads.
func (p *process) reloads(want int64) {
	p.Helper()
	p.sync()
	if got := p.readAll(); got != want {
		p.Fatalf("%d items were loaded, want %d; %+v", got, want, p.f.Stats())
	}
}

func (p *process) awaitStandby() {
	p.Helper()
	p.eventually("a standby", func() bool { return p.f.Stats().Standby })
}

// pair starts a leader and its standby, and warms the standby.
func (w *world) pair(cfg Config) (leader, standby *process) {
	w.Helper()
	leader, standby = w.synced(cfg), w.synced(cfg)
	standby.awaitStandby()
	standby.warm()
	return leader, standby
}

// bothWays runs a test on a fleet with Redis and on one without.
func bothWays(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	t.Run("with Redis", func(t *testing.T) { test(t, sharedWorld(t).withRedis()) })
	t.Run("without Redis", func(t *testing.T) { test(t, sharedWorld(t)) })
}

// bothInstalls runs a test with the event trigger, and as an installation that has none.
func bothInstalls(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	t.Run("with an event trigger", func(t *testing.T) { test(t, sharedWorld(t)) })
	t.Run("without one", func(t *testing.T) { test(t, sharedWorld(t).withoutTrigger()) })
}

func (w *world) withoutTrigger() *world {
	w.exec(`DO $$ DECLARE t name; BEGIN
		FOR t IN SELECT evtname FROM pg_event_trigger LOOP EXECUTE format('DROP EVENT TRIGGER %I', t); END LOOP; END $$`)
	return w
}

// asFirstReleased leaves only the publication: no event trigger, and nothing that adds new tables.
func (w *world) asFirstReleased() *world {
	w.exec("DROP SCHEMA larder_tracking CASCADE")
	return w
}
