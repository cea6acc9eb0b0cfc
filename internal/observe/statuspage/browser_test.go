package statuspage

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var screenshots = flag.String("screenshots", "", "save pictures of the status page in this directory")

// browse runs headless Chromium, which can reach no host but 127.0.0.1, and returns its output.
func browse(t *testing.T, args ...string) string {
	t.Helper()
	var program string
	for _, name := range []string{"google-chrome", "chromium-browser", "chromium"} {
		if path, err := exec.LookPath(name); err == nil {
			program = path
		}
	}
	if program == "" {
		t.Fatal("Chromium is not on PATH; run `make test-deps`")
	}
	args = append(args, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 { // it refuses to start otherwise
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr strings.Builder
	cmd.Stderr, cmd.WaitDelay = &stderr, 10*time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return string(out)
}

const hostileRoute = `GET /<img src=/stolen onerror="alert(1)"><script>alert(2)</script>`

// busyMonitor has seen ten minutes of traffic, with a Clear and failing loads in it.
func busyMonitor(t *testing.T) *Monitor {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour, Route: func(r *http.Request) string { return r.Header.Get("Route") }})
	products := newCache(t, m, "product", loadSecret)
	search := newCache(t, m, "search", func(context.Context, string) (string, error) { return "", errors.New("secret-error") })
	newCache(t, m, strings.Repeat("long", 16), loadSecret)
	get := func(route string, cache *larder.Cache[string, string], id int) {
		r := httptest.NewRequest(http.MethodGet, "/secret-path", nil)
		r.Header.Set("Route", route)
		m.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = cache.Get(r.Context(), fmt.Sprint("secret-key-", id))
		})).ServeHTTP(httptest.NewRecorder(), r)
	}
	start := time.Now().Add(-maxIntervals * 5 * time.Second)
	m.samples[0].at = start
	for i := range maxIntervals {
		if i == 70 {
			if err := products.Clear(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		for j := range 20 + i%7 {
			get("GET /products/{id}", products, (i*13+j*j)%60)
		}
		if i%10 < 3 {
			get(hostileRoute, search, i)
		}
		m.record(m.sampleAt(start.Add(time.Duration(i+1) * 5 * time.Second)))
	}
	trackSomeQueries(m)
	return m
}

// trackSomeQueries reports what a tracker would.
func trackSomeQueries(m *Monitor) {
	core := addon.Of(m.client)
	insight.Of(core).Trackers.Add("main", func() insight.Tracker {
		return insight.Tracker{Name: "main", Leading: true, Lag: 80 * time.Millisecond, CommitLag: time.Second, Changes: 912}
	})
	table := insight.QueriesOf(core)
	run := func(times, ended int, sql, reason string, uses ...*insight.Use) {
		for i := range times {
			run := insight.Run{Cache: "product", Uses: uses, Reason: reason, Took: time.Millisecond}
			if i < ended {
				run.EndedBy = uses[0]
			}
			table.Account("main", sql).Add(run)
		}
	}
	run(60, 12, `SELECT id, name, "<img src=/stolen>" FROM products WHERE id = ?`, "",
		&insight.Use{Text: "products where id matches, reading name, <img src=/stolen>", Group: "products"})
	run(950, 900, "SELECT count(*) FROM orders", "", &insight.Use{Text: "orders, any row", Wide: true, Group: "orders"})
	run(200, 0, "SELECT price_of(?)", "it calls the function price_of, whose reads are hidden")
}

// frames shows the page at two widths, and writes what it measures in them into its own title.
const frames = `<!doctype html><iframe src="/status?paused" width="1160"></iframe><iframe src="/status?paused" width="320"></iframe>
<script>onload = () => document.title = [...document.querySelectorAll("iframe")].map(frame => {
	const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
	return ["width", frame.width, "overflow", page.documentElement.scrollWidth - page.documentElement.clientWidth,
		"lines", all("path").filter(path => path.getBoundingClientRect().width > 50).length,
		"cut", all("td, dd").filter(cell => cell.getBoundingClientRect().right > frame.width || cell.scrollWidth > cell.clientWidth || !cell.clientWidth).length,
		"injected", all("img, script").length,
		"asText", all("th").filter(cell => cell.textContent.includes("alert(1)")).length].join(" ");
}).join("; ")</script>`

func TestChromiumDrawsThePageAtAnyWidthWithNothingElseFetchedOrRun(t *testing.T) {
	testserver.SkipIfShort(t)
	m := busyMonitor(t)
	mux := http.NewServeMux()
	mux.Handle("/status", m.StatusPage())
	mux.HandleFunc("/frames", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, frames) })
	mux.HandleFunc("/phone", func(w http.ResponseWriter, _ *http.Request) { // a window cannot be so narrow
		fmt.Fprint(w, `<!doctype html><iframe src="/status?paused" width="320" height="3000"></iframe>`)
	})
	mux.HandleFunc("/favicon.ico", http.NotFound) // of the frames
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the browser fetched %s", r.URL) })
	server := httptest.NewServer(mux)
	defer server.Close()

	const measured = "overflow 0 lines 7 cut 0 injected 0 asText 1"
	if dom := browse(t, "--dump-dom", server.URL+"/frames"); !strings.Contains(dom, "width 1160 "+measured+"; width 320 "+measured) {
		t.Errorf("want %q at each width, got %s", measured, dom)
	}
	for _, unwanted := range []string{"secret", "//", "NaN", "ZgotmplZ"} {
		if text := pageText(m); strings.Contains(text, unwanted) {
			t.Errorf("the page has %q:\n%s", unwanted, text)
		}
	}
	if *screenshots != "" {
		browse(t, "--screenshot="+filepath.Join(*screenshots, "desktop.png"), "--window-size=1280,1500", server.URL+"/status")
		browse(t, "--screenshot="+filepath.Join(*screenshots, "phone.png"), "--window-size=500,3000", server.URL+"/phone")
	}
}
