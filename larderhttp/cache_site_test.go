package larderhttp_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/lardertest"
)

// A site is a handler behind a Cache.
type site struct {
	*lardertest.Env // nil if it is on Redis
	t               *testing.T
	pages           *larderhttp.Cache
	handler         http.Handler
	calls           atomic.Int64
	waiting         atomic.Int64 // requests started by start that have joined a load
}

func newSite(t *testing.T, opts larderhttp.CacheOptions, h http.HandlerFunc) *site {
	env := lardertest.New(t, larder.Config{})
	s := siteOn(t, env.Client, opts, h)
	s.Env = env
	return s
}

func siteOn(t *testing.T, client *larder.Client, opts larderhttp.CacheOptions, h http.HandlerFunc) *site {
	pages, err := larderhttp.NewCache(client, "page", opts)
	if err != nil {
		t.Fatal(err)
	}
	s := &site{t: t, pages: pages}
	s.handler = pages.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		h(w, r)
	}))
	return s
}

func clientOn(t *testing.T, redis *testserver.Redis) *larder.Client {
	return clientAt(t, redis.URL())
}

func clientAt(t *testing.T, url string) *larder.Client {
	client, err := larder.Open(url, larder.Config{Timeout: 20 * time.Second, MaxLag: 20 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	if err := client.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
	return client
}

// headersOf reads lines such as "Vary: Cookie".
func headersOf(into http.Header, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		into.Add(name, value)
	}
}

func answering(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		headersOf(w.Header(), headers)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (s *site) send(ctx context.Context, method, target string, headers ...string) reply {
	r, w := httptest.NewRequestWithContext(ctx, method, target, nil), httptest.NewRecorder()
	headersOf(r.Header, headers)
	s.handler.ServeHTTP(w, r)
	result := w.Result()
	defer result.Body.Close()
	return reply{s.t, w.Code, result.Header, w.Body.String()}
}

func (s *site) get(target string, headers ...string) reply {
	return s.send(s.t.Context(), http.MethodGet, target, headers...)
}

// start sends a GET in the background, and returns once it is waiting for a load.
func (s *site) start(ctx context.Context, target string, headers ...string) <-chan reply {
	before, done := s.waiting.Load(), make(chan reply, 1)
	ctx = testserver.Watched(ctx, func() { s.waiting.Add(1) })
	go func() { done <- s.send(ctx, http.MethodGet, target, headers...) }()
	testserver.Eventually(s.t, "the request to wait", func() bool { return s.waiting.Load() > before })
	return done
}

func (s *site) awaitCalls(n int64) {
	s.t.Helper()
	testserver.Eventually(s.t, fmt.Sprint(n, " calls of the handler"), func() bool { return s.calls.Load() >= n })
}

func (s *site) wantCalls(n int64) {
	s.t.Helper()
	if got := s.calls.Load(); got != n {
		s.t.Errorf("the handler ran %d times, want %d", got, n)
	}
}

// want checks the status, the body and some headers. "Name: " means no such header.
func (r reply) want(status int, body string, headers ...string) reply {
	r.t.Helper()
	if r.status != status || r.body != body {
		r.t.Errorf("got %d %.60q, want %d %.60q", r.status, r.body, status, body)
	}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		if got := strings.Join(r.header.Values(name), ", "); got != value {
			r.t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
	return r
}

// listen serves the site on loopback.
func (s *site) listen() *httptest.Server {
	server := httptest.NewUnstartedServer(s.handler)
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.Start()
	s.t.Cleanup(server.Close)
	return server
}

func fetchFrom(t *testing.T, server *httptest.Server) (reply, http.Header) {
	t.Helper()
	res, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{t, res.StatusCode, res.Header, string(body)}, res.Trailer
}

const (
	wasHit  = "Cache-Status: Larder; hit"
	wasMiss = "Cache-Status: Larder; fwd=uri-miss"
)

var defaults larderhttp.CacheOptions
