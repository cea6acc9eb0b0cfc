package pginstall_test

import (
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestASubscriptionGoesOnWorking(t *testing.T) {
	const schema = indexed + `CREATE TABLE plain (id int PRIMARY KEY, n int);
		CREATE TABLE two_keys (id int NOT NULL UNIQUE, n int PRIMARY KEY); ALTER TABLE two_keys REPLICA IDENTITY USING INDEX two_keys_id_key;`
	for name, installFirst := range map[string]bool{"install first": true, "subscribe first": false} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t, schema)
			source := connect(t, postgres.NewDatabase(t))
			slot := source.text("SELECT current_database()")
			source.exec(schema + "CREATE PUBLICATION p FOR ALL TABLES")
			source.exec("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
			if installFirst {
				d.install(pginstall.Options{})
			}
			d.exec("CREATE SUBSCRIPTION s CONNECTION '" + source.url + "' PUBLICATION p WITH (create_slot = false, copy_data = false, slot_name = '" + slot + "')")
			defer d.exec("DROP SUBSCRIPTION s")
			if !installFirst {
				d.install(pginstall.Options{})
			}
			d.has("plain=f+ t=i+ two_keys=i+")
			for _, table := range []string{"t", "plain", "two_keys"} {
				source.exec("INSERT INTO " + table + " VALUES (1, 1); UPDATE " + table + " SET n = 2")
			}
			testserver.Eventually(t, "the updates", func() bool {
				return d.text("SELECT concat(t.n, plain.n, two_keys.n) FROM (SELECT) one LEFT JOIN (t CROSS JOIN plain CROSS JOIN two_keys) ON true") == "222"
			})
		})
	}
}
