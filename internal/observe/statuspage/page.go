package statuspage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/observe/words"
)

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
	Routes   []routeRow

	Losers, Others []queryRow
	MoreQueries    int // left off the page
}

// Age returns the whole seconds since a moment.
func (p page) Age(t time.Time) time.Duration { return p.Time.Sub(t).Truncate(time.Second) }

// Lasts reports whether a subject has a problem now. Only then are its counts coloured.
func (p page) Lasts(kind, name string) bool {
	return slices.ContainsFunc(p.Problems, func(problem problem) bool { return problem.latest.subject == subject{kind, name} })
}

type queryRow struct {
	insight.Query
	Number  int
	Trial   bool
	Current bool   // it has run lately, so its state is not only history
	Class   string // of its advice: bad, warn or ""
}

type routeRow struct {
	RouteStats
	Failing bool
	Queries []queryRow
}

type cacheRow struct {
	larder.CacheStats
	Handles  bool   // it is that of the cached handles
	Keeper   string // what keeps it right
	Hits     int64
	MeanLoad string
	Plot     plot
}

// The page lists this many queries, and leads with this many of them. The JSON has them all.
const maxQueryRows, maxLosers = 50, 5

func (m *Monitor) newPage(s status, paused bool) page {
	core := addon.Of(m.client)
	p := page{status: s, HasRedis: core.Store() != nil, Severe: len(s.Problems) > 0 && s.Problems[0].Severe, Interval: m.cfg.Interval}
	if !paused {
		p.Reload = int(min(max(m.cfg.Interval, time.Second), 5*time.Second).Seconds())
	}
	p.listRoutes(p.listQueries())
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
		newPlot("Hit ratio", s.History, overall(hitRatio), 1, words.Percent),
		newPlot("Reads/s", s.History, overall(readRate), 0, words.Number),
		newPlot("Mean load time", s.History, overall(meanLoad), 0, words.Seconds),
	}
	if p.HasRedis {
		p.Plots = append(p.Plots,
			newPlot("Sync age", s.History, func(p point) float64 { return p.SyncAge.Seconds() }, core.Health().MaxLag.Seconds(), words.Seconds),
			newPlot("Redis errors/s", s.History, func(p point) float64 { return float64(p.RedisErrors) / p.Length.Seconds() }, 0, words.Number))
	}
	for _, c := range s.Stats.Caches {
		ratio := func(p point) float64 { return hitRatio(p.Caches[c.Name], p.Length) }
		usage := usageOf(c)
		p.Total = p.Total.plus(1, usage)
		p.Caches = append(p.Caches, cacheRow{c, s.now.isHandles(c.Name), keeperOf(c.KeptRightBy), usage.Hits, words.Seconds(meanLoad(usage, 0)),
			newPlot("Hit ratio of "+c.Name, s.History, ratio, 1, words.Percent)})
	}
	slices.SortStableFunc(p.Caches, func(a, b cacheRow) int { return cmp.Compare(b.Misses, a.Misses) })
	return p
}

// listQueries returns the rows that it has put on the page.
func (p *page) listQueries() (rows []queryRow) {
	losers := 0
	for i, q := range p.Queries[:min(len(p.Queries), maxQueryRows)] {
		row := queryRow{Query: q, Number: i + 1, Trial: p.Trial, Current: p.Time.Sub(q.StateAt) < insight.Lately}
		switch {
		case q.Wrong > 0, q.State == insight.Failed && row.Current && p.Severe:
			row.Class = "bad"
		case q.State == insight.NotStored && row.Current && !q.ByHandle():
			row.Class = "warn"
		}
		if q.Advice != "" && losers < maxLosers {
			losers++
		}
		rows = append(rows, row)
	}
	p.Losers, p.Others, p.MoreQueries = rows[:losers], rows[losers:], len(p.Queries)-len(rows)
	return rows
}

// listRoutes puts those that fail first, and then those with most misses.
func (p *page) listRoutes(queries []queryRow) {
	for _, r := range p.status.Routes {
		row := routeRow{RouteStats: r, Failing: slices.Contains(p.now.failingRoutes, r.Route)}
		for _, q := range queries {
			if slices.Contains(q.Routes, r.Route) {
				row.Queries = append(row.Queries, q)
			}
		}
		p.Routes = append(p.Routes, row)
	}
	failures := func(r routeRow) int64 {
		if r.Failing {
			return r.Errors
		}
		return 0
	}
	slices.SortStableFunc(p.Routes, func(a, b routeRow) int {
		return cmp.Or(cmp.Compare(failures(b), failures(a)), cmp.Compare(b.Misses, a.Misses))
	})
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
			parts = append(parts, keeper.name+" ("+words.Counted(keeper.entries, "entry", "entries")+")")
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
