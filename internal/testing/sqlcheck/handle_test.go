package sqlcheck

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// A driver is a pool or a *sql.DB with one connection, so that a SET holds for what follows.
type driver interface {
	// answer prints a statement's rows, or else its SQLSTATE.
	answer(ctx context.Context, sql string, args ...any) string
	// transact runs statements in a transaction, and returns the last one's answer.
	transact(ctx context.Context, commit bool, statements ...query) string
}

func printed(rows string, err error) string {
	if err != nil && code(err) == "" {
		panic(err)
	}
	if err != nil {
		return "SQLSTATE " + code(err)
	}
	return rows
}

type poolDriver struct {
	pool interface {
		Query(context.Context, string, ...any) (pgx.Rows, error)
		Begin(context.Context) (pgx.Tx, error)
	}
}

func (d poolDriver) answer(ctx context.Context, sql string, args ...any) string {
	return printed(result(d.pool.Query(ctx, sql, args...)))
}

func (d poolDriver) transact(ctx context.Context, commit bool, statements ...query) (last string) {
	tx, err := d.pool.Begin(ctx)
	if err != nil {
		panic(err)
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it may have been committed
	for _, q := range statements {
		last = printed(result(tx.Query(ctx, q.sql, q.args...)))
	}
	if commit {
		_ = tx.Commit(ctx) // a statement may have failed
	}
	return last
}

type dbDriver struct{ db *sql.DB }

func (d dbDriver) answer(ctx context.Context, sql string, args ...any) string {
	return printed(values(d.db.QueryContext(ctx, sql, args...)))
}

func (d dbDriver) transact(ctx context.Context, commit bool, statements ...query) (last string) {
	tx, err := d.db.BeginTx(ctx, nil)
	if err != nil {
		panic(err)
	}
	defer tx.Rollback() //nolint:errcheck // it may have been committed
	for _, q := range statements {
		last = printed(values(tx.QueryContext(ctx, q.sql, q.args...)))
	}
	if commit {
		_ = tx.Commit() // a statement may have failed
	}
	return last
}

func values(rows *sql.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer rows.Close()
	names, _ := rows.Columns()
	row, targets := make([]any, len(names)), make([]any, len(names))
	for i := range row {
		targets[i] = &row[i]
	}
	var lines []string
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		lines = append(lines, fmt.Sprintf("%#v", row))
	}
	slices.Sort(lines)
	return fmt.Sprintln(names, lines), rows.Err()
}

// A pair is a cached handle, and a plain driver of its kind whose session is kept the same.
type pair struct {
	cached, plain driver
	settings      []string // that both have run
}

// A fleet is instances that share nothing but a database and a Redis. Each has both handles.
type fleet struct {
	generator
	t        *testing.T
	role     string
	history  []string
	pairs    []*pair
	clients  []*larder.Client
	queries  []query
	compared int64
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// The second schema has a table of the same name, and the role sees a part of two others.
const sessionSchema = `
	CREATE SCHEMA other; CREATE TABLE other.t0 AS SELECT * FROM t0 WHERE id %% 2 = 0;
	CREATE ROLE %[1]s; GRANT ALL ON SCHEMA other TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA public, other TO %[1]s;
	ALTER TABLE t2 ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t2 USING (id %% 2 = current_setting('app.tenant')::int);
	ALTER TABLE t3 ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON t3 USING (id < 5);`

func newFleet(t *testing.T, seed uint64) *fleet {
	f := &fleet{t: t, generator: generator{Rand: rand.New(rand.NewPCG(seed, 0)), detached: map[string]bool{}, narrow: seed%2 == 0}}
	ctx, url, redis := t.Context(), postgres.NewDatabase(t), testserver.StartRedis(t)
	direct, err := pgx.Connect(ctx, url)
	f.must(err)
	defer direct.Close(ctx)
	f.role = "tenant_of_" + direct.Config().Database
	f.history = []string{f.schema(), fmt.Sprintf(sessionSchema, f.role)}
	_, err = direct.Exec(ctx, strings.Join(f.history, ";\n"))
	f.must(err)
	f.must(larderpg.Install(ctx, direct, larderpg.InstallOptions{}))
	for len(f.queries) < queriesPerSchema/4 {
		// Results under row security are not stored, so only some queries may read those tables.
		if q := f.query(); len(f.queries)%3 == 0 || !strings.Contains(q.sql, "t2") && !strings.Contains(q.sql, "t3") {
			f.queries = append(f.queries, q)
		}
	}
	for range 2 {
		f.addInstance(url, redis.URL())
	}
	return f
}

func (f *fleet) addInstance(url, redisURL string) {
	t, ctx := f.t, f.t.Context()
	client, err := larder.Open(redisURL, larder.Config{Namespace: "check", Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	f.must(err)
	t.Cleanup(func() { client.Close(context.Background()) })
	tracker, err := larderpg.Open(ctx, client, url, larderpg.Config{CommitLag: 20 * time.Second})
	f.must(err)
	f.must(tracker.Sync(ctx))
	config, err := pgxpool.ParseConfig(url + "&pool_max_conns=1&plan_cache_mode=force_generic_plan&app.tenant=0")
	f.must(err)

	cachedPool, err := tracker.NewPool(ctx, config)
	f.must(err)
	t.Cleanup(cachedPool.Close)
	plainPool, err := pgxpool.NewWithConfig(ctx, config)
	f.must(err)
	t.Cleanup(plainPool.Close)
	cachedDB, plainDB := tracker.OpenDB(config.ConnConfig), stdlib.OpenDB(*config.ConnConfig)
	for _, db := range []*sql.DB{cachedDB, plainDB} {
		db.SetMaxOpenConns(1)
		t.Cleanup(func() { db.Close() })
	}
	f.clients = append(f.clients, client)
	f.pairs = append(f.pairs, &pair{cached: poolDriver{cachedPool}, plain: poolDriver{plainPool}}, &pair{cached: dbDriver{cachedDB}, plain: dbDriver{plainDB}})
}

// step does one thing through one handle.
func (f *fleet) step(p *pair) {
	ctx, g := f.t.Context(), &f.generator
	setting := pick(g, "SET ROLE "+f.role, "RESET ROLE", "SET search_path = other, public", "SET app.tenant = 1", "SET app.tenant = 0",
		"SELECT set_config('search_path', 'other, public', false)", "RESET ALL", "RESET ALL")
	did := f.write()
	switch n := f.IntN(10); {
	case n < 2:
		did, p.settings = setting, append(p.settings, setting)
		p.cached.answer(ctx, setting)
		p.plain.answer(ctx, setting)
	case n < 4: // its setting ends with it
		statements := []query{{sql: pick(g, "SET LOCAL ROLE "+f.role, "SET LOCAL search_path = other, public", "SELECT")}, {sql: did}, pick(g, f.queries...)}
		want, commit := p.plain.transact(ctx, false, statements...), f.chance(70)
		did = fmt.Sprintf("%v, with commit = %v", statements, commit)
		if got := p.cached.transact(ctx, commit, statements...); got != want {
			f.t.Fatalf("in %s\ncached %s\nplain %s", did, got, want)
		}
	default:
		p.cached.answer(ctx, did)
	}
	f.history = append(f.history, did)
}

func (f *fleet) compare(p *pair) {
	for _, q := range f.queries {
		// The handle comes first, so that the commit has had no time to spread by itself.
		got, want := p.cached.answer(f.t.Context(), q.sql, q.args...), p.plain.answer(f.t.Context(), q.sql, q.args...)
		if got != want {
			f.t.Fatalf("%T after %q: %s %v\ncached %s\nplain %s\n%s", p.cached, p.settings, q.sql, q.args, got, want, strings.Join(f.history, ";\n"))
		}
		f.compared++
	}
}

func TestHandlesAnswerAsPlainDriversDo(t *testing.T) {
	testserver.SkipIfShort(t)
	worlds, steps := uint64(2), 60
	if *soak {
		worlds, steps = 8, 250
	}
	for seed := *firstSeed; seed < *firstSeed+worlds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, seed)
			for range steps {
				writer := f.IntN(len(f.pairs))
				f.step(f.pairs[writer])
				for i := range f.pairs {
					f.compare(f.pairs[(writer+2+i)%len(f.pairs)]) // the other instance first, with no Sync
				}
			}
			var hits int64
			for _, client := range f.clients {
				hits += insight.QueriesOf(addon.Of(client)).Totals().Hits
			}
			t.Logf("%d comparisons, %d hits", f.compared, hits)
			if hits < f.compared/5 {
				t.Error("too few hits to prove anything")
			}
		})
	}
}
