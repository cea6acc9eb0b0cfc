package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// firstSeedWait is how long Discover's first attempt may take. Each later one gets half as much again.
const firstSeedWait = 100 * time.Millisecond

// Discover gives an owned Cluster client up to Patience to learn the slots. The client asks
// a seed at random, and a silent one would use up the whole first probe. So Discover makes
// short attempts, each with a new draw. It leaves any failure for the probe to report.
func (s *Store) Discover(ctx context.Context) {
	cluster, ok := s.cfg.Primary.(*redis.ClusterClient)
	if !ok || !s.cfg.Owned {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.Patience())
	defer cancel()
	for wait, silent := firstSeedWait, true; silent && ctx.Err() == nil; wait += wait / 2 {
		began := time.Now()
		attempt, cancel := context.WithTimeout(ctx, wait)
		_, err := cluster.MasterForKey(attempt, s.logKeys[0])
		cancel()
		silent = err != nil && time.Since(began) >= wait
	}
}
