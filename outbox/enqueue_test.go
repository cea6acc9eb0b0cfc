package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"pgregory.net/rapid"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// A transact runs a statement and then fn in one transaction.
type transact func(c *larder.Client, db database, statement string, fn func() ([]larder.Ref, error)) error

// withBothDrivers gives a test a database that has the outbox and no trigger.
func withBothDrivers(t *testing.T, test func(*testing.T, database, transact)) {
	for name, run := range map[string]transact{
		"pgx": func(c *larder.Client, db database, statement string, fn func() ([]larder.Ref, error)) error {
			return outbox.Transact(db.tb.Context(), c, db, func(tx pgx.Tx) ([]larder.Ref, error) {
				_, _ = tx.Exec(db.tb.Context(), statement)
				return fn()
			})
		},
		"database/sql": func(c *larder.Client, db database, statement string, fn func() ([]larder.Ref, error)) error {
			std, err := sql.Open("pgx", db.url+"&default_query_exec_mode=exec")
			must(db.tb, err)
			defer std.Close()
			return outbox.TransactSQL(db.tb.Context(), c, std, func(tx *sql.Tx) ([]larder.Ref, error) {
				_, _ = tx.ExecContext(db.tb.Context(), statement)
				return fn()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t, productsTable+"INSERT INTO products VALUES (1); CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
			db.install()
			test(t, db, run)
		})
	}
}

func returning(refs ...larder.Ref) func() ([]larder.Ref, error) {
	return func() ([]larder.Ref, error) { return refs, nil }
}

func TestAWriterReadsItsOwnWriteWithoutARelay(t *testing.T) {
	t.Parallel()
	withBothDrivers(t, func(t *testing.T, db database, run transact) {
		redis := testserver.StartRedis(t)
		in := newInstance(db, redis.URL())
		in.wantPrice(1, 0)
		must(t, run(in.client, db, "UPDATE products SET price = 5", returning(in.prices.Ref(1), larder.Tag("all"))))
		in.wantPrice(1, 5)
		db.expect("", "product:1", "#all")

		redis.Kill()
		must(t, run(in.client, db, "UPDATE products SET price = 6", returning(in.prices.Ref(1))))
		in.wantPrice(1, 6)
		db.expect("", "product:1")
	})
}

func TestARollbackInvalidatesNothing(t *testing.T) {
	t.Parallel()
	withBothDrivers(t, func(t *testing.T, db database, run transact) {
		in := newInstance(db, testserver.StartRedis(t).URL())
		in.wantPrice(1, 0)
		db.exec("UPDATE products SET price = 1") // any invalidation would bring this to light
		const update = "UPDATE products SET price = 5"
		product := in.prices.Ref(1)

		refused := errors.New("refused")
		if err := run(in.client, db, update, func() ([]larder.Ref, error) { return []larder.Ref{product}, refused }); !errors.Is(err, refused) {
			t.Errorf("got %v, want the function's error", err)
		}
		wantError(t, run(in.client, db, "INSERT INTO once VALUES (1), (1)", returning(product)), "commit: ERROR: duplicate key")
		wantError(t, run(in.client, db, "SELECT 1 / 0", returning(product)), "current transaction is aborted")
		wantError(t, run(in.client, db, update, returning(product, larder.Ref{})), "refs[1]: the Ref is empty")
		wantError(t, run(in.client, db, update, returning(slices.Repeat([]larder.Ref{product}, 100_001)...)), "over the limit of 100000")
		func() {
			defer func() {
				if recover() == nil {
					t.Error("the panic was swallowed")
				}
			}()
			_ = run(in.client, db, update, func() ([]larder.Ref, error) { panic("boom") })
		}()

		in.wantPrice(1, 0)
		db.expect("")
		if n := db.count("(SELECT FROM products WHERE price = 1 FOR UPDATE NOWAIT) unchanged"); n != 1 {
			t.Error("a failed transaction was committed")
		}
	})
}

func TestACommitWhoseReplyIsLostStillInvalidates(t *testing.T) {
	t.Parallel()
	withBothDrivers(t, func(t *testing.T, db database, run transact) {
		in := newInstance(db, testserver.StartRedis(t).URL())
		in.wantPrice(1, 0)
		lossy, link := db.proxied()
		link.DropReply(testserver.Contains("commit\x00"))
		wantError(t, run(in.client, lossy, "UPDATE products SET price = 5", returning(in.prices.Ref(1))), "outbox: commit")
		in.wantPrice(1, 5)
	})
}

func TestEnqueueSaysWhenTheOutboxIsMissing(t *testing.T) {
	t.Parallel()
	withBothDrivers(t, func(t *testing.T, db database, run transact) {
		db.exec("DROP SCHEMA larder_outbox CASCADE")
		if err := run(newInstance(db, "").client, db, "SELECT", returning(larder.Tag("a"))); !errors.Is(err, outbox.ErrNotInstalled) {
			t.Errorf("got %v, want ErrNotInstalled", err)
		}
	})
}

// newCounter returns a cache whose every load gives a new number.
func newCounter[K comparable](tb testing.TB, c *larder.Client, name string) *larder.Cache[K, int64] {
	tb.Helper()
	var loads atomic.Int64
	cache, err := larder.New(c, name, func(context.Context, K) (int64, error) { return loads.Add(1), nil }, larder.Options[K, int64]{TTL: time.Hour})
	must(tb, err)
	return cache
}

// cacheNow fills an entry, and returns a function that waits until it has been invalidated.
func cacheNow[K comparable](tb testing.TB, cache *larder.Cache[K, int64], key K) (awaitInvalidation func()) {
	tb.Helper()
	get := func() int64 {
		value, err := cache.Get(tb.Context(), key)
		must(tb, err)
		return value
	}
	first := get()
	return func() {
		tb.Helper()
		testserver.Eventually(tb, fmt.Sprintf("%q to be invalidated", cache.Ref(key)), func() bool { return get() != first })
	}
}

func TestAnyKeyGetsThroughTheOutboxAlsoBehindPgBouncer(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	withBothDrivers(t, func(t *testing.T, direct database, run transact) {
		db := connect(t, testserver.StartPgBouncer(t, postgres.Get(t)).URL(direct.url))
		db.install(productTrigger)
		// The two share no Redis, so the reader learns only from its relay.
		writer, reader := newInstance(direct, ""), newInstance(direct, testserver.StartRedis(t).URL())
		reader.startRelay(db, outbox.RelayConfig{})
		reader.startRelay(db, outbox.RelayConfig{Notify: true})
		reader.wantPrice(1, 0)

		names := newCounter[string](t, reader.client, "name")
		var refs []larder.Ref
		var waits []func()
		for _, key := range append([]string{"", "NULL", ` {"a", \b} `, "'; --", "é:%", "\x00", "\xff~"}, numbered("n", 1, 1100)...) {
			refs = append(refs, names.Ref(key))
			if !strings.HasPrefix(key, "n") || key == "n1100" {
				waits = append(waits, cacheNow(t, names, key))
			}
		}
		must(t, run(writer.client, db, "UPDATE products SET price = 5", returning(refs...)))
		for _, wait := range waits {
			wait()
		}
		reader.awaitPrice(1, 5)
		awaitWatermark(reader, redisTime(reader))
		if status := db.status(); status.Backlog.Rows != 0 || status.SetAside != 0 {
			t.Errorf("got status %+v, want nothing left", status)
		}
		if log := reader.log.String(); strings.Contains(log, "cannot relay") {
			t.Errorf("a relay had trouble:\n%s", log)
		}
	})
}

func TestTriggersWriteTheRefsThatGoBuilds(t *testing.T) {
	t.Parallel()
	type parts struct {
		Text     string
		Number   int64
		ID       uuid.UUID
		Flag     bool
		Mood     string
		Big      uint64
		Language string `larder:"variant"`
	}
	const schema = `
		CREATE TYPE mood AS ENUM ('a:b', 'Calm');
		CREATE DOMAIN label AS varchar(100);
		CREATE TABLE things (text label, number bigint, id uuid, flag boolean, mood mood, big numeric(20))`
	keyed := func(cache string, key ...string) outbox.Trigger {
		return outbox.Trigger{Table: "things", Cache: cache, Key: key}
	}
	inBothModes(t, schema, keyed("parts", "text", "number", "id", "flag", "mood", "big"), func(t *testing.T, db database) {
		db.install(keyed("text", "text"), keyed("number", "number"), keyed("id", "id"), keyed("flag", "flag"))
		c := newInstance(db, "").client
		whole, text, number := newCounter[parts](t, c, "parts"), newCounter[string](t, c, "text"), newCounter[int64](t, c, "number")
		id, flag := newCounter[uuid.UUID](t, c, "id"), newCounter[bool](t, c, "flag")
		rapid.Check(t, func(r *rapid.T) {
			key := parts{
				Text:   rapid.StringMatching(`([:%#*{}"'\\ ,~]|%3A|[^\x00]){0,12}`).Draw(r, "text"),
				Number: rapid.Int64().Draw(r, "number"),
				ID:     uuid.UUID(rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(r, "id")),
				Flag:   rapid.Bool().Draw(r, "flag"),
				Mood:   rapid.SampledFrom([]string{"a:b", "Calm"}).Draw(r, "mood"),
				Big:    rapid.Uint64().Draw(r, "big"),
			}
			db.exec("INSERT INTO things VALUES ($1, $2, $3, $4, $5, $6)", key.Text, key.Number, key.ID, key.Flag, key.Mood, key.Big)
			want := []string{
				flag.Ref(key.Flag).String(), id.Ref(key.ID).String(), number.Ref(key.Number).String(),
				whole.Ref(key).String(), text.Ref(key.Text).String(),
			}
			if got := db.takeRefs(); !slices.Equal(got, want) {
				r.Fatalf("SQL wrote %q and Go builds %q", got, want)
			}
		})
	})
}

func TestEnqueueExecTakesAWrappedTransaction(t *testing.T) {
	t.Parallel()
	db, _ := newShop(t)
	in := newInstance(db, "")
	sqlDB, err := sql.Open("pgx", db.url)
	must(t, err)
	defer sqlDB.Close()
	for _, c := range []struct {
		end  func(*sql.Tx) error
		want []string
	}{{(*sql.Tx).Rollback, nil}, {(*sql.Tx).Commit, []string{"product:1"}}} {
		tx, err := sqlDB.BeginTx(t.Context(), nil)
		must(t, err)
		must(t, outbox.EnqueueExec(t.Context(), in.client, preparingTx{tx}, in.prices.Ref(1)))
		must(t, c.end(tx))
		db.expect("", c.want...)
	}
}

// A preparingTx prepares each statement, as an ORM's wrapper may.
type preparingTx struct{ tx *sql.Tx }

func (p preparingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := p.tx.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	return statement.ExecContext(ctx, args...)
}

func TestTransactInvalidatesEvenIfAnEnclosingScopeRollsBack(t *testing.T) {
	t.Parallel()
	db, _ := newShop(t)
	in := newInstance(db, "")
	in.wantPrice(1, 0)
	ctx, outer := larder.BeginTx(t.Context())
	must(t, outbox.Transact(ctx, in.client, db, func(tx pgx.Tx) ([]larder.Ref, error) {
		_, err := tx.Exec(ctx, "UPDATE products SET price = 5")
		return []larder.Ref{in.prices.Ref(1)}, err
	}))
	must(t, outer.End(ctx, larder.RolledBack))
	in.wantPrice(1, 5)
}
