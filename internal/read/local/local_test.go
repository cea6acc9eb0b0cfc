package local

import (
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/entry"
)

func TestReportingFewHitsCostsLittleOfTheHitRatio(t *testing.T) {
	const capacity, reads = 500, 60_000
	var tier Tier
	if err := tier.Open(TypesOf[uint64, int](), capacity, 0, marks.New(1)); err != nil {
		t.Fatal(err)
	}
	toldAll := otter.Must(&otter.Options[uint64, int]{MaximumSize: capacity})

	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 10, 20*capacity)
	var ours, theirs int
	for range reads {
		key := keys.Uint64()
		if Get[uint64, int](&tier, key) != nil {
			ours++
		} else {
			tier.Install(keyOf(key), &entry.Entry{Lineage: entry.Lineage{Bound: new(view.Bound)}}, marks.Subject{SharedKey: true}, 0)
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
		if tier.index.find(uint32(Hash(key))) != nil {
			t.Fatalf("the index keeps key %d after otter has let it go", key)
		}
	}
}

func keyOf(key uint64) entry.Key { return entry.Key{Hash: Hash(key), Ptr: unsafe.Pointer(&key)} }

func TestAKeyNeverGetsTheValueOfAnotherWithItsHash(t *testing.T) {
	var tier Tier
	if err := tier.Open(TypesOf[uint64, string](), 10, 0, marks.New(1)); err != nil {
		t.Fatal(err)
	}
	impostor := keyOf(2)
	impostor.Hash = Hash(uint64(1))
	tier.Install(impostor, &entry.Entry{Value: entry.ValueOf("two"), RefreshAt: 1, Lineage: entry.Lineage{Bound: new(view.Bound)}}, marks.Subject{}, 0)

	if e := tier.Peek(impostor); e == nil || entry.ValueAs[string](e.Value) != "two" {
		t.Fatalf("its own key got %v", e)
	}
	if Get[uint64, string](&tier, 1) != nil || Hit[uint64, string](&tier, 1, 0) != nil || tier.Peek(keyOf(1)) != nil {
		t.Error("key 1 got the value of key 2")
	}
}
