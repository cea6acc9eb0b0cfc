package local

import (
	"math/rand/v2"
	"sync"
	"testing"
)

// spread gives each small number a hash of its own.
func spread(key int) uint32 { return uint32(key) * 0x9E3779B1 }

func TestTheIndexFindsNearlyAllThatWasAddedAndNothingElse(t *testing.T) {
	const keys = 20_000
	x, random, held := newIndex(), rand.New(rand.NewPCG(1, 2)), map[uint32]*resident{}
	hashes := make([]uint32, keys)
	for i := range hashes {
		hashes[i] = random.Uint32()
	}
	for range 10 * keys {
		hash := hashes[random.IntN(keys)]
		old := held[hash]
		delete(held, hash)
		if random.IntN(3) > 0 {
			held[hash] = &resident{hash: hash}
			x.add(held[hash])
		}
		if old != nil {
			x.remove(old)
		}
	}
	found := 0
	for _, hash := range hashes {
		switch r := x.find(hash); r {
		case nil:
		case held[hash]:
			found++
		default:
			t.Fatalf("find(%d) = %p, want %p", hash, r, held[hash])
		}
	}
	if found != x.size || found < len(held)*97/100 {
		t.Errorf("found %d of %d residents, and it counts %d", found, len(held), x.size)
	}
}

func TestAResidentStaysFindableWhileOthersComeAndGo(t *testing.T) {
	x, steady := newIndex(), &resident{hash: spread(-1)}
	x.add(steady)
	var all sync.WaitGroup
	for writer := range 2 {
		all.Go(func() {
			for key := writer; key < 20_000; key += 2 {
				r := &resident{hash: spread(key)}
				x.add(r)
				if key%3 == 0 {
					x.remove(r)
				}
			}
		})
	}
	all.Go(func() {
		for key := range 20_000 {
			if other := x.find(spread(key)); x.find(steady.hash) != steady || other != nil && other.hash != spread(key) {
				t.Errorf("lost the steady resident, or found another for key %d", key)
				return
			}
		}
	})
	all.Wait()
}
