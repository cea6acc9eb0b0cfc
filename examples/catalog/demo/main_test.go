package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var small = workload{products: 50, workers: 2, requests: 1000}

// printed runs a part of the demo, and returns its output.
func printed(t *testing.T, part func(*demo)) string {
	t.Helper()
	testserver.SkipIfShort(t)
	t.Parallel()
	var out strings.Builder
	if err := testserver.Within(func(s *testserver.Scope) { part(newDemo(t.Context(), s, &out)) }); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	return out.String()
}

func TestTheCachedHandleSavesMostStatements(t *testing.T) {
	out := printed(t, func(d *demo) { d.compare(small) })
	var statements []int
	for _, row := range regexp.MustCompile(`(?m)^[a-z ]+ (\d+) .* 0$`).FindAllStringSubmatch(out, -1) {
		n, _ := strconv.Atoi(row[1])
		statements = append(statements, n)
	}
	// A page takes two queries, and a price change one statement more.
	if len(statements) != len(setups) || statements[0] != 2*small.requests+small.requests/writeEvery {
		t.Fatalf("unexpected table:\n%s", out)
	}
	if n := statements[1]; n == 0 || n > statements[0]/2 {
		t.Errorf("%d statements in place of %d", n, statements[0])
	}
}

// forgetful starts an instance that keeps each page for ever.
func forgetful(s *site) http.Handler {
	var kept sync.Map
	plain, mux := s.plain(), http.NewServeMux()
	mux.Handle("PUT /", plain)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		fresh := httptest.NewRecorder()
		plain.ServeHTTP(fresh, r)
		first, _ := kept.LoadOrStore(r.URL.Path, fresh.Body.String())
		fmt.Fprint(w, first)
	})
	return mux
}

func TestOutdatedReadsAreCounted(t *testing.T) {
	printed(t, func(d *demo) {
		if d.measure(small, setup{"forgetful", forgetful}).outdated == 0 {
			t.Error("no read was outdated")
		}
	})
}

func TestEveryChangeShowsAndMostStatementsAreSaved(t *testing.T) {
	out := printed(t, func(d *demo) { d.follow(false) })
	lines := strings.Split(strings.TrimSpace(out), "\n")
	var served, statements, uncached int
	_, err := fmt.Sscanf(lines[len(lines)-1], "%d pages took %d statements, Larder's own included; without the cache they take %d.", &served, &statements, &uncached)
	// The margin is for a machine so busy that the follower falls behind.
	if err != nil || statements == 0 || statements > uncached/2 {
		t.Errorf("%v:\n%s", err, out)
	}
}
