// Package insight carries what trackers and write-behind journals know about
// themselves to the status page and the metrics, which then need not import them.
//
// Nothing here may hold a key, a value or a credential. In JSON, durations are
// nanoseconds.
package insight

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/addon"
)

// Tracker is a snapshot of one followed database, as this process sees it.
// Counts run from when it was opened.
type Tracker struct {
	Name    string `json:"name"`
	Leading bool   `json:"leading"` // this process streams the WAL

	// Trial says that cached handles answer every read from the database. Their
	// accounts then count what would have happened.
	Trial bool `json:"trial"`

	// Lag is the age of the watermark, or of the tracker while it has none.
	// Entries are not trusted while it is above CommitLag.
	Lag       time.Duration `json:"lag"`
	CommitLag time.Duration `json:"commit_lag"`

	// Problem says why changes are not being followed, or is empty.
	Problem string `json:"problem,omitempty"`

	Changes     int64 `json:"changes"`      // rows that this process has decoded
	Gaps        int64 `json:"gaps"`         // times that all its entries were ended
	LateCommits int64 `json:"late_commits"` // own writes that the leader did not confirm
}

// Following reports whether the tracker's entries are trusted.
func (t Tracker) Following() bool { return t.Problem == "" && t.Lag <= t.CommitLag }

// Journal is a snapshot of one write-behind journal, as this process sees it.
type Journal struct {
	Name string `json:"name"`

	// FailingFor is how long this process's flushes have failed or hung; 0 if they do not.
	FailingFor time.Duration `json:"failing_for"`

	FailedWrites int64 `json:"failed_writes"`
	DeadLetters  int64 `json:"dead_letters"`

	// Losses counts the times that Redis was found to have lost unflushed writes.
	Losses int64 `json:"losses"`
}

// Board holds the reporters of one Client.
type Board struct {
	Trackers Reporters[Tracker]
	Journals Reporters[Journal]
}

// Of returns a Client's Board.
func Of(core addon.Core) *Board {
	type key struct{}
	return addon.Shared(core, key{}, func() *Board { return new(Board) })
}

// Reporters is a set of named functions that take snapshots. It is safe for
// concurrent use.
type Reporters[T any] struct {
	mu     sync.Mutex // protects byName; no reporter runs under it
	byName map[string]*func() T
}

// Add registers report, which must do no I/O, until remove is called. It replaces
// any reporter of the same name.
func (r *Reporters[T]) Add(name string, report func() T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.byName = map[string]*func() T{}
	}
	r.byName[name] = &report
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.byName[name] == &report {
			delete(r.byName, name)
		}
	}
}

// Read returns every reporter's snapshot, in the order of their names.
func (r *Reporters[T]) Read() []T {
	r.mu.Lock()
	byName := maps.Clone(r.byName)
	r.mu.Unlock()

	snapshots := make([]T, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		snapshots = append(snapshots, (*byName[name])())
	}
	return snapshots
}
