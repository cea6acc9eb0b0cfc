package outbox

import (
	"context"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/format/ref"
)

// hexMark begins a Ref that is stored in hexadecimal, because Go strings may hold
// bytes that the database's encoding cannot. No Ref begins with it.
const hexMark = "~"

// storedText returns a Ref as the outbox holds it.
func storedText(text string) string {
	if isASCII(text) && isText(text) {
		return text
	}
	return hexMark + hex.EncodeToString([]byte(text))
}

// A pendingQueue is one namespace's part of the outbox.
type pendingQueue struct{ namespace string }

func (pendingQueue) name() string { return pendingTable }

func (q pendingQueue) waiting() string {
	return pendingTable + " WHERE namespace = " + quoteText(q.namespace)
}

func (q pendingQueue) take(ctx context.Context, tx pgx.Tx, from int64, by order) ([]row, error) {
	sql := claimSQL(q, "pg_column_size(refs)", by) + `
		DELETE FROM ` + q.waiting() + ` AND id = ANY ((SELECT ids FROM batch)::bigint[])
		RETURNING id, ARRAY(SELECT convert_to(unnest(refs), getdatabaseencoding())), (SELECT more FROM batch)`
	return queryAll[row](ctx, tx, sql, from, batchRows, batchBytes)
}

func (pendingQueue) parse(text string) (string, error) {
	if text == ref.Everything {
		return text, nil
	}
	if digits, ok := strings.CutPrefix(text, hexMark); ok {
		decoded, err := hex.DecodeString(digits)
		if err != nil {
			return "", errors.New("the Ref begins with " + hexMark + " but is not hexadecimal")
		}
		text = string(decoded)
	}
	return text, ref.Check(text)
}

func (q pendingQueue) setAside(ctx context.Context, tx pgx.Tx, rows []malformedRow) error {
	var ids []int64
	var refs [][]byte
	var reasons []string
	for _, row := range rows {
		for _, text := range row.refs {
			ids, reasons, refs = append(ids, row.id), append(reasons, row.reason), append(refs, text)
		}
	}
	const sql = `
		INSERT INTO larder_outbox.set_aside (namespace, pending_id, refs, reason)
		SELECT $1, id, array_agg(convert_from(ref, getdatabaseencoding())), min(reason)
		  FROM unnest($2::bigint[], $3::bytea[], $4::text[]) u (id, ref, reason)
		 GROUP BY id ORDER BY id`
	_, err := tx.Exec(ctx, sql, unprepared, q.namespace, ids, refs, reasons)
	return err
}

func (q pendingQueue) readSetAside(ctx context.Context, db querier) (latest []SetAsideRow, total int64, err error) {
	const sql = `SELECT id, reason, count(*) OVER () FROM larder_outbox.set_aside WHERE namespace = $1 ORDER BY id DESC LIMIT $2`
	rows, err := queryAll[struct {
		ID     int64
		Reason string
		Total  int64
	}](ctx, db, sql, q.namespace, setAsideListed)
	for _, row := range rows {
		latest, total = append(latest, SetAsideRow{setAsideTable, row.ID, row.Reason}), row.Total
	}
	return latest, total, err
}
