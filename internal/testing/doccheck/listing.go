// Package doccheck holds the checks that keep a release's promises: the listings
// of what is exported, the code in the docs, and what the root package links.
package doccheck

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var extend = flag.Bool("extend-listing", false, "add what is new to the listings in api/")

// CheckListing fails the test if a line of the file is missing from current,
// which would break a user, or if current has a line that the file lacks.
func CheckListing(t *testing.T, file string, current []string) {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	if *extend {
		listed = slices.Compact(slices.Sorted(slices.Values(slices.Concat(listed, current))))
		if err := os.WriteFile(file, []byte(strings.Join(listed, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, line := range listed {
		if !slices.Contains(current, line) {
			t.Errorf("removed or changed, which breaks programs that use it: %s", line)
		}
	}
	for _, line := range current {
		if !slices.Contains(listed, line) {
			t.Errorf("new; if it is to stay for good, run make api: %s", line)
		}
	}
}
