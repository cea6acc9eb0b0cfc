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
	"github.com/larder-cache/larder/lardertest"
	"github.com/larder-cache/larder/writebehind"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a shop on SQLite. Products 3 and 6 are its teas.
type fixture struct {
	*lardertest.Env
	*Shop
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	db, err := OpenDB(t.Context(), "")
	must(t, err)
	t.Cleanup(db.Close)
	must(t, db.Fill(t.Context(), 6))
	env := lardertest.New(t, larder.Config{})
	s, err := New(env.Client, db)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close(context.Background())) })
	return fixture{env, s, t}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f fixture) want(method, path, body string, status int, text string) {
	f.t.Helper()
	w := httptest.NewRecorder()
	f.Routes().ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	if got, _ := io.ReadAll(w.Body); w.Code != status || !strings.Contains(string(got), text) {
		f.t.Errorf("%s %.40s %.40s: got %d %s, want %d with %s", method, path, body, w.Code, got, status, text)
	}
}

func (f fixture) get(path, text string) {
	f.t.Helper()
	f.want(http.MethodGet, path, "", http.StatusOK, text)
}

func (f fixture) put(path, body, text string) {
	f.t.Helper()
	f.want(http.MethodPut, path, body, http.StatusOK, text)
}

func TestAProductIsLoadedOnceUntilItExpires(t *testing.T) {
	f := newFixture(t)
	f.get("/products/3", `{"id":3,"name":"Tea no. 3","category":"tea","cents":530}`)
	f.get("/products/3", `"cents":530`)
	f.AssertLoaded("product:3")

	f.Advance(12 * time.Minute)
	f.get("/products/3", `"cents":530`)
	f.AssertLoaded("product:3")
}

func TestAMissingProductIsRememberedForAMinute(t *testing.T) {
	f := newFixture(t)
	f.want("GET", "/products/99", "", 404, "no such product")
	f.want("GET", "/products/99", "", 404, "no such product")
	f.AssertLoaded("product:99")

	f.Advance(2 * time.Minute)
	f.want("GET", "/products/99", "", 404, "no such product")
	f.AssertLoaded("product:99")
}

func TestOnePriceChangeRefreshesTheProductAndItsPageInBothCurrencies(t *testing.T) {
	f := newFixture(t)
	f.get("/categories/tea", `"currency":"USD","items":[{"id":3,"name":"Tea no. 3","price":"5.30"},{"id":6,`)
	f.get("/categories/tea?currency=eur", `"currency":"EUR","items":[{"id":3,"name":"Tea no. 3","price":"4.77"}`)
	f.get("/categories/jam", `"Jam no. 2"`)
	f.AssertLoaded("page:tea", "page:tea", "product:3", "product:6", "page:jam", "product:2", "product:5")

	f.put("/products/3/price", `{"cents": 1005}`, `"cents":1005`)
	f.AssertInvalidated("product:3")

	f.get("/categories/tea", `"price":"10.05"`)
	f.get("/categories/tea?currency=EUR", `"price":"9.05"`)
	f.get("/categories/jam", `"Jam no. 2"`)
	f.AssertLoaded("product:3", "page:tea", "page:tea")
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

func TestCachedPagesOutliveTheDatabaseWhoseErrorsStayPrivate(t *testing.T) {
	f := newFixture(t)
	f.get("/categories/tea", `"price":"5.30"`)
	f.db.Close()
	f.get("/categories/tea", `"price":"5.30"`)
	f.want("GET", "/products/4", "", 503, "the catalog is unavailable")
	f.want("PUT", "/products/3/price", `{"cents": 1}`, 503, "the catalog is unavailable")
	f.AssertInvalidated("product:3")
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
	f.AssertLoaded()
	f.AssertInvalidated()

	f.want("PUT", "/products/99/price", `{"cents": 1}`, 404, "no such product")
	f.want("GET", "/categories/tea'--", "", 404, "no such product or category")
	f.get("/products/3", `"cents":530`)
}

func TestFillLeavesACatalogThatHasProductsAlone(t *testing.T) {
	f := newFixture(t)
	must(t, f.db.Fill(t.Context(), 10))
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
