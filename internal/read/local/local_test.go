package local

import (
	"math/rand/v2"
	"testing"

	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
)

func TestReportingFewHitsCostsLittleOfTheHitRatio(t *testing.T) {
	const capacity, reads = 500, 60_000
	var tier Tier[uint64, int]
	if err := tier.Open(capacity, 0, marks.New(1)); err != nil {
		t.Fatal(err)
	}
	toldAll := otter.Must(&otter.Options[uint64, int]{MaximumSize: capacity})

	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 10, 20*capacity)
	var ours, theirs int
	for range reads {
		key := keys.Uint64()
		if tier.Get(key) != nil {
			ours++
		} else {
			tier.Install(key, &entry.Entry[int]{Lineage: entry.Lineage{Bound: new(view.Bound)}}, marks.Subject{SharedKey: true}, 0)
		}
		if _, ok := toldAll.GetIfPresent(key); ok {
			theirs++
		} else {
			toldAll.Set(key, 0)
		}
		tier.entries.CleanUp() // so that the outcome does not depend on when otter's goroutine runs
		toldAll.CleanUp()
	}
	if ours < theirs*97/100 {
		t.Errorf("%d hits, against %d for an otter that hears of each", ours, theirs)
	}

	tier.entries.InvalidateAll()
	for key := range uint64(20*capacity + 1) {
		if tier.index.Find(key) != nil {
			t.Fatalf("the index keeps key %d after otter has let it go", key)
		}
	}
}
