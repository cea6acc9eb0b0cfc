package larderpg

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

// InstallOptions say which tables to follow. Names are written as in SQL, and a
// table stands for its partitions too, including those made later.
type InstallOptions struct {
	// Tables are the ones to follow. None means every table that the role owns and
	// that can be followed, including those made later.
	Tables []string

	// OnKey names tables to follow without REPLICA IDENTITY FULL. That writes less
	// WAL, but an UPDATE or DELETE then ends every entry that did not select by key.
	OnKey []string

	// Full names tables to follow with REPLICA IDENTITY FULL even if they hold large
	// values, which each UPDATE then logs again. By default those stay on their key.
	Full []string
}

// Install does what `larder postgres install` does: it adds tables to Larder's
// publication and sets their replica identity. The installation then looks after
// itself: inside each migration if the role may make event triggers, and otherwise
// soon after it, while a Tracker is open. Install does nothing if nothing is
// missing, and several instances may run it at once.
//
// It holds up other statements for 50 ms at a time. If tables stay in use for two
// seconds it returns an error, and running it again finishes the job.
func Install(ctx context.Context, db DB, opts InstallOptions) error {
	if _, err := pginstall.Install(ctx, db, pginstall.Options{Tables: opts.Tables, OnKey: opts.OnKey, Full: opts.Full}); err != nil {
		return fmt.Errorf("larderpg: %w", err)
	}
	return nil
}
