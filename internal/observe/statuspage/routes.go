package statuspage

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/read/scope"
)

const (
	maxRoutes   = 500
	maxRouteLen = 200

	noRoute     = "(no route)"
	otherRoutes = "(other routes)"
)

// Middleware counts each request under its route, with its latency, whether it failed,
// and the cache reads and queries made with its context.
func (m *Monitor) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reads, trail := new(scope.Tally), new(scope.Trail)
		ctx := scope.With(r.Context(), func(c *scope.Context) { c.Tally, c.Trail = reads, trail })
		inner, began := r.WithContext(ctx), time.Now()
		var status atomic.Int32 // a handler that has timed out may still write from another goroutine
		returned := false
		defer func() {
			// Outer middleware reads the pattern from its own request, and the server
			// removes a form's temporary files through it.
			r.Pattern, r.MultipartForm = inner.Pattern, inner.MultipartForm
			route := m.routes.find(cmp.Or(m.cfg.Route(inner), patternOf(inner)))
			route.add(time.Since(began), reads)
			// When a client leaves, its handler often fails or panics, and nobody sees that.
			if !errors.Is(r.Context().Err(), context.Canceled) {
				route.addOutcome(!returned || status.Load() >= http.StatusInternalServerError)
			}
			trail.End(route.name)
		}()
		next.ServeHTTP(notingStatus(w, &status), inner)
		returned = true
	})
}

// notingStatus returns a writer with the same optional interfaces as w, which notes the final status.
func notingStatus(w http.ResponseWriter, status *atomic.Int32) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{WriteHeader: func(write httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
		return func(code int) {
			if code >= http.StatusOK {
				status.CompareAndSwap(0, int32(code))
			}
			write(code)
		}
	}})
}

func patternOf(r *http.Request) string {
	if r.Method == http.MethodConnect { // when it redirects one, ServeMux sets Pattern to the path
		return ""
	}
	return r.Pattern
}

// RouteStats is a snapshot of one route. larderhttp.RouteStats describes the fields.
type RouteStats struct {
	Route    string        `json:"route"`
	Requests int64         `json:"requests"`
	Errors   int64         `json:"errors"`
	Hits     int64         `json:"hits"`
	Misses   int64         `json:"misses"`
	Mean     time.Duration `json:"mean"`
	P50      time.Duration `json:"p50"`
	P99      time.Duration `json:"p99"`
}

// Routes returns a snapshot of every route that has had a request, in the order
// of their names.
func (m *Monitor) Routes() []RouteStats {
	m.routes.mu.RLock()
	routes := maps.Clone(m.routes.byName)
	m.routes.mu.RUnlock()

	stats := make([]RouteStats, 0, len(routes))
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		stats = append(stats, routes[name].stats(name))
	}
	return stats
}

type routeTable struct {
	mu     sync.RWMutex // protects the map, not the routes in it
	byName map[string]*route
}

func (t *routeTable) find(name string) *route {
	if name = name[:min(len(name), maxRouteLen)]; name == "" {
		name = noRoute
	}
	t.mu.RLock()
	r := t.byName[name]
	t.mu.RUnlock()
	if r != nil {
		return r
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName == nil {
		t.byName = map[string]*route{}
	}
	if t.byName[name] == nil && len(t.byName) >= maxRoutes {
		name = otherRoutes
	}
	if t.byName[name] == nil {
		name = strings.Clone(name)
		t.byName[name] = &route{name: name}
	}
	return t.byName[name]
}

// failures returns how many requests have failed, and the routes that are failing at now.
func (t *routeTable) failures(now time.Time) (requests int64, failing []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for name, r := range t.byName {
		requests += r.errors.Load()
		if r.isFailing(now) {
			failing = append(failing, name)
		}
	}
	slices.Sort(failing)
	return requests, failing
}

// Latencies are counted in four buckets for each doubling, from 1µs to over an hour.
const (
	bucketsPerDoubling = 4
	buckets            = 32 * bucketsPerDoubling
)

type route struct {
	name         string
	hits, misses atomic.Int64
	micros       atomic.Int64 // in nanoseconds, long-lived requests would overflow it within weeks
	latencies    [buckets]atomic.Int64

	errors     atomic.Int64
	failedAt   atomic.Pointer[time.Time]
	lastFailed atomic.Bool // the latest request did
}

func (r *route) addOutcome(failed bool) {
	if failed {
		r.failedAt.Store(new(time.Now()))
		r.errors.Add(1)
	}
	if r.lastFailed.Load() != failed {
		r.lastFailed.Store(failed)
	}
}

// isFailing is true until the route has answered well and been calm, or has had no request lately.
func (r *route) isFailing(now time.Time) bool {
	at := r.failedAt.Load()
	return at != nil && (now.Sub(*at) < calm || r.lastFailed.Load() && now.Sub(*at) < insight.Lately)
}

func (r *route) add(took time.Duration, reads *scope.Tally) {
	r.hits.Add(reads.Hits.Load())
	r.misses.Add(reads.Misses.Load())
	r.micros.Add(took.Round(time.Microsecond).Microseconds())
	bucket := int(bucketsPerDoubling * math.Log2(max(float64(took)/float64(time.Microsecond), 1)))
	r.latencies[min(bucket, buckets-1)].Add(1)
}

func (r *route) stats(name string) RouteStats {
	s := RouteStats{Route: name, Errors: r.errors.Load(), Hits: r.hits.Load(), Misses: r.misses.Load()}
	var upTo [buckets]int64 // requests in each bucket and those before it
	for i := range upTo {
		s.Requests += r.latencies[i].Load()
		upTo[i] = s.Requests
	}
	percentile := func(p int64) time.Duration {
		bucket, _ := slices.BinarySearch(upTo[:], (s.Requests*p+99)/100)
		return time.Duration(math.Exp2((float64(bucket)+0.5)/bucketsPerDoubling) * float64(time.Microsecond))
	}
	s.Mean, s.P50, s.P99 = time.Duration(r.micros.Load()/max(s.Requests, 1))*time.Microsecond, percentile(50), percentile(99)
	return s
}
