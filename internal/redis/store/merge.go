package store

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

// shardChecks is how many random keys must be found beside the log for an address to
// count as one server. A shard with a tenth of the keys escapes one check in 850.
const shardChecks = 64

// A merger sends the leases of a batch as one script, and its fills as another, which
// makes concurrent misses about a tenth faster.
//
// That needs all keys on one server, and a proxy can hide shards. It then refuses such a
// script, or runs it where its first key lives. So the merger checks first, and again
// each minute that it has work. A wrong verdict costs loads, but serves nothing stale:
// only a command with one key ever returns a value.
type merger struct {
	metaKey   string
	check     rate.Sometimes
	oneServer atomic.Bool
}

func newMerger(metaKey string) *merger {
	return &merger{metaKey: metaKey, check: rate.Sometimes{Interval: time.Minute}}
}

// run is RunScripts. A nil merger merges nothing.
func (m *merger) run(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) {
	if m == nil {
		RunScripts(ctx, rdb, cmds...)
		return
	}
	key, mergeable := canMerge(cmds)
	if !mergeable {
		RunScripts(ctx, rdb, cmds...)
		return
	}
	due := false
	m.check.Do(func() { due = true })
	switch {
	case due:
		checks := m.newChecks(key)
		RunScripts(ctx, rdb, slices.Concat(cmds, checks)...)
		m.oneServer.Store(!slices.ContainsFunc(checks, func(cmd redis.Cmder) bool { return cmd.(*redis.IntCmd).Val() == 0 }))
	case !m.oneServer.Load():
		RunScripts(ctx, rdb, cmds...)
	case !runMerged(ctx, rdb, cmds): // the service may have been given shards since
		m.oneServer.Store(false)
	}
}

// newChecks returns scripts that each look for the log's metadata from the server of a key
// that starts with prefix.
func (m *merger) newChecks(prefix string) []redis.Cmder {
	checks := make([]redis.Cmder, shardChecks)
	for i := range checks {
		checks[i] = redis.NewIntCmd(context.Background(), "eval", "return redis.call('HLEN', KEYS[2])", 2, prefix+NewToken(), m.metaKey)
	}
	return checks
}
