// Package larderhttp serves HTTP from caches, and shows whether they help. A Cache
// stores whole responses. A Monitor counts the hit ratio and latency of each
// route, and serves a status page.
package larderhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/statuspage"
)

// Config configures a Monitor. The zero Config works.
type Config struct {
	// Interval is the time between the points of a plot, which has 120. Zero
	// means 5s; the least is 10ms.
	Interval time.Duration

	// Route names the route of a request that has been handled, for a router that
	// does not set http.Request.Pattern. It must not return ids from the path.
	// If it is nil or returns "", as it may on a Cache's hit, Pattern is used.
	Route func(*http.Request) string
}

// Monitor watches one Client. It is safe for concurrent use.
type Monitor struct {
	inner *statuspage.Monitor
}

// New returns a Monitor, which samples the client's statistics until the client
// is closed.
func New(client *larder.Client, cfg Config) (*Monitor, error) {
	if client == nil {
		return nil, errors.New("larderhttp: the client is nil")
	}
	cfg.Interval = cmp.Or(cfg.Interval, 5*time.Second)
	if cfg.Interval < 10*time.Millisecond {
		return nil, fmt.Errorf("larderhttp: Config.Interval is %v; the least is 10ms", cfg.Interval)
	}
	return &Monitor{statuspage.New(client, statuspage.Config(cfg))}, nil
}

// Middleware counts each request under its route, with its latency, whether it
// failed, and the cache reads and queries made with its context, on any Client.
//
// Put it directly round the http.ServeMux, or round the handlers in it: the
// route is lost if something in between copies the request.
func (m *Monitor) Middleware(next http.Handler) http.Handler { return m.inner.Middleware(next) }

// StatusPage returns a read-only page about this process: its problems, what it has
// saved, and its queries, routes and caches. Mount it at any path. It refreshes itself
// unless it has ?paused. With ?format=json, or Accept: application/json, it answers
// in JSON.
//
// It shows no keys or values, but it checks no credentials either: mount it
// behind your own, or on an internal port.
func (m *Monitor) StatusPage() http.Handler { return m.inner.StatusPage() }

// Routes returns a snapshot of every route that has had a request, in the order
// of their names.
func (m *Monitor) Routes() []RouteStats {
	routes := m.inner.Routes()
	stats := make([]RouteStats, len(routes))
	for i, route := range routes {
		stats[i] = RouteStats(route)
	}
	return stats
}

// RouteStats is a snapshot of one route. Counts run from when the Monitor was
// made. In JSON, durations are nanoseconds.
type RouteStats struct {
	// Route is the pattern, cut to 200 bytes. Requests without one count under
	// "(no route)", and those past the first 500 routes under "(other routes)".
	Route    string `json:"route"`
	Requests int64  `json:"requests"`
	Errors   int64  `json:"errors"` // requests that got a 5xx, or whose handler panicked, while the client waited

	// Hits and Misses count keys. What a loader reads from other caches is left out.
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`

	// The latency of requests. Percentiles are right to within a tenth.
	Mean time.Duration `json:"mean"`
	P50  time.Duration `json:"p50"`
	P99  time.Duration `json:"p99"`
}

// HitRatio returns the fraction of reads that a tier answered, or 0 before any.
func (s RouteStats) HitRatio() float64 { return float64(s.Hits) / float64(max(s.Hits+s.Misses, 1)) }
