package statuspage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

const allWell = "In sync with Redis"

// awaitBanner waits for a page that has the texts, and does not say that all is well.
func awaitBanner(t *testing.T, m *Monitor, texts ...string) {
	t.Helper()
	testserver.Eventually(t, strings.Join(texts, " and "), func() bool {
		page := pageText(m)
		return !strings.Contains(page, allWell) && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) })
	})
}

// after has the monitor check as if so much time had passed.
func after(m *Monitor, d time.Duration) { m.check(func() time.Time { return time.Now().Add(d) }) }

// awaitOver waits for a page on which all is well, nothing is red, and a problem is over.
func awaitOver(t *testing.T, m *Monitor, text string) {
	t.Helper()
	testserver.Eventually(t, text+" to be over", func() bool {
		after(m, calm)
		_, body, _ := strings.Cut(pageText(m), "<main>")
		return strings.Contains(body, allWell) && strings.Contains(body, "Over:</b> "+text) && !strings.Contains(body, `bad"`)
	})
}

func TestTheBannerNamesAnOutageAndLetsItPass(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	m := newMonitor(t, proxy.URL(), Config{Interval: time.Hour})
	if page := pageText(m); !strings.Contains(page, allWell) {
		t.Fatal(page)
	}
	proxy.Cut()
	if err := m.client.Invalidate(t.Context(), larder.Tag("sale")); err == nil {
		t.Fatal("Redis was reached")
	}
	awaitBanner(t, m, "state severe", "Redis is unavailable: it does not answer", "Reads are bypassing Redis", "Invalidations have yet to reach Redis")
	proxy.Heal()
	awaitOver(t, m, "Redis was unavailable, and has recovered.")

	after(m, pastShown+time.Minute)
	if page := pageText(m); strings.Contains(page, "Over:") {
		t.Error(page)
	}
}

func TestTheBannerNamesADeadShard(t *testing.T) {
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{})
	m := newMonitor(t, cluster.URL(), Config{Interval: time.Hour})
	products, dead := newCache(t, m, "product", loadSecret), cluster.Nodes()[0]
	if dead == cluster.PrimaryFor("shop:{shop}:log") {
		dead = cluster.Nodes()[1]
	}
	dead.Kill()
	key := ""
	testserver.Eventually(t, "the shard to be named", func() bool {
		key += "k"
		_, err := products.Get(t.Context(), key)
		return err == nil && strings.Contains(pageText(m), "are out of use: 1 of ")
	})
}

func TestTheBannerNamesTheCauseOfAReset(t *testing.T) {
	for cause, harm := range map[string]func(*testserver.Redis){
		"Redis has restarted without its data, or was flushed.": func(r *testserver.Redis) { r.Client().FlushAll(t.Context()) },
		"Redis has restarted.": func(r *testserver.Redis) {
			r.Client().Save(t.Context())
			r.Restart()
		},
	} {
		server := testserver.StartRedis(t)
		m := newMonitor(t, server.URL(), Config{Interval: time.Hour})
		harm(server)
		testserver.Eventually(t, "a sync", func() bool { return m.client.Sync(t.Context()) == nil })
		awaitBanner(t, m, "Every local entry was dropped: "+cause, "until the caches have refilled")
		awaitOver(t, m, "Every local entry was dropped")
	}
}

func TestLoadsThatFailAreRedUntilOneSucceeds(t *testing.T) {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour})
	products := newCache(t, m, "product", func(_ context.Context, key string) (string, error) {
		return "", map[string]error{"bad": errors.New("secret-error")}[key]
	})
	for _, key := range []string{"a", "b", "c", "bad", "bad"} {
		_, _ = products.Get(t.Context(), key) // the page shows which failed
	}
	after(m, 0)
	after(m, 2*calm)
	awaitBanner(t, m, "state severe", "2 loads of product failed", "got an error", `"Load errors" class="bad">2`)
	if _, err := products.Get(t.Context(), "d"); err != nil {
		t.Fatal(err)
	}
	awaitOver(t, m, "2 loads of product failed")
}

func TestServerErrorsAreRedUntilTheirRouteAnswersWell(t *testing.T) {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour})
	mux := http.NewServeMux()
	mux.HandleFunc("/health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/status/{code}", func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.PathValue("code"))
		w.WriteHeader(code)
	})
	h := m.Middleware(mux)
	gone, leave := context.WithCancel(t.Context())
	leave()
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(gone, http.MethodGet, "/status/503", nil))
	for _, target := range []string{"/status/404", "/status/500", "/status/503", "/health"} {
		request(h, http.MethodGet, target)
	}
	after(m, 0)
	after(m, 2*calm)
	awaitBanner(t, m, "state severe", "2 requests got a server error (5xx), on /status/{code}.", `"Server errors" class="bad">2`)
	request(h, http.MethodGet, "/status/200")
	testserver.Eventually(t, "the errors to be over", func() bool {
		after(m, calm)
		return strings.Contains(pageText(m), "Over:</b> 2 requests got a server error")
	})
}

func TestAQueryThatIsStoredAgainEndsItsProblem(t *testing.T) {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour})
	account := insight.QueriesOf(addon.Of(m.client)).Account("main", "SELECT 1 FROM teas")
	for range 200 {
		account.Add(insight.Run{Cache: "tea", Reason: "teas is not installed; run `larder postgres install`"})
	}
	awaitBanner(t, m, "state minor", "not being stored, because of 1 query", "run <code>larder postgres install</code>")
	account.Add(insight.Run{Cache: "tea"})
	awaitOver(t, m, "Values were not stored, because of 1 query")
	if page := pageText(m); strings.Contains(page, "is not installed") || strings.Contains(page, `warn"`) {
		t.Error(page)
	}
}

func TestALostJournalIsOverOnceNoMoreIsLost(t *testing.T) {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour})
	insight.Of(addon.Of(m.client)).Journals.Add("views", func() insight.Journal { return insight.Journal{Name: "views", Losses: 1} })
	awaitBanner(t, m, "state severe", "Redis lost the journal of views")
	awaitOver(t, m, "Redis lost the journal of views")
}

func TestAProblemKeepsItsTimes(t *testing.T) {
	log, start := problemLog{}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	state := finding{subject: subject{kind: "state"}, present: "is", past: "was", lasted: time.Second}
	events := finding{subject: subject{kind: "events"}, events: 2, describe: counting("event", "events", "", "")}
	for _, step := range []struct {
		second int
		found  []finding
		want   string
	}{
		{10, []finding{state}, "is since 9; "},
		{11, []finding{state, events}, "is since 9; 2 events since 11; "},
		{12, nil, "2 events since 11; was from 9 to 12; "},
		{16, nil, "was from 9 to 12; 2 events from 11 to 11; "},
		{30, []finding{state, events}, "4 events since 11; is since 29; "},
		{40, nil, "was from 29 to 40; 4 events from 11 to 30; "},
		{100, []finding{events}, "2 events since 100; was from 29 to 40; "},
	} {
		log.update(start.Add(time.Duration(step.second)*time.Second), step.found, nil)
		lasting, past := log.list()
		got := ""
		for _, p := range lasting {
			got += fmt.Sprintf("%s since %v; ", p.Cause, p.Began.Sub(start).Seconds())
		}
		for _, p := range past {
			got += fmt.Sprintf("%s from %v to %v; ", p.Cause, p.Began.Sub(start).Seconds(), p.Ended.Sub(start).Seconds())
		}
		if got != step.want {
			t.Errorf("at %d: got %q, want %q", step.second, got, step.want)
		}
	}
}

func newViews(t *testing.T, m *Monitor, sink func(context.Context, []writebehind.Delta[int]) error) *writebehind.Counter[int] {
	t.Helper()
	load := func(context.Context, int) (writebehind.Total, error) { return writebehind.Total{}, nil }
	views, err := writebehind.NewCounter(m.client, "views", load, sink,
		writebehind.Options[int, writebehind.Total]{Interval: time.Millisecond, SinkTimeout: 100 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	return views
}

func TestTheBannerNamesAFullRedisAndEachRefusedWriteCounts(t *testing.T) {
	server := testserver.StartRedis(t)
	m := newMonitor(t, server.URL(), Config{Interval: time.Hour})
	products, views := newCache(t, m, "product", loadSecret), newViews(t, m, func(context.Context, []writebehind.Delta[int]) error { return nil })
	if err := server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	if _, err := products.Get(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	awaitBanner(t, m, "state severe", "it is at maxmemory", "loaded again")

	before := m.client.Stats().RedisErrors
	for range 20 {
		if views.Add(t.Context(), 1, 1) == nil {
			t.Fatal("a full Redis took a write")
		}
	}
	if counted := m.client.Stats().RedisErrors - before; counted < 20 {
		t.Errorf("20 refused writes count as %d errors", counted)
	}
	awaitBanner(t, m, "The journal of views did not take 20 writes")
}

func TestTheBannerNamesAStuckSinkUntilItReturns(t *testing.T) {
	m, release := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour}), make(chan struct{})
	views := newViews(t, m, func(context.Context, []writebehind.Delta[int]) error { <-release; return nil })
	if err := views.Add(t.Context(), 1, 1); err != nil {
		t.Fatal(err)
	}
	awaitBanner(t, m, "state severe", "Flushes of views fail or hang", "not reaching the database")
	close(release)
	awaitOver(t, m, "Flushes of views failed or hung, and work again")
}

func TestEachCauseHasOneLine(t *testing.T) {
	tracker := func(t insight.Tracker) sample {
		t.Name, t.CommitLag = "main", time.Second
		return sample{trackers: []insight.Tracker{t}}
	}
	for want, now := range map[string]sample{
		"No relay is keeping up":                        {Stats: larder.Stats{OutboxLag: 2 * time.Minute}},
		"is out of sync":                                {Stats: larder.Stats{OutboxLag: 2 * time.Minute, SyncAge: 2 * time.Minute}},
		"answering too slowly":                          {Stats: larder.Stats{BreakerOpen: true}},
		"main are not being followed: nothing is heard": tracker(insight.Tracker{Lag: time.Minute}),
		"main are not being followed: no leader":        tracker(insight.Tracker{Problem: "no leader"}),
		"may have been missed":                          tracker(insight.Tracker{Gaps: 1}),
		"2 writes to the database main":                 tracker(insight.Tracker{LateCommits: 2}),
		"lost the journal of views":                     {journals: []insight.Journal{{Name: "views", Losses: 1}}},
		"views has 1 dead letter":                       {journals: []insight.Journal{{Name: "views", DeadLetters: 1}}},
	} {
		log := problemLog{}
		log.update(time.Now(), diagnose(sample{}, now).findings, nil)
		if got, _ := log.list(); len(got) != 1 || !strings.Contains(got[0].Cause, want) {
			t.Errorf("got %v, want only %q", got, want)
		}
	}
}
