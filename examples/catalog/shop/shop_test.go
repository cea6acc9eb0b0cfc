package shop

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lardertest"
	"github.com/larder-cache/larder/writebehind"
)

var postgres = testserver.SharedPostgres{Settings: testserver.Logical()}

func TestMain(m *testing.M) {
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m))
}

// A fixture is a shop with a database of its own. Products 3 and 6 are its teas.
type fixture struct {
	*lardertest.Env
	*Shop
	t       *testing.T
	url     string
	db      *DB
	session string
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	t.Parallel()
	url, env := postgres.NewDatabase(t), lardertest.New(t, larder.Config{})
	must(t, SetUp(t.Context(), url, 6))
	db, err := Open(t.Context(), env.Client, url)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	s, err := New(env.Client, db)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close(context.Background())) })
	return fixture{env, s, t, url, db, "ann"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f fixture) want(method, path, body string, status int, text string) http.Header {
	f.t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
	r.Header.Set("Cookie", "session="+f.session)
	f.Routes().ServeHTTP(w, r)
	if got, _ := io.ReadAll(w.Body); w.Code != status || !strings.Contains(string(got), text) {
		f.t.Errorf("%s %.40s %.40s: got %d %s, want %d with %s", method, path, body, w.Code, got, status, text)
	}
	return w.Header()
}

func (f fixture) get(path, text string) http.Header {
	f.t.Helper()
	return f.want(http.MethodGet, path, "", http.StatusOK, text)
}

func isHit(h http.Header) bool { return h.Get("Cache-Status") == "Larder; hit" }

// cache gets a page until it is a hit.
func (f fixture) cache(path, text string) {
	f.t.Helper()
	testserver.Eventually(f.t, path+" to be a hit", func() bool { return isHit(f.get(path, text)) })
}

func (f fixture) put(path, body, text string) {
	f.t.Helper()
	f.want(http.MethodPut, path, body, http.StatusOK, text)
}

func TestAPageIsSharedByAllVisitorsUntilItExpires(t *testing.T) {
	f := newFixture(t)
	f.cache("/products/3", `{"id":3,"name":"Tea no. 3","category":"tea","brand":"Brand 1","in_stock":true,"rating":{"reviews":3,"stars":3.7},"cents":530}`)
	f.session = "bob"
	f.cache("/products/3?utm_source=mail", `"cents":530`)
	f.AssertLoaded("page:/products/3")

	f.Advance(2 * time.Hour)
	f.get("/products/3", `"cents":530`)
	f.AssertLoaded("page:/products/3")
}

func TestACartIsPrivate(t *testing.T) {
	f := newFixture(t)
	for range 2 {
		if h := f.get("/cart", `"items":[]`); h.Get("Cache-Control") != "private" || isHit(h) {
			t.Errorf("got the headers %v", h)
		}
	}
}

func TestAPriceChangeShowsOnEveryPageThatHasThePrice(t *testing.T) {
	f := newFixture(t)
	f.put("/cart/3", `{"quantity": 2}`, "2")
	for _, p := range []struct{ cents, dollars, euros, total string }{{"530", "5.30", "4.77", "1060"}, {"1005", "10.05", "9.05", "2010"}} {
		f.put("/products/3/price", `{"cents": `+p.cents+"}", p.cents)
		f.get("/products/3", p.cents)
		f.get("/p/tea-3", p.cents)
		f.get("/categories/tea", `"currency":"USD","items":[{"id":3,"name":"Tea no. 3","price":"`+p.dollars+`"},{"id":6,`)
		f.get("/categories/tea?currency=eur", p.euros)
		f.get("/search?q=TEA+no.+3", p.dollars)
		f.get("/cart", p.total)
	}
	f.get("/search?q=%25", `"items":[]`)
}

func TestEachVisitorHasACartAndOneReviewOfAProduct(t *testing.T) {
	ann := newFixture(t)
	bob, nobody := ann, ann
	bob.session, nobody.session = "bob", ""
	ann.get("/cart", `"items":[]`)
	ann.put("/cart/6", `{"quantity": 26}`, "26")
	ann.put("/cart/3", `{"quantity": 1}`, "1")
	ann.put("/cart/3", `{"quantity": 0}`, "0")
	ann.get("/cart", `{"items":[{"id":6,"name":"Tea no. 6","cents":560,"quantity":26}],"cents":14560}`)
	bob.get("/cart", `"items":[]`)
	nobody.want("GET", "/cart", "", 403, "sign in")
	nobody.want("POST", "/sign-in", "", 204, "")

	bob.get("/products/6", `"in_stock":true`)
	ann.want("POST", "/orders", "", 200, `"products":1`)
	ann.get("/cart", `"items":[]`)
	bob.get("/products/6", `"in_stock":false,"rating":{"reviews":0,"stars":0}`)

	bob.get("/products/6/reviews", "[]")
	ann.put("/products/6/review", `{"stars": 1}`, "1")
	ann.put("/products/6/review", `{"stars": 5, "body": "Smoky."}`, "5")
	bob.put("/products/6/review", `{"stars": 4}`, "4")
	bob.get("/products/6", `"rating":{"reviews":2,"stars":4.5}`)
	bob.get("/products/6/reviews", `[{"stars":5,"body":"Smoky."},{"stars":4`)
}

func TestALongListHasPages(t *testing.T) {
	f := newFixture(t)
	_, err := f.db.sql.Exec("INSERT INTO products (id, name, category, cents) SELECT generate_series(101, 119), 'Mate', 'tea', 100")
	must(t, err)
	f.get("/categories/tea", `{"id":118,"name":"Mate","price":"1.00"}],"next":2}`)
	f.get("/categories/tea?page=2", `"items":[{"id":119,"name":"Mate","price":"1.00"}]}`)
	f.want("GET", "/categories/tea?page=3", "", 404, "no such")
}

func TestTheShopWorksWhileRedisIsDown(t *testing.T) {
	f := newFixture(t)
	f.get("/categories/tea", `"price":"5.30"`)
	f.RedisDown()
	f.put("/products/3/price", `{"cents": 0}`, `"cents":0`)
	f.get("/products/3", `"cents":0`)
	f.get("/categories/tea", `"price":"0.00"`)

	f.RedisUp()
	f.get("/products/3", `"cents":0`)
	f.get("/products/3/views", `"views":1}`) // the view during the outage is lost
}

func TestCachedPagesOutliveThePoolWhoseErrorsStayPrivate(t *testing.T) {
	f := newFixture(t)
	f.cache("/categories/tea", `"price":"5.30"`)
	f.db.sql.Close()
	f.get("/categories/tea", `"price":"5.30"`)
	f.want("GET", "/products/4", "", 503, "the catalog is unavailable")
	f.want("PUT", "/products/3/price", `{"cents": 1}`, 503, "the catalog is unavailable")
}

func TestBadInputGetsAnErrorThatSaysWhatIsWrongAndChangesNothing(t *testing.T) {
	f := newFixture(t)
	for _, body := range []string{
		"", "12", "{}", "null", "cents=12", `{"price": 12}`, `{"cents": "12"}`, `{"cents": 12.5}`,
		`{"cents": -1}`, `{"cents": 1000000001}`, `{"cents": 1} {"cents": 2}`,
	} {
		f.want("PUT", "/products/3/price", body, 400, `like {"cents": 1999}`)
	}
	f.want("PUT", "/products/3/price", strings.Repeat(" ", 1024)+`{"cents": 1}`, 400, "at most 1024 bytes")
	for _, id := range []string{"tea", "3.5", "99999999999999999999"} {
		f.want("GET", "/products/"+id, "", 400, "product id")
		f.want("GET", "/products/"+id+"/views", "", 400, "product id")
		f.want("PUT", "/products/"+id+"/price", `{"cents": 1}`, 400, "product id")
	}
	for _, name := range []string{"%00", "%ff", strings.Repeat("a", 5000)} {
		f.want("GET", "/categories/"+name, "", 400, "category must be text")
	}
	f.want("GET", "/categories/tea?currency=GBP", "", 400, "USD or EUR")
	f.want("POST", "/products/3/price", `{"cents": 1}`, 405, "Method Not Allowed")
	f.want("GET", "/categories/tea?page=0", "", 400, "the page must be")
	f.want("GET", "/search?q=%00", "", 400, "search must be text")
	f.want("PUT", "/cart/3", `{"quantity": 100}`, 400, "0 to 99")
	f.want("PUT", "/cart/99", `{"quantity": 1}`, 404, "no such product")
	f.want("PUT", "/products/3/review", `{"stars": 6}`, 400, "1 to 5 stars")

	f.want("PUT", "/products/99/price", `{"cents": 1}`, 404, "no such product")
	f.want("GET", "/categories/tea'--", "", 404, "no such product or category")
	f.get("/products/3", `"cents":530`)
}

func TestSettingUpLeavesACatalogThatHasProductsAlone(t *testing.T) {
	f := newFixture(t)
	must(t, SetUp(t.Context(), f.url, 10))
	f.want("GET", "/products/7", "", 404, "no such product")
}

func TestViewsShowAtOnceAndReachTheDatabaseOnClose(t *testing.T) {
	f := newFixture(t)
	f.get("/products/3/views", `{"id":3,"views":0}`)
	for range 5 {
		f.get("/products/3", "Tea")
	}
	f.want("GET", "/products/99", "", 404, "no such product")
	f.want("GET", "/products/99/views", "", 404, "no such product")
	f.get("/products/3/views", `"views":5}`)

	must(t, f.Close(t.Context()))
	var rows, views int
	must(t, f.db.sql.QueryRow("SELECT count(*), sum(views) FROM product_views").Scan(&rows, &views))
	if rows != 1 || views != 5 {
		t.Errorf("the database has %d views in %d rows", views, rows)
	}
}

func TestViewsThatAreSentAgainCountOnce(t *testing.T) {
	f := newFixture(t)
	for _, seq := range []int64{1, 1, 2, 1} {
		must(t, f.db.addViews(t.Context(), []writebehind.Delta[int64]{{Key: 3, N: 10, Seq: seq}}))
	}
	f.get("/products/3/views", `"views":20}`)
}
