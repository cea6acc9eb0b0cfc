package connect

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// noResend keeps a Cluster client from running a script or an XADD twice.
//
// go-redis spends the budget for redirects on network errors too, whatever
// MaxRetries says, so one lost reply can run a command four times. It spares
// commands whose NoRetry method says so. Only those that always go to a single
// node are wrapped, because merging replies depends on a command's concrete type.
type noResend struct{}

func (noResend) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noResend) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if unsafeToRepeat(cmd) {
			cmd = sentOnce{cmd}
		}
		return next(ctx, cmd)
	}
}

func (noResend) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !slices.ContainsFunc(cmds, unsafeToRepeat) {
			return next(ctx, cmds)
		}
		cmds = slices.Clone(cmds) // the caller reads its results from the original
		for i, cmd := range cmds {
			if unsafeToRepeat(cmd) {
				cmds[i] = sentOnce{cmd}
			}
		}
		return next(ctx, cmds)
	}
}

func unsafeToRepeat(cmd redis.Cmder) bool {
	switch cmd.Name() {
	case "eval", "evalsha", "xadd":
		return true
	default:
		return false
	}
}

// sentOnce is a command that is sent again only if a server refused it, as with
// TRYAGAIN while its slot migrates.
type sentOnce struct{ redis.Cmder }

func (c sentOnce) NoRetry() bool {
	_, refused := errors.AsType[redis.Error](c.Err())
	return !refused
}

// SentOnce wraps a single-node command so that no client sends it again after a
// network error. Its result is left in cmd.
func SentOnce(cmd redis.Cmder) redis.Cmder { return sentOnce{cmd} }
