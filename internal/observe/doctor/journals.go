package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/journal"
)

// unflushedFor is the age at which a write is reported. Options.Interval, which
// Redis does not know, can itself be a minute or more.
const unflushedFor = 5 * time.Minute

const journalCheck = "writebehind.backlog"

// journalNames, like checkJournal, reads the keys that journal.Redis describes.
// Opening a journal would take a Client, and a Client writes.
func (e *exam) journalNames(ctx context.Context) ([]string, error) {
	names, err := e.Redis.Store.Redis().SMembers(ctx, journal.NamesKey(e.Redis.Name)).Result()
	slices.Sort(names)
	return names, err
}

func (e *exam) checkJournal(ctx context.Context, name string) {
	rdb, key := e.Redis.Store.Redis(), journal.Key(e.Redis.Name, name)
	pending, dead := rdb.ZCard(ctx, key+":ages"), rdb.ZCard(ctx, key+":dead")
	first, now := rdb.ZRangeWithScores(ctx, key+":ages", 0, 0), rdb.Time(ctx)
	if err := cmp.Or(pending.Err(), dead.Err(), first.Err(), now.Err()); err != nil {
		e.add(journalCheck, e.unanswered(err))
		return
	}
	f := found(OK, "%s has %s unflushed", name, count(pending.Val(), "key"))
	for _, oldest := range first.Val() {
		if age := micros(now.Val().UnixMicro() - int64(oldest.Score)); age > unflushedFor {
			f = found(Warning, "%s, the oldest for %v", f.Detail, age).
				advise("check that the application is running, and its log for the sink's errors")
		}
	}
	if e.add(journalCheck, f); dead.Val() > 0 {
		e.add("writebehind.dead-letters", found(Warning, "%s has %s no longer retried", name, count(dead.Val(), "write")).
			advise("replay or drop them with `larder deadletter`"))
	}
}
