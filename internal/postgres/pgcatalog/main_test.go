package pgcatalog

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// Roles belong to the whole server, so tests that make or drop one start their own.
var postgres = testserver.SharedPostgres{Settings: testserver.Logical()}

func TestMain(m *testing.M) { goleak.VerifyTestMain(postgres.Around(m)) }

// A database has a published table, items, and a Watcher that has read it. It has no event trigger.
type database struct {
	testing.TB
	url      string
	app      *pgx.Conn // makes the changes
	conn     *pgx.Conn // the Watcher's
	watcher  Watcher
	readings atomic.Int64 // statements of the Watcher that read every table's columns
}

func newDatabase(tb testing.TB, server *testserver.Postgres, setUp string) *database {
	d := &database{TB: tb, url: server.NewDatabase(tb)}
	d.app, d.conn = d.connect(nil), d.connect(d)
	d.exec("CREATE TABLE items (id int PRIMARY KEY, name text); CREATE PUBLICATION " + pginstall.Publication + " FOR TABLE items")
	d.exec(setUp)
	_, err := d.conn.Exec(tb.Context(), "SET search_path = pg_catalog; SET jit = off")
	d.must(err)
	d.look()
	return d
}

func (d *database) connect(tracer pgx.QueryTracer) *pgx.Conn {
	config, err := pgx.ParseConfig(d.url)
	d.must(err)
	config.Tracer = tracer
	conn, err := pgx.ConnectConfig(d.Context(), config)
	d.must(err)
	d.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (d *database) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if strings.Contains(data.SQL, "pg_attribute") {
		d.readings.Add(1)
	}
	return ctx
}

func (*database) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (d *database) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *database) exec(sql string) {
	d.Helper()
	_, err := d.app.Exec(d.Context(), sql)
	d.must(err)
}

func (d *database) oid(relation string) (oid uint32) {
	d.Helper()
	d.must(d.app.QueryRow(d.Context(), "SELECT $1::regclass::oid", relation).Scan(&oid))
	return oid
}

func (d *database) look() Change {
	d.Helper()
	change, err := d.watcher.Look(d.Context(), d.conn)
	d.must(err)
	return change
}

func (d *database) glance() Change {
	d.Helper()
	change, err := d.watcher.Glance(d.Context(), d.conn, true)
	d.must(err)
	return change
}

func (d *database) glanceAtRelations() Change {
	d.Helper()
	change, err := d.watcher.GlanceAtRelations(d.Context(), d.conn)
	d.must(err)
	return change
}
