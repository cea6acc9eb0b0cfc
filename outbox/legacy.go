package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A legacyQueue is a hand-written table with one Ref in each row. The table is
// the user's, so rows are marked rather than deleted: processed_at is the time
// for a relayed row, and infinity for one that is set aside.
type legacyQueue struct{ table string }

func findLegacyQueue(ctx context.Context, q querier, name string) (legacyQueue, error) {
	t, err := findTable(ctx, q, name)
	if err != nil {
		return legacyQueue{}, err
	}
	for _, column := range []string{"id", "key", "created_at", "processed_at"} {
		if _, err := t.findColumn(column); err != nil {
			return legacyQueue{}, err
		}
	}
	if id, _ := t.column("id"); id.Type != "bigint" && id.Type != "integer" {
		return legacyQueue{}, setupErrorf(`column "id" of %s has type %s; the relay needs bigint or integer`, t.sql, id.Type)
	}
	return legacyQueue{t.sql}, nil
}

func (q legacyQueue) name() string    { return q.table }
func (q legacyQueue) waiting() string { return q.table + " WHERE processed_at IS NULL" }

func (q legacyQueue) take(ctx context.Context, tx pgx.Tx, from int64, by order) ([]row, error) {
	sql := claimSQL(q, "coalesce(octet_length(key::text), 0)", by) + `
		UPDATE ` + q.table + ` SET processed_at = now()
		 WHERE processed_at IS NULL AND id = ANY ((SELECT ids FROM batch)::bigint[])
		RETURNING id, ARRAY[convert_to(key::text, getdatabaseencoding())], (SELECT more FROM batch)`
	return queryAll[row](ctx, tx, sql, from, batchRows, batchBytes)
}

func (legacyQueue) parse(text string) (string, error) { return text, ref.Check(text) }

func (q legacyQueue) setAside(ctx context.Context, tx pgx.Tx, rows []malformedRow) error {
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.id
	}
	_, err := tx.Exec(ctx, "UPDATE "+q.table+" SET processed_at = 'infinity' WHERE id = ANY ($1::bigint[])", unprepared, ids)
	return err
}

func (q legacyQueue) readSetAside(ctx context.Context, db querier) (latest []SetAsideRow, total int64, err error) {
	sql := "SELECT id, key::text, count(*) OVER () FROM " + q.table + " WHERE processed_at = 'infinity' ORDER BY id DESC LIMIT $1"
	rows, err := queryAll[struct {
		ID    int64
		Key   *string
		Total int64
	}](ctx, db, sql, setAsideListed)
	for _, row := range rows {
		reason := "the key has been corrected; set processed_at to NULL to relay it"
		if row.Key == nil {
			reason = errNullRef.Error()
		} else if err := ref.Check(*row.Key); err != nil {
			reason = err.Error()
		}
		latest, total = append(latest, SetAsideRow{q.table, row.ID, reason}), row.Total
	}
	return latest, total, err
}
