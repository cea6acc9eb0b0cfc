package pgfollow

import (
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pgcatalog"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// Roles belong to the whole server, so this test has its own.
func TestChangesOfSchemaEndWhatTheyMayAffect(t *testing.T) {
	t.Parallel()
	t.Run("with an event trigger", func(t *testing.T) { changeSchema(t, ownWorld(t)) })
	t.Run("as first released", func(t *testing.T) { changeSchema(t, ownWorld(t).asFirstReleased()) })
}

func changeSchema(t *testing.T, w *world) {
	_, p := w.withRedis().pair(Config{})
	for _, step := range []struct {
		sql     string
		loads   int64
		replans bool
	}{
		{"CREATE TEMP TABLE scratch (id int PRIMARY KEY); DROP TABLE scratch", 0, false},
		{"ANALYZE items", 0, false},
		{"CREATE INDEX ON items (owner)", 0, false},
		{"CREATE UNLOGGED TABLE staging (id int); CREATE SCHEMA tenant; CREATE ROLE reader; CREATE ROLE unused; CREATE TYPE mood AS ENUM ('ok')", 0, true},
		{"TRUNCATE staging", 0, false},
		{"ALTER TABLE staging ADD n int", 0, true},
		{"CREATE FUNCTION one() RETURNS int RETURN 1", 0, true},
		{"ALTER TABLE items ALTER n TYPE int USING n + 1", rows, true},
		{"ALTER TABLE items RENAME views TO hits", rows, true},
		{"CREATE TABLE tenant.items (id int)", 0, true},
		{"CREATE TABLE child () INHERITS (items)", rows, true},
		{"DROP TABLE child", rows, true},
		{"CREATE POLICY mine ON items USING (owner = 1)", rows, true},
		{"GRANT SELECT ON items TO reader", rows, true},
		{"GRANT pg_read_all_data TO reader", rows, true},
		{"CREATE OR REPLACE FUNCTION one() RETURNS int RETURN 2", 0, true},
		{"CREATE FUNCTION lower(varchar) RETURNS text RETURN ''", 0, true},
		{"ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", rows, true},
		{"CREATE TEXT SEARCH CONFIGURATION mine (COPY = simple)", 0, true},
		{"ALTER TEXT SEARCH CONFIGURATION mine RENAME TO yours", rows, true},
		{"DROP ROLE unused", 0, true},
		{"GRANT USAGE ON SCHEMA public TO reader", 0, true},
		{"REVOKE USAGE ON SCHEMA public FROM PUBLIC", rows, true},
		{"CREATE EXTENSION unaccent", 0, true},
		{"CREATE TYPE pair AS (a int); CREATE TABLE holder (p pair, s staging[])", 0, true},
		{"ALTER TYPE pair ADD ATTRIBUTE b int", rows, true},
		{"ALTER TABLE staging RENAME n TO m", rows, true},
		{`BEGIN; ALTER PUBLICATION larder_tracking DROP TABLE items; COMMIT; BEGIN; UPDATE items SET n = 5; COMMIT;
		  ALTER PUBLICATION larder_tracking ADD TABLE items`, rows, true},
	} {
		t.Log(step.sql)
		schema := p.f.Schema()
		w.exec(step.sql)
		p.reloads(step.loads)
		if replans := p.f.Schema() != schema; replans != step.replans {
			t.Fatalf("plans are made again: %t", replans)
		}
	}
}

func TestAChangeOfSchemaArrivesWithoutSync(t *testing.T) {
	w := sharedWorld(t)
	p := w.synced(Config{})
	p.warm()
	w.exec("ALTER TABLE items ALTER n TYPE int USING 7")
	w.eventually("the new value", func() bool { return p.get(1) == 7 })
}

func TestATableIsRefusedUntilItIsFollowedAndItsEarlierWritersHaveEnded(t *testing.T) {
	w := ownWorld(t).asFirstReleased()
	w.exec("CREATE TABLE later (id int PRIMARY KEY)")
	p := w.synced(Config{})
	shape := pgshape.New(w.oid("later"), nil, nil, true)
	refused := func(reason string) {
		t.Helper()
		p.sync()
		if err := p.f.Register(t.Context(), shape); err == nil || !strings.Contains(err.Error(), reason) {
			t.Fatalf("got %v, want %q", err, reason)
		}
	}
	refused("not followed")
	writer := w.begin("INSERT INTO later VALUES (1)")
	w.exec("ALTER PUBLICATION larder_tracking ADD TABLE later")
	refused("still open")
	w.must(writer.Commit(t.Context()))
	p.sync()
	w.must(p.f.Register(t.Context(), shape))
	w.exec("ALTER PUBLICATION larder_tracking SET (publish = 'insert')")
	refused("not followed")
}

func TestUninstallingStopsCachingAndInstallingResumesIt(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	_, p := w.pair(Config{})
	_, err := pginstall.Uninstall(t.Context(), w.pool, nil, false)
	w.must(err)
	p.reloads(rows)
	w.exec("UPDATE items SET n = 1")
	if got := p.readAll(); got != rows {
		t.Errorf("%d loads", got)
	}
	w.install()
	p.warm()
	w.exec("UPDATE items SET n = 2 WHERE id = 1")
	p.sync()
	p.readAll()
}

// Were the leader to notice such a change only at its next tick, the write would return first.
func TestAnOwnWriteJustAfterAnothersChangeOfSchemaIsNotStale(t *testing.T) {
	testserver.SkipIfShort(t)
	for name, test := range map[string]struct{ before, change, write string }{
		"a new child": {change: "CREATE TABLE child () INHERITS (items)", write: "INSERT INTO child (id, n) VALUES (1, 7)"},
		"a swapped table": {
			before: "CREATE TABLE next (LIKE items INCLUDING ALL)",
			change: "ALTER TABLE items RENAME TO last; ALTER TABLE next RENAME TO items",
			write:  "INSERT INTO items (id, n) VALUES (1, 7)",
		},
		"a table earlier in the search path": {
			before: "CREATE SCHEMA postgres", // the role's name
			change: "CREATE TABLE postgres.items (LIKE public.items INCLUDING ALL)",
			write:  "INSERT INTO postgres.items (id, n) VALUES (1, 7)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothInstalls(t, func(t *testing.T, w *world) {
				w.exec(test.before)
				p := w.synced(Config{})
				p.warm()
				p.awaitBeat()
				w.exec(test.change)
				w.exec(test.write)
				p.f.Wrote(false)
				w.pool.Reset() // a prepared statement would go on reading the hidden table
				if got := p.get(1); got != 7 {
					t.Errorf("got %d", got)
				}
			})
		})
	}
}

func TestAChangeBecomesTheRefsOfItsRelationsCallsAndSchemas(t *testing.T) {
	f := sharedWorld(t).synced(Config{}).f
	w := &watcher{follower: f}
	got := w.refsOf(pgcatalog.Change{Any: true, Relations: []uint32{7}, Calls: []string{"same"}, Schemas: []string{"same"}})
	want := []string{f.schemaRef, f.src.Ref("t7", ""), f.src.Ref(pgshape.CallGroup(""), ""), f.src.Ref(pgshape.CallGroup("same"), ""),
		f.src.Ref(pgshape.SchemaGroup(""), ""), f.src.Ref(pgshape.SchemaGroup("same"), "")}
	if !slices.Equal(got, want) || got[3] == got[5] {
		t.Errorf("got %q", got)
	}
}
