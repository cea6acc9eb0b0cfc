package pginstall

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// mostMeasured is how many tables one call of Maintain searches for large values.
const mostMeasured = 8

// Maintain does what the event trigger does, for every table: it makes writes work again, and follows new tables.
// The leader's role needs only REPLICATION. The leader calls it:
//
//   - at the start, and after each change of schema where there is no trigger;
//   - after a SchemaMessage too, since a trigger leaves a new table to it while another migration has the publication locked;
//   - every minute or so, since it puts a table on its key once that holds large values, which nothing announces.
//
// It does nothing for an installation that lacks the functions. It waits 50 ms at most for a lock,
// and returns an error if it must be called again.
func Maintain(ctx context.Context, conn *pgx.Conn) error {
	var findings []finding
	err := inspect(ctx, conn, func(tx pgx.Tx, in installation) (err error) {
		if in.published && in.upkeep != ByNobody {
			findings, err = survey{record: in.record, role: in.owner}.run(ctx, tx)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("maintaining publication %s: %w", Publication, err)
	}

	measured := measuredOn(conn)
	var failing, waiting, grown []step
	for _, f := range findings {
		switch last := measured[f.oid]; {
		case f.needsWork && f.failure != "":
			failing = append(failing, maintainStep(f, measured))
		case f.needsWork:
			waiting = append(waiting, maintainStep(f, measured))
		case f.mayBeLarge() && f.owned && len(grown) < mostMeasured && (f.toastBytes < last || f.toastBytes >= last+max(largeValue, last/16)):
			grown = append(grown, maintainStep(f, measured))
		}
	}
	busy, err := attemptAll(ctx, conn, slices.Concat(failing, waiting, grown), stall)
	if err != nil {
		return fmt.Errorf("maintaining publication %s: %w", Publication, err)
	}
	if busy != nil {
		return fmt.Errorf("maintaining publication %s: open transactions keep %s locked", Publication, tablesOf(busy))
	}
	return nil
}

// measuredOn returns the size of each table's TOAST table when Maintain last searched it, which the connection remembers.
func measuredOn(conn *pgx.Conn) map[uint32]int64 {
	const key = "larder.measured"
	data := conn.PgConn().CustomData()
	measured, ok := data[key].(map[uint32]int64)
	if !ok {
		measured = map[uint32]int64{}
		data[key] = measured
	}
	return measured
}

func maintainStep(f finding, measured map[uint32]int64) step {
	return step{table: f.name, attempt: func(ctx context.Context, db DB, wait time.Duration) (done bool, err error) {
		const sql = "SELECT larder_tracking.maintain($1::oid, $2::int) = 'done'"
		err = transact(ctx, db, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, sql, unprepared, f.oid, wait.Milliseconds()).Scan(&done)
		})
		if done && f.mayBeLarge() {
			measured[f.oid] = f.toastBytes
		}
		return done, err
	}}
}
