package sqlcheck

import (
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

var (
	soak      = flag.Bool("soak", false, "make a million comparisons")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schema; each further one takes the next. Even ones have ranges and pages")
	schemas   = flag.Int("schemas", 4, "how many schemas to try without -soak")

	postgres = testserver.SharedPostgres{Settings: testserver.Logical("jit=off")}
)

func TestMain(m *testing.M) { postgres.Around(m).Run() }

const queriesPerSchema = 100

type counts struct{ compared, hits, needed, needless, unstored atomic.Int64 }

func TestCachedResultsEqualTheDatabases(t *testing.T) {
	testserver.SkipIfShort(t)
	worlds, writes, changes := *schemas, 90, 2
	if *soak {
		worlds, writes, changes = 80, 123, 3
	}
	var total counts
	var failed atomic.Bool
	t.Run("seed", func(t *testing.T) {
		for i := range uint64(worlds) {
			t.Run(fmt.Sprint(*firstSeed+i), func(t *testing.T) {
				t.Parallel()
				if failed.Load() {
					return // one stale result is enough to read
				}
				defer func() { failed.CompareAndSwap(false, t.Failed()) }()
				w := newWorld(t, *firstSeed+i, &total)
				w.compare("the first load")
				for n := 1; n <= writes; n++ {
					if n%(writes/changes) == writes/changes/2 {
						w.compare(w.changeSchema())
					}
					w.compare(w.apply(w.write()))
				}
				total.unstored.Add(insight.QueriesOf(addon.Of(w.client)).Totals().NotStored)
			})
		}
	})
	compared, hits := total.compared.Load(), total.hits.Load()
	t.Logf("%d comparisons: %d hits, %d reloads with a new result, %d needless reloads; %d results were not stored",
		compared, hits, total.needed.Load(), total.needless.Load(), total.unstored.Load())
	if !t.Failed() && (hits < compared*2/3 || total.needed.Load() < compared/100 || total.unstored.Load() > compared/100) {
		t.Error("too few hits or too few changes to prove anything")
	}
}

// A world is one schema with its queries.
type world struct {
	generator
	t       *testing.T
	total   *counts
	ddl     string
	direct  *pgx.Conn
	client  *larder.Client
	tracker *larderpg.Tracker
	cache   *larder.Cache[int, string]
	queries []query
	last    map[int]string
	loads   atomic.Int64
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func newWorld(t *testing.T, seed uint64, total *counts) *world {
	w := &world{t: t, total: total, last: map[int]string{}}
	w.generator = generator{Rand: rand.New(rand.NewPCG(seed, 0)), narrow: seed%2 == 0, detached: map[string]bool{}}
	ctx, url := t.Context(), postgres.NewDatabase(t)
	var err error
	w.direct, err = pgx.Connect(ctx, url+"&plan_cache_mode=force_generic_plan")
	w.must(err)
	t.Cleanup(func() { w.direct.Close(context.Background()) })
	w.ddl = w.schema()
	_, err = w.direct.Exec(ctx, w.ddl+pick(&w.generator, "", "; ANALYZE t0, t1, t2, t3"))
	w.must(err)
	w.must(larderpg.Install(ctx, w.direct, larderpg.InstallOptions{}))
	if w.onKey != nil {
		w.must(larderpg.Install(ctx, w.direct, larderpg.InstallOptions{Tables: w.onKey, OnKey: w.onKey}))
	}

	w.client, err = larder.Open("", larder.Config{Namespace: "check", Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	w.must(err)
	t.Cleanup(func() { w.client.Close(context.Background()) })
	w.tracker, err = larderpg.Open(ctx, w.client, url, larderpg.Config{CommitLag: time.Minute})
	w.must(err)
	t.Cleanup(func() { w.tracker.Close(context.Background()) })
	w.must(w.tracker.Sync(ctx))
	config, err := pgxpool.ParseConfig(url + "&pool_max_conns=1&plan_cache_mode=force_generic_plan")
	w.must(err)
	w.tracker.Attach(config.ConnConfig)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	w.must(err)
	t.Cleanup(pool.Close)

	for len(w.queries) < queriesPerSchema {
		q := w.query()
		_, err := w.direct.Exec(ctx, q.sql, q.args...)
		if code(err) == "0A000" { // a FULL JOIN whose condition has folded away
			continue
		} else if err != nil {
			t.Fatalf("%s: %v", q.sql, err)
		}
		w.queries = append(w.queries, q)
	}
	w.cache, err = larder.New(w.client, "query", func(ctx context.Context, i int) (string, error) {
		w.loads.Add(1)
		return result(pool.Query(ctx, w.queries[i].sql, w.queries[i].args...))
	}, larder.Options[int, string]{TTL: time.Hour, LoadTimeout: time.Minute})
	w.must(err)
	return w
}

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func result(rows pgx.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	var lines []string
	for rows.Next() {
		var line []byte
		for _, value := range rows.RawValues() {
			if line = append(hex.AppendEncode(line, value), '|'); value == nil {
				line = append(line, "null|"...)
			}
		}
		lines = append(lines, string(line))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n"), rows.Err()
}

func (w *world) apply(sql string) string {
	_, err := w.direct.Exec(w.t.Context(), sql)
	if err != nil && code(err) != "23514" { // the row's partition is detached
		w.t.Fatalf("%s: %v", sql, err)
	}
	w.must(w.tracker.Sync(w.t.Context()))
	return sql
}

func (w *world) changeSchema() string {
	sql := w.apply(w.generator.changeSchema())
	w.ddl += ";\n" + sql
	return sql
}

func (w *world) compare(after string) {
	ctx := w.t.Context()
	var batch pgx.Batch
	for _, q := range w.queries {
		batch.Queue(q.sql, q.args...)
	}
	results := w.direct.SendBatch(ctx, &batch)
	wanted := make([]string, len(w.queries))
	for i := range w.queries {
		var err error
		wanted[i], err = result(results.Query())
		w.must(err)
	}
	w.must(results.Close())

	for i, want := range wanted {
		loads := w.loads.Load()
		got, err := w.cache.Get(ctx, i)
		w.must(err)
		if q := w.queries[i]; got != want {
			plan, err := pgplan.Make(ctx, pgplan.Borrow(w.direct.PgConn(), time.Now().Add(time.Minute)), q.sql)
			w.must(err)
			w.t.Fatalf("stale after %s\n%s %v\ncached %q\ndirect %q\nended by %+v\n%s", after, q.sql, q.args, got, want, plan.Causes(), w.ddl)
		}
		switch last, loadedBefore := w.last[i]; {
		case w.loads.Load() == loads:
			w.total.hits.Add(1)
		case loadedBefore && last == got:
			w.total.needless.Add(1)
		default:
			w.total.needed.Add(1)
		}
		w.last[i] = got
	}
	w.total.compared.Add(int64(len(wanted)))
}
