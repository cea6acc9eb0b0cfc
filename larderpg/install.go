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
// partitioned table stands for the partitions that it has now.
type InstallOptions struct {
	// Tables are the ones to follow. None means every table that the role owns and
	// that can be followed.
	Tables []string

	// OnKey names tables to follow without REPLICA IDENTITY FULL. That writes less
	// WAL, but an UPDATE or DELETE then ends every entry that did not select by key.
	OnKey []string
}

// Install does what `larder postgres install` does: it adds tables to Larder's
// publication and sets their replica identity. Run it after each migration that
// adds a table or a partition. It does nothing if nothing is missing, and several
// instances may run it at once.
//
// It waits two seconds at most for each table's lock. If it gives up on some, it
// returns an error, and running it again finishes the job.
func Install(ctx context.Context, db DB, opts InstallOptions) error {
	if _, err := pginstall.Install(ctx, db, pginstall.Options{Tables: opts.Tables, OnKey: opts.OnKey}); err != nil {
		return fmt.Errorf("larderpg: %w", err)
	}
	return nil
}
