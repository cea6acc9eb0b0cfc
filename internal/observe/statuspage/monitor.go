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
}

type sample struct {
	at time.Time
	larder.Stats
	trackers []insight.Tracker
	journals []insight.Journal
	queries  insight.QueryTotals
}

func (m *Monitor) sampleAt(at time.Time) sample {
	core := addon.Of(m.client)
	return sample{at, m.client.Stats(), insight.Of(core).Trackers.Read(), insight.Of(core).Journals.Read(), insight.QueriesOf(core).Totals()}
}

// New returns a Monitor, which samples the client's statistics until the client
// is closed.
func New(client *larder.Client, cfg Config) *Monitor {
	if cfg.Route == nil {
		cfg.Route = patternOf
	}
	m := &Monitor{client: client, cfg: cfg}
	m.record(m.sampleAt(time.Now()))
	go m.sampleUntil(addon.Of(client).Done())
	return m
}

func (m *Monitor) sampleUntil(done <-chan struct{}) {
	ticker := time.NewTicker(m.cfg.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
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

// sampleBefore returns the latest sample from before t, or else the oldest.
func (m *Monitor) sampleBefore(t time.Time) sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	i, _ := slices.BinarySearchFunc(m.samples, t, func(s sample, t time.Time) int { return s.at.Compare(t) })
	return m.samples[max(i-1, 0)]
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
