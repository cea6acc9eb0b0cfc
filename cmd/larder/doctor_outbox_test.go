package main

import (
	"strings"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/doctor"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// relayedShop is newShop with a trigger, a cached product, and a relay that has caught up.
func relayedShop(t *testing.T) (env []string, psql func(sql string) string) {
	app := startShopApp(t, startSoundRedis(t).URL(), larder.Config{})
	app.load("42")
	env, psql = newShop(t)
	env = append(env, app.env...)
	runLarder(t, env, installProducts...).succeeds()
	startLarder(t, env, "relay")
	testserver.Eventually(t, "the relay to catch up", func() bool { return runLarder(t, env, "doctor").status == 0 })
	return env, psql
}

func TestDoctorNamesAMistypedCacheAndASwappedTable(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	env, psql := relayedShop(t)
	runLarder(t, env, "doctor").succeeds("public.products is sound\n").hides("postgres.publications")
	runLarder(t, env, strings.Fields("outbox install --table products --cache prodcut --key id")...).succeeds()
	diagnoses(t, env, "outbox.triggers", doctor.Warning, `cache "prodcut"`, "Redis has entries of product")

	psql("ALTER TABLE products RENAME TO retired; CREATE TABLE products (LIKE retired)")
	diagnoses(t, env, "outbox.triggers", doctor.Failed, "on public.products: the trigger is missing")
}

func TestDoctorKnowsARelayByItsName(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := startSoundRedis(t)
	env, _ := newShop(t)
	env = append(env, startShopApp(t, server.URL(), larder.Config{}).env...)
	runLarder(t, env, installProducts...).succeeds()
	runLarder(t, env, "relay", "--name", "a b").fails("the relay's name contains ' '")
	startLarder(t, env, "relay", "--name", "stock")
	testserver.Eventually(t, "the relay to catch up", func() bool { return runLarder(t, env, "doctor").status == 0 })
	diagnoses(t, env, "outbox.relay", doctor.OK, "caught up with the outbox stock")
	redisDoes(t, server, "hset shop:{shop}:meta watermark 1")
	diagnoses(t, env, "outbox.relay", doctor.Warning, "no relay has caught up with the outbox for")
}

func TestDoctorWarnsOfAPublicationThatWouldTakeInLardersTables(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	env, psql := relayedShop(t)
	psql("CREATE PUBLICATION listed FOR TABLE products; CREATE SCHEMA other; CREATE PUBLICATION elsewhere FOR TABLES IN SCHEMA other")
	runLarder(t, env, "doctor").succeeds().hides("postgres.publications")
	psql("CREATE PUBLICATION everything FOR ALL TABLES; CREATE PUBLICATION here FOR TABLES IN SCHEMA public")
	diagnoses(t, env, "postgres.publications", doctor.Warning, "publication everything, here takes", "CREATE TABLE IF NOT EXISTS larder_lock_fences_v1")
}

func TestDoctorWarnsOfNotifyWhereTransactionsCanBePrepared(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartPostgres(t, "max_prepared_transactions=1")
	server.Psql(t, server.URL(), shopSchema)
	env := []string{"DATABASE_URL=" + server.URL(), "LARDER_NAMESPACE=shop", "REDIS_URL=" + startSoundRedis(t).URL()}
	runLarder(t, env, installProducts...).succeeds()
	runLarder(t, env, "doctor").succeeds().hides("PREPARE")
	runLarder(t, env, append(installProducts, "--notify")...).succeeds()
	diagnoses(t, env, "outbox.triggers", doctor.Warning, "PREPARE TRANSACTION fails")
	runLarder(t, env, "outbox", "status", "--json").succeeds("PREPARE TRANSACTION fails")
}
