package journal

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
)

// refusals start the replies by which Redis turns a script away, or our own scripts
// stop before their first write. A proxy's other errors can come after it has run.
var refusals = []string{
	"ASK ", "BUSY ", "CLUSTERDOWN ", "CROSSSLOT ", "JOURNAL ", "LOADING ", "MASTERDOWN ", "MISCONF ", "MOVED ",
	"NOAUTH ", "NOPERM ", "NOREPLICAS ", "NOSCRIPT ", "OOM ", "READONLY ", "TRYAGAIN ", "WRONGPASS ",
	"ERR max number of clients", "ERR unknown command",
}

// provesNoChange reports whether err proves that an append wrote nothing.
func provesNoChange(err error) bool {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		text := reply.Error()
		if strings.Contains(text, "user_script") { // a command failed within the script
			return strings.Contains(text, "increment or decrement would overflow")
		}
		return slices.ContainsFunc(refusals, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	op, _ := errors.AsType[*net.OpError](err)
	return op != nil && op.Op == "dial" || errors.Is(err, addon.ErrClosed)
}

const (
	migrationWait = 10 * time.Second
	migrationPoll = 20 * time.Millisecond
)

// pastMigration repeats send while a Cluster refuses it because the journal's slot
// is moving. Some of the five keys never exist, so Redis refuses every script from
// the start of a migration to its end.
func (j *Redis) pastMigration(ctx context.Context, send func() (*redis.Cmd, error)) (*redis.Cmd, error) {
	_, cluster := j.core.Store().Redis().(*redis.ClusterClient)
	for deadline := time.Now().Add(migrationWait); ; {
		cmd, err := send()
		moving := cluster && err != nil &&
			slices.ContainsFunc([]string{"TRYAGAIN ", "ASK ", "MOVED "}, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
		if !moving || time.Now().After(deadline) || !clock.Sleep(ctx, migrationPoll) {
			return cmd, err
		}
	}
}
