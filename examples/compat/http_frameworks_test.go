package compat_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/alexedwards/scs/v2"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/larderotel"
	"github.com/larder-cache/larder/lardertest"
)

// A visit is what one visitor got.
type visit struct {
	body, cacheStatus string
	cookies           []*http.Cookie
}

func serveOnLoopback(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

// visitAs sends what the nth visitor's browser would, through a load balancer.
func visitAs(t *testing.T, n int, server *httptest.Server, path string, cookies ...*http.Cookie) visit {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("User-Agent", fmt.Sprintf("Mozilla/5.0 Browser/%d.0", n))
	r.Header.Set("X-Forwarded-For", fmt.Sprint("203.0.113.", n))
	r.Header.Set("Traceparent", fmt.Sprintf("00-%032x-%016x-01", 0xabcdef00+n, n+1))
	for _, cookie := range cookies {
		r.AddCookie(cookie)
	}
	res, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return visit{string(body), res.Header.Get("Cache-Status"), res.Cookies()}
}

func wantSharedPage(t *testing.T, server *httptest.Server, path, body string) {
	t.Helper()
	for n, status := range []string{"Larder; fwd=uri-miss", "Larder; hit", "Larder; hit"} {
		if got := visitAs(t, n, server, path); got.body != body || got.cacheStatus != status {
			t.Errorf("visitor %d got %q with %q, want %q with %q", n, got.body, got.cacheStatus, body, status)
		}
	}
}

// wantOwnPages returns the visits, since each has a page of its own.
func wantOwnPages(t *testing.T, server *httptest.Server, path string) []visit {
	t.Helper()
	var visits []visit
	for n := range 3 {
		got := visitAs(t, n, server, path)
		for _, earlier := range visits {
			if got.body == earlier.body {
				t.Errorf("visitor %d got another's page, %q, with %q", n, got.body, got.cacheStatus)
			}
		}
		visits = append(visits, got)
	}
	return visits
}

func TestPagesAreSharedWithChisMiddlewareOnEitherSide(t *testing.T) {
	t.Parallel()
	logger := middleware.RequestLogger(&middleware.DefaultLogFormatter{Logger: slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)})
	stack := chi.Chain(middleware.RequestID, logger, middleware.Recoverer, middleware.Timeout(time.Minute), middleware.Compress(5))
	for _, cacheFirst := range []bool{false, true} {
		_, pages := newPages(t)
		router := chi.NewRouter()
		if cacheFirst {
			router.Use(pages.Middleware)
			router.Use(stack...)
		} else {
			router.Use(stack...)
			router.Use(pages.Middleware)
		}
		router.Get("/products/{id}", func(w http.ResponseWriter, r *http.Request) {
			if middleware.GetReqID(r.Context()) != "" && middleware.GetLogEntry(r) != nil {
				w.Header().Set("Content-Type", "text/plain")
				echoID(w, r)
			}
		})
		router.Get("/id", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, middleware.GetReqID(r.Context())) })
		server := serveOnLoopback(t, router)
		wantSharedPage(t, server, "/products/1", "11")
		if !cacheFirst {
			wantOwnPages(t, server, "/id")
		}
	}
}

func TestPagesAreSharedWithGinOnEitherSide(t *testing.T) {
	gin.SetMode(gin.TestMode)
	_, pages := newPages(t)
	inside := gin.New()
	inside.ContextWithFallback = true
	inside.Use(gin.LoggerWithWriter(io.Discard), gin.Recovery(), func(c *gin.Context) { c.Set("currency", "EUR") })
	inside.GET("/products/:id", func(c *gin.Context) {
		larder.DependsOn(c, larder.Tag("teas"))
		c.String(http.StatusOK, "%s %v", c.Param("id"), c.Value("currency"))
	})
	inside.GET("/ip", func(c *gin.Context) { c.JSON(http.StatusOK, gin.H{"ip": c.ClientIP()}) })
	server := serveOnLoopback(t, pages.Middleware(inside))
	wantSharedPage(t, server, "/products/1", "1 EUR")
	wantOwnPages(t, server, "/ip")

	outside := gin.New()
	outside.Use(gin.LoggerWithWriter(io.Discard), gin.Recovery())
	outside.GET("/products/:id", gin.WrapH(pages.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.Path)
	}))))
	wantSharedPage(t, serveOnLoopback(t, outside), "/products/2", "/products/2")
}

func TestPagesAreSharedWithOpenTelemetryOnEitherSide(t *testing.T) {
	t.Parallel()
	provider := sdktrace.NewTracerProvider()
	options := []otelhttp.Option{
		otelhttp.WithTracerProvider(provider),
		otelhttp.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})),
	}
	traced := otelhttp.NewMiddleware("shop", options...)
	backend := serveOnLoopback(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tea") }))
	caller := &http.Client{Transport: otelhttp.NewTransport(backend.Client().Transport, options...)}

	mux := http.NewServeMux()
	mux.HandleFunc("/tea", func(w http.ResponseWriter, r *http.Request) {
		ctx, span := provider.Tracer("shop").Start(r.Context(), "render")
		defer span.End()
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, backend.URL, nil)
		res, err := caller.Do(request)
		if err != nil {
			t.Error(err)
			return
		}
		defer res.Body.Close()
		_, _ = io.Copy(w, res.Body) // a failure shows in the body
	})
	mux.HandleFunc("/trace", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, trace.SpanContextFromContext(r.Context()).TraceID())
	})
	newRoots := otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(provider), otelhttp.WithPropagators(propagation.Baggage{}))
	for name, wrap := range map[string]func(*larderhttp.Cache) http.Handler{
		"outside":               func(pages *larderhttp.Cache) http.Handler { return traced(pages.Middleware(mux)) },
		"inside":                func(pages *larderhttp.Cache) http.Handler { return pages.Middleware(traced(mux)) },
		"both":                  func(pages *larderhttp.Cache) http.Handler { return traced(pages.Middleware(traced(mux))) },
		"outside, with new ids": func(pages *larderhttp.Cache) http.Handler { return newRoots(pages.Middleware(mux)) },
	} {
		t.Run(name, func(t *testing.T) {
			env := lardertest.New(t, larder.Config{Hooks: []larder.Hooks{larderotel.Hooks(provider)}})
			pages, err := larderhttp.NewCache(env.Client, "page", larderhttp.CacheOptions{})
			if err != nil {
				t.Fatal(err)
			}
			server := serveOnLoopback(t, wrap(pages))
			wantSharedPage(t, server, "/tea", "tea")
			wantOwnPages(t, server, "/trace")
		})
	}
}

func TestNoVisitorGetsAnothersFormTokenFromSCS(t *testing.T) {
	t.Parallel()
	ignoringCookies := larderhttp.CacheOptions{Visitor: func(*http.Request) (string, bool) { return "", true }}
	for name, opts := range map[string]larderhttp.CacheOptions{"by default": {}, "with Visitor": ignoringCookies} {
		for _, sessionsOutside := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", outside: ", sessionsOutside), func(t *testing.T) {
				pages, err := larderhttp.NewCache(lardertest.New(t, larder.Config{}).Client, "page", opts)
				if err != nil {
					t.Fatal(err)
				}
				sessions, mux := scs.New(), http.NewServeMux()
				mux.HandleFunc("/about", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tea") })
				mux.HandleFunc("/form", func(w http.ResponseWriter, r *http.Request) {
					if !sessions.Exists(r.Context(), "token") {
						sessions.Put(r.Context(), "token", rand.Text())
					}
					fmt.Fprint(w, "token ", sessions.GetString(r.Context(), "token"))
				})
				h := pages.Middleware(sessions.LoadAndSave(mux))
				if sessionsOutside {
					h = sessions.LoadAndSave(pages.Middleware(mux))
				}
				server := serveOnLoopback(t, h)
				wantSharedPage(t, server, "/about", "tea")
				for n, first := range wantOwnPages(t, server, "/form") {
					if again := visitAs(t, n, server, "/form", first.cookies...); again.body != first.body || !strings.HasPrefix(first.body, "token ") {
						t.Errorf("visitor %d got %q, and then %q", n, first.body, again.body)
					}
				}
			})
		}
	}
}
