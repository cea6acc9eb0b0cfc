package store

import (
	"context"
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/redis/connect"
)

// A Script is a Lua script. Unlike those of redis.Script, its calls can share a
// pipeline with any other command, and never run twice.
type Script struct{ source, sha any } // strings, boxed once

// NewScript returns the Script that is header followed by the named files.
func NewScript(files embed.FS, header string, names ...string) *Script {
	source := []byte(header)
	for _, name := range names {
		text, err := files.ReadFile(name)
		if err != nil {
			panic(err) // the files are compiled in
		}
		source = append(source, text...)
	}
	sum := sha1.Sum(source)
	return &Script{string(source), hex.EncodeToString(sum[:])}
}

// A ScriptCall is one run of a Script.
type ScriptCall struct {
	*redis.Cmd
	script *Script
	size   int // set if it is Mergeable
}

// Call returns a command for RunScripts.
func (s *Script) Call(keys []string, args ...any) ScriptCall {
	all := s.command(len(keys), len(keys)+len(args))
	for _, key := range keys {
		all = append(all, key)
	}
	return s.callOf(append(all, args...))
}

// firstKey is the place in a command at which its keys begin.
const firstKey = 3

// command returns what comes before the keys, with room for so many more arguments.
func (s *Script) command(keys, room int) []any {
	return append(make([]any, 0, firstKey+room), "evalsha", s.sha, keys)
}

func (s *Script) callOf(command []any) ScriptCall {
	cmd := redis.NewCmd(context.Background(), command...)
	cmd.SetFirstKeyPos(firstKey)
	return ScriptCall{Cmd: cmd, script: s}
}

// RunScripts sends cmds in one round trip for each server, and leaves each outcome in its
// command. A script that the server did not know follows in another, with any WAIT
// that came after it. So does one whose slot is moving, for as long as ctx allows.
func RunScripts(ctx context.Context, rdb redis.UniversalClient, cmds ...redis.Cmder) {
	for pause := time.Millisecond; len(cmds) > 0; {
		send(ctx, rdb, cmds)
		var again []redis.Cmder
		moving := false
		for _, cmd := range cmds {
			call, isCall := cmd.(ScriptCall)
			switch {
			case isCall && call.Err() != nil && redis.HasErrorPrefix(call.Err(), "NOSCRIPT") && call.Args()[0] == "evalsha":
				call.Args()[0], call.Args()[1] = "eval", call.script.source
			case isCall && SlotIsMoving(call.Err()) && hasTime(ctx, 2*pause):
				moving = true
			case again == nil || cmd.Name() != "wait":
				continue
			}
			cmd.SetErr(nil)
			again = append(again, cmd)
		}
		if cmds = again; moving {
			clock.Sleep(ctx, pause)
			pause = min(2*pause, 50*time.Millisecond)
		}
	}
}

// SlotIsMoving reports whether a script did not run because its keys are split
// between two nodes of a Cluster.
func SlotIsMoving(err error) bool { return err != nil && redis.HasErrorPrefix(err, "TRYAGAIN") }

// hasTime leaves room for the last attempt's answer, which says that nothing ran.
func hasTime(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) > d+150*time.Millisecond
}

func send(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) {
	if len(cmds) == 1 {
		cmds[0].SetErr(rdb.Process(ctx, sentOnce(cmds[0])))
		return
	}
	pipe := rdb.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, sentOnce(cmd)) // only queues it
	}
	if _, err := pipe.Exec(ctx); err != nil && !slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
		for _, cmd := range cmds { // the pipeline failed as a whole, as a hook can make it
			cmd.SetErr(err)
		}
	}
}

// sentOnce keeps a borrowed client from resending a script. A first attempt that
// arrived late could hand back a lease that an invalidation had revoked.
func sentOnce(cmd redis.Cmder) redis.Cmder {
	if call, ok := cmd.(ScriptCall); ok {
		return connect.SentOnce(call.Cmd)
	}
	return cmd
}
