// Package statuspage samples a client's statistics, counts the requests of each route,
// and draws both as a page. Users reach it through larderhttp.Monitor.
package statuspage

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
)

// maxIntervals is how many intervals the history holds.
const maxIntervals = 120

// Config is larderhttp.Config, with its defaults filled in.
type Config struct {
	Interval time.Duration
	Route    func(*http.Request) string // may be nil
}

// Monitor watches one Client. It is safe for concurrent use.
type Monitor struct {
	client *larder.Client
	cfg    Config
	routes routeTable

	mu      sync.Mutex // protects samples
	samples []sample   // oldest first

	checking sync.Mutex // protects what follows; it is held to take a sample, so that none is older than the last
	checked  sample
	problems problemLog
}

type sample struct {
	at time.Time
	larder.Stats
	trackers []insight.Tracker
	journals []insight.Journal
	queries  insight.QueryTotals
	caches   []addon.CacheFacts
	redis    redisState

	spoiling      int64 // queries that keep loaders' values from being stored
	broken        int64 // as in insight.QueryTable.Broken
	serverErrors  int64
	failingRoutes []string
}

func (m *Monitor) sampleAt(at time.Time) sample {
	core := addon.Of(m.client)
	board, queries := insight.Of(core), insight.QueriesOf(core)
	s := sample{
		at: at, Stats: m.client.Stats(), trackers: board.Trackers.Read(), journals: board.Journals.Read(), queries: queries.Totals(),
		caches: core.Caches(), redis: redisStateOf(core), spoiling: queries.SpoilingLoads(at.Add(-insight.Lately)), broken: queries.Broken(),
	}
	s.serverErrors, s.failingRoutes = m.routes.failures(at)
	return s
}

// isHandles reports whether a cache is that of the cached handles.
func (s sample) isHandles(cache string) bool {
	return slices.ContainsFunc(s.caches, func(c addon.CacheFacts) bool { return c.Name == cache && c.Inline })
}

// title returns what a sentence calls a cache. Users have not named that of the cached handles.
func (s sample) title(cache string) string {
	if s.isHandles(cache) {
		return "the cached handles"
	}
	return cache
}

// check looks for problems at the moment that clock gives, and returns all that are known.
func (m *Monitor) check(clock func() time.Time) (now sample, lasting, past []problem) {
	m.checking.Lock()
	defer m.checking.Unlock()
	now = m.sampleAt(clock())
	d := diagnose(m.checked, now)
	m.problems.update(now.at, d.findings, d.wentWell)
	m.checked = now
	lasting, past = m.problems.list()
	return now, lasting, past
}

// New returns a Monitor, which samples the client's statistics until the client
// is closed.
func New(client *larder.Client, cfg Config) *Monitor {
	if cfg.Route == nil {
		cfg.Route = patternOf
	}
	m := &Monitor{client: client, cfg: cfg, problems: problemLog{}}
	m.record(m.sampleAt(time.Now()))
	go m.sampleUntil(addon.Of(client).Done())
	return m
}

func (m *Monitor) sampleUntil(done <-chan struct{}) {
	samples, checks := time.Tick(m.cfg.Interval), time.Tick(checkEvery)
	for {
		select {
		case <-done:
			return
		case <-checks:
			m.check(time.Now)
		case <-samples:
			m.record(m.sampleAt(time.Now()))
		}
	}
}

func (m *Monitor) record(s sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.samples) > maxIntervals {
		m.samples = slices.Delete(m.samples, 0, 1)
	}
	m.samples = append(m.samples, s)
}

// A point is what happened between two samples.
type point struct {
	Time        time.Time             `json:"time"` // when the interval ended
	Length      time.Duration         `json:"length"`
	SyncAge     time.Duration         `json:"sync_age"`
	RedisErrors int64                 `json:"redis_errors"`
	Caches      map[string]cacheUsage `json:"caches"`
}

type cacheUsage struct {
	Hits     int64         `json:"hits"`
	Misses   int64         `json:"misses"`
	Loads    int64         `json:"loads"`
	LoadTime time.Duration `json:"load_time"`
}

func usageOf(c larder.CacheStats) cacheUsage {
	return cacheUsage{c.LocalHits + c.RedisHits, c.Misses, c.Loads, c.LoadTime}
}

// plus returns u with v added sign times.
func (u cacheUsage) plus(sign int64, v cacheUsage) cacheUsage {
	return cacheUsage{u.Hits + sign*v.Hits, u.Misses + sign*v.Misses, u.Loads + sign*v.Loads, u.LoadTime + time.Duration(sign)*v.LoadTime}
}

func (m *Monitor) history() []point {
	m.mu.Lock()
	samples := slices.Clone(m.samples)
	m.mu.Unlock()

	points := make([]point, len(samples)-1)
	for i := range points {
		before, after := samples[i], samples[i+1]
		p := point{after.at.UTC(), after.at.Sub(before.at), after.SyncAge, after.RedisErrors - before.RedisErrors, map[string]cacheUsage{}}
		for _, c := range after.Caches {
			p.Caches[c.Name] = usageOf(c)
		}
		for _, c := range before.Caches {
			p.Caches[c.Name] = p.Caches[c.Name].plus(-1, usageOf(c))
		}
		points[i] = p
	}
	return points
}
