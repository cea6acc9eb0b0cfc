package view

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/format/ref"
)

// State is the current View with its marks. It is safe for concurrent use.
type State struct {
	Clock clock.Clock
	Marks *marks.Table
	view  atomic.Pointer[View]
	Life  context.Context // ends when the client closes

	maxLag           time.Duration
	logger           *slog.Logger
	interned, merged sync.Map // of *Bound, by meaning and by pair
	manual           *Bound

	// mu is held to change Marks and view together, and protects what follows.
	// There is no I/O and no logging under it.
	mu        sync.Mutex
	bounds    []*Bound
	observers []*func(refs []string)
}

// New returns a State that knows nothing yet.
func New(life context.Context, maxLag time.Duration, capacity int, logger *slog.Logger) *State {
	s := &State{Marks: marks.New(capacity), Life: life, maxLag: maxLag, logger: logger}
	s.view.Store(&View{Changed: make(chan struct{})})
	s.manual = s.intern(&Bound{maxLag: clock.MaxDuration, manual: true})
	return s
}

// View returns the current View.
func (s *State) View() *View { return s.view.Load() }

// MaxLag returns the client's bound on staleness.
func (s *State) MaxLag() time.Duration { return s.maxLag }

// Logger returns the client's logger.
func (s *State) Logger() *slog.Logger { return s.logger }

// Update publishes a changed View. Calls run one at a time. Marks that change
// applies are in place before any reader sees the View that counts on them.
func (s *State) Update(change func(v *View)) *View {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.view.Load()
	v := *old
	change(&v)
	v.TrustedUntil, v.Changed = v.SyncedAt.Add(s.maxLag), make(chan struct{})
	if v.SyncedAt != old.SyncedAt || v.revision != old.revision {
		for _, b := range s.bounds {
			b.until.Store(int64(b.deadline(&v, 0, 0)))
		}
	}
	s.view.Store(&v)
	close(old.Changed)
	return &v
}

// Observe has fn told of Refs just before they take effect, and of ref.Everything
// whenever some may have been missed. fn runs within Update, until stop is called.
func (s *State) Observe(fn func(refs []string)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observers = append(s.observers, &fn)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.observers = slices.DeleteFunc(s.observers, func(other *func([]string)) bool { return other == &fn })
	}
}

// newMark returns the next mark, for a log position or 0.
func (s *State) newMark(v *View, pos int64) marks.Mark {
	v.LastMark = max(s.Clock.Now(), v.LastMark+1)
	return marks.Mark{At: v.LastMark, Pos: pos}
}

// Mark invalidates refs in this process. pos is their position in the log of v's
// epoch, or 0. It may be ahead of v.Pos: the record then ends nothing a second
// time when its turn comes. Call it within Update.
func (s *State) Mark(v *View, refs []string, pos int64) {
	if pos != 0 && pos <= v.Ahead {
		if refs = s.Marks.Unmarked(refs, pos); len(refs) == 0 {
			return
		}
	}
	for _, observe := range s.observers {
		(*observe)(refs)
	}
	s.Marks.Apply(refs, s.newMark(v, pos))
	v.Ahead = max(v.Ahead, pos)
}

// Drop ends the local entries of refs, and keeps loads under way from being stored.
// It reports no change of the data, so it tells no observer. Call it within Update.
func (s *State) Drop(v *View, refs ...string) { s.Marks.Apply(refs, s.newMark(v, 0)) }

// Reset records that invalidations up to floor in an epoch were missed, drops the
// local entries and keeps every load under way from being stored. clears holds the
// position of each cache's last Clear. Call it within Update.
//
// A new epoch says nothing against entries whose sources the process has heard
// directly all along, so those stay.
func (s *State) Reset(v *View, epoch uint64, floor int64, clears map[string]int64) {
	for _, observe := range s.observers {
		(*observe)([]string{ref.Everything})
	}
	mark, newEpoch := s.newMark(v, floor), v.Epoch != epoch
	s.Marks.Forget(epoch, mark, clears)
	if newEpoch {
		v.Epoch, v.Pos, v.Ahead = epoch, 0, 0
		s.Marks.KillUntracked()
	} else {
		s.Marks.KillAll()
	}
	v.Pos = max(v.Pos, floor)
	for name, source := range v.Sources {
		if !newEpoch || source.Lag == 0 {
			continue
		}
		if source.Listening == 0 || source.Heard < source.Listening {
			s.Marks.Apply([]string{ref.All(name)}, marks.Mark{At: mark.At})
			continue
		}
		v.ChangeSource(name, func(source *Source) { source.Survived = mark.At })
	}
}
