package larderpg

import (
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
)

// A history remembers the keys that were read lately, in a fixed number of slots. A key
// pushes out whichever had its slot. No answer rests on it, only figures and the choice of what to store.
type history struct{ slots func() *[1 << 16]historySlot }

type historySlot struct {
	key, sum atomic.Uint64
	at       atomic.Int64
}

// A past is what a key had when it was last loaded.
type past struct {
	at  clock.Time // 0 if that is not known
	sum uint64     // of the result
}

func newHistory() history {
	return history{sync.OnceValue(func() *[1 << 16]historySlot { return new([1 << 16]historySlot) })}
}

// see reports whether the key has been seen before.
func (h history) see(key uint64) (before bool) {
	slot := &h.slots()[uint16(key)]
	if slot.key.Swap(key) == key {
		return true
	}
	slot.at.Store(0)
	return false
}

// replace notes what the key has now, and returns what it had.
func (h history) replace(key uint64, now past) past {
	h.see(key)
	slot := &h.slots()[uint16(key)]
	return past{clock.Time(slot.at.Swap(int64(now.at))), slot.sum.Swap(now.sum)}
}
