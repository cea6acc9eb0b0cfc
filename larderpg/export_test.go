package larderpg

// Waits returns how many commits have waited for the fleet.
func (t *Tracker) Waits() int64 { return t.follower.Stats().Waits }
