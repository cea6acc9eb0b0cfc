package larderpg_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// Post i is by author i % 20, has the score 10 × i, and was made i minutes into 2024.
const forum = `
CREATE TABLE authors (id int PRIMARY KEY, name text, email text);
CREATE TABLE posts (id int PRIMARY KEY, author int, topic int, score int, made timestamptz, day date, fee numeric, title text);
INSERT INTO authors SELECT i, 'author ' || i, 'A' || i || '@example.com' FROM generate_series(0, 29) i;
INSERT INTO posts SELECT i, i % 20, i % 2, 10 * i, '2024-01-01Z'::timestamptz + i * interval '1 minute', '2024-01-01'::date + i, i + 0.5, 't'
	FROM generate_series(1, 1200) i;`

func retitle(id int) string {
	return fmt.Sprintf("UPDATE posts SET title = title || 'x' WHERE id = %d", id)
}

func rename(id int) string {
	return fmt.Sprintf("UPDATE authors SET name = name || 'x' WHERE id = %d", id)
}

func minute(n int) time.Time { return time.Date(2024, 1, 1, 0, n, 0, 0, time.UTC) }

// A narrowing is a query, some writes that its entry outlives, and some that end it.
type narrowing struct {
	sql              string
	args             []any
	harmless, ending []string
}

func (s *shop) expectAll(db querier, cases []narrowing) {
	s.tb.Helper()
	for _, c := range cases {
		s.expect(fmt.Sprint(c.sql, c.args), selecting(db, c.sql, c.args...), c.harmless, c.ending)
	}
}

func TestAWriteOutsideARangeEndsNothing(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum)
	outside, inside := []string{retitle(9), retitle(13)}, []string{retitle(10), retitle(12)}
	const titles = "SELECT title FROM posts WHERE "
	s.expectAll(s.pool, []narrowing{
		{titles + "score > $1 AND score < $2", []any{90, 130}, outside, inside},
		{titles + "made BETWEEN $1 AND $2", []any{minute(10), minute(12)}, outside, inside},
		{titles + "day >= '2024-01-11' AND day < $1", []any{"2024-01-14"}, outside, inside},
		{titles + "fee BETWEEN 10.5 AND $1", []any{12.5}, outside, inside},
		{titles + "fee = $1 OR made = $2", []any{"10.500", minute(12)}, outside, inside},
		{titles + "(made, id) < ($1, $2) ORDER BY made DESC, id DESC LIMIT 3", []any{minute(13), 13}, []string{retitle(9), "DELETE FROM posts WHERE id = 14"}, inside},
		// In a comparison of records, NULL comes last.
		{"SELECT count(*) FROM (SELECT (score, id) AS k FROM posts) s WHERE k > ROW($1::int, 0)", []any{11990}, nil, []string{"INSERT INTO posts (id) VALUES (5000)"}},
		{"SELECT count(*) FROM (SELECT (score, id) AS k FROM posts) s WHERE k < ROW($1::int, 0)", []any{nil}, nil, []string{"INSERT INTO posts (id, score) VALUES (5001, 1)"}},
		{"SELECT name FROM authors WHERE lower(email) = $1", []any{"a1@example.com"}, []string{rename(2)}, []string{rename(1)}},
	})
}

func TestAWriteBeyondAFullPageEndsNothing(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum)
	beyond := []string{"UPDATE posts SET score = score + 1, title = 'y' WHERE id IN (6, 7)", rename(8)}
	within := []string{"UPDATE posts SET score = score + 1 WHERE id = 1", rename(3)}
	const joined = " FROM posts p JOIN authors a ON a.id = p.author "
	s.expectAll(s.pool, []narrowing{
		{"SELECT score FROM posts ORDER BY score LIMIT 3", nil, beyond, within[:1]},
		{"SELECT title FROM posts ORDER BY score LIMIT $1 OFFSET $2", []any{2, 3}, beyond, within[:1]},
		{"SELECT p.title, a.name" + joined + "ORDER BY p.score LIMIT 5", nil, beyond, within},
		{"SELECT p.title, a.name" + joined + "WHERE p.topic = $1 AND a.name NOT LIKE '%1' ORDER BY p.score LIMIT 2", []any{1}, []string{rename(9), retitle(9)}, within},
		{"SELECT p.score, p.author, a.name FROM posts p LEFT JOIN authors a ON a.id = p.author ORDER BY p.score LIMIT 5", nil, beyond, within},
		{"SELECT a.name FROM (SELECT * FROM posts ORDER BY score LIMIT 5) p JOIN authors a ON a.id = p.author", nil, beyond, within},
		{"SELECT made FROM posts WHERE topic = $1 ORDER BY made DESC LIMIT 3", []any{0}, []string{"DELETE FROM posts WHERE id = 1194"}, []string{"INSERT INTO posts (id, topic) VALUES (0, 0)"}},
		{"SELECT score FROM posts WHERE author = $1 ORDER BY score LIMIT 100", []any{1}, beyond, []string{"INSERT INTO posts (id, author, score) VALUES (-1, 1, 99999)"}},
	})
}

func TestAJoinRestsOnTheRowsThatItCanReach(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum+"UPDATE posts SET author = 40 WHERE id = 4")
	s.expectAll(s.pool, []narrowing{
		{ // 600 rows have 11 authors, of whom one is still to come
			"SELECT count(a.name) FROM posts p JOIN authors a ON a.id = p.author WHERE p.topic = $1", []any{0},
			[]string{rename(1), rename(25)}, []string{rename(2), "INSERT INTO authors VALUES (40)"},
		},
		{
			`WITH p AS (SELECT id, author AS who FROM posts WHERE score = $1)
			SELECT (SELECT name FROM authors JOIN p ON p.who = authors.id), (SELECT count(*) FROM reviews WHERE product IN (SELECT id FROM p))`, []any{10},
			[]string{rename(2), "DELETE FROM reviews WHERE product = 2"}, []string{rename(1), "DELETE FROM reviews WHERE product = 1"},
		},
		{
			"SELECT a.id, a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id = $1", []any{5},
			[]string{rename(2)}, []string{"DELETE FROM authors WHERE id = 5", "INSERT INTO authors VALUES (5, 'new')", rename(5)},
		},
	})
}

func TestAWriteToARowThatCannotMatchAPatternEndsNothing(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum+"UPDATE authors SET name = 'Queen Zoë' WHERE id = 1")
	named := func(id int, name string) string { return fmt.Sprintf("INSERT INTO authors VALUES (%d, %s)", id, name) }
	const names = "SELECT name FROM authors WHERE "
	s.expectAll(s.pool, []narrowing{
		{names + "name ILIKE $1", []any{"%queen%"}, []string{rename(2), named(40, "'King'"), named(41, "NULL")}, []string{rename(1), named(42, "'A QUEEN'")}},
		{names + "lower(name) LIKE lower($1) ESCAPE '!'", []any{"%S!_Wax%"}, []string{rename(1)}, []string{named(43, "'bees_WAX'"), "DELETE FROM authors WHERE id = 43"}},
		{names + "name LIKE $1 || '%' OR email LIKE $1 || '%'", []any{"A12"}, []string{rename(2)}, []string{rename(12), named(44, "'A123'")}},
		{names + "name LIKE concat('jazz' || $1, '%')", []any{nil}, nil, []string{rename(1)}},
		{
			"SELECT (SELECT max(name) FROM authors WHERE name LIKE concat(v.start, '%')) FROM posts p " +
				"LEFT JOIN (SELECT id, 'jazz'::text AS start FROM posts WHERE id < 0) v USING (id) WHERE p.id = $1",
			[]any{1}, nil, []string{named(47, "'zzz'")},
		},
		{names + "name LIKE $1", []any{"%ë%"}, nil, []string{rename(1)}},
		{names + "name LIKE $1", []any{"%k_n_g%"}, nil, []string{named(45, "'kinng'")}},
		{names + "name LIKE $1", []any{"%jazz%"}, []string{rename(2)}, []string{named(46, "repeat('-', 300) || 'jazz'")}},
	})
}

func TestAJoinedRowThatTheResultTellsNeedsNoProbe(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum+"UPDATE posts SET author = 40 WHERE id IN (4, 24); ANALYZE authors, posts")
	pool, count := s.countingStatements()
	usually := func(sql string, statements int64) {
		t.Helper()
		least := int64(1000)
		for id := 105; id < 119; id++ {
			count.Store(0)
			s.get(fmt.Sprint(sql, id), selecting(pool, sql, id))
			least = min(least, count.Load())
		}
		if least != statements {
			t.Errorf("%s took %d statements, want %d", sql, least, statements)
		}
	}

	const inner = "SELECT a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id = $1"
	usually(inner, 1)
	s.expect("it exists", selecting(pool, inner, 5), []string{rename(2), "INSERT INTO authors VALUES (50, 'new')", "UPDATE authors SET email = ''"},
		[]string{rename(5), "UPDATE authors SET id = 111 - id WHERE id IN (5, 6); UPDATE authors SET id = id - 100 WHERE id > 100", "DELETE FROM authors WHERE id = 5"})

	const outer = "SELECT p.title, a.name FROM posts p LEFT JOIN authors a ON a.id = p.author WHERE p.id = $1"
	s.write("INSERT INTO authors VALUES (5, 'back')")
	usually(outer, 1)
	s.expect("it is missing", selecting(pool, outer, 4), nil, []string{"INSERT INTO authors VALUES (40, 'late')", "DELETE FROM authors WHERE id = 40"})
	s.expect("one was missing lately", selecting(pool, outer, 24), []string{rename(2)}, []string{"INSERT INTO authors VALUES (40, 'late')"})

	// Other rows could join too, or the column does not tell rows apart.
	usually("SELECT a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id IN ($1, 1)", 2)
	usually("SELECT q.id FROM posts p JOIN posts q ON q.author = p.author WHERE p.id = $1", 2)
	usually("SELECT q.title FROM posts p JOIN posts q ON q.id = p.author WHERE p.id = $1", 2)
}

// countingStatements returns a pool, and the number of statements that the server has run for it.
func (s *shop) countingStatements() (querier, *atomic.Int64) {
	var count atomic.Int64
	return s.attach(s.url+"&log_statement=all&client_min_messages=log", func(c *pgx.ConnConfig) {
		c.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { count.Add(1) }
	}), &count
}

func TestALoadSendsOneMoreStatementAtMost(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum)
	pool, count := s.countingStatements()
	for sql, want := range map[string]int64{
		"SELECT p.author, a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id = $1":                                      1,
		"SELECT score, author, name FROM posts p LEFT JOIN authors a ON a.id = author WHERE p.id > $1 ORDER BY score LIMIT 5":         1,
		"SELECT id, (SELECT count(*) FROM posts WHERE author = a.id) FROM authors a WHERE id > $1 ORDER BY id LIMIT 5":                1,
		"SELECT b.name FROM reviews r JOIN products p ON p.id = r.product JOIN brands b ON b.id = p.brand WHERE r.stars = $1":         2,
		"SELECT name FROM posts p JOIN authors a ON a.id = author WHERE p.id > $1 AND made < now() ORDER BY score LIMIT 5":            2,
		"SELECT name, p.title FROM posts p JOIN authors a ON a.id = author WHERE p.id > $1 AND name LIKE 'a%' ORDER BY score LIMIT 5": 2,
	} {
		least := int64(1000) // on a busy machine a probe is slow, and then the next has a time limit
		for id := 1; id <= 10; id++ {
			count.Store(0)
			s.get(fmt.Sprint(sql, id), selecting(pool, sql, id))
			least = min(least, count.Load())
		}
		if least != want {
			t.Errorf("%s took %d statements, want %d", sql, least, want)
		}
	}
}

func TestAProbeThatGoesWithItsQueryIsHiddenFromIt(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, forum)
	var writes, notified atomic.Int64
	pool := s.attach(s.url, func(c *pgx.ConnConfig) {
		c.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) { notified.Add(1) }
		c.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
			return countingConn{conn, &writes}, nil
		}
	})
	exec := func(sql string) {
		_, err := pool.Exec(t.Context(), sql)
		noError(t, err)
	}
	id := 0
	next := func() loader {
		id++
		return selecting(pool, "SELECT a.name FROM posts p JOIN authors a ON a.id = p.author WHERE p.id = $1", id%20+20)
	}
	loadInOneTrip := func() {
		for range 100 {
			writes.Store(0)
			if got, _ := s.get(fmt.Sprint(id+1), next()); !strings.HasPrefix(got, fmt.Sprint("[[author ", id%20)) {
				t.Fatalf("load %d gave %s", id, got)
			}
			if writes.Load() == 1 {
				return
			}
		}
		t.Fatal("no load took one round trip")
	}
	exec("LISTEN news")
	loadInOneTrip()
	s.write("NOTIFY news")
	loadInOneTrip()
	if notified.Load() != 1 {
		t.Errorf("%d notifications arrived", notified.Load())
	}
	load := next()
	s.expect("narrow", load, []string{rename(25)}, []string{rename(id % 20)})

	exec(`DO $$ DECLARE probe text; BEGIN
		FOR probe IN SELECT name FROM pg_prepared_statements WHERE name LIKE 'larder%' LOOP EXECUTE format('DEALLOCATE %I', probe); END LOOP; END $$`)
	load = next()
	s.expect("its probe fails", load, nil, []string{rename(id % 20)})
	loadInOneTrip()

	// The probe is what waits for a lock, but a cancel is meant for the query.
	lock, err := s.other.Begin(t.Context())
	noError(t, err)
	defer lock.Rollback(t.Context()) //nolint:errcheck // it has written nothing
	_, err = lock.Exec(t.Context(), "LOCK posts")
	noError(t, err)
	failed := make(chan error, 1)
	go func() {
		_, err := s.cache.GetWith(t.Context(), "cancelled", next())
		failed <- err
	}()
	s.awaitBlocked(1)
	_, err = s.other.Exec(t.Context(), "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")
	noError(t, err)
	if err := <-failed; err == nil || !strings.Contains(err.Error(), "57014") {
		t.Errorf("the cancelled query gave %v", err)
	}
	exec("SELECT")
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestAResultLastsUntilTheClockCanChangeIt(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	const commitLag = 10 * time.Minute
	s := newShopWith(t, postgres.NewDatabase(t), `CREATE TABLE sessions (token text PRIMARY KEY, brand int, expires timestamptz, seen timestamp);
		INSERT INTO sessions VALUES ('soon', 1, now() + '13 minutes', localtimestamp - interval '58 minutes'), ('late', 2, now() + '1 day', NULL),
			('past', 3, now() - interval '1 minute', NULL), ('never', 4, 'infinity', NULL);
		CREATE TABLE offers AS SELECT id, now() + '13 minutes' AS ends FROM generate_series(1, 30000) id;
		ALTER TABLE offers ADD PRIMARY KEY (id); ANALYZE offers;
		CREATE VIEW live AS SELECT * FROM sessions WHERE expires IS NULL OR current_timestamp <= expires`, larderpg.Config{CommitLag: commitLag})
	lookup := func(token string) loader {
		return selecting(s.pool, "SELECT name FROM sessions JOIN brands ON id = brand WHERE token = $1 AND expires > now()", token)
	}
	const never = 1000
	minutes := map[string]int{"soon": 13, "late": never, "past": never, "never": never, "view": 13, "shown": 13, "recent": 2, "asked": 13, "paged": 13}
	loads := map[string]loader{
		"soon": lookup("soon"), "late": lookup("late"), "past": lookup("past"), "never": lookup("never"),
		"asked": func(ctx context.Context) (string, error) {
			larder.SetTTL(ctx, time.Hour)
			return lookup("soon")(ctx)
		},
		"paged":  selecting(s.pool, "SELECT id FROM offers WHERE id > $1 AND ends > now() ORDER BY id LIMIT 10", 29_000),
		"view":   selecting(s.pool, "SELECT count(*) FROM live"),
		"shown":  selecting(s.pool, "SELECT expires > now() FROM sessions"),
		"recent": selecting(s.pool, "SELECT count(*) FROM sessions WHERE seen > now() - $1::interval", time.Hour),
	}
	for key, load := range loads {
		s.get(key, load)
	}
	for passed := 1; passed <= 14; passed++ {
		addon.Of(s.client).Simulator().Advance(time.Minute)
		noError(t, s.tracker.Sync(t.Context()))
		for key, load := range loads {
			_, loaded := s.get(key, load)
			early := passed < minutes[key]-1 && key != "recent" // which ends at the next quarter of an hour too
			if loaded && early || !loaded && passed >= minutes[key] {
				t.Errorf("%s after %d minutes: loaded is %v", key, passed, loaded)
			}
			if loaded {
				delete(loads, key)
			}
		}
	}
	// Too many rows are ahead for a probe to read them all, and some queries read no table.
	for _, sql := range []string{
		"SELECT id FROM offers WHERE id > $1 AND ends > now() ORDER BY id LIMIT 10",
		"SELECT '2020-01-01'::timestamptz > now() - make_interval(days => $1)",
	} {
		s.get(sql, selecting(s.pool, sql, 5))
	}
	if q := s.account("FROM offers"); q.Varies == "" {
		t.Errorf("a probe has read a large table: %+v", q)
	}
	s.expect("late", lookup("late"), nil, []string{"UPDATE sessions SET expires = now() WHERE token = 'late'"})
}

func TestATableWithAThousandPartitionsHasOneShape(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	var schema strings.Builder
	schema.WriteString("CREATE TABLE events (id int, n int) PARTITION BY LIST (id);")
	for i := range 1000 {
		fmt.Fprintf(&schema, "CREATE TABLE events_%d PARTITION OF events FOR VALUES IN (%[1]d);", i)
	}
	s := newShop(t, schema.String())
	load := selecting(s.pool, "SELECT n FROM events WHERE id = $1", 7)
	s.awaitStored("7", load)
	s.expect("7", load, []string{"INSERT INTO events VALUES (8, 1)"}, []string{"INSERT INTO events_7 VALUES (7, 1)", "TRUNCATE events_7"})
}
