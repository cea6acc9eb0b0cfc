package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

const (
	gatherFor  = 10 * time.Millisecond
	perCall    = 200
	maxWaiting = 1 << 17 // past it witnesses are left out, which can cost loads and nothing else
)

// A WitnessWriter keeps entries in Redis valid for processes that lack the marks to
// judge them. It stores a witness for each dependency, off the path of the load. It
// is safe for concurrent use.
type WitnessWriter struct {
	state *view.State
	store *store.Store
	ready chan struct{} // has room for one

	flushing chan struct{} // full while witnesses are on their way, so that Flush waits for them

	mu      sync.Mutex // protects waiting; no I/O under it
	waiting map[string]clock.Time
}

// newWitnessWriter returns a WitnessWriter. With Redis, run its Run.
func newWitnessWriter(state *view.State, s *store.Store) *WitnessWriter {
	return &WitnessWriter{state: state, store: s, ready: make(chan struct{}, 1), flushing: make(chan struct{}, 1), waiting: map[string]clock.Time{}}
}

// Add asks for witnesses of refs that last until keep. A Clear needs none, since
// the log's metadata has them all.
func (w *WitnessWriter) Add(refs []string, keep clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, text := range refs {
		if !ref.IsClear(text) && len(w.waiting) < maxWaiting {
			w.waiting[text] = max(w.waiting[text], keep)
		}
	}
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// Run stores witnesses until the client closes.
func (w *WitnessWriter) Run() {
	for life := w.state.Life; ; w.Flush(life) {
		select {
		case <-life.Done():
			return
		case <-w.ready:
			clock.Sleep(life, gatherFor)
		}
	}
}

// Flush makes one attempt at the witnesses that wait, and obeys ctx.
func (w *WitnessWriter) Flush(ctx context.Context) {
	select {
	case w.flushing <- struct{}{}:
		defer func() { <-w.flushing }()
	case <-ctx.Done():
		return
	}
	w.mu.Lock()
	waiting := w.waiting
	w.waiting = map[string]clock.Time{}
	w.mu.Unlock()

	for refs := range slices.Chunk(slices.Collect(maps.Keys(waiting)), perCall) {
		// The View comes first, so the marks cover at least its part of the log.
		v, now := w.state.View(), w.state.Clock.Now()
		if v.Failure != nil {
			return
		}
		witnesses := make([]store.Witness, len(refs))
		for i, text := range refs {
			witnesses[i] = store.Witness{Ref: text, Pos: w.state.Marks.CleanAfter(text), Keep: waiting[text].Sub(now)}
		}
		stored, err := w.store.AddWitnesses(ctx, v.Epoch, v.Pos, witnesses)
		if err != nil {
			return // the loads that stored their entries report a failing Redis
		}
		for i := 0; !stored && i < len(refs); i++ {
			w.Add(refs[i:i+1], waiting[refs[i]])
		}
	}
}
