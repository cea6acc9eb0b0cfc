package journal

import (
	"context"
	"crypto/sha1"
	_ "embed" // for the scripts
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/redisurl"
)

var (
	//go:embed lua/common.lua
	commonSource string
	//go:embed lua/append.lua
	appendSource string
	//go:embed lua/claim.lua
	claimSource string
	//go:embed lua/remove.lua
	removeSource string
	//go:embed lua/fail.lua
	failSource string
	//go:embed lua/replay.lua
	replaySource string
	//go:embed lua/status.lua
	statusSource string

	// A full Redis refuses new writes, but lets the journal drain.
	appendScript = newScript("", appendSource)
	claimScript  = newScript("allow-oom", claimSource)
	removeScript = newScript("allow-oom", removeSource)
	failScript   = newScript("allow-oom", failSource)
	replayScript = newScript("allow-oom", replaySource)
	statusScript = newScript("no-writes", statusSource)
)

type script struct{ source, sha string }

func newScript(flags, body string) script {
	source := "#!lua flags=" + flags + "\n" + commonSource + body
	sum := sha1.Sum([]byte(source))
	return script{source, hex.EncodeToString(sum[:])}
}

// replicaWait leaves half of a call's time for the rest of it.
const replicaWait = 500 * time.Millisecond

var errUnreplicated = errors.New("too few replicas confirmed it")

// run runs s once at most, and waits until that many replicas have what it wrote.
// With errUnreplicated the reply can be read.
func (j *Redis) run(ctx context.Context, s script, replicas int, args ...any) (*redis.Cmd, error) {
	words := append(make([]any, 0, 3+len(j.keys)+len(args)), "evalsha", s.sha, len(j.keys))
	for _, key := range j.keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(3)
	return cmd, j.node.Call(ctx, func(ctx context.Context, rdb redis.UniversalClient) error {
		err := j.send(ctx, rdb, cmd, replicas)
		if redis.HasErrorPrefix(err, "NOSCRIPT") {
			cmd.Args()[0], cmd.Args()[1] = "eval", s.source
			err = j.send(ctx, rdb, cmd, replicas)
		}
		return err
	})
}

func (j *Redis) send(ctx context.Context, rdb redis.UniversalClient, cmd *redis.Cmd, replicas int) error {
	cmd.SetErr(nil)
	if replicas == 0 {
		return rdb.Process(ctx, redisurl.SentOnce(cmd))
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
	pipe, wait := rdb.Pipeline(), redis.NewIntCmd(ctx, "wait", replicas, replicaWait.Milliseconds())
	_ = pipe.Process(ctx, redisurl.SentOnce(cmd)) // only queues it
	_ = pipe.Process(ctx, wait)
	_, err := pipe.Exec(ctx)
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

// neverRan reports whether err proves that a script changed nothing.
func neverRan(err error) bool {
	_, refused := errors.AsType[redis.Error](err)
	op, _ := errors.AsType[*net.OpError](err)
	return refused || op != nil && op.Op == "dial" || errors.Is(err, node.ErrClosed)
}
