package lock

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/redis/store"
)

// lateRequestAge is how long a request that got no answer is expected to be
// able to reach Redis still.
const lateRequestAge = 2 * time.Minute

//go:embed *.lua
var sources embed.FS

var (
	acquireScript = store.NewScript(sources, "", "acquire.lua")
	renewScript   = store.NewScript(sources, "", "renew.lua")
	releaseScript = store.NewScript(sources, "", "release.lua")

	errGone = fmt.Errorf("%w: Redis no longer has it; it expired, or was lost in a flush, an eviction or a failover", ErrLost)
)

// redisLocks keeps locks in Redis.
//
// Names are hashed into 256 groups. A group has one Cluster slot and one fence
// counter, so the counters need never expire and still take bounded memory.
type redisLocks struct {
	core addon.Core
	ttl  time.Duration

	mu sync.Mutex // protects known
	// known is the highest fence seen in each group. It outlives a Redis that
	// loses its counters and has a slow clock as well.
	known [256]int64
}

// recordFence records a fence of a group, and returns the highest recorded.
func (r *redisLocks) recordFence(group byte, fence int64) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[group] = max(r.known[group], fence)
	return r.known[group]
}

func (r *redisLocks) newClaim(name string) claim {
	name = r.core.Hider().Hide(name)
	group := sha256.Sum256([]byte(name))[0]
	prefix := fmt.Sprintf("%s:{lock:%02x}:", r.core.Namespace(), group)
	token := rand.Text()
	return &redisClaim{
		locks:      r,
		group:      group,
		token:      token,
		lockKey:    prefix + "held:" + store.EscapeKey(name),
		counterKey: prefix + "fence",
		receiptKey: prefix + "receipt:" + token,
	}
}

type redisClaim struct {
	locks                           *redisLocks
	group                           byte
	token                           string
	lockKey, counterKey, receiptKey string

	unanswered bool // an acquire may have run, or may yet run, without our knowing
}

func (c *redisClaim) try(ctx context.Context) (int64, error) {
	reply, err := c.run(ctx, acquireScript, []string{c.lockKey, c.counterKey, c.receiptKey},
		c.locks.ttl.Milliseconds(), c.locks.recordFence(c.group, 0))
	if err != nil {
		c.unanswered = true
		return 0, err
	}
	result, err := reply.Int64Slice()
	if err != nil {
		return 0, err
	}
	granted, fence := result[0] == 1, result[1]
	c.locks.recordFence(c.group, fence)
	if !granted {
		return 0, ErrHeld
	}
	return fence, nil
}

func (c *redisClaim) abandon(ctx context.Context) {
	if c.unanswered {
		_ = c.releaseOnce(ctx) // if this fails too, the TTL frees the lock
	}
}

func (c *redisClaim) renew(ctx context.Context) error {
	return c.runAsOwner(ctx, renewScript, []string{c.lockKey}, c.locks.ttl)
}

func (c *redisClaim) watch(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (c *redisClaim) release(ctx context.Context) error {
	return resend(ctx, unlockTimeout, func() error { return c.releaseOnce(ctx) })
}

func (c *redisClaim) releaseOnce(ctx context.Context) error {
	receiptTTL := unlockTimeout
	if c.unanswered {
		receiptTTL = lateRequestAge
	}
	return c.runAsOwner(ctx, releaseScript, []string{c.lockKey, c.receiptKey}, receiptTTL)
}

// isMigrating reports whether Redis refused a script because its slot is moving.
// The receipt's key does not exist yet, so that lasts for the whole migration.
func isMigrating(err error) bool {
	_, ask := redis.IsAskError(err)
	return ask || redis.IsTryAgainError(err)
}

// runAsOwner runs a script that answers whether the claim held the lock.
func (c *redisClaim) runAsOwner(ctx context.Context, lua *store.Script, keys []string, ttl time.Duration) error {
	reply, err := c.run(ctx, lua, keys, ttl.Milliseconds())
	if err != nil {
		return err
	}
	owned, err := reply.Bool()
	if err == nil && !owned {
		return errGone
	}
	return err
}

// run runs a script whose arguments are the token and some numbers.
func (c *redisClaim) run(ctx context.Context, lua *store.Script, keys []string, numbers ...int64) (*redis.Cmd, error) {
	args := []any{c.token}
	for _, n := range numbers {
		args = append(args, n)
	}
	call := lua.Call(keys, args...)
	err := c.locks.core.Call(ctx, func(ctx context.Context, rdb redis.UniversalClient) error {
		store.RunScripts(ctx, rdb, call)
		return call.Err()
	})
	if err != nil {
		return nil, err // the call may still be running
	}
	return call.Cmd, nil
}
