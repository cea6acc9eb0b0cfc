package lardertest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/larder-cache/larder"
)

// A record counts Refs, by their text, between two assertions.
type record struct {
	mu     sync.Mutex // protects counts
	counts map[string]int
}

func (r *record) add(refs []larder.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[string]int{}
	}
	for _, ref := range refs {
		r.counts[ref.String()]++
	}
}

// compare empties the record, and says how it differed from refs, if it did.
func (r *record) compare(refs []string) string {
	r.mu.Lock()
	got := r.counts
	r.counts = nil
	r.mu.Unlock()

	want := map[string]int{}
	for _, ref := range refs {
		want[ref]++
	}
	all := maps.Clone(want)
	maps.Copy(all, got)
	var problems []string
	for _, ref := range slices.Sorted(maps.Keys(all)) {
		if got[ref] != want[ref] {
			problems = append(problems, fmt.Sprintf("%q %d times, want %d", ref, got[ref], want[ref]))
		}
	}
	return strings.Join(problems, "; ")
}
