package store

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/script"
)

// shardChecks is how many keys must be found beside the log for an address to count as
// one server. Two shards would pass once in a million namespaces.
const shardChecks = 20

// A merger sends the leases of a batch as one script, and its fills as another, which
// halves what a miss costs Redis.
//
// That needs all keys on one server, and a proxy can hide shards. It then refuses such a
// script, or runs it where its first key lives, out of reach of the other keys' deletes.
// So the merger checks first, and again each minute that it has work.
type merger struct {
	namespace, metaKey string
	check              rate.Sometimes
	oneServer          atomic.Bool
}

func newMerger(namespace, metaKey string) *merger {
	return &merger{namespace: namespace, metaKey: metaKey, check: rate.Sometimes{Interval: time.Minute}}
}

// run is script.Run. A nil merger merges nothing.
func (m *merger) run(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) {
	if m == nil || !script.CanMerge(cmds) {
		script.Run(ctx, rdb, cmds...)
		return
	}
	due := false
	m.check.Do(func() { due = true })
	switch {
	case due:
		checks := m.newChecks()
		script.Run(ctx, rdb, slices.Concat(cmds, checks)...)
		m.oneServer.Store(!slices.ContainsFunc(checks, func(cmd redis.Cmder) bool { return cmd.(*redis.IntCmd).Val() == 0 }))
	case !m.oneServer.Load():
		script.Run(ctx, rdb, cmds...)
	case !script.RunMerged(ctx, rdb, cmds): // the service may have been given shards since
		m.oneServer.Store(false)
	}
}

// newChecks returns scripts that each look for the log's metadata from another key's server.
func (m *merger) newChecks() []redis.Cmder {
	checks := make([]redis.Cmder, shardChecks)
	for i := range checks {
		checks[i] = redis.NewIntCmd(context.Background(), "eval", "return redis.call('HLEN', KEYS[2])", 2, m.namespace+":"+strconv.Itoa(i), m.metaKey)
	}
	return checks
}
