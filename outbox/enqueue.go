package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
)

// maxRefs is the most that Client.Invalidate takes.
const maxRefs = 100_000

// enqueueSQL takes the array as text, which every driver can send.
const enqueueSQL = "INSERT INTO larder_outbox.pending (namespace, refs) VALUES ($1, $2::text::text[])"

// Enqueue writes up to 100,000 Refs to the outbox of c's namespace. If tx
// commits, a relay invalidates them. On an error, roll tx back.
func Enqueue(ctx context.Context, c *larder.Client, tx pgx.Tx, refs ...larder.Ref) error {
	return enqueue(c, refs, func(namespace, array string) error {
		_, err := tx.Exec(ctx, enqueueSQL, unprepared, namespace, array)
		return err
	})
}

// An Execer runs a statement with parameters written $1 and $2. A *sql.Tx is
// one, and so are wrappers of it such as GORM's tx.Statement.ConnPool.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// EnqueueExec is Enqueue for any transaction that has ExecContext.
func EnqueueExec(ctx context.Context, c *larder.Client, tx Execer, refs ...larder.Ref) error {
	return enqueue(c, refs, func(namespace, array string) error {
		_, err := tx.ExecContext(ctx, enqueueSQL, namespace, array)
		return err
	})
}

// Transact runs fn in a transaction, enqueues the Refs that it returns, commits,
// and invalidates them at once, so that this process reads its own write. If fn
// fails or panics, the transaction is rolled back and nothing is invalidated.
//
// Transact returns nil if the transaction committed, even while Redis is down:
// this process then bypasses its cache for the Refs, and the relay tells the others.
func Transact(ctx context.Context, c *larder.Client, db DB, fn func(pgx.Tx) ([]larder.Ref, error)) error {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{})
	if err != nil {
		return fmt.Errorf("outbox: begin: %w", err)
	}
	defer func() { _ = tx.Rollback(ctx) }()
	refs, err := fn(tx)
	if err != nil {
		return err
	}
	if err := Enqueue(ctx, c, tx, refs...); err != nil {
		return err
	}
	return afterCommit(ctx, c, refs, tx.Commit(ctx))
}

// TransactSQL is Transact for database/sql.
func TransactSQL(ctx context.Context, c *larder.Client, db *sql.DB, fn func(*sql.Tx) ([]larder.Ref, error)) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("outbox: begin: %w", err)
	}
	defer func() { _ = tx.Rollback() }()
	refs, err := fn(tx)
	if err != nil {
		return err
	}
	if err := EnqueueExec(ctx, c, tx, refs...); err != nil {
		return err
	}
	return afterCommit(ctx, c, refs, tx.Commit())
}

var arrayElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func enqueue(c *larder.Client, refs []larder.Ref, insert func(namespace, array string) error) error {
	if len(refs) > maxRefs {
		return fmt.Errorf("outbox: %d Refs in one call are %w of %d", len(refs), ref.ErrLimit, maxRefs)
	}
	elements := make([]string, len(refs))
	for i, r := range refs {
		if err := ref.Check(r.String()); err != nil {
			return fmt.Errorf("outbox: refs[%d]: %w", i, err)
		}
		elements[i] = `"` + arrayElement.Replace(storedText(r.String())) + `"`
	}
	for chunk := range slices.Chunk(elements, refsPerRow) {
		err := insert(addon.Of(c).Namespace(), "{"+strings.Join(chunk, ",")+"}")
		if sqlState(err) == undefinedTable {
			return fmt.Errorf("outbox: %w; run outbox.Install or `larder outbox install`", ErrNotInstalled)
		}
		if err != nil {
			return fmt.Errorf("outbox: enqueue: %w", err)
		}
	}
	return nil
}

// afterCommit invalidates refs unless the commit is known to have failed. One
// whose reply was lost may well have happened.
func afterCommit(ctx context.Context, c *larder.Client, refs []larder.Ref, commitErr error) error {
	if len(refs) > 0 && !wasRolledBack(commitErr) {
		// The commit stands even if ctx is in the scope of a transaction that rolls back.
		scoped, scope := larder.BeginTx(ctx)
		if err := errors.Join(c.Invalidate(scoped, refs...), scope.End(ctx, larder.Committed)); err != nil {
			addon.Of(c).Logger().WarnContext(ctx, "larder: invalidating after a commit failed; the outbox relay will do it", "error", err)
		}
	}
	if commitErr != nil {
		return fmt.Errorf("outbox: commit: %w", commitErr)
	}
	return nil
}

// wasRolledBack recognises the ways in which PostgreSQL refuses a COMMIT: a
// deferred constraint or trigger, a serialization failure and a deadlock.
func wasRolledBack(err error) bool {
	state := sqlState(err)
	return errors.Is(err, pgx.ErrTxCommitRollback) ||
		strings.HasPrefix(state, "23") || strings.HasPrefix(state, "P0") || state == "40001" || state == "40P01"
}
