package journal

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redis/store"
)

//go:embed lua
var sources embed.FS

func lua(name, flags string) *store.Script {
	return store.NewScript(sources, "#!lua flags="+flags+"\n", "lua/common.lua", "lua/"+name+".lua")
}

// A full Redis refuses new writes, but lets the journal drain.
var (
	appendScript = lua("append", "")
	claimScript  = lua("claim", "allow-oom")
	removeScript = lua("remove", "allow-oom")
	failScript   = lua("fail", "allow-oom")
	replayScript = lua("replay", "allow-oom")
	statusScript = lua("status", "no-writes")
)

// replicaWait leaves half of a call's time for the rest of it.
const replicaWait = 500 * time.Millisecond

var errUnreplicated = errors.New("too few replicas confirmed it")

// run runs s once at most, and waits until that many replicas have what it wrote.
// With errUnreplicated the reply can be read.
func (j *Redis) run(ctx context.Context, s *store.Script, replicas int, args ...any) (*redis.Cmd, error) {
	cmd := s.Call(j.keys, args...)
	return cmd.Cmd, j.core.Call(ctx, func(ctx context.Context, rdb redis.UniversalClient) error { return j.send(ctx, rdb, cmd, replicas) })
}

func (j *Redis) send(ctx context.Context, rdb redis.UniversalClient, cmd store.ScriptCall, replicas int) error {
	if replicas == 0 {
		store.RunScripts(ctx, rdb, cmd)
		return cmd.Err()
	}

	// WAIT covers the writes of its own connection, and has no key to be routed by.
	cluster, _ := rdb.(*redis.ClusterClient)
	if cluster != nil {
		primary, err := cluster.MasterForKey(ctx, j.keys[0])
		if err != nil {
			return err
		}
		rdb = primary
	}
	wait := redis.NewIntCmd(ctx, "wait", replicas, replicaWait.Milliseconds())
	store.RunScripts(ctx, rdb, cmd, wait)
	err := cmp.Or(cmd.Err(), wait.Err())
	if err != nil && cluster != nil {
		cluster.ReloadState(ctx) // the slot may have moved
	}
	switch {
	case cmd.Err() != nil:
		return cmd.Err()
	case err != nil:
		// Not wrapped, or it would pass for a refusal of the script.
		return fmt.Errorf("%w: %s", errUnreplicated, err.Error())
	case wait.Val() < int64(replicas):
		return fmt.Errorf("%w: %d of %d within %v", errUnreplicated, wait.Val(), replicas, replicaWait)
	}
	return nil
}
