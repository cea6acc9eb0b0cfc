package shop

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderpg"
)

// Instances that start together would collide in spite of IF NOT EXISTS.
const lockSchema = "SELECT pg_advisory_xact_lock(hashtext('catalog schema'));"

// pgx's own message quotes the URL, and cannot find the password in a bad one.
var errBadURL = errors.New("the database URL is not valid; write postgres://user:password@host:5432/name, with the password percent-encoded")

// SetUpPostgres creates the tables that are missing, and adds sample products to
// a shop that has none.
func SetUpPostgres(ctx context.Context, url string, products int) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return errBadURL
	}
	db := NewDB(stdlib.OpenDB(*config))
	defer db.Close()
	return db.setUp(ctx, lockSchema+schema, products)
}

// OpenPostgres returns a DB whose queries Larder tracks. Nothing else in the shop
// is needed to keep its pages right.
func OpenPostgres(ctx context.Context, client *larder.Client, url string) (*DB, error) {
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
	tracker.Attach(config)

	db := NewDB(stdlib.OpenDB(*config))
	db.tracked, db.release = true, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return tracker.Close(ctx)
	}
	return db, nil
}

// install does what `larder postgres install --all` does.
func install(ctx context.Context, config *pgx.ConnConfig) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return larderpg.Install(ctx, conn, larderpg.InstallOptions{})
}
