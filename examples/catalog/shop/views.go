package shop

import (
	"context"
	"log/slog"

	"github.com/larder-cache/larder/writebehind"
)

// Views says how often a product has been viewed.
type Views struct {
	ID    int64 `json:"id"`
	Views int64 `json:"views"`
}

// Views includes the views that have yet to reach the database.
func (s *Shop) Views(ctx context.Context, id int64) (Views, error) {
	if _, err := s.Product(ctx, id); err != nil {
		return Views{}, err
	}
	n, err := s.views.Get(ctx, id)
	return Views{id, n}, err
}

// countView would rather lose a view than fail the request.
func (s *Shop) countView(ctx context.Context, id int64) {
	if err := s.views.Add(ctx, id, 1); err != nil {
		s.warnViews.Do(func() { slog.Warn("views are not being counted", "error", err) })
	}
}

func (db *DB) loadViews(ctx context.Context, id int64) (t writebehind.Total, err error) {
	err = db.sql.QueryRowContext(ctx, "SELECT views, seq FROM product_views WHERE id = $1", id).Scan(&t.N, &t.Seq)
	return t, notFound(err)
}

// addViews is the sink. A delta comes again after a crash or an error, so each row
// keeps the number of its last one and skips any that is not newer.
func (db *DB) addViews(ctx context.Context, deltas []writebehind.Delta[int64]) error {
	tx, err := db.sql.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit
	for _, d := range deltas {
		_, err := tx.ExecContext(ctx, `
			INSERT INTO product_views AS v (id, views, seq) VALUES ($1, $2, $3)
			ON CONFLICT (id) DO UPDATE SET views = v.views + excluded.views, seq = excluded.seq
			WHERE excluded.seq > v.seq`, d.Key, d.N, d.Seq)
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}
