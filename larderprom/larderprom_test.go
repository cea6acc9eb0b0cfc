package larderprom_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderprom"
	"github.com/larder-cache/larder/outbox"
	"github.com/larder-cache/larder/writebehind"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must is for steps that only set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, url string, cfg larder.Config) *larder.Client {
	cfg.MaxLag, cfg.Timeout = time.Minute, 10*time.Second
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	client := must(larder.Open(url, cfg))
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return client
}

func loadUser(_ context.Context, email string) (string, error) {
	if strings.HasPrefix(email, "bad") {
		return "", errors.New("no row for " + email)
	}
	return "secret-value", nil
}

func newUsers(client *larder.Client) *larder.Cache[string, string] {
	return must(larder.New(client, "user", loadUser, larder.Options[string, string]{}))
}

func newCarts(t *testing.T, client *larder.Client) *writebehind.Cache[string, string] {
	reject := func(context.Context, []writebehind.Write[string, string]) error { return writebehind.ErrRejected }
	carts := must(writebehind.New(client, "cart", loadUser, reject, writebehind.Options[string, string]{Interval: time.Hour}))
	t.Cleanup(func() { _ = carts.Close(context.Background()) })
	return carts
}

// scrape returns what Prometheus would get, having checked it for texts.
func scrape(t *testing.T, collector prometheus.Collector, texts ...string) string {
	t.Helper()
	registry, w := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(collector)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, text := range append(texts, "larder_sync_age_seconds{") {
		if !strings.Contains(w.Body.String(), text) {
			t.Errorf("no %q in\n%s", text, w.Body)
		}
	}
	return w.Body.String()
}

func TestAScrapeCountsEachTierAndHasNoKeys(t *testing.T) {
	url := testserver.StartRedis(t).URL()
	client := open(t, url, larder.Config{Namespace: "shop"})
	collector := must(larderprom.NewCollector(client, larderprom.Config{}))
	users := newUsers(client)
	must(newUsers(open(t, url, larder.Config{Namespace: "shop"})).Get(t.Context(), "secret-ann"))
	for _, key := range []string{"secret-ann", "secret-ann", "secret-ann", "secret-bob", "secret-cy", "bad-secret"} {
		_, _ = users.Get(t.Context(), key)
	}
	if err := users.Invalidate(t.Context(), "secret-1", "secret-2"); err != nil {
		t.Fatal(err)
	}
	const labels = `{cache="user",larder_namespace="shop"`
	text := scrape(t, collector,
		"larder_cache_hits_total"+labels+`,tier="local"} 2`, "larder_cache_hits_total"+labels+`,tier="redis"} 1`,
		"larder_cache_misses_total"+labels+"} 3", "larder_cache_loads_total"+labels+"} 3", "larder_cache_load_errors_total"+labels+"} 1",
		"larder_cache_entries"+labels+"} 3", `larder_invalidations_total{larder_namespace="shop"} 2`,
		"# TYPE larder_cache_load_time_seconds_total counter", "# TYPE larder_cache_time_saved_seconds gauge")
	if strings.Contains(text, "secret") || strings.Contains(text, "larder_backlog_up") {
		t.Errorf("a key, or a backlog that was not asked for, is in\n%s", text)
	}
}

func addTracker(client *larder.Client, t insight.Tracker) {
	insight.Of(addon.Of(client)).Trackers.Add(t.Name, func() insight.Tracker { return t })
}

func TestEachTrackedDatabaseHasItsSeries(t *testing.T) {
	client := open(t, "", larder.Config{Namespace: "shop"})
	collector := must(larderprom.NewCollector(client, larderprom.Config{}))
	addTracker(client, insight.Tracker{Name: "main", CommitLag: time.Second})
	for _, reason := range []string{"", "", "it calls a function"} {
		insight.QueriesOf(addon.Of(client)).Account("main", "SELECT f()").Add(insight.Run{Reason: reason})
	}
	addTracker(client, insight.Tracker{Name: "old", CommitLag: time.Second, Lag: time.Minute})
	const main, old = `{database="main",larder_namespace="shop"} `, `{database="old",larder_namespace="shop"} `
	scrape(t, collector, "larder_tracker_following"+main+"1",
		`larder_tracker_queries_total{larder_namespace="shop"} 3`, `larder_tracker_unstored_queries_total{larder_namespace="shop"} 1`,
		"larder_tracker_following"+old+"0", "larder_tracker_lag_seconds"+old+"60")
}

func TestQueriesGiveTotalsAndNoSeriesOfTheirOwn(t *testing.T) {
	client := open(t, "", larder.Config{Namespace: "shop"})
	collector, table := must(larderprom.NewCollector(client, larderprom.Config{})), insight.QueriesOf(addon.Of(client))
	addTracker(client, insight.Tracker{Name: "main", Trial: true})
	lines := strings.Count(scrape(t, collector), "\n")
	for i := range 1000 {
		account := table.Account("main", strings.Repeat("x", i))
		account.Add(insight.Run{Cost: time.Millisecond, EndedBy: &insight.Use{}, Unchanged: i%2 == 0})
		account.Hit(3 * time.Millisecond)
		account.Pass(0)
		account.Wrong()
	}
	const labels = `_total{larder_namespace="shop"} `
	text := scrape(t, collector, `larder_tracker_trial{database="main",larder_namespace="shop"} 1`,
		"larder_query_hits"+labels+"1000", "larder_query_passed"+labels+"1000", "larder_query_wrong_answers"+labels+"1000",
		"larder_query_reloads"+labels+"1000", "larder_query_unchanged_reloads"+labels+"500",
		"larder_query_saved_seconds"+labels+"3\n", "larder_query_cost_seconds"+labels+"1\n")
	if strings.Count(text, "\n") != lines {
		t.Errorf("%d lines have become\n%s", lines, text)
	}
}

func TestOneRegistryHoldsSeveralNamespaces(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, namespace := range []string{"shop", "blog"} {
		registry.MustRegister(must(larderprom.NewCollector(open(t, "", larder.Config{Namespace: namespace}), larderprom.Config{})))
	}
	if families, err := registry.Gather(); err != nil || len(families[0].Metric) != 2 {
		t.Errorf("got %v, %v", families, err)
	}
}

func TestBacklogsComeFromPostgresAndRedisAndAnOutageHidesOnlyItsOwn(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	client, ctx := open(t, proxy.URL(), larder.Config{Namespace: "shop"}), t.Context()
	pool := must(pgxpool.New(ctx, testserver.StartPostgres(t).URL()))
	defer pool.Close()
	carts := newCarts(t, client)
	if err := errors.Join(outbox.Install(ctx, pool, "shop"), carts.Put(ctx, "a", ""), carts.Flush(ctx), carts.Put(ctx, "b", ""), carts.Put(ctx, "c", "")); err != nil {
		t.Fatal(err)
	}
	must(pool.Exec(ctx, `INSERT INTO larder_outbox.pending (namespace, refs, created_at) VALUES ('shop', '{user:1}', now() - interval '5000 s')`))

	collector := must(withBacklogs(client, pool))
	testserver.Eventually(t, "both backlogs to be read in time", func() bool {
		return len(regexp.MustCompile(`(?m)^larder_backlog_up.* 1$`).FindAllString(scrape(t, collector), -1)) == 2
	})
	const rows = `larder_outbox_rows{larder_namespace="shop"} 1`
	scrape(t, collector, rows, `larder_outbox_oldest_seconds{larder_namespace="shop"} 50`,
		`larder_writebehind_pending{cache="cart",larder_namespace="shop"} 2`, `larder_writebehind_dead_letters{cache="cart",larder_namespace="shop"} 1`)

	proxy.Silence()
	defer proxy.Heal()
	if text := scrape(t, collector, rows, `source="outbox"} 1`, `source="writebehind"} 0`); strings.Contains(text, "larder_writebehind_pending") {
		t.Errorf("a backlog that could not be read has a value:\n%s", text)
	}
}

func TestASourceThatHangsIsCalledOnceAndHoldsUpNoScrape(t *testing.T) {
	var calls atomic.Int64
	release := make(chan struct{})
	collector := must(larderprom.NewCollector(open(t, "", larder.Config{}), larderprom.Config{
		Timeout: 20 * time.Millisecond,
		Outbox: func(context.Context) (int64, time.Duration, error) {
			calls.Add(1)
			<-release
			return 7, 0, nil
		},
	}))
	var scrapes sync.WaitGroup
	for range 4 {
		scrapes.Go(func() {
			scrape(t, collector, `source="outbox"} 0`)
			scrape(t, collector, `source="outbox"} 0`)
		})
	}
	if scrapes.Wait(); calls.Load() > 1 {
		t.Errorf("%d calls are hanging", calls.Load())
	}
	close(release)
	testserver.Eventually(t, "the source to be read again", func() bool {
		return strings.Contains(scrape(t, collector), `larder_outbox_rows{larder_namespace="larder"} 7`)
	})
}

func TestASourceThatFailsOrPanicsIsLoggedOnce(t *testing.T) {
	for _, fail := range []func() error{func() error { return errors.New("no database") }, func() error { panic("no database") }} {
		var log strings.Builder
		collector := must(larderprom.NewCollector(open(t, "", larder.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), larderprom.Config{
			Timeout: time.Minute,
			Outbox:  func(context.Context) (int64, time.Duration, error) { return 0, 0, fail() },
		}))
		scrape(t, collector)
		if text := scrape(t, collector, `source="outbox"} 0`); strings.Contains(text, "larder_outbox_rows") || strings.Count(log.String(), "no database") != 1 {
			t.Errorf("logged\n%s\nand exported\n%s", &log, text)
		}
	}
}

func TestALocalHitStillMakesNoAllocation(t *testing.T) {
	client, ctx := open(t, "", larder.Config{}), t.Context()
	users, collector := newUsers(client), must(larderprom.NewCollector(client, larderprom.Config{WriteBehind: true}))
	must(users.Get(ctx, "ann"))
	scrape(t, collector)
	if n := testing.AllocsPerRun(1000, func() { _, _ = users.Get(ctx, "ann") }); n != 0 {
		t.Errorf("a hit makes %v allocations", n)
	}
	scrape(t, collector, `tier="local"} 1001`)
}

func TestNewCollectorNamesABadArgument(t *testing.T) {
	if _, err := larderprom.NewCollector(nil, larderprom.Config{}); err == nil || !strings.Contains(err.Error(), "client is nil") {
		t.Errorf("with no client: %v", err)
	}
	if _, err := larderprom.NewCollector(open(t, "", larder.Config{}), larderprom.Config{Timeout: 5}); err == nil || !strings.Contains(err.Error(), "Config.Timeout is 5ns") {
		t.Errorf("with a bare number: %v", err)
	}
}

func run(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func TestTheExportersLinkNeitherPgxNorEachOther(t *testing.T) {
	t.Parallel()
	for pkg, other := range map[string]string{".": "go.opentelemetry.io", "../larderotel": "github.com/prometheus"} {
		if deps := run(t, "", "go", "list", "-deps", pkg); strings.Contains(deps, "jackc") || strings.Contains(deps, other) {
			t.Errorf("%s links\n%s", pkg, deps)
		}
	}
}

// scrapeEverything returns a scrape that has every metric.
func scrapeEverything(t *testing.T) string {
	client := open(t, "", larder.Config{})
	addTracker(client, insight.Tracker{Name: "main"})
	if err := newCarts(t, client).Put(t.Context(), "a", ""); err != nil {
		t.Fatal(err)
	}
	return scrape(t, must(larderprom.NewCollector(client, larderprom.Config{
		WriteBehind: true, Timeout: time.Minute,
		Outbox: func(context.Context) (int64, time.Duration, error) { return 0, 0, nil },
	})))
}

func TestPromtoolAcceptsTheMetricsAndPassesTheAlertTests(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	run(t, scrapeEverything(t), "promtool", "check", "metrics")
	run(t, "", "promtool", "check", "rules", "alerts.yml")
	run(t, "", "promtool", "test", "rules", "testdata/alerts_test.yml")
}

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func readFile(name string) string { return string(must(os.ReadFile(name))) }

func TestAlertsUseAndAreTestedWithTheSeriesReallyExported(t *testing.T) {
	exported, rules, tests := scrapeEverything(t), readFile("alerts.yml"), readFile("testdata/alerts_test.yml")
	for _, name := range matches(`[ (](larder_\w+)`, rules) {
		if name != "larder_namespace" && !strings.Contains(exported, "\n"+name+"{") {
			t.Errorf("the rules use %s, which is not exported", name)
		}
	}
	for _, series := range matches(`series: '(.*)'`, tests) {
		name, _, _ := strings.Cut(series, "{")
		actual := strings.Join(matches(`\n`+name+`(\{.*\})`, exported), "")
		for _, label := range matches(`(\w+)=`, series) {
			if label != "instance" && !strings.Contains(actual, label+"=") {
				t.Errorf("the tests make up the label %s of %s", label, name)
			}
		}
	}
	for _, alert := range matches(`alert: (\w+)`, rules) {
		if !strings.Contains(tests, "alertname: "+alert+"\n") {
			t.Errorf("no test fires %s", alert)
		}
	}
}

func TestTheManualListsEveryMetricAndAlert(t *testing.T) {
	manual := readFile("../docs/monitoring.md")
	for _, name := range append(matches(`# TYPE (\w+)`, scrapeEverything(t)), matches(`alert: (\w+)`, readFile("alerts.yml"))...) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/monitoring.md leaves out %s", name)
		}
	}
}
