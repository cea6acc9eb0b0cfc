package pgcatalog

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
)

// writers holds, by table, the transactions that were writing it when it was first seen in
// the publication. What they wrote before it was added is never streamed, so the table
// cannot be relied on until they have ended.
type writers map[uint32][]string

func readWriters(ctx context.Context, conn *pgx.Conn, tables []uint32) (writers, error) {
	const sql = `
		SELECT relation, array_agg(virtualtransaction) FROM pg_locks
		 WHERE relation = ANY ($1) AND mode = 'RowExclusiveLock' AND granted
		   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		 GROUP BY 1`
	found := writers{}
	if len(tables) == 0 {
		return found, nil
	}
	var oid uint32
	var open []string
	rows, _ := conn.Query(ctx, sql, tables) // ForEachRow returns the error
	_, err := pgx.ForEachRow(rows, []any{&oid, &open}, func() error {
		found[oid] = slices.Clone(open)
		return nil
	})
	return found, err
}

// noteWriters adds the writers of the tables that may have joined the publication since the last reading.
func (w *Watcher) noteWriters(ctx context.Context, conn *pgx.Conn, next reading) error {
	var added []uint32
	for id, now := range next {
		was := w.objects[id]
		if now.followed && (!was.followed || was.hash != now.hash) { // it may have been taken out and put back
			added = append(added, id.oid)
		}
	}
	found, err := readWriters(ctx, conn, added)
	if err != nil {
		return err
	}
	for oid, open := range w.writers {
		found[oid] = append(found[oid], open...)
	}
	w.writers = found
	return nil
}

// Settle forgets the writers that have ended, and reports whether a table can now be trusted.
func (w *Watcher) Settle(ctx context.Context, conn *pgx.Conn) (settled bool, err error) {
	now, err := readWriters(ctx, conn, slices.Collect(maps.Keys(w.writers)))
	if err != nil {
		return false, err
	}
	for oid, open := range w.writers {
		if !slices.ContainsFunc(open, func(tx string) bool { return slices.Contains(now[oid], tx) }) {
			delete(w.writers, oid)
			settled = true
		}
	}
	return settled, nil
}

// Trust forgets all writers, for a reading that an earlier Watcher had settled.
func (w *Watcher) Trust() { clear(w.writers) }

// Refusal says why a table's changes cannot be relied on to arrive, or returns "".
func (w *Watcher) Refusal(table uint32) string {
	switch {
	case !w.objects[objectID{relation, table}].followed:
		return "the table is not followed; `larder postgres status` says why"
	case w.writers[table] != nil:
		return "a transaction that was writing the table when following began is still open"
	}
	return ""
}
