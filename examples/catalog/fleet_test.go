package main

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A fleet is two instances that started together on an empty PostgreSQL and Redis.
type fleet struct {
	t        *testing.T
	a, b     *instance
	database string
	redis    *testserver.Redis
}

func startFleet(t *testing.T) fleet {
	f := fleet{t: t, database: postgres.NewDatabase(t), redis: testserver.StartRedis(t)}
	f.a, f.b = start(t, f.database, f.redis.URL()), start(t, f.database, f.redis.URL())
	f.a.ready()
	f.b.ready()
	return f
}

func (f fleet) psql(sql string) string {
	f.t.Helper()
	return postgres.Get(f.t).Psql(f.t, f.database, sql)
}

// agree waits until both instances show text from their caches, and so will show
// it until they hear of a change. No entry expires in that time.
func (f fleet) agree(path, text string) {
	f.t.Helper()
	for _, i := range []*instance{f.a, f.b} {
		testserver.Eventually(f.t, path+" to be a hit that shows "+text, func() bool {
			return strings.Contains(i.call("GET", path, ""), text) && i.cacheStatus == "Larder; hit"
		})
	}
}

// eventually is agree for what may not be cached.
func (f fleet) eventually(path, text string) {
	f.t.Helper()
	for _, i := range []*instance{f.a, f.b} {
		testserver.Eventually(f.t, path+" to show "+text, func() bool { return strings.Contains(i.call("GET", path, ""), text) })
	}
}

func (f fleet) agreeOnTea(cents, dollars, euros string) {
	f.t.Helper()
	f.agree("/products/3", `"cents":`+cents+"}")
	f.agree("/categories/tea", `"Tea no. 3","price":"`+dollars)
	f.agree("/categories/tea?currency=EUR", `"Tea no. 3","price":"`+euros)
}

func TestInstancesAgreeAfterAPriceChangeThroughHTTP(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	f.agreeOnTea("530", "5.30", "4.77")

	f.a.setTeaPrice(1000)
	f.a.shows("/categories/tea", `"price":"10.00"`)
	f.agreeOnTea("1000", "10.00", "9.00")
	f.b.setTeaPrice(2000)
	f.agreeOnTea("2000", "20.00", "18.00")
	f.a.stop()
	f.b.stop()
}

func TestInstancesAgreeAfterChangesTypedInPsql(t *testing.T) {
	f := startFleet(t)
	f.agreeOnTea("530", "5.30", "4.77")
	f.psql("UPDATE products SET cents = 1000 WHERE id = 3")
	f.agreeOnTea("1000", "10.00", "9.00")

	f.agree("/products/100", "404")
	f.agree("/categories/tea?currency=EUR&page=2", "404")
	f.agree("/search?q=mate", `"items":[]`)
	f.psql("INSERT INTO products (id, name, category, cents) VALUES (100, 'Mate', 'tea', 700)")
	f.agree("/products/100", "Mate")
	f.agree("/categories/tea?currency=EUR&page=2", `"Mate","price":"6.30"`)

	f.agree("/search?q=mate", "Mate")

	f.agree("/categories/jam?page=2", "404")
	f.psql("UPDATE products SET category = 'jam' WHERE id = 100")
	f.agree("/categories/jam?page=2", "Mate")
	f.agree("/categories/tea?currency=EUR&page=2", "404")

	f.agree("/p/tea-3", `"brand":"Brand 1"`)
	f.psql("UPDATE brands SET name = 'Leaf' WHERE id = 1")
	f.agree("/p/tea-3", `"brand":"Leaf","in_stock":true,"rating":{"reviews":3,`)
	f.agree("/products/3/reviews", "A sample review")
	f.psql("DELETE FROM reviews WHERE product_id = 3")
	f.agree("/p/tea-3", `"reviews":0`)
	f.agree("/products/3/reviews", "[]")
	if got := f.psql("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal"); got != "0" {
		t.Errorf("there are %s triggers", got)
	}
	f.a.stop()
	f.b.stop()
}

func TestACartFollowsItsItemsAndTheirPrices(t *testing.T) {
	f := startFleet(t)
	f.eventually("/cart", `"cents":0}`)
	f.a.call("PUT", "/cart/3", `{"quantity": 23}`)
	f.a.shows("/cart", `"cents":12190}`)
	f.eventually("/cart", `"cents":12190}`)
	f.psql("UPDATE products SET cents = 100 WHERE id = 3")
	f.eventually("/cart", `"cents":2300}`)

	f.agree("/products/3", `"in_stock":true`)
	f.b.call("POST", "/orders", "")
	f.eventually("/cart", `"items":[]`)
	f.agree("/products/3", `"in_stock":false`)
}

func TestInstancesAgreeWhileRedisIsDown(t *testing.T) {
	f := startFleet(t)
	f.agreeOnTea("530", "5.30", "4.77")
	f.redis.Kill()
	f.a.setTeaPrice(1000)
	f.eventually("/products/3", `"cents":1000}`)
	f.eventually("/categories/tea", `"price":"10.00"`)
}

func TestInstancesThatStartTogetherSetTheDatabaseUpOnce(t *testing.T) {
	f := fleet{t: t, database: postgres.NewDatabase(t), redis: testserver.StartRedis(t)}
	conn, err := pgx.Connect(t.Context(), f.database)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	// This holds the instances at CREATE TABLE, and lets them all go at once.
	if _, err := conn.Exec(t.Context(), "BEGIN; CREATE TABLE brands ()"); err != nil {
		t.Fatal(err)
	}
	var instances []*instance
	for range 4 {
		instances = append(instances, start(t, f.database, f.redis.URL()))
	}
	testserver.Eventually(t, "the instances to wait", func() bool {
		return f.psql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == "4"
	})
	if _, err := conn.Exec(t.Context(), "ROLLBACK"); err != nil {
		t.Fatal(err)
	}

	for _, i := range instances {
		i.ready().shows("/products/3", `"cents":530`)
	}
	if got := f.psql("SELECT count(*) FROM products"); got != "60" {
		t.Errorf("there are %s products", got)
	}
}

func TestViewsFromEveryInstanceReachTheDatabase(t *testing.T) {
	f := startFleet(t)
	const stored = "SELECT views FROM product_views WHERE id = 3"
	for range 10 {
		f.a.shows("/products/3", "Tea")
		f.b.shows("/products/3", "Tea")
	}
	f.eventually("/products/3/views", `"views":20}`)
	testserver.Eventually(t, "the views to be flushed", func() bool { return f.psql(stored) == "20" })

	// One instance dies with a view in the journal, and the other flushes as it stops.
	f.a.shows("/products/3", "Tea")
	f.a.Kill()
	f.b.shows("/products/3", "Tea")
	f.b.stop()
	if got := f.psql(stored); got != "22" {
		t.Errorf("the database has %s views, want 22", got)
	}
}

func TestTheStatusPageAndMetricsShowRoutesCachesAndBacklogs(t *testing.T) {
	f := startFleet(t)
	f.a.shows("/products/3", "Tea")
	f.a.shows("/status", "GET /products/{id}")
	f.a.shows("/status?format=json", `"page"`)
	f.a.shows("/metrics", `cache="page"`)
	f.eventually("/metrics", "larder_writebehind_")
}
