package store

import (
	"context"
	"crypto/sha1"
	_ "embed" // for the scripts
	"encoding/hex"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redisurl"
)

var (
	//go:embed lua/lease.lua
	leaseSource string
	//go:embed lua/renew.lua
	renewSource string
	//go:embed lua/release.lua
	releaseSource string
	//go:embed lua/fill.lua
	fillSource string
	//go:embed lua/seize.lua
	seizeSource string
	//go:embed lua/settle.lua
	settleSource string
	//go:embed lua/append.lua
	appendSource string
	//go:embed lua/head.lua
	headSource string
	//go:embed lua/rotate.lua
	rotateSource string
	//go:embed lua/watermark.lua
	watermarkSource string

	leaseScript     = newScript(leaseSource)
	renewScript     = newScript(renewSource)
	releaseScript   = newScript(releaseSource)
	fillScript      = newScript(fillSource)
	seizeScript     = newScript(seizeSource)
	settleScript    = newScript(settleSource)
	appendScript    = newScript(appendSource)
	headScript      = newScript(headSource)
	rotateScript    = newScript(rotateSource)
	watermarkScript = newScript(watermarkSource)
)

// script differs from redis.Script in that its calls can share a pipeline with
// any other command, and are never sent twice.
type script struct{ source, sha any } // strings, boxed once

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source))
	return &script{source, hex.EncodeToString(sum[:])}
}

// scriptCall is one run of a script.
type scriptCall struct {
	*redis.Cmd
	script *script
}

func (s *script) call(keys []string, args ...any) scriptCall {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.sha, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	cmd := redis.NewCmd(context.Background(), append(all, args...)...)
	cmd.SetFirstKeyPos(3)
	return scriptCall{cmd, s}
}

// run sends cmds in one round trip for each server, and leaves each outcome in
// its command. Scripts that the server did not know follow in a second one.
func run(ctx context.Context, rdb redis.UniversalClient, cmds ...redis.Cmder) {
	send(ctx, rdb, cmds)
	var unknown []redis.Cmder
	for _, cmd := range cmds {
		if call, ok := cmd.(scriptCall); ok && call.Err() != nil && redis.HasErrorPrefix(call.Err(), "NOSCRIPT") {
			call.Args()[0], call.Args()[1] = "eval", call.script.source
			call.SetErr(nil)
			unknown = append(unknown, call)
		}
	}
	if len(unknown) > 0 {
		send(ctx, rdb, unknown)
	}
}

func send(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) {
	if len(cmds) == 1 {
		cmds[0].SetErr(rdb.Process(ctx, onTheWire(cmds[0])))
		return
	}
	pipe := rdb.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, onTheWire(cmd)) // only queues it
	}
	_, err := pipe.Exec(ctx)
	if err == nil {
		return
	}
	for _, cmd := range cmds {
		if cmd.Err() != nil {
			return
		}
	}
	for _, cmd := range cmds { // the pipeline failed as a whole, as a hook can make it
		cmd.SetErr(err)
	}
}

// onTheWire keeps a borrowed client from resending a script. A first attempt
// that arrived late could hand back a lease that an invalidation had revoked.
func onTheWire(cmd redis.Cmder) redis.Cmder {
	if call, ok := cmd.(scriptCall); ok {
		return redisurl.SentOnce(call.Cmd)
	}
	return cmd
}
