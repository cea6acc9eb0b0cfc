package pgfollow

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAWriteReloadsOnlyWhatItChanged(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		_, p := w.pair(Config{})
		for _, step := range []struct {
			sql   string
			loads int64
		}{
			{"UPDATE items SET n = 1 WHERE id = 3", 1},
			{"UPDATE items SET views = views + 1", 0},
			{"UPDATE items SET n = n", 0},
			{"DELETE FROM items WHERE id = 4", 1},
			{"UPDATE items SET id = 4 WHERE id = 3", 2},
			{"INSERT INTO items (id) VALUES (3), (100)", 1},
			{"BEGIN; UPDATE items SET n = 9; ROLLBACK", 0},
			{"BEGIN; SAVEPOINT s; UPDATE items SET n = 7 WHERE id = 5; RELEASE s; COMMIT", 1},
			{"TRUNCATE items", rows},
		} {
			t.Log(step.sql)
			w.exec(step.sql)
			p.reloads(step.loads)
		}
		if got := w.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn IS NOT NULL"); got < 2 {
			t.Errorf("%d slots, want the leader's and a copy", got)
		}
	})
}

// ownerLoads returns how many of the two owners' sums are loaded after sql.
func (p *process) ownerLoads(sql string) int64 {
	p.Helper()
	p.exec(sql)
	p.sync()
	before := p.loads.Load()
	for owner := range 2 {
		got, err := p.byOwner.Get(p.Context(), owner)
		if want := p.number("SELECT sum(n) FROM items WHERE owner = $1", owner); err != nil || got != want {
			p.Fatalf("owner %d has %d, %v; want %d", owner, got, err, want)
		}
	}
	return p.loads.Load() - before
}

func TestWithoutOldRowsOnlyShapesOnTheKeyStayPrecise(t *testing.T) {
	w := sharedWorld(t)
	p := w.synced(Config{})
	p.ownerLoads("SELECT")
	if got := p.ownerLoads("UPDATE items SET n = 5 WHERE id = 1"); got != 1 {
		t.Errorf("with old rows, %d sums were loaded", got)
	}
	w.install("items")
	p.warm()
	p.ownerLoads("SELECT")
	if got := p.ownerLoads("UPDATE items SET owner = 0 WHERE id = 1"); got != 2 {
		t.Errorf("without old rows, %d sums were loaded", got)
	}
	p.reloads(1)
	if got := p.ownerLoads("INSERT INTO items VALUES (100, 1, 1)"); got != 1 {
		t.Errorf("after an insert, %d sums were loaded", got)
	}
}

// Each value is one that the server would spell differently under the database's own settings, or not send.
func TestValuesArriveInOneSpelling(t *testing.T) {
	t.Parallel()
	server := postgres.Get(t)
	w := newWorld(t, server)
	w.exec(`CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
	w.exec(`ALTER DATABASE latin SET DateStyle = 'German'; ALTER DATABASE latin SET bytea_output = 'escape'; ALTER DATABASE latin SET extra_float_digits = 0`)
	w.url = "postgres://postgres@" + server.Addr() + "/latin?sslmode=disable&client_encoding=UTF8"
	w.connect(w.url)
	large := strings.Repeat("é", 5000)
	w.exec(`CREATE TABLE t (día date, b bytea, large text, nothing text, empty text, f real); ALTER TABLE t ALTER large SET STORAGE EXTERNAL`)
	w.exec(`INSERT INTO t VALUES ('2024-02-29', 'a', $1, NULL, '', 12345.67)`, large)
	w.install()
	p := w.synced(Config{})

	shape := pgshape.New(w.oid("t"), []string{"b", "día", "empty", "large", "nothing"}, []string{"f"}, false)
	w.must(p.f.Register(t.Context(), shape))
	heard := make(chan []string, 10)
	p.f.Source().OnRefs(func(refs []string) {
		if strings.Contains(refs[0], shape.Group()) {
			heard <- refs
		}
	})
	w.exec("UPDATE t SET f = 12345.72")
	p.sync()
	want := p.f.Source().Ref(shape.Group(), pgshape.Detail([]byte(`\x61`), []byte("2024-02-29"), []byte{}, []byte(large), nil))
	if len(heard) != 1 {
		t.Fatalf("%d batches, want 1", len(heard))
	}
	if got := <-heard; len(got) != 1 || got[0] != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAHugeUpdateEndsShapesInsteadOfNamingRows(t *testing.T) {
	w := ownWorld(t)
	w.exec("INSERT INTO items (id) SELECT generate_series($1::int, 100000)", rows)
	p := w.synced(Config{})
	p.warm()
	named := make(chan int, 1000)
	p.f.Source().OnRefs(func(refs []string) { named <- len(refs) })
	w.exec("UPDATE items SET n = 1")
	p.reloads(rows)
	if got := <-named; got != 1 || len(named) > 0 {
		t.Errorf("%d Refs came first, and %d batches after", got, len(named))
	}
	w.exec("UPDATE items SET n = 2 WHERE id = 1")
	p.reloads(1)
}

func TestManyRefsCrossSeveralNotifications(t *testing.T) {
	w := sharedWorld(t)
	_, p := w.pair(Config{})
	w.exec("INSERT INTO items (id) SELECT generate_series(100, 3000); UPDATE items SET n = 1 WHERE id < 5")
	p.reloads(5)
}

func TestACommitIsPublishedOnlyOnceItIsVisible(t *testing.T) {
	for name, registered := range map[string]bool{"to a known shape": true, "before a shape is registered": false} {
		t.Run(name, func(t *testing.T) {
			w := ownWorld(t, "synchronous_standby_names=nobody", "synchronous_commit=local")
			p := w.synced(Config{})
			if registered {
				p.warm()
			}
			committed := make(chan error)
			go func() {
				_, err := w.pool.Exec(context.Background(), "BEGIN; SET LOCAL synchronous_commit = on; UPDATE items SET n = 1 WHERE id = 1; COMMIT")
				committed <- err
			}()
			w.eventually("the commit to be decoded", func() bool { return p.f.Stats().Changes == 1 })
			if err := p.syncWithin(300 * time.Millisecond); err == nil {
				t.Error("Sync passed a commit that is not visible")
			}
			if got := p.get(1); got != 0 {
				t.Fatalf("the commit is visible: %d", got)
			}
			w.eventually("the wait to be cancelled", func() bool {
				return w.number("SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == 1
			})
			w.must(<-committed)
			p.sync()
			p.readAll()
		})
	}
}

func TestTheWatermarkDoesNotPassACommitThatIsNotFlushed(t *testing.T) {
	w := ownWorld(t, "synchronous_commit=off", "wal_writer_delay=10s")
	p := w.synced(Config{})
	p.warm()
	for n := range int64(5) {
		w.exec("UPDATE items SET n = $1 WHERE id = 1", n+1)
		committed := p.now()
		w.eventually("the watermark to pass the commit", func() bool { return p.f.Source().Watermark() > committed })
		if got := p.get(1); got != n+1 {
			t.Fatalf("got %d, want %d", got, n+1)
		}
	}
}

func TestAnIdleDatabaseStaysIdleAndAQuietTableHoldsNoWAL(t *testing.T) {
	w := ownWorld(t, "autovacuum=off").withRedis()
	_, p := w.pair(Config{Patience: 4 * time.Second})
	w.exec("CREATE TABLE other AS SELECT generate_series(1, 100000)")
	end := w.number("SELECT (pg_current_wal_insert_lsn() - '0/0')::int8")
	w.eventually("both slots to let go of the WAL", func() bool {
		w.exec("CHECKPOINT") // writes the record from which a slot can restart
		time.Sleep(200 * time.Millisecond)
		return w.number("SELECT (min(restart_lsn) - '0/0')::int8 FROM pg_replication_slots") >= end
	})

	const nextXID = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8"
	w.eventually("a second of watermarks with no transaction", func() bool {
		xid, start := w.number(nextXID), p.now()
		w.eventually("the watermark to advance", func() bool { return p.f.Source().Watermark() > start.Add(time.Second) })
		return w.number(nextXID) == xid
	})
}

func TestNoWriteWaitSendsNothing(t *testing.T) {
	w := sharedWorld(t)
	leader, p := w.pair(Config{NoWriteWait: true})
	leader.proxy.Silence()
	p.f.Wrote(false)
	if late := p.f.Stats().LateCommits; late != 0 {
		t.Errorf("%d late commits", late)
	}
}

func TestShapesInUseWinPastTheLimit(t *testing.T) {
	w := sharedWorld(t)
	p := w.synced(Config{})
	p.warm()
	// A few at a time, as queries ask. Those of one request that make room for each other come back, as if in use.
	flood := func(prefix string) {
		var shapes []pgshape.Shape
		for i := range pgshape.MaxTableShapes {
			shapes = append(shapes, pgshape.New(w.items, nil, []string{fmt.Sprint(prefix, i)}, false))
		}
		for some := range slices.Chunk(shapes, 32) {
			p.must(p.f.Register(t.Context(), some...))
		}
	}
	flood("c")
	p.reloads(rows) // their shape was the oldest, so it has made room, and now comes back
	p.warm()
	flood("d")
	p.reloads(0)
}

func TestARequestNamesEachShapeOnce(t *testing.T) {
	w := sharedWorld(t)
	s := &member{follower: w.synced(Config{}).f, unanswered: map[string]*exchange{}}
	a, b := []byte("a"), []byte("b")
	s.enqueue(question{Look: true, Shapes: [][]byte{a, a}})
	if e := s.enqueue(question{Look: true, Shapes: [][]byte{b, a}}); len(e.question.Shapes) != 2 {
		t.Errorf("got %q", e.question.Shapes)
	}
}

// Some minor releases send NULL as the old value of a column that the row was written without.
func TestAColumnsDefaultCountsAsItsOldValue(t *testing.T) {
	w := sharedWorld(t)
	w.exec("ALTER TABLE items DROP owner, DROP n; ALTER TABLE items ADD owner int DEFAULT 1, ADD n int DEFAULT 1; UPDATE items SET owner = 0 WHERE id = 0")
	p := w.synced(Config{})
	p.warm()
	p.ownerLoads("SELECT")
	p.ownerLoads("DELETE FROM items WHERE id = 1")
	p.ownerLoads("UPDATE items SET owner = 0 WHERE id = 2")
	p.ownerLoads("UPDATE items SET n = NULL WHERE id = 3")
	p.readAll()
}
