package statuspage

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/observe/words"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func pageText(m *Monitor) string { return request(m.StatusPage(), http.MethodGet, "/").Body.String() }

func TestJSONHasTheStatsTheRoutesAndAHistoryThatAddsUp(t *testing.T) {
	m := newMonitor(t, "", Config{Interval: 10 * time.Millisecond})
	products := newCache(t, m, "product", loadSecret) // after the first sample
	h := m.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = products.Get(r.Context(), "secret-key") }))
	for range 3 {
		request(h, http.MethodGet, "/")
	}
	var s status
	testserver.Eventually(t, "the reads to be sampled", func() bool {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept", "application/json")
		m.StatusPage().ServeHTTP(w, r)
		if err := json.Unmarshal(w.Body.Bytes(), &s); err != nil || strings.Contains(w.Body.String(), "secret") {
			t.Fatalf("%v in %s", err, w.Body)
		}
		var total cacheUsage
		for _, p := range s.History {
			total = total.plus(1, p.Caches["product"])
		}
		return total.Hits == 2 && total.Misses == 1 && total.Loads == 1
	})
	if s.Stats.Caches[0].LocalHits != 2 || s.Routes[0].Requests != 3 {
		t.Errorf("got %+v and %+v", s.Stats, s.Routes)
	}
}

func TestHistoryKeepsOnlyTheLatestIntervals(t *testing.T) {
	m := newMonitor(t, "", Config{Interval: time.Hour})
	start := time.Now()
	for i := range int64(1000) {
		m.record(sample{at: start.Add(time.Duration(i) * time.Second), Stats: larder.Stats{RedisErrors: i * i}})
	}
	points := m.history()
	if last := points[len(points)-1]; len(points) != maxIntervals || last.RedisErrors != 999*999-998*998 || last.Length != time.Second {
		t.Errorf("%d points end with %+v", len(points), last)
	}
}

func TestThePageOnlyReads(t *testing.T) {
	page := newMonitor(t, "", Config{Interval: time.Hour}).StatusPage()
	for _, c := range []struct {
		method, target string
		code           int
		text           string
	}{
		{http.MethodGet, "/", 200, "no caches yet"},
		{http.MethodGet, "/", 200, "this client has no Redis"},
		{http.MethodGet, "/any/path?format=json", 200, `"routes":[],"history":[]`},
		{http.MethodGet, "/?format=xml", 400, "html or json"},
		{http.MethodPost, "/", 405, "read-only"},
		{http.MethodDelete, "/?format=json", 405, "read-only"},
	} {
		if w := request(page, c.method, c.target); w.Code != c.code || !strings.Contains(w.Body.String(), c.text) {
			t.Errorf("%s %s: want %d and %q, got %d and %s", c.method, c.target, c.code, c.text, w.Code, w.Body)
		}
	}
}

func TestThePageReloadsItselfUnlessPaused(t *testing.T) {
	m := newMonitor(t, "", Config{})
	const reload = `<meta http-equiv="refresh" content="5">`
	if paused := request(m.StatusPage(), http.MethodGet, "/?paused").Body.String(); !strings.Contains(pageText(m), reload) || strings.Contains(paused, "refresh\" content") {
		t.Errorf("want %s, and only unless paused", reload)
	}
}

func TestAnIdlePageShowsTheOverallRatioAndTheRouteWithMostMissesFirst(t *testing.T) {
	m := newMonitor(t, "", Config{Interval: time.Hour, Route: func(r *http.Request) string { return r.URL.Path }})
	products := newCache(t, m, "product", loadSecret)
	h := m.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = products.Get(r.Context(), r.URL.String()) }))
	for _, target := range []string{"/about", "/about", "/search?a", "/search?b"} {
		request(h, http.MethodGet, target)
	}
	m.record(m.sampleAt(time.Now()))
	m.record(m.sampleAt(time.Now()))
	if text := pageText(m); !strings.Contains(text, "<b>25%</b> overall hit ratio") || strings.Index(text, "/search") > strings.Index(text, "/about") {
		t.Error(text)
	}
}

func wantInOrder(t *testing.T, text string, wanted ...string) {
	t.Helper()
	rest := text
	for _, want := range wanted {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in %s", want, text)
		}
	}
}

func TestATrialSaysWhatWouldHaveBeenSavedAndWrong(t *testing.T) {
	m := newMonitor(t, "", Config{Interval: time.Hour})
	core := addon.Of(m.client)
	insight.Of(core).Trackers.Add("main", func() insight.Tracker { return insight.Tracker{Name: "main", Trial: true} })
	account := insight.QueriesOf(core).Account("main", "SELECT name FROM teas")
	account.Add(insight.Run{Cost: time.Second})
	account.Hit(111 * time.Second)
	wantInOrder(t, pageText(m), "No problem now", "Larder would have saved 1 min 50 s", "No answer would have been wrong", "would be served")
	account.Wrong()
	wantInOrder(t, pageText(m), "state severe", `class="bad"><b>1 answer would have been wrong`, "query bad", "SELECT name FROM teas", "<code>larderpg.Fresh</code>")
}

func TestAProcessThatOnlyReadsKnowsWhatItSaves(t *testing.T) {
	url := testserver.StartRedis(t).URL()
	const took = 20 * time.Millisecond
	var m *Monitor
	for range 2 {
		m = newMonitor(t, url, Config{Interval: time.Hour})
		products := newCache(t, m, "product", func(context.Context, string) (string, error) {
			time.Sleep(took)
			return "tea", nil
		})
		for range 5 {
			if _, err := products.Get(t.Context(), "a"); err != nil {
				t.Fatal(err)
			}
		}
	}
	if s := m.status(); s.Stats.Caches[0].Loads != 0 || s.Stats.Caches[0].TimeSaved < 5*took || s.Net() != s.Stats.Caches[0].TimeSaved {
		t.Errorf("%s, with %+v", s.Headline(), s.Stats.Caches)
	}
}

func TestTheQueryThatSpoilsTheRatioComesFirstWithItsCause(t *testing.T) {
	m := newMonitor(t, "", Config{Interval: time.Hour})
	trackSomeQueries(m)
	wantInOrder(t, pageText(m),
		"because of 1 query", "Larder has saved", "Queries that lose most",
		"SELECT count(*) FROM orders", "Rows added to or removed from orders made it load again 900 times; a change in any row counts", "GET /products/{id}",
		"SELECT price_of(?)", "It is not stored, because it calls the function price_of",
		"FROM products WHERE id = ?", "made it load again 12 times; its hits far outweigh that",
		"Other queries", "FROM categories", "Database main")
	if s := m.status(); len(s.Queries) != 4 || len(s.Trackers) != 1 {
		t.Errorf("the JSON has %v and %v", s.Queries, s.Trackers)
	}
}

func TestACacheWithSeveralKeepersCountsTheEntriesOfEach(t *testing.T) {
	for want, k := range map[string]larder.KeptRightBy{
		"":           {},
		"the outbox": {Outbox: 3},
		"tracked SQL (12 entries); only Invalidate and the TTL (1 entry)": {Tracking: 12, Invalidate: 1},
	} {
		if got := keeperOf(k); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPlotLeavesAGapWhereThereWereNoReads(t *testing.T) {
	var points []point
	for _, u := range []cacheUsage{{Hits: 1}, {Hits: 1, Misses: 1}, {}, {Misses: 1}} {
		points = append(points, point{Caches: map[string]cacheUsage{"a": u}})
	}
	got := newPlot("", points, func(p point) float64 { return hitRatio(p.Caches["a"], 0) }, 1, words.Percent)
	if want := (plot{Latest: "0%", Top: "100%", Path: "M0.0 0.0L25.0 0.0L50.0 50.0M75.0 100.0L100.0 100.0"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
