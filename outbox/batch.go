package outbox

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
)

// batchOptions begins the transaction in which a relay holds rows.
//
// The outbox swings between empty and huge faster than its statistics can
// follow, so every plan but a walk along the index is ruled out. The commit need
// not reach the disk: if it is lost, the rows are only relayed again.
func (r *Relay) batchOptions() pgx.TxOptions {
	return pgx.TxOptions{BeginQuery: fmt.Sprintf(`BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
		SET LOCAL synchronous_commit = off; SET LOCAL idle_in_transaction_session_timeout = %d`, r.config.Timeout.Milliseconds())}
}

// relayBatch publishes a batch of the rows whose ids are at least *from, moves
// *from past them, and reports whether they filled the batch. The rows stay
// locked, and visible to others, until Redis has acknowledged them all: only
// then does the transaction commit.
func (r *Relay) relayBatch(ctx context.Context, q queue, from *int64, by order) (full bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()

	var rows []row
	var malformed []malformedRow
	err = pgx.BeginTxFunc(ctx, r.pool, r.batchOptions(), func(tx pgx.Tx) (err error) {
		if rows, err = q.take(ctx, tx, *from, by); err != nil {
			return err
		}
		var refs []string
		refs, malformed = parseRows(q, rows)
		converted, err := utf8Spellings(ctx, tx, rows)
		if err != nil {
			return err
		}
		refs = append(refs, converted...)
		slices.Sort(refs)
		if err := r.core.Sources().Publish(ctx, slices.Compact(refs)); err != nil {
			return fmt.Errorf("publish to Redis: %w", err)
		}
		if len(malformed) == 0 {
			return nil
		}
		return q.setAside(ctx, tx, malformed)
	})
	if err != nil {
		return false, err
	}
	if len(malformed) > 0 {
		r.core.Logger().ErrorContext(ctx, "larder: the outbox relay set malformed rows aside; see `larder outbox status`",
			"table", q.name(), "rows", len(malformed), "first_id", malformed[0].id, "reason", malformed[0].reason)
	}
	for _, row := range rows {
		*from, full = max(*from, row.ID+1), row.More
	}
	return full, nil
}

// parseRows returns the Refs in rows, and the rows that hold anything else.
func parseRows(q queue, rows []row) (refs []string, malformed []malformedRow) {
	for _, row := range rows {
		bad := malformedRow{id: row.ID}
		for _, stored := range row.Refs {
			text, err := q.parse(string(stored))
			if stored == nil {
				err = errNullRef
			}
			if err == nil {
				refs = append(refs, text)
				continue
			}
			if bad.refs == nil {
				bad.reason = err.Error()
			}
			bad.refs = append(bad.refs, stored)
		}
		if bad.refs != nil {
			malformed = append(malformed, bad)
		}
	}
	return refs, malformed
}

// checkRights runs the statements of a batch on no real row, and undoes them.
func (r *Relay) checkRights(ctx context.Context, q queue) error {
	tx, err := r.pool.BeginTx(ctx, r.batchOptions())
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if _, err := q.take(ctx, tx, math.MaxInt64, oldestFirst); err != nil {
		return err
	}
	return q.setAside(ctx, tx, nil)
}
