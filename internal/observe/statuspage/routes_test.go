package statuspage

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// Since no test stops a Monitor, this also shows that closing the client does.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial)) }

func newMonitor(t *testing.T, url string, cfg Config) *Monitor {
	t.Helper()
	client, err := larder.Open(url, larder.Config{Namespace: "shop", MaxLag: 10 * time.Second, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	cfg.Interval = cmp.Or(cfg.Interval, 5*time.Second)
	return New(client, cfg)
}

func newCache(t *testing.T, m *Monitor, name string, load func(context.Context, string) (string, error)) *larder.Cache[string, string] {
	t.Helper()
	cache, err := larder.New(m.client, name, load, larder.Options[string, string]{})
	if err != nil {
		t.Fatal(err)
	}
	return cache
}

func loadSecret(context.Context, string) (string, error) { return "secret-value", nil }

func request(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func wantRoutes(t *testing.T, m *Monitor, want ...string) {
	t.Helper()
	var got []string
	for _, r := range m.Routes() {
		got = append(got, fmt.Sprintf("%s: %d requests, %d hits, %d misses", r.Route, r.Requests, r.Hits, r.Misses))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestReadsAreCountedUnderThePatternAndNeverThePath(t *testing.T) {
	m := newMonitor(t, "", Config{})
	products := newCache(t, m, "product", loadSecret)
	pages := newCache(t, m, "page", products.Get)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = products.GetMany(r.Context(), strings.Split(r.PathValue("id"), ","))
	})
	mux.HandleFunc("/pages/{id}/", func(_ http.ResponseWriter, r *http.Request) { _, _ = pages.Get(r.Context(), r.PathValue("id")) })
	h := m.Middleware(mux)
	for _, target := range []string{"/products/1", "/products/1,2,3", "/pages/9/", "/pages/9/", "/pages/ann", "/ann"} {
		request(h, http.MethodGet, target)
	}
	request(h, http.MethodConnect, "/pages/ann")
	wantRoutes(t, m,
		"(no route): 2 requests, 0 hits, 0 misses",
		"/pages/{id}/: 3 requests, 1 hits, 1 misses",
		"GET /products/{id}: 2 requests, 1 hits, 3 misses")
}

func TestMiddlewareWorksInsideTheMuxAndCountsAHandlerThatPanics(t *testing.T) {
	m := newMonitor(t, "", Config{})
	mux := http.NewServeMux()
	mux.Handle("/broken", m.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("broken") })))
	defer func() {
		if p := recover(); p != "broken" {
			t.Errorf("the panic became %v", p)
		}
		wantRoutes(t, m, "/broken: 1 requests, 0 hits, 0 misses")
		if errors := m.Routes()[0].Errors; errors != 1 {
			t.Errorf("the panic counts as %d errors", errors)
		}
	}()
	request(mux, http.MethodGet, "/broken")
}

func TestWhatSurroundsTheMiddlewareStillSeesThePatternAndRemovesUploads(t *testing.T) {
	uploads := t.TempDir()
	t.Setenv("TMPDIR", uploads)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload", func(w http.ResponseWriter, r *http.Request) {
		err := r.ParseMultipartForm(0)
		files, _ := os.ReadDir(uploads)
		fmt.Fprint(w, len(files), " ", err, " ")
	})
	h := newMonitor(t, "", Config{}).Middleware(mux)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(w, r)
		fmt.Fprint(w, r.Pattern)
	}))
	defer server.Close()

	var body strings.Builder
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("photo", "photo.jpg")
	fmt.Fprint(file, "pixels")
	form.Close()
	response, err := server.Client().Post(server.URL+"/upload", form.FormDataContentType(), strings.NewReader(body.String()))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, _ := io.ReadAll(response.Body); string(got) != "1 <nil> POST /upload" {
		t.Errorf("got %q", got)
	}
	testserver.Eventually(t, "the upload to be removed", func() bool {
		files, _ := os.ReadDir(uploads)
		return len(files) == 0
	})
}

func TestAHandlerCanStillFlushAndHijack(t *testing.T) {
	server := httptest.NewServer(newMonitor(t, "", Config{}).Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, flushes := w.(http.Flusher)
		_, hijacks := w.(http.Hijacker)
		_, copies := w.(io.ReaderFrom)
		fmt.Fprint(w, flushes, hijacks, copies, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)))
	})))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, _ := io.ReadAll(response.Body); string(got) != "true true true <nil>" {
		t.Errorf("got %q", got)
	}
}

func TestRoutesAreBoundedInNumberAndLengthAndNoRequestIsLost(t *testing.T) {
	m := newMonitor(t, "", Config{Route: func(r *http.Request) string { return r.URL.Path }})
	h := m.Middleware(http.NotFoundHandler())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for i := range 2 * maxRoutes {
				request(h, http.MethodGet, fmt.Sprintf("/%d/%0300d", i, 0))
			}
			request(m.StatusPage(), http.MethodGet, "/")
		})
	}
	clients.Wait()
	routes, requests := m.Routes(), int64(0)
	for _, r := range routes {
		if requests += r.Requests; len(r.Route) > maxRouteLen {
			t.Fatalf("a route has %d bytes", len(r.Route))
		}
	}
	if len(routes) != maxRoutes+1 || routes[0].Route != otherRoutes || requests != 8*maxRoutes {
		t.Errorf("%d routes have %d requests; the first is %+v", len(routes), requests, routes[0])
	}
}

func TestPercentilesAreRightToWithinATenth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		latencies := rapid.SliceOfN(rapid.Int64Range(int64(20*time.Microsecond), int64(time.Hour)), 1, 300).Draw(t, "latencies")
		var r route
		var sum int64
		for _, took := range latencies {
			r.add(time.Duration(took), new(scope.Tally))
			sum += took
		}
		slices.Sort(latencies)
		s, n := r.stats(""), len(latencies)
		for _, c := range [][2]int64{{int64(s.Mean), sum / int64(n)}, {int64(s.P50), latencies[(n-1)/2]}, {int64(s.P99), latencies[n-1-n/100]}} {
			if math.Abs(float64(c[0])/float64(c[1])-1) > 0.1 {
				t.Fatalf("got %d ns, want %d, in %+v", c[0], c[1], s)
			}
		}
	})
}
