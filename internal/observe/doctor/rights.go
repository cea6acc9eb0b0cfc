package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// cacheCommands are those that caches send or their scripts run, each with
// arguments of the right form. KEY stands for a key of the namespace.
var cacheCommands = []string{
	"DEL KEY", "EVAL s 1 KEY", "EVALSHA s 1 KEY", "HDEL KEY f", "HGET KEY f", "HGETALL KEY", "HLEN KEY", "HMGET KEY f",
	"HSET KEY f v", "INFO", "PEXPIRE KEY 1", "PTTL KEY", "TIME", "XADD KEY * f v", "XLEN KEY", "XRANGE KEY - +",
	"XREAD STREAMS KEY 0", "XTRIM KEY MINID 0",
}

// journalCommands are those that write-behind adds.
var journalCommands = []string{
	"HEXISTS KEY f", "HINCRBY KEY f 1", "HSETNX KEY f v", "SADD KEY m", "SMEMBERS KEY",
	"ZADD KEY 1 m", "ZCARD KEY", "ZRANGE KEY 0 0", "ZREM KEY m", "ZSCORE KEY m",
}

// deniedScript returns the names of the commands in ARGV that the user may not
// run. It runs none of them, and unlike ACL DRYRUN needs no administrator.
const deniedScript = `#!lua flags=no-writes,allow-stale
local denied = {}
for _, line in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(line, '%S+') do words[#words + 1] = word end
  local known, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not (known and allowed) then denied[#denied + 1] = words[1] end
end
return denied`

func (e *exam) redisRights(ctx context.Context, hasJournal bool) Finding {
	needed := cacheCommands
	if hasJournal {
		needed = slices.Concat(needed, journalCommands)
	}
	if _, cluster := e.Redis.Store.Redis().(*redis.ClusterClient); cluster {
		needed = slices.Concat(needed, []string{"CLUSTER SLOTS"})
	}
	rdb, advice := e.Redis.Store.Redis(), "grant %s on the keys ~"+e.Redis.Name+":*, if this is the application's user"
	log := e.Redis.Store.LogKey()
	for _, key := range []string{log, e.Redis.Store.EntryKey("cache:id")} {
		var commands []any
		for _, command := range needed {
			commands = append(commands, strings.Replace(command, "KEY", key, 1))
		}
		missing, err := rdb.Eval(ctx, deniedScript, nil, commands...).StringSlice()
		switch grant := "+" + strings.ToLower(strings.Join(missing, " +")); {
		case denied(err, "eval"):
			return found(Failed, "this user may not run scripts, which caches need").advise(advice, "+eval +evalsha")
		case err != nil:
			return e.unanswered(err)
		case len(missing) > 1 || len(missing) == 1 && missing[0] != "INFO":
			return found(Failed, "this user may not run %s on %s", strings.Join(missing, ", "), key).advise(advice, grant)
		case len(missing) == 1 && key != log:
			return found(Warning, "this user may not run INFO, so each broken connection is taken for a failover, and reloads everything").advise("grant +info")
		}
	}
	return found(OK, "this user may run every command that caches need")
}
