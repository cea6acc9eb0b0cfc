package statuspage

import (
	"bytes"
	"cmp"
	_ "embed" // for the template
	"encoding/json"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValues(func() (*template.Template, error) {
	return template.New("page").Funcs(template.FuncMap{
		"count":    formatCount,
		"duration": formatDuration,
		"ratio": func(hits, misses int64) string {
			return formatPercent(hitRatio(cacheUsage{Hits: hits, Misses: misses}, 0))
		},
		"text": func(s string) string { return strings.ToValidUTF8(s, "\ufffd") },
	}).Parse(pageSource)
})

// status is the JSON.
type status struct {
	Time     time.Time         `json:"time"`
	Problems []problem         `json:"problems"`
	Stats    larder.Stats      `json:"stats"`
	Routes   []RouteStats      `json:"routes"`
	History  []point           `json:"history"`
	Trackers []insight.Tracker `json:"trackers"`
	Queries  []insight.Query   `json:"queries"`
}

func (m *Monitor) status() status {
	core, now := addon.Of(m.client), m.sampleAt(time.Now())
	d := diagnosis{now: now, before: m.sampleBefore(now.at.Add(-lately)), maxLag: core.Health().MaxLag, redis: redisStateOf(core)}
	return status{now.at.UTC(), d.run(), now.Stats, m.Routes(), m.history(), now.trackers, insight.QueriesOf(addon.Of(m.client)).Queries()}
}

// StatusPage returns the page, which answers in HTML or JSON.
func (m *Monitor) StatusPage() http.Handler { return http.HandlerFunc(m.serveStatus) }

func (m *Monitor) serveStatus(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	s := m.status()
	var body bytes.Buffer
	var err error
	switch format := r.URL.Query().Get("format"); {
	case strings.EqualFold(format, "json") || format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(s)
	case format == "" || strings.EqualFold(format, "html"):
		header.Set("Content-Type", "text/html; charset=utf-8")
		var t *template.Template
		if t, err = pageTemplate(); err == nil {
			err = t.Execute(&body, m.newPage(s, r.URL.Query().Has("paused")))
		}
	default:
		http.Error(w, "format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	_, _ = body.WriteTo(w) // the browser may have left
}

// A page is what the template shows.
type page struct {
	status
	HasRedis bool
	Severe   bool // some problem is
	Reload   int  // seconds; 0 if paused
	Total    cacheUsage
	Span     time.Duration // of the plots
	Interval time.Duration // the latest, or else the first to come
	Plots    []plot
	Caches   []cacheRow

	MoreQueries int // left off the page
}

type cacheRow struct {
	larder.CacheStats
	Keeper   string // what keeps it right
	Hits     int64
	MeanLoad string
	Plot     plot
}

// maxQueryRows is how many queries the page lists. The JSON has them all.
const maxQueryRows = 50

func (m *Monitor) newPage(s status, paused bool) page {
	core := addon.Of(m.client)
	p := page{status: s, HasRedis: core.Store() != nil, Severe: len(s.Problems) > 0 && s.Problems[0].Severe, Interval: m.cfg.Interval}
	if !paused {
		p.Reload = int(min(max(m.cfg.Interval, time.Second), 5*time.Second).Seconds())
	}
	slices.SortStableFunc(p.Routes, func(a, b RouteStats) int { return cmp.Compare(b.Misses, a.Misses) })
	p.Queries, p.MoreQueries = s.Queries[:min(len(s.Queries), maxQueryRows)], max(len(s.Queries)-maxQueryRows, 0)
	for _, point := range s.History {
		p.Span, p.Interval = p.Span+point.Length, point.Length
	}
	overall := func(measure func(cacheUsage, time.Duration) float64) func(point) float64 {
		return func(p point) float64 {
			var total cacheUsage
			for _, u := range p.Caches {
				total = total.plus(1, u)
			}
			return measure(total, p.Length)
		}
	}
	p.Plots = []plot{
		newPlot("Hit ratio", s.History, overall(hitRatio), 1, formatPercent),
		newPlot("Reads/s", s.History, overall(readRate), 0, formatNumber),
		newPlot("Mean load time", s.History, overall(meanLoad), 0, formatSeconds),
	}
	if p.HasRedis {
		p.Plots = append(p.Plots,
			newPlot("Sync age", s.History, func(p point) float64 { return p.SyncAge.Seconds() }, core.Health().MaxLag.Seconds(), formatSeconds),
			newPlot("Redis errors/s", s.History, func(p point) float64 { return float64(p.RedisErrors) / p.Length.Seconds() }, 0, formatNumber))
	}
	for _, c := range s.Stats.Caches {
		ratio := func(p point) float64 { return hitRatio(p.Caches[c.Name], p.Length) }
		usage := usageOf(c)
		p.Total = p.Total.plus(1, usage)
		p.Caches = append(p.Caches, cacheRow{c, keeperOf(c.KeptRightBy), usage.Hits, formatSeconds(meanLoad(usage, 0)),
			newPlot("Hit ratio of "+c.Name, s.History, ratio, 1, formatPercent)})
	}
	slices.SortStableFunc(p.Caches, func(a, b cacheRow) int { return cmp.Compare(b.Misses, a.Misses) })
	return p
}

// keeperOf says in plain words what keeps a cache's entries right.
func keeperOf(k larder.KeptRightBy) string {
	total := k.Tracking + k.Outbox + k.Invalidate
	var parts []string
	for _, keeper := range []struct {
		entries int64
		name    string
	}{{k.Tracking, "tracked SQL"}, {k.Outbox, "the outbox"}, {k.Invalidate, "only Invalidate and the TTL"}} {
		switch keeper.entries {
		case 0:
		case total:
			return keeper.name
		default:
			parts = append(parts, keeper.name+" ("+counted(keeper.entries, "entry", "entries")+")")
		}
	}
	return strings.Join(parts, "; ")
}

// These return NaN when there was nothing to measure.
func hitRatio(u cacheUsage, _ time.Duration) float64 {
	return float64(u.Hits) / float64(u.Hits+u.Misses)
}
func meanLoad(u cacheUsage, _ time.Duration) float64 { return u.LoadTime.Seconds() / float64(u.Loads) }
func readRate(u cacheUsage, d time.Duration) float64 { return float64(u.Hits+u.Misses) / d.Seconds() }
