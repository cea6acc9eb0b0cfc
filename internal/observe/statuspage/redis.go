package statuspage

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/words"
)

// redisState is what the process knows of Redis beyond its statistics.
type redisState struct {
	addon.Health
	shards, shardsDown int
}

func redisStateOf(core addon.Core) redisState {
	s := redisState{Health: core.Health()}
	if core.Store() != nil {
		topology := core.Store().Topology()
		s.shards, s.shardsDown = len(topology.Shards), topology.Unhealthy()
	}
	return s
}

func (d *diagnosis) checkRedis() {
	s, state := d.now.Stats, d.now.redis
	const bypassed = "Reads are bypassing Redis, so every local miss goes to the database."
	reach, outOfSync := subject{kind: "redis"}, s.SyncAge > state.MaxLag
	switch {
	case state.Outage != nil:
		why := cmp.Or(meaningOf(state.Outage), "it does not answer as it should")
		d.add(finding{subject: reach, severe: true, lasted: s.SyncAge, effect: bypassed + " " + d.whatIsServed(),
			present: "Redis is unavailable: " + why + ".", past: "Redis was unavailable, and has recovered."})
	case outOfSync:
		d.add(finding{subject: reach, severe: true, lasted: s.SyncAge, effect: bypassed + " " + d.whatIsServed(),
			present: "This process is out of sync with Redis.", past: "This process was out of sync with Redis, and has recovered."})
	case state.shardsDown > 0:
		d.add(finding{subject: reach, severe: true, effect: "Local misses of their keys go to the database.",
			present: fmt.Sprintf("Shards of the Redis Cluster are out of use: %d of %d.", state.shardsDown, state.shards),
			past:    "Shards of the Redis Cluster were out of use, and have recovered."})
	case s.BreakerOpen && s.PendingInvalidations == 0:
		d.add(finding{subject: reach, severe: true, effect: bypassed,
			present: "Redis is answering too slowly.", past: "Redis was answering too slowly, and has recovered."})
	default:
		d.checkFailedCalls()
	}
	if s.PendingInvalidations > 0 {
		d.add(finding{subject: subject{kind: "pending"}, severe: true, effect: "Other processes may serve old values, and this one stays off Redis.",
			present: "Invalidations have yet to reach Redis.", past: "Invalidations were held up, and have reached Redis."})
	}
	d.count(s.Resets-d.before.Resets, finding{subject: subject{kind: "reset"}, effect: "The database takes more loads until the caches have refilled.",
		describe: func(int64) string { return "Every local entry was dropped: " + state.LastReset.Err.Error() + "." }})
	if s.OutboxLag-s.SyncAge > relayOverdue {
		d.add(finding{subject: subject{kind: "outbox"}, severe: true, lasted: s.OutboxLag, effect: "Committed changes are not reaching the caches.",
			present: "No relay is keeping up with the outbox.", past: "No relay kept up with the outbox; one has caught up."})
	}
}

func (d *diagnosis) checkFailedCalls() {
	failed, refusal := d.now.RedisErrors-d.before.RedisErrors, d.now.redis.LastRefusal
	if refusal != nil && refusal != d.before.redis.LastRefusal && meaningOf(refusal.Err) != "" {
		d.count(max(failed, 1), finding{subject: subject{kind: "refused"}, severe: true,
			effect: "What it refuses to store is loaded again by every process, and write-behind writes and locks can fail.",
			describe: func(n int64) string {
				return fmt.Sprintf("Redis refused %s: %s.", words.Counted(n, "command", "commands"), meaningOf(refusal.Err))
			}})
	} else if !d.before.BreakerOpen { // or they belong to the outage that has just ended
		d.count(failed, finding{subject: subject{kind: "calls"}, effect: "The reads among them went to the database.",
			describe: counting("call", "calls", "", " to Redis failed.")})
	}
}

// whatIsServed says what becomes of the local entries while the process is out of sync.
func (d *diagnosis) whatIsServed() string {
	var outliving []string
	for _, c := range d.now.caches {
		if c.OutlivesRedis {
			outliving = append(outliving, d.now.title(c.Name))
		}
	}
	life := words.Duration(d.now.redis.MaxLag)
	if outliving == nil {
		return "Local entries last only " + life + "."
	}
	return "The tracked entries of " + listed(outliving) + " are still served, since PostgreSQL reports their changes; any others last only " + life + "."
}

var replyMeanings = map[string]string{
	"OOM":         "it is at maxmemory, with nothing to evict",
	"NOREPLICAS":  "it has fewer replicas than min-replicas-to-write",
	"MISCONF":     "it cannot save to its disk",
	"NOPERM":      "the user lacks a permission",
	"NOAUTH":      "it wants a password",
	"WRONGPASS":   "it refuses the password",
	"READONLY":    "it has become a replica",
	"LOADING":     "it is loading its data",
	"BUSY":        "a script is blocking it",
	"CLUSTERDOWN": "the Cluster is down",
}

// meaningOf explains a known reply, or returns "". It quotes no error, since one can
// name a key or a host.
func meaningOf(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		if code, _, _ := strings.Cut(reply.Error(), " "); replyMeanings[code] != "" {
			return replyMeanings[code] + " (" + code + ")"
		}
	}
	return ""
}
