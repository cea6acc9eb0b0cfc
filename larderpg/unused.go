package larderpg

import (
	"slices"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
)

// warnIfUnused warns once if the client's caches load while the Tracker has been given
// nothing to watch. It ends when the Tracker is used or closed.
func (t *Tracker) warnIfUnused() {
	core, ticker := addon.Of(t.client), time.NewTicker(2*time.Second)
	defer ticker.Stop()
	for loaded := false; ; {
		select {
		case <-t.used:
			return
		case <-core.Done():
			return
		case <-ticker.C:
		}
		if loaded { // a whole tick ago, which leaves time to set up
			core.Logger().Warn("larder: caches are loading, but Tracker.Attach has not been called, so no write will end their entries; attach the pool, and clear those caches", "tracker", t.config.Name)
			return
		}
		loaded = slices.ContainsFunc(t.client.Stats().Caches, func(c larder.CacheStats) bool { return c.Loads > 0 })
	}
}
