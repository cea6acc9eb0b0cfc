package larderhttp_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/lardertest"
)

// loggedSite is for requests that are made one at a time.
func loggedSite(t *testing.T, opts larderhttp.CacheOptions, h http.HandlerFunc) (*site, *strings.Builder) {
	log := new(strings.Builder)
	env := lardertest.New(t, larder.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
	return siteOn(t, env.Client, opts, h), log
}

func TestEachCauseIsLoggedOnceWithItsRemedyAndWithoutValues(t *testing.T) {
	t.Parallel()
	s, log := loggedSite(t, larderhttp.CacheOptions{MaxBody: 50}, func(w http.ResponseWriter, r *http.Request) {
		greeting(userKey{})(w, r)
		fmt.Fprint(w, r.Header.Get("X-Forwarded-For"), r.Referer())
		if r.URL.Path == "/large" {
			fmt.Fprint(w, strings.Repeat("x", 51))
		}
	})
	s.around(signIn(userKey{}))
	for range 3 {
		s.get("/me", "Authorization: secret")
		s.get("/a", "X-Forwarded-For: secret")
		s.get("/b", "Referer: secret")
		s.get("/c", "Cookie: secret")
		s.get("/large?secret")
	}
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	want := [][]string{
		{"WARN", "detail=context", "source=larderhttp_test.userKey", "CacheOptions.Visitor"},
		{"WARN", "detail=echo", "source=X-Forwarded-For", "Vary"},
		{"WARN", "detail=echo", "source=Referer"},
		{"INFO", "detail=credentials", "CacheOptions.Visitor"},
		{"WARN", "detail=too-large", "CacheOptions.MaxBody"},
	}
	if len(lines) != len(want) || strings.Contains(log.String(), "secret") {
		t.Fatal(log)
	}
	for i, parts := range want {
		for _, part := range parts {
			if !strings.Contains(lines[i], part) {
				t.Errorf("%q is not in %s", part, lines[i])
			}
		}
	}
}

func TestAHeaderThatPreventsEveryHitIsNamedAndCanBeIgnored(t *testing.T) {
	t.Parallel()
	s, log := loggedSite(t, defaults, answering(200, "tea"))
	for i := range 250 {
		s.get("/", fmt.Sprint("X-Edge-Id: ", i), "X-Edge-Zone: north")
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "header=X-Edge-Id") || !strings.Contains(text, "IgnoreHeaders") {
		t.Error(text)
	}

	for _, pattern := range []string{"x-edge-id", "X-EDGE-*", "*"} {
		s = newSite(t, larderhttp.CacheOptions{IgnoreHeaders: []string{pattern}}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/echo" {
				fmt.Fprint(w, r.Header.Get("X-Edge-Id"))
			}
		})
		s.get("/", "X-Edge-Id: first").want(200, "", wasMiss)
		s.get("/", "X-Edge-Id: second").want(200, "", wasHit)
		s.get("/", "X-Forwarded-Host: other.example").want(200, "", wasMiss)
		s.get("/echo", "X-Edge-Id: first").want(200, "first", wasMiss+"; detail=echo")
	}
}
