package compat_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/lardertest"
)

func newPages(t *testing.T) (*lardertest.Env, *larderhttp.Cache) {
	env := lardertest.New(t, larder.Config{})
	pages, err := larderhttp.NewCache(env.Client, "page", larderhttp.CacheOptions{TTL: 100 * time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return env, pages
}

func wantPage(ctx context.Context, t *testing.T, h http.Handler, path, want string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "GET", path, nil))
	if got := w.Body.String(); got != want {
		t.Errorf("GET %s: got %q, want %q", path, got, want)
	}
}

func echoID(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, chi.URLParam(r, "id"), r.PathValue("id"))
}

func TestChiRoutesAndTheMonitorWorkWhereverTheCacheIs(t *testing.T) {
	const pattern = "/products/{id:[0-9]+}"
	for _, place := range []string{"around", "Use", "With"} {
		env, pages := newPages(t)
		monitor, err := larderhttp.New(env.Client, larderhttp.Config{Route: func(r *http.Request) string {
			return chi.RouteContext(r.Context()).RoutePattern()
		}})
		if err != nil {
			t.Fatal(err)
		}
		router := chi.NewRouter()
		router.Use(monitor.Middleware)
		var h http.Handler = router
		switch place {
		case "around":
			router.Get(pattern, echoID)
			h = pages.Middleware(router)
		case "Use":
			router.Use(pages.Middleware)
			router.Get(pattern, echoID)
		case "With":
			router.With(pages.Middleware).Get(pattern, echoID)
		}
		for range 3 {
			wantPage(t.Context(), t, h, "/products/1", "11")
			wantPage(t.Context(), t, h, "/products/2", "22")
		}
		env.AssertLoaded("page:/products/1", "page:/products/2")
		if got := monitor.Routes(); len(got) != 1 || got[0].Route != pattern || place != "around" && got[0].Hits != 4 {
			t.Errorf("%s: the monitor has %+v", place, got)
		}
	}
}

// chi gives a request's parameters to another request once ServeHTTP has returned.
func TestNoPageIsMadeFromTheParametersOfALaterChiRequest(t *testing.T) {
	env, pages := newPages(t)
	ctx, disconnect := context.WithCancel(t.Context())
	router := chi.NewRouter()
	router.Use(pages.Middleware)
	router.Route("/products", func(sub chi.Router) {
		sub.Get("/{id}", func(w http.ResponseWriter, r *http.Request) {
			disconnect()
			echoID(w, r)
		})
	})
	wantPage(ctx, t, router, "/products/1", "11")
	env.Advance(99 * time.Hour) // when other entries are refreshed in the background
	for range 50 {
		wantPage(t.Context(), t, router, "/products/1", "11")
		wantPage(t.Context(), t, router, "/products/2", "22")
	}
}

// chi has noted the method by the time that a subrouter's middleware runs.
func TestChisRefusalOfAHeadIsNotStoredForGet(t *testing.T) {
	_, pages := newPages(t)
	router := chi.NewRouter()
	router.Route("/products", func(sub chi.Router) {
		sub.Use(pages.Middleware)
		sub.Get("/{id}", echoID)
	})
	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "HEAD", "/products/1", nil))
	wantPage(t.Context(), t, router, "/products/1", "11")
}
