package pgcatalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A tripwire tells whether any of a list of relations may have been altered, at a cost
// that does not grow with the list.
//
// It is a prepared statement that has each relation as a regclass constant, which takes no
// lock and needs no right. PostgreSQL parses a prepared statement again once such a
// relation or any schema has changed, just as it must for the application's. The constant
// 'now' is worked out in parsing, so the statement returns when that last happened.
//
// It trips before the change's COMMIT returns, and after the change is visible. It also
// trips for no change that matters, such as an ANALYZE.
type tripwire struct {
	relations []uint32 // sorted
	prepared  bool
	parsed    time.Time
}

const tripwireName = "larder_tripwire"

// set makes the tripwire watch these relations, which are sorted, from now on.
func (t *tripwire) set(ctx context.Context, conn *pgx.Conn, relations []uint32) error {
	if !t.prepared || !slices.Equal(relations, t.relations) {
		if err := t.prepare(ctx, conn, relations); err != nil {
			return err
		}
	}
	return conn.QueryRow(ctx, tripwireName).Scan(&t.parsed)
}

func (t *tripwire) prepare(ctx context.Context, conn *pgx.Conn, relations []uint32) error {
	if t.prepared {
		if err := conn.Deallocate(ctx, tripwireName); err != nil {
			return err
		}
	}
	var constants strings.Builder
	for _, oid := range relations {
		fmt.Fprintf(&constants, ",'%d'::regclass", oid)
	}
	// The planner drops the condition, but only after the constants have been noted.
	sql := "SELECT 'now'::timestamptz WHERE true OR ARRAY[NULL::regclass" + constants.String() + "] IS NULL"
	_, err := conn.Prepare(ctx, tripwireName, sql)
	t.relations, t.prepared = relations, err == nil
	return err
}

func (t *tripwire) watches(oid uint32) bool {
	_, found := slices.BinarySearch(t.relations, oid)
	return found
}

// check adds to a batch the statement that sets *tripped if the tripwire has tripped.
func (t *tripwire) check(batch *pgx.Batch, tripped *bool) {
	batch.Queue(tripwireName).QueryRow(func(row pgx.Row) error {
		var parsed time.Time
		err := row.Scan(&parsed)
		*tripped = *tripped || !parsed.Equal(t.parsed)
		return err
	})
}
