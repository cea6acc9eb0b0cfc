package larderpg_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

const shopSchema = `
CREATE TABLE brands (id int PRIMARY KEY, name text);
CREATE TABLE products (id bigint PRIMARY KEY, slug text UNIQUE, brand int, category int, name text, price int, stock int);
CREATE INDEX ON products (category);
CREATE TABLE reviews (id int PRIMARY KEY, product bigint, stars int);
INSERT INTO brands SELECT i, 'brand ' || i FROM generate_series(1, 6) i;
INSERT INTO products SELECT i, 'p' || i, i, i % 2, 'product ' || i, 10 * i, 5 FROM generate_series(1, 6) i;
INSERT INTO reviews VALUES (1, 1, 5), (2, 2, 3);
CREATE FUNCTION brand_name(int) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT name FROM brands WHERE id = $1); END';
CREATE FUNCTION restock() RETURNS void LANGUAGE sql AS 'UPDATE products SET stock = stock + 1';
CREATE FUNCTION nightly() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM restock(); END';`

// A shop is a tracked database with a cache in front of it.
type shop struct {
	tb      testing.TB
	url     string
	client  *larder.Client
	tracker *larderpg.Tracker
	pool    *pgxpool.Pool // attached, with one connection
	other   *pgxpool.Pool // not attached
	cache   *larder.Cache[string, string]
	log     lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func noError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newShop(tb testing.TB, moreSchema string) *shop {
	return newShopAt(tb, postgres.NewDatabase(tb), moreSchema)
}

// ownServer is for a test that makes a role, which ends the entries of every database on its server.
func ownServer(tb testing.TB) (url string) {
	return testserver.StartPostgres(tb, testserver.Logical()...).URL()
}

func newShopAt(tb testing.TB, url, moreSchema string) *shop {
	return newShopWith(tb, url, moreSchema, larderpg.Config{CommitLag: time.Minute}) // so that only changes end entries
}

func newShopWith(tb testing.TB, url, moreSchema string, config larderpg.Config) *shop {
	tb.Helper()
	s := &shop{tb: tb, url: url}
	var err error
	s.other, err = pgxpool.New(tb.Context(), s.url)
	noError(tb, err)
	tb.Cleanup(s.other.Close)
	_, err = s.other.Exec(tb.Context(), shopSchema+moreSchema)
	noError(tb, err)
	noError(tb, larderpg.Install(tb.Context(), s.other, larderpg.InstallOptions{}))

	s.client, err = larder.Open("", larder.Config{Namespace: "shop", Logger: slog.New(slog.NewTextHandler(&s.log, nil))})
	noError(tb, err)
	tb.Cleanup(func() { s.client.Close(context.Background()) })
	s.tracker, err = larderpg.Open(tb.Context(), s.client, s.url, config)
	noError(tb, err)
	tb.Cleanup(func() { s.tracker.Close(context.Background()) })
	noError(tb, s.tracker.Sync(tb.Context()))
	s.pool = s.attach(s.url, func(*pgx.ConnConfig) {})
	s.cache, err = larder.New[string, string](s.client, "page", nil, larder.Options[string, string]{TTL: time.Hour})
	noError(tb, err)
	return s
}

func (s *shop) attach(url string, change func(*pgx.ConnConfig)) *pgxpool.Pool {
	return s.attachPool(url, func(c *pgxpool.Config) { change(c.ConnConfig) })
}

// write commits as another program would, and waits until the tracker has seen it.
func (s *shop) write(sql string) {
	s.tb.Helper()
	_, err := s.other.Exec(s.tb.Context(), sql)
	noError(s.tb, err)
	noError(s.tb, s.tracker.Sync(s.tb.Context()))
}

type loader = func(context.Context) (string, error)

type querier interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
}

// selecting returns a loader that prints a query's rows.
func selecting(db querier, sql string, args ...any) loader {
	return func(ctx context.Context) (string, error) {
		rows, _ := db.Query(ctx, sql, args...) // the error is in rows
		values, err := pgx.CollectRows(rows, pgx.CollectableRow.Values)
		return fmt.Sprint(values), err
	}
}

func (s *shop) get(key string, load loader) (value string, loaded bool) {
	s.tb.Helper()
	value, err := s.cache.GetWith(s.tb.Context(), key, func(ctx context.Context) (string, error) {
		loaded = true
		return load(ctx)
	})
	noError(s.tb, err)
	return value, loaded
}

// expect checks that an entry is stored at once, outlives each harmless write, and is ended by each of the others.
func (s *shop) expect(key string, load loader, harmless, ending []string) {
	s.tb.Helper()
	s.get(key, load)
	for _, sql := range append([]string{"SELECT"}, harmless...) {
		s.write(sql)
		if _, loaded := s.get(key, load); loaded {
			s.tb.Errorf("%s was loaded again after %s\n%s", key, sql, s.log.String())
		}
	}
	for _, sql := range ending {
		s.write(sql)
		if _, loaded := s.get(key, load); !loaded {
			s.tb.Errorf("%s outlived %s", key, sql)
		}
	}
}

func sessionInKey(load loader) loader {
	return func(ctx context.Context) (string, error) { return load(larderpg.SessionInKey(ctx)) }
}

// expectNotStored checks that a result is loaded each time, and that the log says why.
func (s *shop) expectNotStored(key string, load loader, reason string) {
	s.tb.Helper()
	for range 3 {
		if _, loaded := s.get(key, load); !loaded {
			s.tb.Errorf("%s was stored", key)
			return
		}
	}
	if !strings.Contains(s.log.String(), reason) {
		s.tb.Errorf("%s: the log lacks %q\n%s", key, reason, s.log.String())
	}
}

// awaitStored loads until the entry is stored, for the queries whose first loads are not.
func (s *shop) awaitStored(key string, load loader) {
	s.tb.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		if _, loaded := s.get(key, load); !loaded {
			return
		}
	}
	s.tb.Fatalf("%s is never stored\n%s", key, s.log.String())
}

// attachPool is attach for a test that needs the pool's own settings.
func (s *shop) attachPool(url string, change func(*pgxpool.Config)) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(url)
	noError(s.tb, err)
	config.MaxConns = 1
	change(config)
	s.tracker.Attach(config.ConnConfig)
	pool, err := pgxpool.NewWithConfig(s.tb.Context(), config)
	noError(s.tb, err)
	s.tb.Cleanup(pool.Close)
	return pool
}

func (s *shop) queries() []insight.Query { return insight.QueriesOf(addon.Of(s.client)).Queries() }
