package pgfollow

import (
	"context"
	"maps"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

const (
	// upkeepEvery is the time between two runs in a schema that does not change. A table can
	// come to hold large values, which nothing announces.
	upkeepEvery = time.Minute

	// upkeepRetry is the least time before a run that could not finish is repeated.
	upkeepRetry = 200 * time.Millisecond
)

// An upkeep calls [pginstall.Maintain] during a term: at its start, after each change that
// the watcher finds, and now and then. That follows new tables and makes writes work again
// where there is no event trigger, and finishes what a trigger found locked.
//
// It waits for tables' locks, so it has a goroutine and, while it runs, a connection of its
// own. No answer depends on it: what it changes, the watcher finds like any other change.
type upkeep struct {
	follower *Follower
	due      chan struct{}
	memory   map[string]any // what Maintain keeps in a connection's CustomData
}

func newUpkeep(f *Follower) *upkeep {
	return &upkeep{follower: f, due: make(chan struct{}, 1), memory: map[string]any{}}
}

// run returns when ctx ends.
func (u *upkeep) run(ctx context.Context) error {
	next := time.NewTimer(upkeepEvery)
	defer next.Stop()
	lastDone, warned := time.Now(), false
	for {
		select {
		case <-u.due:
		case <-next.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		began := time.Now()
		err := u.maintain(ctx)
		took := time.Since(began)
		switch {
		case err == nil:
			lastDone, warned = time.Now(), false
			next.Reset(upkeepEvery)
		case isSetupError(err):
			next.Reset(upkeepEvery)
		default: // a table may stay locked for hours, and the server is not to be kept busy meanwhile
			next.Reset(max(upkeepRetry, 4*took))
		}
		if err != nil && ctx.Err() == nil && !warned && time.Since(lastDone) > upkeepEvery+u.follower.cfg.Patience {
			u.follower.log.Warn("larder: the publication could not be brought up to date, so new tables may not be cached", "error", err)
			warned = true
		}
		clock.Sleep(ctx, took) // halves the cost during a long migration
	}
}

func (u *upkeep) maintain(ctx context.Context) error {
	conn, err := u.follower.connect(ctx, "upkeep", nil, nil)
	if err != nil {
		return err
	}
	defer conn.close()
	data := conn.pg.PgConn().CustomData()
	maps.Copy(data, u.memory)
	defer maps.Copy(u.memory, data)
	ctx, cancel := context.WithTimeout(ctx, u.follower.maxBehind())
	defer cancel()
	return pginstall.Maintain(ctx, conn.pg)
}
