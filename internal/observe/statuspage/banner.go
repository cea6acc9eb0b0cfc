package statuspage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
)

const (
	// lately is how long the banner goes on showing what has happened.
	lately = time.Minute

	// relayOverdue is the threshold of the alert on the outbox, too.
	relayOverdue = 30 * time.Second
)

// A problem is one line of the banner: a cause, and what follows from it.
type problem struct {
	Cause  string `json:"cause"`
	Effect string `json:"effect"`

	// Severe is false for what has passed, or touches only some requests.
	Severe bool `json:"severe"`
}

// A diagnosis finds the problems of a process by comparing its state now with
// that of a minute ago.
type diagnosis struct {
	now, before sample
	maxLag      time.Duration
	redis       redisState
	problems    []problem
}

// redisState is what the process knows of Redis beyond its statistics.
type redisState struct {
	outage     error
	refusal    error  // the latest, if it came lately
	resetCause string // of the latest reset

	shards, shardsDown int
}

func redisStateOf(core addon.Core) redisState {
	health := core.Health()
	s := redisState{outage: health.Outage}
	if core.Store() != nil {
		topology := core.Store().Topology()
		s.shards, s.shardsDown = len(topology.Shards), topology.Unhealthy()
	}
	if e := health.LastRefusal; e != nil && core.Now().Sub(e.At) < lately {
		s.refusal = e.Err
	}
	if e := health.LastReset; e != nil {
		s.resetCause = e.Err.Error()
	}
	return s
}

func (d *diagnosis) run() []problem {
	d.problems = []problem{}
	d.checkRedis()
	for _, t := range d.now.trackers {
		d.checkTracker(t, named(d.before.trackers, t.Name, func(t insight.Tracker) string { return t.Name }))
	}
	for _, c := range d.now.Caches {
		d.checkCache(c, named(d.before.Caches, c.Name, func(c larder.CacheStats) string { return c.Name }))
	}
	for _, j := range d.now.journals {
		d.checkJournal(j, named(d.before.journals, j.Name, func(j insight.Journal) string { return j.Name }))
	}
	if n := d.now.queries.NotStored - d.before.queries.NotStored; n > 0 {
		d.add(false, "They run on every read; Queries below says why.", "The results of %s were not stored lately.", counted(n, "query", "queries"))
	}
	slices.SortStableFunc(d.problems, func(a, b problem) int { return cmp.Compare(rank(a), rank(b)) })
	return d.problems
}

func rank(p problem) int {
	if p.Severe {
		return 0
	}
	return 1
}

// named returns the element with a name, or the zero T.
func named[T any](all []T, name string, nameOf func(T) string) (found T) {
	if i := slices.IndexFunc(all, func(x T) bool { return nameOf(x) == name }); i >= 0 {
		found = all[i]
	}
	return found
}

func (d *diagnosis) add(severe bool, effect, cause string, args ...any) {
	d.problems = append(d.problems, problem{fmt.Sprintf(cause, args...), effect, severe})
}

func (d *diagnosis) checkRedis() {
	s, failedCalls := d.now.Stats, d.now.RedisErrors-d.before.RedisErrors
	const bypassed = "Reads are bypassing Redis, so every local miss goes to the database."
	switch {
	case d.redis.outage != nil:
		d.add(true, bypassed, "Redis is unavailable: %s.", cmp.Or(meaningOf(d.redis.outage), "it does not answer as it should"))
	case d.redis.shardsDown > 0:
		d.add(true, "Local misses of their keys go to the database.", "Shards of the Redis Cluster are out of use: %d of %d.", d.redis.shardsDown, d.redis.shards)
	case meaningOf(d.redis.refusal) != "":
		d.add(true, "What it refuses to store is loaded again by every process, and write-behind writes and locks can fail.",
			"Redis refused commands lately: %s.", meaningOf(d.redis.refusal))
	case s.BreakerOpen && s.PendingInvalidations == 0:
		d.add(true, bypassed, "Redis is answering too slowly.")
	case failedCalls > 0:
		d.add(false, "The reads among them went to the database.", "%s to Redis failed lately.", counted(failedCalls, "call", "calls"))
	}
	if s.SyncAge > d.maxLag {
		d.add(true, fmt.Sprintf("Entries last only %v, and are then loaded again.", d.maxLag), "Out of sync for %s.", formatDuration(s.SyncAge))
	}
	if s.PendingInvalidations > 0 {
		d.add(true, "Other processes may serve old values, and this one stays off Redis.", "Invalidations have yet to reach Redis.")
	}
	if s.Resets > d.before.Resets {
		d.add(false, "The database takes more loads until the caches have refilled.",
			"Every local entry was dropped lately: %s.", d.redis.resetCause)
	}
	if s.OutboxLag-s.SyncAge > relayOverdue {
		d.add(true, "Committed changes are not reaching the caches.", "No relay has caught up with the outbox for %s.", formatDuration(s.OutboxLag))
	}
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

func (d *diagnosis) checkTracker(t, before insight.Tracker) {
	if !t.Following() {
		d.add(true, "Its queries go to the database on nearly every read.", "Changes to the database %s are not being followed: %s.",
			t.Name, cmp.Or(t.Problem, "nothing has been heard for "+formatDuration(t.Lag)))
	}
	if t.Gaps > before.Gaps {
		d.add(false, "Every entry that rests on it is being loaded again.", "The changes of the database %s had a gap lately.", t.Name)
	}
	if n := t.LateCommits - before.LateCommits; n > 0 {
		d.add(false, "Each waited up to a second, until no process could serve what it had changed.",
			"%s to the database %s lately went unconfirmed by the leader.", counted(n, "write", "writes"), t.Name)
	}
}

func (d *diagnosis) checkCache(c, before larder.CacheStats) {
	if failed, loads := c.LoadErrors-before.LoadErrors, c.Loads-before.Loads; failed > 0 {
		d.add(2*failed >= loads, "Those reads got an error, or a stale value where the options allow one.",
			"%s of %s of %s failed lately.", formatCount(failed), counted(loads, "load", "loads"), c.Name)
	}
	if n := c.Unstorable - before.Unstorable; n > 0 {
		d.add(false, "They are loaded on every read; the log says why.", "%s of %s could not be stored lately.", counted(n, "value", "values"), c.Name)
	}
	if c.Mismatches > 0 {
		d.add(true, "Some write does not invalidate them; the log names them.", "The auditor has found stale entries in %s.", c.Name)
	}
}

func (d *diagnosis) checkJournal(j, before insight.Journal) {
	if j.FailingFor > 0 {
		d.add(true, "Its writes are not reaching the database, and wait in the journal; the log says why.",
			"Flushes of %s have failed or hung for %s.", j.Name, formatDuration(j.FailingFor))
	}
	if n := j.FailedWrites - before.FailedWrites; n > 0 {
		d.add(true, "Their callers got errors.", "The journal of %s did not take %s lately.", j.Name, counted(n, "write", "writes"))
	}
	if j.Losses > 0 {
		d.add(j.Losses > before.Losses, "Writes that it had acknowledged may never reach the database.", "Redis has lost the journal of %s.", j.Name)
	}
	if j.DeadLetters > 0 {
		d.add(false, "They stay out of the database until larder deadletter replays them.", "%s has %s.", j.Name, counted(j.DeadLetters, "dead letter", "dead letters"))
	}
}

func counted(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return formatCount(n) + " " + many
}
