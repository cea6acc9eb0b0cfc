package larderhttp

import (
	"bytes"
	_ "embed" // for the template
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/node"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValues(func() (*template.Template, error) {
	return template.New("page").Funcs(template.FuncMap{
		"count":    func(n int64) string { return formatNumber(float64(n)) },
		"duration": func(d time.Duration) string { return formatSeconds(d.Seconds()) },
		"ratio": func(hits, misses int64) string {
			return formatPercent(hitRatio(cacheUsage{Hits: hits, Misses: misses}, 0))
		},
		"text": func(s string) string { return strings.ToValidUTF8(s, "\ufffd") },
	}).Parse(pageSource)
})

// status is the JSON.
type status struct {
	Time    time.Time    `json:"time"`
	Stats   larder.Stats `json:"stats"`
	Routes  []RouteStats `json:"routes"`
	History []point      `json:"history"`
}

// StatusPage returns a read-only page about this process's caches and routes,
// to mount at any path. With ?format=json, or Accept: application/json, it
// answers in JSON.
//
// It shows no keys or values, but it checks no credentials either: mount it
// behind your own, or on an internal port.
func (m *Monitor) StatusPage() http.Handler { return http.HandlerFunc(m.serveStatus) }

func (m *Monitor) serveStatus(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	s := status{time.Now().UTC(), m.client.Stats(), m.Routes(), m.history()}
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
			err = t.Execute(&body, m.newPage(s))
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
	Problems []string
	Span     time.Duration // of the plots
	Interval time.Duration // the latest, or else the first to come
	Plots    []plot
	Caches   []cacheRow
}

type cacheRow struct {
	larder.CacheStats
	Hits     int64
	MeanLoad string
	Plot     plot
}

func (m *Monitor) newPage(s status) page {
	n := node.Of(m.client)
	p := page{status: s, HasRedis: n.Store() != nil, Problems: problemsOf(s.Stats, n.MaxLag()), Interval: m.cfg.Interval}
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
			newPlot("Sync age", s.History, func(p point) float64 { return p.SyncAge.Seconds() }, n.MaxLag().Seconds(), formatSeconds),
			newPlot("Redis errors/s", s.History, func(p point) float64 { return float64(p.RedisErrors) / p.Length.Seconds() }, 0, formatNumber))
	}
	for _, c := range s.Stats.Caches {
		ratio := func(p point) float64 { return hitRatio(p.Caches[c.Name], p.Length) }
		usage := usageOf(c)
		p.Caches = append(p.Caches, cacheRow{c, usage.Hits, formatSeconds(meanLoad(usage, 0)),
			newPlot("Hit ratio of "+c.Name, s.History, ratio, 1, formatPercent)})
	}
	return p
}

// These return NaN when there was nothing to measure.
func hitRatio(u cacheUsage, _ time.Duration) float64 {
	return float64(u.Hits) / float64(u.Hits+u.Misses)
}
func meanLoad(u cacheUsage, _ time.Duration) float64 { return u.LoadTime.Seconds() / float64(u.Loads) }
func readRate(u cacheUsage, d time.Duration) float64 { return float64(u.Hits+u.Misses) / d.Seconds() }

// relayOverdue is the threshold of the alert on the outbox, too.
const relayOverdue = 30 * time.Second

func problemsOf(s larder.Stats, maxLag time.Duration) (problems []string) {
	if s.BreakerOpen {
		problems = append(problems, "Reads are bypassing Redis.")
	}
	if s.SyncAge > maxLag {
		problems = append(problems, fmt.Sprintf("Out of sync for %s, so entries last only %v.", formatSeconds(s.SyncAge.Seconds()), maxLag))
	}
	if s.PendingInvalidations > 0 {
		problems = append(problems, "Invalidations have yet to reach Redis, so other processes may serve old values.")
	}
	if s.OutboxLag-s.SyncAge > relayOverdue {
		problems = append(problems, fmt.Sprintf("No relay has caught up with the outbox for %s.", formatSeconds(s.OutboxLag.Seconds())))
	}
	for _, c := range s.Caches {
		if c.Mismatches > 0 {
			problems = append(problems, fmt.Sprintf("The auditor has found stale entries in %s; the log names them.", c.Name))
		}
	}
	return problems
}
