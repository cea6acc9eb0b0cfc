package larder

import (
	"context"

	"github.com/larder-cache/larder/internal/read/scope"
)

// An Outcome is how a database transaction ended.
type Outcome int

const (
	// Unknown is for a commit that failed or timed out, and so may have happened.
	Unknown Outcome = iota
	// Committed is for a commit that succeeded.
	Committed
	// RolledBack is for a transaction that is known to have changed nothing.
	RolledBack
)

// A Tx is the scope of one of the application's database transactions.
type Tx struct{ tx *scope.Tx }

// BeginTx marks a context as being inside a database transaction, for every Client.
// Call End once the transaction has ended.
//
// With that context, a read calls the loader on the caller's goroutine, and neither
// shares, stores nor refreshes anything. Invalidate and Clear wait for End. Write
// runs its function at once, and invalidates at End.
func BeginTx(ctx context.Context) (context.Context, *Tx) {
	t := new(Tx)
	return scope.With(ctx, func(c *scope.Context) {
		c.Tx = scope.BeginTx(c.Tx)
		t.tx = c.Tx
	}), t
}

// End makes the invalidations that the scope held, unless it was RolledBack, and
// returns their errors. Later calls do nothing.
//
// Scopes nest as savepoints do: an inner one leaves its invalidations to the end of
// the outermost. What an inner one committed is invalidated even if that rolls back.
func (t *Tx) End(ctx context.Context, outcome Outcome) error {
	if outcome == RolledBack {
		return t.tx.Rollback(ctx)
	}
	return t.tx.Commit(ctx)
}
