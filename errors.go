package larder

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/publish"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
)

var (
	// ErrNotFound is what a loader returns, or wraps, for a key that does not
	// exist. Reads then return it unwrapped. See Options.NotFoundTTL.
	ErrNotFound = load.ErrNotFound

	// ErrNotCached is what Peek returns when no tier has the key.
	ErrNotCached = errors.New("larder: not cached")

	// ErrPending is wrapped by the error of an invalidation that Redis has not
	// acknowledged. It has taken effect in this process, which retries it until
	// it is closed. Other processes may serve the old value meanwhile.
	ErrPending = publish.ErrPending

	// ErrOverloaded is wrapped by the error of a read whose load waited for
	// Options.LoadTimeout without getting one of Config.MaxLoads turns.
	ErrOverloaded = flight.ErrOverloaded

	// ErrLimit is wrapped by every error about a stated limit of size or depth.
	ErrLimit = ref.ErrLimit

	// ErrClosed is returned once Client.Close has been called.
	ErrClosed = node.ErrClosed
)

// Limits past which a call fails with ErrLimit.
const (
	maxRefsPerCall = 100_000
	maxBatchKeys   = 10_000
	maxNesting     = 32
)

// BatchError is the error of a GetMany in which some keys failed.
type BatchError[K comparable] struct {
	// Errors says why each of them did.
	Errors map[K]error

	first error
}

func (e *BatchError[K]) Error() string {
	return fmt.Sprintf("larder: %d of the keys failed, the first with: %v", len(e.Errors), e.first)
}

// Unwrap returns the first failure.
func (e *BatchError[K]) Unwrap() error { return e.first }

// joinErrors is errors.Join, except that a lone error stays as it is.
func joinErrors(a, b error) error {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return errors.Join(a, b)
}
