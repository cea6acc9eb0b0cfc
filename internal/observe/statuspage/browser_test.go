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
	"sync/atomic"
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
	insight.Of(addon.Of(m.client)).Journals.Add("views", func() insight.Journal { return insight.Journal{Name: "views", Losses: 1} })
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
		if i == 30 {
			m.check(func() time.Time { return start })
			m.check(func() time.Time { return start.Add(2 * time.Minute) })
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
	run := func(times, ended int, sql string, like insight.Run) *insight.Account {
		account := table.Account("main", sql)
		for i := range times {
			run := like
			if run.Took = time.Millisecond; i < ended {
				run.EndedBy, run.Unchanged = run.Uses[0], run.Cache == "" && i%3 > 0
			}
			account.Add(run)
		}
		account.RanIn("GET /products/{id}")
		return account
	}
	const hostile = "<img src=/stolen>"
	table.Changed("main", 1, insight.Change{Column: hostile, Rows: 12})
	table.Changed("main", 2, insight.Change{Column: insight.AddedOrRemoved, Rows: 900})
	products := run(60, 12, `SELECT id, name, "`+hostile+`" FROM products WHERE id = ?`,
		insight.Run{Uses: []*insight.Use{{Text: "products(id = ?) reading name, " + hostile, Table: "products", OID: 1}}})
	products.RanIn(hostileRoute)
	for range 4000 {
		products.Hit(time.Millisecond)
	}
	run(950, 900, "SELECT count(*) FROM orders", insight.Run{Uses: []*insight.Use{{Text: "orders", Table: "orders", OID: 2, Wide: true}}})
	run(200, 0, "SELECT price_of(?)", insight.Run{Cache: "product", Reason: "it calls the function price_of, whose reads are hidden"})
	// Planning it took longer than all of the above, but only once.
	run(1, 0, "SELECT "+strings.Repeat("long", 40)+" FROM categories", insight.Run{Cost: 2 * time.Second})
}

// frames shows the page at two widths, and writes what it measures in them into its own title.
const frames = `<!doctype html><iframe src="/status?paused" width="1160"></iframe><iframe src="/status?paused" width="320"></iframe>
<script>onload = () => document.title = [...document.querySelectorAll("iframe")].map(frame => {
	const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
	return ["width", frame.width, "overflow", page.documentElement.scrollWidth - page.documentElement.clientWidth,
		"lines", all("path").filter(path => path.getBoundingClientRect().width > 50).length,
		"cut", all("td, dd, h3, article p:has(*)").filter(cell => cell.getBoundingClientRect().right > frame.width || cell.scrollWidth > cell.clientWidth || !cell.clientWidth).length,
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
		fmt.Fprint(w, `<!doctype html><iframe src="/status?paused" width="320" height="4200"></iframe>`)
	})
	mux.HandleFunc("/favicon.ico", http.NotFound) // of the frames
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the browser fetched %s", r.URL) })
	server := httptest.NewServer(mux)
	defer server.Close()

	const measured = "overflow 0 lines 7 cut 0 injected 0 asText 1"
	if dom := browse(t, "--dump-dom", server.URL+"/frames"); !strings.Contains(dom, "width 1160 "+measured+"; width 320 "+measured) {
		t.Errorf("want %q at each width, got %s", measured, dom)
	}
	for _, unwanted := range []string{"secret", "://", "NaN", "ZgotmplZ"} {
		if text := pageText(m); strings.Contains(text, unwanted) {
			t.Errorf("the page has %q:\n%s", unwanted, text)
		}
	}
	if *screenshots != "" {
		browse(t, "--screenshot="+filepath.Join(*screenshots, "desktop.png"), "--window-size=1280,1900", server.URL+"/status")
		browse(t, "--screenshot="+filepath.Join(*screenshots, "phone.png"), "--window-size=500,4200", server.URL+"/phone")
	}
}

// watching selects some text of the live page, lets it go, and then has the server fail. It
// writes into its own title what the page did in each of those spells.
const watching = `<!doctype html><iframe src="/status"></iframe>
<script>onload = async () => {
	const page = document.querySelector("iframe").contentDocument, pause = () => new Promise(done => setTimeout(done, 4000));
	const heading = page.querySelector("h1"), seen = [];
	page.getSelection().selectAllChildren(heading);
	await pause();
	seen.push("selected " + (heading.isConnected && page.getSelection().toString()));
	page.getSelection().removeAllRanges();
	await pause();
	seen.push("refreshed " + !heading.isConnected);
	await fetch("/fail");
	await pause();
	document.title = [...seen, page.getElementById("note").textContent].join("; ");
}</script>`

func TestChromiumRefreshesThePageButKeepsASelection(t *testing.T) {
	testserver.SkipIfShort(t)
	page := newMonitor(t, "", Config{Interval: time.Second}).StatusPage()
	var failing atomic.Bool
	mux := http.NewServeMux()
	mux.HandleFunc("/status", func(w http.ResponseWriter, r *http.Request) {
		if failing.Load() {
			http.Error(w, "no upstream", http.StatusBadGateway)
			return
		}
		page.ServeHTTP(w, r)
	})
	mux.HandleFunc("/fail", func(http.ResponseWriter, *http.Request) { failing.Store(true) })
	mux.HandleFunc("/watching", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, watching) })
	server := httptest.NewServer(mux)
	defer server.Close()

	// Virtual time passes at once, and stands still while a fetch is under way.
	const want = "<title>selected Larder · shop; refreshed true; The process does not answer"
	if dom := browse(t, "--dump-dom", "--virtual-time-budget=15000", server.URL+"/watching"); !strings.Contains(dom, want) {
		t.Errorf("want %q, got %s", want, dom)
	}
}
