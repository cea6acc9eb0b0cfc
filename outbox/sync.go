package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
)

const (
	syncPoll = 5 * time.Millisecond

	// syncStall is how long Sync waits for a watermark that does not move.
	syncStall = 10 * time.Second
)

// Sync waits until c sees every change that was committed before the call, so
// that a write which only a trigger saw can be read back. name is the relay's
// RelayConfig.Name, which is usually empty. Sync needs no database connection.
//
// It returns an error if ctx ends, if Redis cannot be reached, or if no relay
// makes progress for ten seconds.
func Sync(ctx context.Context, c *larder.Client, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	core := addon.Of(c)
	src := core.Sources().Outbox(name)
	began := core.Now()
	var latest clock.Time
	for moved := began; ; {
		err := src.SyncLog(ctx)
		switch watermark, now := src.Logged(), core.Now(); {
		case err != nil:
			return fmt.Errorf("outbox: waiting for the relay: %w", err)
		case watermark >= began:
			return nil
		case watermark > latest.Add(time.Millisecond): // converting it to this clock varies by less
			latest, moved = watermark, now
		case now.Sub(moved) > syncStall:
			return fmt.Errorf("outbox: no relay named %q has made progress for %v; check that one runs for namespace %s", name, syncStall, core.Namespace())
		}
		if !clock.Sleep(ctx, max(syncPoll, min(core.Now().Sub(began)/4, checkpointInterval))) {
			return fmt.Errorf("outbox: waiting for the relay: %w", ctx.Err())
		}
	}
}
