package journal

import (
	"sync"

	"github.com/redis/go-redis/v9"
)

// An observation is the state of a journal after one script.
type observation struct {
	created int64 // tells one hash from the next; 0 if there is none, or it was stored without that field
	tick    int64
	pending int64
}

// A lossDetector notices that a journal which had pending records has vanished or
// gone back in time. Redis cannot say so, since eviction can take every key.
//
// It also reports a journal that vanished after another instance had flushed it,
// if this process had not yet seen that.
type lossDetector struct {
	mu   sync.Mutex // protects last
	last observation
}

func (d *lossDetector) latest() observation {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last
}

// add takes the observation of a script that was sent when before was the latest,
// and reports a loss. Replies come in any order, so only before is known to be
// older than seen.
func (d *lossDetector) add(before, seen observation) (lost bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.last
	switch sameHash := seen.created == last.created; {
	case sameHash && seen.tick >= last.tick:
	case sameHash && (before.created != last.created || seen.tick >= before.tick): // a late reply
		return false
	case before.created != last.created && seen.created < last.created: // a late reply, about an earlier hash
		return seen.created != 0 && seen.pending > 0
	default:
		lost = last.created != 0 && last.pending > 0
	}
	d.last = seen
	return lost
}

// observe reads the observation that a script's reply starts with, and returns the rest.
func (j *Redis) observe(before observation, cmd *redis.Cmd) (*row, observation) {
	reply, err := cmd.Slice()
	r := &row{rest: reply, err: err}
	seen, dropped := observation{r.number(), r.number(), r.number()}, r.number()
	if r.err == nil && (j.losses.add(before, seen) || dropped > 0) && j.cfg.OnLoss != nil {
		j.cfg.OnLoss()
	}
	return r, seen
}
