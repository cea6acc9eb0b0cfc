package journal

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A DeadLetter is a sent part that is no longer retried.
type DeadLetter struct {
	Record Record
	Reason []byte // see OpenReason
	Died   time.Time
}

// DeadLetters returns up to count dead letters, oldest first, after skipping some.
func (j *Redis) DeadLetters(ctx context.Context, skip, count int) ([]DeadLetter, error) {
	page := redis.NewZSliceCmd(ctx, "zrange", j.keys[4], skip, skip+count-1, "withscores")
	if err := process(ctx, j.core, page); err != nil {
		return nil, err
	}
	ids := make([]string, len(page.Val()))
	for i, z := range page.Val() {
		ids[i], _ = z.Member.(string)
	}
	r, err := j.fields(ctx, ids, "BAqnr")
	if err != nil {
		return nil, err
	}
	letters := make([]DeadLetter, len(ids))
	for i, id := range ids {
		record := Record{id, Part{r.bytes(), r.number()}, r.number(), int(r.number())}
		letters[i] = DeadLetter{record, r.bytes(), time.UnixMicro(int64(page.Val()[i].Score))}
	}
	return letters, r.err
}

// Replay hands dead letters back to the flushers, and returns how many still were.
func (j *Redis) Replay(ctx context.Context, letters []Record) (int, error) {
	return j.count(ctx, replayScript, appendIDs(nil, letters))
}

// Drop discards dead letters, and returns how many still were. The caller then
// invalidates their ids, since caches may hold what they wrote.
func (j *Redis) Drop(ctx context.Context, letters []Record) (int, error) {
	return j.remove(ctx, "drop", letters)
}
