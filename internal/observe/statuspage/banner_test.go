package statuspage

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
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
	awaitBanner(t, m, "state minor", "to Redis failed lately")

	m.samples = []sample{m.sampleAt(time.Now().Add(-2 * lately))}
	if page := pageText(m); !strings.Contains(page, allWell) {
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

func TestTheBannerNamesAReset(t *testing.T) {
	server := testserver.StartRedis(t)
	m := newMonitor(t, server.URL(), Config{Interval: time.Hour})
	if err := errors.Join(server.Client().FlushAll(t.Context()).Err(), m.client.Sync(t.Context())); err != nil {
		t.Fatal(err)
	}
	awaitBanner(t, m, "Every local entry was dropped lately: ", "until the caches have refilled")
}

func TestTheBannerNamesLoadsThatFail(t *testing.T) {
	m := newMonitor(t, testserver.StartRedis(t).URL(), Config{Interval: time.Hour})
	products := newCache(t, m, "product", func(context.Context, string) (string, error) { return "", errors.New("the database is down") })
	for _, key := range []string{"a", "b"} {
		_, _ = products.Get(t.Context(), key) // fails
	}
	awaitBanner(t, m, "state severe", "2 of 2 loads of product failed", "got an error")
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
	awaitBanner(t, m, "state severe", "Flushes of views have failed or hung", "not reaching the database")
	close(release)
	testserver.Eventually(t, "the banner to clear", func() bool { return !strings.Contains(pageText(m), "Flushes of") })
}

func TestEachCauseHasOneLine(t *testing.T) {
	tracker := func(t insight.Tracker) sample {
		t.Name, t.CommitLag = "main", time.Second
		return sample{trackers: []insight.Tracker{t}}
	}
	for want, now := range map[string]sample{
		"No relay has caught up with the outbox for 2 min": {Stats: larder.Stats{OutboxLag: 2 * time.Minute}},
		"Out of sync for 2 min":                            {Stats: larder.Stats{OutboxLag: 2 * time.Minute, SyncAge: 2 * time.Minute}},
		"answering too slowly":                             {Stats: larder.Stats{BreakerOpen: true}},
		"main are not being followed: nothing has been":    tracker(insight.Tracker{Lag: time.Minute}),
		"main are not being followed: no leader":           tracker(insight.Tracker{Problem: "no leader"}),
		"had a gap":                                        tracker(insight.Tracker{Gaps: 1}),
		"2 writes to the database main":                    tracker(insight.Tracker{LateCommits: 2}),
		"lost the journal of views":                        {journals: []insight.Journal{{Name: "views", Losses: 1}}},
		"views has 1 dead letter":                          {journals: []insight.Journal{{Name: "views", DeadLetters: 1}}},
	} {
		d := diagnosis{now: now, maxLag: time.Second}
		if got := d.run(); len(got) != 1 || !strings.Contains(got[0].Cause, want) {
			t.Errorf("got %v, want only %q", got, want)
		}
	}
}
