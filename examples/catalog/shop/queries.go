package shop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/larder-cache/larder"
)

const selectProducts = "SELECT id, name, category, cents FROM products "

// Product reads one product, or returns larder.ErrNotFound.
func (db *DB) Product(ctx context.Context, id int64) (p Product, err error) {
	db.Reads.Add(1)
	err = db.sql.QueryRowContext(ctx, selectProducts+"WHERE id = $1", id).Scan(&p.ID, &p.Name, &p.Category, &p.Cents)
	return p, notFound(err)
}

// Products reads many in one query, and leaves out those that do not exist.
func (db *DB) Products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	db.Reads.Add(1)
	marks, args := make([]string, len(ids)), make([]any, len(ids))
	for i, id := range ids {
		marks[i], args[i] = fmt.Sprint("$", i+1), id
	}
	rows, err := db.sql.QueryContext(ctx, selectProducts+"WHERE id IN ("+strings.Join(marks, ",")+")", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	products := map[int64]Product{}
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.ID, &p.Name, &p.Category, &p.Cents); err != nil {
			return nil, err
		}
		products[p.ID] = p
	}
	return products, rows.Err()
}

// ProductIDs lists the first hundred products of a category.
func (db *DB) ProductIDs(ctx context.Context, category string) (ids []int64, err error) {
	db.Reads.Add(1)
	rows, err := db.sql.QueryContext(ctx, "SELECT id FROM products WHERE category = $1 ORDER BY id LIMIT 100", category)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// SetPrice commits a price, or returns larder.ErrNotFound.
func (db *DB) SetPrice(ctx context.Context, id, cents int64) error {
	return notFound(db.sql.QueryRowContext(ctx, "UPDATE products SET cents = $1 WHERE id = $2 RETURNING id", cents, id).Scan(&id))
}

func notFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return larder.ErrNotFound
	}
	return err
}
