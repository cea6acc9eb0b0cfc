package local

import (
	"math/rand/v2"
	"sync"
	"testing"
)

func TestItFindsNearlyAllThatWasAddedAndNothingElse(t *testing.T) {
	const keys = 20_000
	x, random, held := newIndex[int, int](), rand.New(rand.NewPCG(1, 2)), map[int]*Item[int, int]{}
	for step := range 10 * keys {
		key := random.IntN(keys)
		old := held[key]
		if delete(held, key); random.IntN(3) > 0 {
			held[key] = &Item[int, int]{key, step}
			x.Add(held[key])
		}
		if old != nil {
			x.Remove(old)
		}
	}
	found := 0
	for key := range keys {
		switch item := x.Find(key); item {
		case nil:
		case held[key]:
			found++
		default:
			t.Fatalf("Find(%d) = %v, want %v", key, item, held[key])
		}
	}
	if found != x.size || found < len(held)*97/100 {
		t.Errorf("found %d of %d items, and it counts %d", found, len(held), x.size)
	}
}

func TestAnItemStaysFindableWhileOthersComeAndGo(t *testing.T) {
	x, steady := newIndex[int, int](), &Item[int, int]{Key: -1}
	x.Add(steady)
	var all sync.WaitGroup
	for writer := range 2 {
		all.Go(func() {
			for key := writer; key < 20_000; key += 2 {
				item := &Item[int, int]{Key: key}
				if x.Add(item); key%3 == 0 {
					x.Remove(item)
				}
			}
		})
	}
	all.Go(func() {
		for key := range 20_000 {
			if other := x.Find(key); x.Find(-1) != steady || other != nil && other.Key != key {
				t.Errorf("Find(-1) = %v, Find(%d) = %v", x.Find(-1), key, other)
				return
			}
		}
	})
	all.Wait()
}
