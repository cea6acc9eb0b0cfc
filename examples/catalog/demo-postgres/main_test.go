package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestEveryChangeShowsAndMostQueriesAreSaved(t *testing.T) {
	testserver.SkipIfShort(t)
	var out strings.Builder
	run(t.Context(), t, &out)
	t.Log(&out)
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var served, queries, uncached int
	_, err := fmt.Sscanf(lines[len(lines)-1], "%d pages took %d queries; without the cache they take %d.", &served, &queries, &uncached)
	// The margin is for a machine so busy that the follower falls behind.
	if err != nil || queries == 0 || queries > uncached/2 {
		t.Errorf("%d queries in place of %d: %v", queries, uncached, err)
	}
}
