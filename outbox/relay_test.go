package outbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

func TestAWriteInPsqlReachesEveryInstance(t *testing.T) {
	t.Parallel()
	for name, secret := range map[string][]byte{"clear ids": nil, "hidden ids": []byte(strings.Repeat("s", 32))} {
		t.Run(name, func(t *testing.T) {
			db, redis := newShop(t)
			var fleet []instance
			for range 3 {
				in := newInstance(db, redis.URL(), func(c *larder.Config, _ *larder.Options[int64, int]) { c.IDSecret = secret })
				in.wantPrice(1, 0)
				in.wantPrice(4, absent)
				fleet = append(fleet, in)
			}
			fleet[0].startRelay(db, outbox.RelayConfig{})
			fleet[1].startRelay(db, outbox.RelayConfig{})
			for _, step := range []struct {
				sql   string
				id    int64
				price int
			}{
				{"UPDATE products SET price = 5 WHERE id = 1", 1, 5},
				{"INSERT INTO products VALUES (4, 6)", 4, 6},
				{"DELETE FROM products WHERE id = 4", 4, absent},
				{"TRUNCATE products", 1, absent},
			} {
				postgres.Get(t).Psql(t, db.url, step.sql)
				for _, in := range fleet {
					in.awaitPrice(step.id, step.price)
				}
			}
			db.awaitDrained()
		})
	}
}

func TestATagFromATriggerReachesEntriesThatCarryIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+"INSERT INTO products VALUES (1); CREATE TABLE categories (id int)",
		outbox.Trigger{Table: "categories", Tags: []outbox.Tag{{Name: "category", Columns: []string{"id"}}}})
	redis := testserver.StartRedis(t)
	in := newInstance(db, redis.URL(), func(_ *larder.Config, o *larder.Options[int64, int]) {
		o.Tags = func(int64, int) []string { return []string{"category:7"} }
	})
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{})
	in.wantPrice(1, 0)
	db.exec("UPDATE products SET price = 1; INSERT INTO categories VALUES (7)")
	in.awaitPrice(1, 1)
	db.exec("UPDATE products SET price = 2; TRUNCATE categories")
	in.awaitPrice(1, 2)
}

func TestARelayServesAnInProcessClient(t *testing.T) {
	t.Parallel()
	db, _ := newShop(t)
	in := newInstance(db, "")
	in.startRelay(db, outbox.RelayConfig{})
	in.wantPrice(1, 0)
	db.exec("UPDATE products SET price = 5")
	in.awaitPrice(1, 5)
	awaitWatermark(in, redisTime(in))
}

func TestARowStaysUntilRedisAcknowledgesIt(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	link := testserver.StartProxy(t, redis.Addr())
	relay := newInstance(db, link.URL())
	relay.startRelay(db, outbox.RelayConfig{})

	lost := link.DropReply(testserver.Contains("product:1"))
	retry := link.HoldReply(testserver.Contains("product:1"))
	db.exec("UPDATE products SET price = 5 WHERE id = 1")
	awaitGate(t, lost)
	awaitGate(t, retry)
	if n := db.count("larder_outbox.pending"); n != 1 {
		t.Errorf("the outbox has %d rows before Redis answered, want 1", n)
	}
	retry.Release()
	db.awaitDrained()
}

func TestAMalformedRefIsSetAsideAndBlocksNothing(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	db.exec("CREATE TABLE users (email text)")
	db.install(outbox.Trigger{Table: "users", Cache: "user", Key: []string{"email"}})
	db.exec(`
		INSERT INTO larder_outbox.pending (namespace, refs)
		VALUES ('shop', '{"ann@example.com",product:9,NULL}'), ('shop', '{}'), ('shop', '{{~zz},{""}}');
		INSERT INTO users VALUES (repeat('x', 1000000))`)
	in := newInstance(db, redis.URL())
	in.wantPrice(1, 0)
	in.wantPrice(9, absent)
	db.exec(`UPDATE products SET price = 5;
		ALTER TABLE products DISABLE TRIGGER USER; INSERT INTO products VALUES (9, 9)`)

	in.startRelay(db, outbox.RelayConfig{})
	in.awaitPrice(1, 5)
	in.awaitPrice(9, 9)
	awaitWatermark(in, redisTime(in))
	in.awaitLog("set malformed rows aside")
	status := db.status()
	if status.SetAside != 3 || status.Backlog.Rows != 0 {
		t.Fatalf("got status %+v, want 3 rows set aside", status)
	}
	for i, reason := range []string{"over the limit of 4096", "not hexadecimal", "not a Ref"} {
		if row := status.LatestSetAside[i]; !strings.Contains(row.Reason, reason) {
			t.Errorf("got %+v, want the reason %q", row, reason)
		}
	}
	if n := db.count(`larder_outbox.set_aside WHERE refs = '{"ann@example.com",NULL}'`); n != 1 {
		t.Errorf("%d rows keep exactly the malformed Refs, want 1", n)
	}
	if strings.Contains(in.log.String(), "ann@") {
		t.Error("the log quotes a Ref")
	}
}

func TestNamespacesThatShareADatabaseKeepTheirOwnRows(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	must(t, outbox.Install(t.Context(), db, "search", productTrigger))
	named := func(name string) instance {
		return newInstance(db, redis.URL(), func(c *larder.Config, _ *larder.Options[int64, int]) { c.Namespace = name })
	}
	shop, search, typo := named(namespace), named("search"), named("shpo")
	shop.wantPrice(1, 0)
	search.wantPrice(1, 0)
	typo.startRelay(db, outbox.RelayConfig{})
	typo.awaitLog("all belong to other namespaces")

	shop.startRelay(db, outbox.RelayConfig{})
	db.exec("UPDATE products SET price = 5")
	shop.awaitPrice(1, 5)
	awaitWatermark(shop, redisTime(shop))
	if n := db.count("larder_outbox.pending WHERE namespace = 'search'"); n != 1 {
		t.Errorf("search has %d rows, want 1", n)
	}
	search.startRelay(db, outbox.RelayConfig{})
	search.awaitPrice(1, 5)
}

func TestAHandWrittenOutboxIsDrainedAsItStands(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+legacyTable+`
		INSERT INTO products VALUES (1), (2);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO cache_outbox (key) VALUES (concat('product:', NEW.id)); RETURN NEW; END $$;
		CREATE TRIGGER note AFTER UPDATE ON products FOR EACH ROW EXECUTE FUNCTION note();
		INSERT INTO cache_outbox (key, processed_at) VALUES ('product:2', '2020-01-01'), (NULL, NULL), ('*', NULL);
		INSERT INTO cache_outbox (key) SELECT concat('other:', n) FROM generate_series(1, 2500) n`)
	in := newInstance(db, testserver.StartRedis(t).URL())
	in.wantPrice(1, 0)
	in.startRelay(db, outbox.RelayConfig{LegacyTables: []string{"cache_outbox"}})
	db.exec("UPDATE products SET price = 5 WHERE id = 1")
	in.awaitPrice(1, 5)
	awaitWatermark(in, redisTime(in))

	status := db.status("cache_outbox")
	if status.Installed || status.Backlog.Rows != 0 || status.SetAside != 2 || status.LatestSetAside[1].Reason != "the Ref is NULL" {
		t.Errorf("got status %+v, want no outbox, no backlog and 2 rows set aside", status)
	}
	if old, relayed := db.count("cache_outbox WHERE processed_at = '2020-01-01'"),
		db.count("cache_outbox WHERE processed_at BETWEEN '2021-01-01' AND now()"); old != 1 || relayed != 2501 {
		t.Errorf("%d rows are untouched and %d are marked, want 1 and 2501", old, relayed)
	}

	// The same relay takes up the outbox when the team moves to it.
	db.exec("DROP TRIGGER note ON products")
	db.install(productTrigger)
	db.exec("UPDATE products SET price = 6 WHERE id = 1")
	in.awaitPrice(1, 6)
}

func TestABacklogIsTakenInBoundedBatches(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	db.exec(`
		CREATE TABLE batches (rows int, refs int);
		CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO batches SELECT count(*), sum(cardinality(refs)) FROM gone; RETURN NULL; END $$;
		CREATE TRIGGER tally AFTER DELETE ON larder_outbox.pending REFERENCING OLD TABLE AS gone EXECUTE FUNCTION tally();
		INSERT INTO larder_outbox.pending (namespace, refs) SELECT 'shop', '{a:1}' FROM generate_series(1, 2500);
		INSERT INTO larder_outbox.pending (namespace, refs)
		SELECT 'shop', array_fill('product:1234'::text, '{1000}') FROM generate_series(1, 60)`)
	// With no second poll, full batches have to follow each other unprompted.
	newInstance(db, redis.URL()).startRelay(db, outbox.RelayConfig{PollInterval: time.Hour})
	db.awaitDrained()
	if n := db.count("batches WHERE rows > 1000 OR refs > 20000"); n > 0 {
		t.Errorf("%d batches were too large", n)
	}
}

func TestNotifyWakesTheRelayAlsoAfterALostConnection(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	trigger := productTrigger
	trigger.Notify = true
	db.install(trigger)
	in := newInstance(db, redis.URL())
	in.startRelay(db, outbox.RelayConfig{Notify: true, PollInterval: time.Hour})
	const listener = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
	for price := range 6 {
		if price == 3 {
			testserver.Eventually(t, "a listener to end", func() bool {
				return db.count("(SELECT pg_terminate_backend(pid) FROM "+listener+") ended") > 0
			})
		}
		in.wantPrice(1, price)
		db.exec("UPDATE products SET price = price + 1")
		in.awaitPrice(1, price+1)
	}
	in.awaitLog("can listen for notifications again")
}

func TestTheRelayOutlivesRestartsOfEitherServer(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, redis := testserver.StartPostgres(t), testserver.StartRedis(t)
	db := connect(t, server.NewDatabase(t))
	db.exec(productsTable + "INSERT INTO products VALUES (1)")
	db.install(productTrigger)
	relayDB := connect(t, db.url)
	relay := newInstance(db, redis.URL())

	server.Kill()
	relay.goRelay(relayDB, outbox.RelayConfig{Notify: true})
	relay.awaitLog("cannot relay")
	for price, restart := range []func(){
		server.Restart,
		server.Restart,
		func() {
			redis.Kill()
			db.exec("UPDATE products SET views = 1")
			relay.awaitLog("publish to Redis")
			redis.Restart()
		},
	} {
		restart()
		db.Reset()
		awaitWatermark(relay, redisTime(newInstance(db, redis.URL())))
		reader := newInstance(db, redis.URL())
		reader.wantPrice(1, price)
		db.exec("UPDATE products SET price = price + 1")
		reader.awaitPrice(1, price+1)
		db.awaitDrained()
	}
}

func TestRunNamesWhatWaitingWillNotCure(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+"CREATE TABLE half (id bigint, key text)")
	in := newInstance(db, "")
	run := func(db database, legacyTables ...string) error {
		relay, err := outbox.NewRelay(in.client, db.Pool, outbox.RelayConfig{LegacyTables: legacyTables})
		must(t, err)
		return relay.Run(t.Context())
	}
	if err := run(db); !errors.Is(err, outbox.ErrNotInstalled) {
		t.Errorf("got %v, want ErrNotInstalled", err)
	}
	db.install(productTrigger)
	wantError(t, run(db, "cache_outbox"), `table "cache_outbox" does not exist`)
	wantError(t, run(db, "half"), `no column "created_at"`)
	wantError(t, run(db.as("nobody")), `role "nobody" does not exist`)

	role := db.newRole()
	for _, right := range []string{
		"USAGE ON SCHEMA larder_outbox", "SELECT, UPDATE, DELETE ON larder_outbox.pending", "INSERT ON larder_outbox.set_aside",
	} {
		wantError(t, run(db.as(role)), "permission denied")
		db.exec("GRANT " + right + " TO " + role)
	}
	stop := in.startRelay(db.as(role), outbox.RelayConfig{})
	db.exec("INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', '{a:1,b}')")
	db.awaitDrained()
	stop()

	must(t, in.client.Close(t.Context()))
	wantError(t, run(db), "closed")
}

func TestARelayRefusesAStandby(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartPostgres(t)
	db := connect(t, server.URL())
	db.install()
	db.exec(`DO $$ BEGIN EXECUTE format('COPY (SELECT) TO %L', current_setting('data_directory') || '/standby.signal'); END $$`)
	db.exec("CHECKPOINT")
	server.Restart()
	db.Reset()
	relay, err := outbox.NewRelay(newInstance(db, "").client, db.Pool, outbox.RelayConfig{})
	must(t, err)
	wantError(t, relay.Run(t.Context()), "the database is a standby")
}

func TestNewRelayNamesTheBadField(t *testing.T) {
	t.Parallel()
	db := connect(t, postgres.NewDatabase(t))
	client := newInstance(db, "").client
	_, err := outbox.NewRelay(client, db.Pool, outbox.RelayConfig{PollInterval: 25})
	wantError(t, err, "RelayConfig.PollInterval")
	_, err = outbox.NewRelay(client, db.Pool, outbox.RelayConfig{Timeout: -time.Second})
	wantError(t, err, "RelayConfig.Timeout")
	_, err = outbox.NewRelay(client, nil, outbox.RelayConfig{})
	wantError(t, err, "needs a client and a pool")
}

func TestThePackageExampleKeepsPricesFresh(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+"INSERT INTO products VALUES (1)")
	in := newInstance(db, testserver.StartRedis(t).URL())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- relayProducts(ctx, in.client, db.Pool) }()
	in.awaitLog("the outbox relay is running")
	in.wantPrice(1, 0)
	db.exec("UPDATE products SET price = 5")
	in.awaitPrice(1, 5)
	cancel()
	must(t, <-ended)
}

func TestBehindAPoolerTheRelayLeavesNoListenAndStaysPrompt(t *testing.T) {
	t.Parallel()
	db, redis := newShop(t)
	trigger := productTrigger
	trigger.Notify = true
	db.install(trigger)
	pooled := connect(t, testserver.StartPgBouncer(t, postgres.Get(t)).URL(db.url)+"&pool_max_conns=8")
	in := newInstance(db, redis.URL())
	in.startRelay(pooled, outbox.RelayConfig{Notify: true, PollInterval: time.Hour})
	for price := range 2 {
		in.wantPrice(1, price)
		db.exec("UPDATE products SET price = price + 1")
		in.awaitPrice(1, price+1)
	}
	in.awaitLog("behind a pooler")
	for range 5 { // each open transaction holds another of the pooler's connections
		var channels int
		must(t, pooled.begin("").QueryRow(t.Context(), "SELECT count(*) FROM pg_listening_channels()", pgx.QueryExecModeExec).Scan(&channels))
		if channels > 0 {
			t.Error("a server connection is listening")
		}
	}
}
