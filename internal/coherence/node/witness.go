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

	// A witness that has been stored is not sent again for a while, since many entries share
	// some of their Refs. The while is short, since Redis may have evicted it.
	rememberFor   = 10 * time.Second
	maxRemembered = 1 << 13
)

// A WitnessWriter keeps entries in Redis valid for processes that lack the marks to
// judge them. It stores a witness for each dependency, off the path of the load. It
// is safe for concurrent use.
type WitnessWriter struct {
	state *view.State
	store *store.Store
	ready chan struct{} // has room for one

	flushing chan struct{} // full while witnesses are on their way, so that Flush waits for them
	lately   storedLately  // only for the one who has filled flushing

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

	for pending := slices.Collect(maps.Keys(waiting)); len(pending) > 0; {
		// The View comes first, so the marks cover at least its part of the log.
		v, now := w.state.View(), w.state.Clock.Now()
		if v.Failure != nil {
			return
		}
		w.lately.forgetIfDue(v.Epoch, now)
		var witnesses []store.Witness
		for ; len(pending) > 0 && len(witnesses) < perCall; pending = pending[1:] {
			text := pending[0]
			wanted := store.Witness{Ref: text, Pos: w.state.Marks.CleanAfter(text), Keep: waiting[text].Sub(now)}
			if next, needed := w.lately.toStore(wanted, now); needed {
				witnesses = append(witnesses, next)
			}
		}
		if witnesses == nil {
			return
		}
		stored, err := w.store.AddWitnesses(ctx, v.Epoch, v.Pos, witnesses)
		if err != nil {
			return // the loads that stored their entries report a failing Redis
		}
		for _, sent := range witnesses {
			if !stored {
				w.Add([]string{sent.Ref}, waiting[sent.Ref])
			} else if sent.Pos <= v.Pos { // otherwise Redis has skipped it, for a record past the View
				w.lately.byRef[sent.Ref] = storedWitness{sent.Pos, now.Add(sent.Keep)}
			}
		}
	}
}

// storedLately holds the witnesses that this process has stored since a moment.
type storedLately struct {
	byRef map[string]storedWitness
	epoch uint64
	since clock.Time
}

type storedWitness struct {
	pos   int64
	until clock.Time
}

func (s *storedLately) forgetIfDue(epoch uint64, now clock.Time) {
	if s.byRef == nil || epoch != s.epoch || now.Sub(s.since) > rememberFor || len(s.byRef) > maxRemembered {
		*s = storedLately{map[string]storedWitness{}, epoch, now}
	}
}

// toStore returns false if Redis has a witness that will do. One that was only too short is made
// to last a quarter longer than is wanted, which covers the entries that come next.
func (s *storedLately) toStore(wanted store.Witness, now clock.Time) (_ store.Witness, needed bool) {
	last, known := s.byRef[wanted.Ref]
	if !known || last.pos != wanted.Pos { // an invalidation has deleted it
		return wanted, true
	}
	needed = last.until.Sub(now) < wanted.Keep
	wanted.Keep = max(wanted.Keep, wanted.Keep+wanted.Keep/4) // the sum may overflow
	return wanted, needed
}
