package outbox_test

import (
	"os"
	"reflect"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// testdata/format1.sql is a dump of what users have stored. Never regenerate it.
func TestADumpOfFormat1StillWorks(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/format1.sql")
	must(t, err)
	db := connect(t, postgres.NewDatabase(t))
	postgres.Get(t).Psql(t, db.url, string(dump))

	triggers := []outbox.TriggerStatus{
		{Trigger: outbox.Trigger{Table: "public.events", Cache: "event", Key: []string{"tenant", "name"}, Notify: true, PerRow: true}},
		{Trigger: outbox.Trigger{
			Table: "public.products", Cache: "product", Key: []string{"id"}, Watch: []string{"price"},
			Tags: []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}},
		}},
	}
	status := db.status()
	if !status.Installed || status.Backlog.Rows != 4 || status.SetAside != 1 || !reflect.DeepEqual(status.Triggers, triggers) {
		t.Fatalf("got status %+v", status)
	}

	in := newInstance(db, testserver.StartRedis(t).URL())
	events, names := newCounter[string](t, in.client, "event"), newCounter[string](t, in.client, "name")
	waits := []func(){cacheNow(t, events, "1:a%3Ab"), cacheNow(t, names, "\xff"), cacheNow(t, newCounter[int](t, in.client, "page"), 1)}
	stop := in.startRelay(db, outbox.RelayConfig{})
	for _, wait := range waits {
		wait()
	}
	db.awaitDrained()
	stop()

	const writes = "UPDATE products SET price = price + 1; UPDATE events_rest SET name = name"
	db.expect(writes, "product:1", "#category:7", "event:1:a%3Ab")
	db.install(triggers[0].Trigger, triggers[1].Trigger)
	db.expect(writes, "product:1", "#category:7", "event:1:a%3Ab")
	if got := db.status(); !reflect.DeepEqual(got.Triggers, triggers) || got.SetAside != 1 {
		t.Errorf("after installing again, got status %+v", got)
	}
}

func TestALaterFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	db, _ := newShop(t)
	script, err := outbox.InstallScript(t.Context(), db, namespace)
	must(t, err)
	db.exec(`UPDATE products SET price = 5;
		CREATE OR REPLACE FUNCTION larder_outbox.format_version() RETURNS integer LANGUAGE sql AS 'SELECT 2'`)

	const want = `has format "2" and this release reads format 1`
	wantError(t, outbox.Install(t.Context(), db, namespace, productTrigger), want)
	_, err = outbox.ReadStatus(t.Context(), db, namespace)
	wantError(t, err, want)
	relay, err := outbox.NewRelay(newInstance(db, "").client, db.Pool, outbox.RelayConfig{})
	must(t, err)
	wantError(t, relay.Run(t.Context()), want)
	_, err = db.Exec(t.Context(), script)
	wantError(t, err, "this script is for format 1")
	db.expect("", "product:1", "product:2", "product:3")
}
