package outbox_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

func fillProducts(rows int) string {
	return fmt.Sprintf("INSERT INTO products SELECT n, 0, n %% 3 FROM generate_series(1, %d) n;", rows)
}

func TestALaterChangeDoesNotWaitBehindABacklog(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	db.exec(`
		CREATE TABLE batches (n serial, has_change bool);
		CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO batches (has_change) SELECT bool_or('product:1' = ANY (refs)) FROM gone HAVING count(*) > 0; RETURN NULL; END $$;
		CREATE TRIGGER tally AFTER DELETE ON larder_outbox.pending REFERENCING OLD TABLE AS gone EXECUTE FUNCTION tally();
		INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', ARRAY['#t:' || n] FROM generate_series(1, 10000) n;
		UPDATE products SET price = 5 WHERE id = 1`)
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
	db.awaitDrained()
	if db.count("batches WHERE has_change AND n <= 2") != 1 || db.count("batches") < 10 {
		t.Errorf("of %d batches, the change was in none of the first two", db.count("batches"))
	}
}

// addDeadRows leaves relayed rows in the outbox, which an open snapshot keeps from vacuum.
func (db database) addDeadRows(rows int) {
	db.tb.Helper()
	db.exec("INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', '{a:1}' FROM generate_series(1, $1)", rows)
	db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	db.exec("DELETE FROM larder_outbox.pending")
}

// indexStatistics returns the number of scans of the outbox's index, and of the entries that they read.
func (db database) indexStatistics() (scans, entries int) {
	db.tb.Helper()
	const sql = "SELECT idx_scan, idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'pending_pkey'"
	must(db.tb, db.QueryRow(db.tb.Context(), sql).Scan(&scans, &entries))
	return scans, entries
}

func TestScansDoNotCrossDeadRowsAgainAndAgain(t *testing.T) {
	testserver.SkipIfShort(t)
	const deadRows = 200_000
	for _, rights := range []string{"all", "none on the sequence"} {
		t.Run(rights, func(t *testing.T) {
			db, redis := newShop(t)
			db.addDeadRows(deadRows)
			db.begin("UPDATE products SET price = 5 WHERE id = 3") // the long transaction may be a writer too
			relayDB := connect(t, db.url)
			if rights != "all" {
				role := db.newRole()
				db.exec("GRANT USAGE ON SCHEMA larder_outbox TO " + role + "; GRANT ALL ON ALL TABLES IN SCHEMA larder_outbox TO " + role)
				relayDB = db.as(role)
			}
			// The delay makes any scan count as slow, however quick the machine.
			relayDB, link := relayDB.proxied()
			link.Delay(10 * time.Millisecond)
			in := newInstance(db, redis.URL())
			in.startRelay(relayDB, outbox.RelayConfig{})
			if rights != "all" {
				db.exec("UPDATE products SET price = 5 WHERE id = 1")
			}
			firstScans, firstEntries := db.indexStatistics()
			var scans, entries int
			testserver.Eventually(t, "a run of scans that mostly skip the dead rows", func() bool {
				if scans, entries = db.indexStatistics(); scans-firstScans < 12 {
					return false
				}
				skipped := entries-firstEntries <= 2*deadRows
				firstScans, firstEntries = scans, entries
				return skipped
			})
			awaitWatermark(in, redisTime(in))
		})
	}
}

// startSkippingRelay returns once the relay has started to skip dead rows, which the delay makes it do.
func startSkippingRelay(db database, in instance) {
	db.tb.Helper()
	slowDB, link := db.proxied()
	link.Delay(10 * time.Millisecond)
	skipping := link.Hold(testserver.Contains("pg_locks"))
	in.startRelay(slowDB, outbox.RelayConfig{})
	awaitGate(db.tb, skipping)
	skipping.Release()
}

func TestSkippingDeadRowsSkipsNoLateCommit(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartPostgres(t, "max_prepared_transactions=1")
	db := connect(t, server.NewDatabase(t)+"&pool_max_conns=8")
	db.exec(productsTable + fillProducts(4))
	db.install(productTrigger)
	in := newInstance(db, testserver.StartRedis(t).URL())
	const update = "UPDATE products SET price = 5 WHERE id = "
	moveOn := func() {
		for range 2 {
			db.exec(update + "4")
			awaitWatermark(in, redisTime(in))
		}
	}
	wantRelayed := func(what string) {
		t.Helper()
		awaitWatermark(in, redisTime(in))
		if n := db.count("larder_outbox.pending"); n > 0 {
			t.Fatalf("the watermark has passed the row of %s", what)
		}
	}

	earlier := db.begin(update + "1")
	startSkippingRelay(db, in)
	moveOn()
	later, prepared := db.begin(update+"2"), db.begin(update+"3")
	moveOn()
	must(t, later.Commit(t.Context()))
	wantRelayed("a transaction that began during the skipping")

	_, err := prepared.Exec(t.Context(), "PREPARE TRANSACTION 'late'")
	must(t, err)
	moveOn()
	db.exec("COMMIT PREPARED 'late'")
	wantRelayed("a prepared transaction")

	must(t, earlier.Commit(t.Context()))
	wantRelayed("a transaction from before the skipping")

	db.exec("TRUNCATE larder_outbox.pending RESTART IDENTITY;" + update + "1")
	wantRelayed("a restarted sequence")

	moveOn()
	db.exec("INSERT INTO larder_outbox.pending (id, namespace, refs) OVERRIDING SYSTEM VALUE VALUES (-1, 'shop', '{a:1}')")
	db.awaitDrained()
	if log := in.log.String(); strings.Contains(log, "cannot") {
		t.Errorf("the relay had trouble:\n%s", log)
	}
}
