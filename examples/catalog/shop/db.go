package shop

import (
	"context"
	"database/sql"

	"github.com/larder-cache/larder"
)

// DB is the shop's database. Its queries know nothing of the cache.
type DB struct{ sql *sql.DB }

// NewDB returns a DB on connections to a database that has the shop's tables.
func NewDB(conns *sql.DB) *DB {
	conns.SetMaxOpenConns(8)
	conns.SetMaxIdleConns(8)
	return &DB{conns}
}

// Close closes the connections.
func (db *DB) Close() error { return db.sql.Close() }

// query runs a query and scans each row into the fields of a new T.
func query[T any](ctx context.Context, db *DB, fields func(*T) []any, text string, args ...any) ([]T, error) {
	rows, err := db.sql.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// change runs a statement, and returns larder.ErrNotFound if it changed no row.
func (db *DB) change(ctx context.Context, text string, args ...any) error {
	result, err := db.sql.ExecContext(ctx, text, args...)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return larder.ErrNotFound
}

// transact commits what fn does, unless it fails.
func (db *DB) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := db.sql.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
