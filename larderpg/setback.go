package larderpg

import (
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
)

// The pause after a setback doubles from the first to the last.
const (
	firstPause = time.Second
	lastPause  = 5 * time.Minute
)

// A setback is a failure of Larder's own SQL, remembered so that not every query pays for another.
type setback struct {
	err     error
	had     time.Duration // how long the SQL was given
	pause   time.Duration
	retryAt time.Time
}

// newSetback returns the setback that follows earlier, which may be nil.
func newSetback(err error, had time.Duration, earlier *setback) *setback {
	pause := firstPause
	if earlier != nil {
		pause = min(2*earlier.pause, lastPause)
	}
	return &setback{err, had, pause, time.Now().Add(pause)}
}

// isWorthRetrying reports whether a caller with this much time to spare should try again. s may be nil.
func (s *setback) isWorthRetrying(spare time.Duration) bool {
	if s == nil {
		return false
	}
	return time.Now().After(s.retryAt) || errors.Is(s.err, pgplan.ErrOutOfTime) && spare > 2*s.had
}
