package load

import (
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/format/envelope"
)

// FoundTimes adds up how long the entries that were found in Redis took to load, so that a
// process which loads nothing still knows what its hits save. It is safe for concurrent use.
type FoundTimes struct {
	keys, took atomic.Int64
	lastBorn   atomic.Int64
}

func (f *FoundTimes) add(h *envelope.Header) {
	if h.Took <= 0 { // it was written, not loaded
		return
	}
	f.keys.Add(1)
	// Each entry of a batch carries the whole batch's time, which counts once.
	if f.lastBorn.Swap(h.Born) != h.Born {
		f.took.Add(int64(h.Took))
	}
}

// Totals returns how many entries were found, and the time of their loads together.
func (f *FoundTimes) Totals() (keys int64, took time.Duration) {
	return f.keys.Load(), time.Duration(f.took.Load())
}
