package shop

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the "sqlite" driver
)

//go:embed schema.sql
var schema string

// DB is the catalog's database. It knows nothing of the caches.
type DB struct {
	Postgres *pgxpool.Pool // nil on SQLite
	Reads    atomic.Int64  // how many queries have read products

	sql     *sql.DB
	release func()
}

// OpenDB connects to PostgreSQL and creates the tables that are missing. If url
// is "" it makes a SQLite database that lasts until Close.
func OpenDB(ctx context.Context, url string) (*DB, error) {
	if url == "" {
		return openSQLite(ctx)
	}
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		// pgx's own message quotes the URL, and cannot find the password in a bad one.
		return nil, errors.New("the database URL is not valid; write postgres://user:password@host:5432/name, with the password percent-encoded")
	}
	db := &DB{Postgres: pool, sql: stdlib.OpenDBFromPool(pool), release: pool.Close}
	// Without the lock, instances that start together collide in spite of IF NOT EXISTS.
	return db.create(ctx, "SELECT pg_advisory_xact_lock(hashtext('catalog schema'));"+schema)
}

func openSQLite(ctx context.Context) (*DB, error) {
	dir, err := os.MkdirTemp("", "catalog-")
	if err != nil {
		return nil, err
	}
	const settings = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	conns, err := sql.Open("sqlite", filepath.Join(dir, "catalog.db")+settings)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	conns.SetMaxOpenConns(8)
	conns.SetMaxIdleConns(8)
	db := &DB{sql: conns, release: func() { _ = os.RemoveAll(dir) }}
	return db.create(ctx, schema)
}

func (db *DB) create(ctx context.Context, script string) (*DB, error) {
	if _, err := db.sql.ExecContext(ctx, script); err != nil {
		db.Close()
		return nil, fmt.Errorf("setting up the database: %w", err)
	}
	return db, nil
}

// Close closes the connections.
func (db *DB) Close() {
	db.sql.Close()
	db.release()
}

// Fill adds sample products with the ids 1 to n, unless there are products.
func (db *DB) Fill(ctx context.Context, n int) error {
	_, err := db.sql.ExecContext(ctx, `
		WITH RECURSIVE
			ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < $1),
			kinds (n, name, category) AS (VALUES (0, 'Tea', 'tea'), (1, 'Coffee', 'coffee'), (2, 'Jam', 'jam'))
		INSERT INTO products (id, name, category, cents)
		SELECT id, name || ' no. ' || id, category, 500 + id % 100 * 10 FROM ids JOIN kinds ON n = id % 3
		WHERE NOT EXISTS (SELECT 1 FROM products)
		ORDER BY id
		ON CONFLICT DO NOTHING`, n)
	if err != nil {
		return fmt.Errorf("adding sample products: %w", err)
	}
	return nil
}
