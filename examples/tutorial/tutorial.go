// Package tutorial has the code of docs/tutorial.md.
package tutorial

import (
	"context"
	"database/sql"
	"errors"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderpg"
)

// Start opens Larder. Closing the client closes the tracker too.
func Start(ctx context.Context) (*larder.Client, *larderpg.Tracker, error) {
	client, err := larder.Open(os.Getenv("REDIS_URL"), larder.Config{Namespace: "shop"})
	if err != nil {
		return nil, nil, err
	}
	tracker, err := larderpg.Open(ctx, client, os.Getenv("DATABASE_URL"), larderpg.Config{
		Trial: os.Getenv("CACHE") != "on",
	})
	if err != nil {
		return nil, nil, errors.Join(err, client.Close(ctx))
	}
	return client, tracker, nil
}

// OpenDB returns a cached handle for database/sql. url may be a pooler's or a replica's.
func OpenDB(tracker *larderpg.Tracker, url string) (*sql.DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	return tracker.OpenDB(config), nil // was: sql.Open("pgx", url)
}

// OpenPool returns a cached handle for pgx.
func OpenPool(ctx context.Context, tracker *larderpg.Tracker, url string) (*larderpg.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	return tracker.NewPool(ctx, config) // was: pgxpool.NewWithConfig(ctx, config)
}

// OpenGORM puts GORM on a cached handle.
func OpenGORM(db *sql.DB) (*gorm.DB, error) {
	return gorm.Open(postgres.New(postgres.Config{Conn: db})) // was: gorm.Open(postgres.Open(url))
}

// Stock asks the database, whatever the cache holds.
func Stock(ctx context.Context, db *sql.DB, id int) (stock int, err error) {
	err = db.QueryRowContext(larderpg.Fresh(ctx), "SELECT stock FROM products WHERE id = $1", id).Scan(&stock)
	return stock, err
}
