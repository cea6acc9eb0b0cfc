package pgfollow

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A snapshot says which transactions a query sees. The zero snapshot sees none.
type snapshot struct {
	xmax    int64
	running []int64
}

// parseSnapshot reads the text of a pg_snapshot, which is xmin:xmax:xid,xid.
func parseSnapshot(text string) (s snapshot) {
	for i, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		n, _ := strconv.ParseInt(field, 10, 64) // the server gives numbers
		if i == 1 {
			s.xmax = n
		} else if i > 1 {
			s.running = append(s.running, n)
		}
	}
	return s
}

// sees places a 32-bit xid, which wraps round, among the snapshot's 64-bit ones.
func (s snapshot) sees(xid uint32) bool {
	full := s.xmax + int64(int32(xid-uint32(s.xmax)))
	return s.xmax != 0 && full < s.xmax && !slices.Contains(s.running, full)
}

func readSnapshot(ctx context.Context, conn *connection) (text string, err error) {
	err = conn.scan(ctx, "SELECT pg_current_snapshot()::text", nil, &text)
	return text, err
}

// awaitVisible returns once new queries see the transactions. Otherwise:
//
//	writer: commit is flushed, and waits for a standby    leader: publishes
//	reader: loads the old row, and keeps it                writer: becomes visible
func awaitVisible(ctx context.Context, conn *connection, xids []uint32) error {
	for pause := time.Duration(0); len(xids) > 0; pause = min(2*pause+100*time.Microsecond, 20*time.Millisecond) {
		if pause > 0 && !clock.Sleep(ctx, pause) {
			return ctx.Err()
		}
		text, err := readSnapshot(ctx, conn)
		if err != nil {
			return err
		}
		xids = slices.DeleteFunc(xids, parseSnapshot(text).sees)
	}
	return nil
}
