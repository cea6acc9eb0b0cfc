package pgcatalog

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// ownDatabase is on a server of its own, where no other test's changes make this one's session lose track.
func ownDatabase(t *testing.T, setUp string) *database {
	t.Parallel()
	return newDatabase(t, testserver.StartPostgres(t, testserver.Logical("autovacuum=off")...), setUp)
}

func TestWritesAndTemporaryTablesCostNoReading(t *testing.T) {
	d := ownDatabase(t, "CREATE TEMP TABLE first ()") // makes the session's schema
	d.watcher.Use(d.oid("items"))
	before := d.readings.Load()
	for range 3 {
		d.exec("INSERT INTO items SELECT count(*) FROM items; CREATE TEMP TABLE items (id serial PRIMARY KEY, body text)")
		d.glance()
		d.glanceAtRelations()
		d.exec("DROP TABLE pg_temp.items")
	}
	if got := d.readings.Load() - before; got != 0 {
		t.Errorf("%d readings", got)
	}
	d.exec("ALTER TABLE items ADD n int")
	if !d.glance().Any || d.readings.Load() == before {
		t.Error("a change was not read")
	}
}

func TestAGlanceAtRelationsFindsWhatSendsAWriteElsewhere(t *testing.T) {
	d := ownDatabase(t, `CREATE SCHEMA earlier; CREATE TABLE next (LIKE items); CREATE VIEW listed AS TABLE items;
		CREATE TABLE empty (id int) PARTITION BY LIST (id);
		CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT`)
	d.watcher.Use(d.oid("items"))
	d.watcher.Use(d.oid("part"))
	for _, s := range []step{
		{"CREATE TABLE first PARTITION OF empty DEFAULT", "empty"},
		{"CREATE TABLE earlier.parted ()", "earlier."},
		{"CREATE TABLE earlier.listed ()", "earlier."},
		{"CREATE OR REPLACE VIEW listed AS TABLE next", "listed"},
		{"ALTER TABLE items RENAME TO last; ALTER TABLE next RENAME TO items", "items next public."},
		{"ALTER TABLE first ALTER id SET NOT NULL", "first"},
	} {
		before := d.watcher.objects
		d.exec(s.sql)
		if got := d.describe(before, d.glanceAtRelations()); got != s.ends {
			t.Errorf("%s ends %q, want %q", s.sql, got, s.ends)
		}
	}
}

// interrupter runs a function just before the Watcher first reads the columns.
type interrupter struct {
	*database
	once func()
}

func (i *interrupter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if once := i.once; once != nil && strings.Contains(data.SQL, "pg_attribute") {
		i.once = nil
		once()
	}
	return ctx
}

func TestARelationCreatedDuringALookIsWatchedToo(t *testing.T) {
	d := ownDatabase(t, "")
	d.conn, d.watcher = d.connect(&interrupter{d, func() { d.exec("CREATE TABLE late ()") }}), Watcher{}
	d.look()
	d.exec("ALTER TABLE late ADD n int")
	if got := d.glanceAtRelations().Relations; !slices.Equal(got, []uint32{d.oid("late")}) {
		t.Errorf("got %v", got)
	}
}

func TestWatchersAgreeOnADigest(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, postgres.Get(t), "")
	first, _ := d.watcher.Digest()
	d.exec("ALTER TABLE items ADD n int")
	d.glance()
	var other Watcher
	_, err := other.Look(t.Context(), d.connect(nil))
	d.must(err)
	second, _ := d.watcher.Digest()
	if others, _ := other.Digest(); second == first || second != others {
		t.Errorf("%d, then %d and %d", first, second, others)
	}
}

func TestATableIsRefusedUntilItsEarlierWritersHaveEnded(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, postgres.Get(t), "CREATE TABLE later (id int PRIMARY KEY)")
	refused := func(want string) {
		t.Helper()
		d.glance()
		_, err := d.watcher.Settle(t.Context(), d.conn)
		d.must(err)
		if got := d.watcher.Refusal(d.oid("later")); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	refused("not followed")
	writer, err := d.connect(nil).Begin(t.Context())
	d.must(err)
	_, err = writer.Exec(t.Context(), "INSERT INTO later VALUES (1)")
	d.must(err)
	d.exec("ALTER PUBLICATION larder_tracking ADD TABLE later")
	refused("still open")
	d.must(writer.Commit(t.Context()))
	refused("")
}
