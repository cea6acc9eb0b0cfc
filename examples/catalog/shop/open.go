package shop

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderpg"
)

// Open returns a DB on Larder's cached handle. Nothing else in the shop is needed to
// keep its queries and pages right. Closing the client closes the tracker.
func Open(ctx context.Context, client *larder.Client, url string) (*DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errBadURL
	}
	if err := install(ctx, config); err != nil {
		return nil, err
	}
	tracker, err := larderpg.Open(ctx, client, url, larderpg.Config{})
	if err != nil {
		return nil, err
	}
	return NewDB(tracker.OpenDB(config)), nil
}

// pgx's own message quotes the URL, and cannot find the password in a bad one.
var errBadURL = errors.New("the database URL is not valid; write postgres://user:password@host:5432/name, with the password percent-encoded")

// install does what `larder postgres install --all` does.
func install(ctx context.Context, config *pgx.ConnConfig) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return larderpg.Install(ctx, conn, larderpg.InstallOptions{})
}

//go:embed schema.sql
var schema string

// Instances that start together would collide in spite of IF NOT EXISTS.
const lockSchema = "SELECT pg_advisory_xact_lock(hashtext('catalog schema'));"

// SetUp creates the tables that are missing, and adds sample products to a shop that has none.
func SetUp(ctx context.Context, url string, products int) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return errBadURL
	}
	db := NewDB(stdlib.OpenDB(*config))
	defer db.Close()
	err = db.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, lockSchema+schema); err != nil {
			return err
		}
		var filled bool
		if err := tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM products)").Scan(&filled); err != nil || filled {
			return err
		}
		_, err := tx.ExecContext(ctx, sampleRows(products))
		return err
	})
	if err != nil {
		return fmt.Errorf("setting up the database: %w", err)
	}
	return nil
}
