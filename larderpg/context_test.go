package larderpg_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

const (
	firstBrand       = "SELECT name FROM brands WHERE id = 1"
	renameFirstBrand = "UPDATE brands SET name = name || 'x' WHERE id = 1"
	renameOtherBrand = "UPDATE brands SET name = name || 'x' WHERE id = 2"
)

// expectFirstBrand checks that an entry rests on the first brand, and not on the others.
func (s *shop) expectFirstBrand(key string, load loader) {
	s.tb.Helper()
	s.expect(key, load, []string{renameOtherBrand}, []string{renameFirstBrand})
}

func TestALoadersSQLIsTrackedWhateverItsContext(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	db := stdlib.OpenDB(*s.pool.Config().ConnConfig)
	defer db.Close()
	read, untracked := selecting(s.pool, firstBrand), larderpg.Untracked(context.Background())
	for name, load := range map[string]loader{
		"Background":  func(context.Context) (string, error) { return read(context.Background()) },
		"db.QueryRow": func(context.Context) (name string, err error) { return name, db.QueryRow(firstBrand).Scan(&name) },
		"another goroutine": func(context.Context) (name string, err error) {
			var group errgroup.Group
			group.Go(func() error { return db.QueryRow(firstBrand).Scan(new(string)) })
			return "", group.Wait()
		},
		"Depend and Untracked": func(context.Context) (string, error) {
			if err := s.tracker.Depend(context.Background(), firstBrand); err != nil {
				return "", err
			}
			return selecting(s.pool, "SELECT brand_name(1)")(larderpg.Untracked(context.Background()))
		},
		"Untracked beforehand": func(ctx context.Context) (string, error) {
			if _, err := selecting(s.pool, "SELECT brand_name(2)")(untracked); err != nil {
				return "", err
			}
			return read(ctx)
		},
		"the outer loader's": func(outer context.Context) (string, error) {
			return s.cache.GetWith(outer, "inner", func(context.Context) (string, error) { return read(outer) })
		},
	} {
		s.expectFirstBrand(name, load)
	}
	s.write(renameFirstBrand)
	if _, loaded := s.get("inner", read); !loaded {
		t.Error("the inner entry outlived its row")
	}
}

func TestAWriteThatTheLoaderMayRestOnIsNotStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE TABLE visits (id serial)")
	for _, sql := range []string{"UPDATE products SET stock = 0 WHERE stock > 0", "INSERT INTO visits DEFAULT VALUES RETURNING id"} {
		s.expectNotStored(sql, func(context.Context) (string, error) { return selecting(s.pool, sql)(context.Background()) }, "it writes")
	}
}

func TestWorkInTheBackgroundDoesNotKeepAnEntryFromBeingStored(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE TABLE views AS SELECT 0 AS n")
	background := s.attach(s.url, func(*pgx.ConnConfig) {})
	var group errgroup.Group
	exec := func(sql string) {
		group.Go(func() error {
			_, err := background.Exec(context.Background(), sql)
			return err
		})
	}

	// The UPDATE begins during the load, and ends after it.
	tx, err := s.other.Begin(t.Context())
	noError(t, err)
	_, err = tx.Exec(t.Context(), "SELECT FROM views FOR UPDATE")
	noError(t, err)
	s.get("counted", func(ctx context.Context) (string, error) {
		exec("UPDATE views SET n = n + 1")
		testserver.Eventually(t, "the UPDATE to wait", func() bool {
			n, err := selecting(s.other, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")(ctx)
			return err == nil && n == "[[1]]"
		})
		return selecting(s.pool, firstBrand)(ctx)
	})
	noError(t, tx.Rollback(t.Context()))
	noError(t, group.Wait())
	if _, loaded := s.get("counted", selecting(s.pool, firstBrand)); loaded {
		t.Error(s.log.String())
	}
}

func TestAPoolsHooksAreNotTheLoaders(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	pool := s.attachPool(s.url, func(c *pgxpool.Config) {
		c.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			if _, err := conn.LoadType(ctx, "brands"); err != nil {
				return err
			}
			_, err := conn.Exec(ctx, "SET search_path = public; SET TIME ZONE 'Asia/Tokyo'")
			return err
		}
		c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			_, err := conn.Exec(ctx, "SELECT set_config('application_name', $1, false)", "shop")
			return err == nil, err
		}
	})
	s.expectFirstBrand("brand", selecting(pool, firstBrand))

	_, err := pool.Exec(t.Context(), "DO 'BEGIN END'")
	noError(t, err)
	s.expectFirstBrand("after what might have switched", selecting(pool, firstBrand))
	_, err = pool.Exec(t.Context(), "DO 'BEGIN SET TIME ZONE UTC; END'")
	noError(t, err)
	s.expectNotStored("after what has", selecting(pool, firstBrand), "SessionInKey")

	s.expectFirstBrand("set up under a timeout", selecting(s.attachPool(s.url, func(c *pgxpool.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			_, err := conn.Exec(ctx, "SET search_path = public")
			return err
		}
	}), firstBrand))
}

func TestSQLThroughPgConnIsStoredOnlyWithDepend(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	through := func(send func(context.Context, *pgconn.PgConn) error) loader {
		return func(ctx context.Context) (string, error) {
			return "", s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return send(ctx, conn.Conn().PgConn()) })
		}
	}
	simple := through(func(ctx context.Context, conn *pgconn.PgConn) error { return conn.Exec(ctx, firstBrand).Close() })
	s.expectNotStored("simple", simple, "PgConn")
	s.expectNotStored("batch", through(func(ctx context.Context, conn *pgconn.PgConn) error {
		var batch pgconn.Batch
		batch.ExecParams(firstBrand, nil, nil, nil, nil)
		return conn.ExecBatch(ctx, &batch).Close()
	}), "PgConn")
	s.expectFirstBrand("by hand", func(ctx context.Context) (string, error) {
		if err := s.tracker.Depend(ctx, firstBrand); err != nil {
			return "", err
		}
		return simple(ctx)
	})
}

type tenantKey struct{}

func TestATenantChosenOnTheConnectionDoesNotReachAnother(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE SCHEMA ann; CREATE TABLE ann.notes AS SELECT 'ann' AS owner;
		CREATE SCHEMA bob; CREATE TABLE bob.notes AS SELECT 'bob' AS owner`)
	const notes = "SELECT owner FROM notes"
	hooked := s.attachPool(s.url, func(c *pgxpool.Config) {
		c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			_, err := conn.Exec(ctx, "SELECT set_config('search_path', $1, false)", ctx.Value(tenantKey{}))
			return err == nil, err
		}
	})
	after := func(set, sql string) loader {
		return func(ctx context.Context) (value string, err error) {
			err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, set); err != nil {
					return err
				}
				value, err = selecting(tx, sql)(ctx)
				return err
			})
			return value, err
		}
	}
	for _, tenant := range []string{"ann", "bob"} {
		for name, load := range map[string]loader{"hook": selecting(hooked, notes), "SET LOCAL": after("SET LOCAL search_path = "+tenant, notes)} {
			got, err := s.cache.GetWith(context.WithValue(t.Context(), tenantKey{}, tenant), name, load)
			if got != "[["+tenant+"]]" || err != nil {
				t.Errorf("%s: %s got %s, %v", name, tenant, got, err)
			}
		}
	}
	// Middleware gets a new connection, and chooses its tenant before the load.
	hooked.Reset()
	conn, err := hooked.Acquire(context.WithValue(t.Context(), tenantKey{}, "ann"))
	noError(t, err)
	s.expectNotStored("acquired", selecting(conn, notes), "SessionInKey")
	conn.Release()
	for name, choose := range map[string]func(*pgx.Conn) error{
		"SET": func(c *pgx.Conn) error { _, err := c.Exec(t.Context(), "SET search_path = ann"); return err },
		"DO": func(c *pgx.Conn) error {
			_, err := c.Exec(t.Context(), "DO 'BEGIN PERFORM set_config(''search_path'', ''ann'', false); END'")
			return err
		},
		"PgConn": func(c *pgx.Conn) error { return c.PgConn().Exec(t.Context(), "SET search_path = ann").Close() },
	} {
		conn, err := pgx.ConnectConfig(t.Context(), s.pool.Config().ConnConfig)
		noError(t, err)
		noError(t, choose(conn))
		s.expectNotStored(name, selecting(conn, notes), "SessionInKey")
		noError(t, conn.Close(t.Context()))
	}
	s.expectNotStored("zone", after("SET LOCAL TIME ZONE 'Asia/Tokyo'", "SELECT to_timestamp(0)::text"), "SessionInKey")
	s.expect("ann's", sessionInKey(after("SET LOCAL search_path = ann", notes)), []string{"DELETE FROM bob.notes"}, []string{"DELETE FROM ann.notes"})
	s.expectFirstBrand("timeout", after("SET LOCAL statement_timeout = '1min'", firstBrand))
}

func TestAnInsertWithAnotherContextIsPartOfTheLoad(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE TABLE used (token text PRIMARY KEY); CREATE TABLE visits (page text)")
	for _, want := range []string{"true", "false"} {
		got, _ := s.get("token", func(context.Context) (string, error) {
			_, err := s.pool.Exec(context.Background(), "INSERT INTO used VALUES ('t')")
			return strconv.FormatBool(err == nil), nil
		})
		if got != want {
			t.Errorf("the token is valid: %s; want %s", got, want)
		}
	}
	s.expectNotStored("batch", func(context.Context) (string, error) {
		var batch pgx.Batch
		batch.Queue("INSERT INTO visits VALUES ('brand')")
		batch.Queue(firstBrand)
		return "", s.pool.SendBatch(context.Background(), &batch).Close()
	}, "writ")
	s.expectFirstBrand("logged", func(ctx context.Context) (string, error) {
		if _, err := s.pool.Exec(larderpg.Untracked(context.Background()), "INSERT INTO visits VALUES ('brand')"); err != nil {
			return "", err
		}
		return selecting(s.pool, firstBrand)(ctx)
	})
}

func TestSQLThroughPgConnIsNoticedAfterACopyThatFailed(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	if _, err := s.pool.CopyFrom(t.Context(), pgx.Identifier{"brands"}, []string{"missing"}, pgx.CopyFromRows(nil)); err == nil {
		t.Fatal("the copy succeeded")
	}
	s.expectNotStored("raw", func(ctx context.Context) (string, error) {
		return "", s.pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error { return c.Conn().PgConn().Exec(ctx, firstBrand).Close() })
	}, "PgConn")
}
