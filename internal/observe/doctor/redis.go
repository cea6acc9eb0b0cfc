package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redis/store"
)

// slowRoundTrip is half of the default Config.Timeout, which has to cover each round trip.
const slowRoundTrip = 50 * time.Millisecond

func (e *exam) redisConnection(ctx context.Context) Finding {
	best := time.Hour
	for range 5 { // the first also connects
		began := time.Now()
		if err := e.Redis.Store.Redis().Ping(ctx).Err(); err != nil && !denied(err, "ping") {
			return found(Failed, "%s: %s", e.Redis.Where, e.Redis.Cause(err)).advise("%s", NextStep(err))
		}
		best = min(best, time.Since(began))
	}
	f := found(OK, "%s answers in %v", e.Redis.Where, best.Round(10*time.Microsecond))
	if best > slowRoundTrip {
		f.Status = Warning
		return f.advise("if it is as far from the application, set Config.Timeout above twice that")
	}
	return f
}

// denied reports whether the server refused command itself, by an ACL or by not
// having it, as opposed to the login that went before.
func denied(err error, command string) bool {
	return (redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command")) &&
		strings.Contains(strings.ToLower(err.Error()), "'"+command+"'")
}

// unanswered is the finding of a check that Redis did not answer.
func (e *exam) unanswered(err error) Finding {
	if store.IsRefusal(err) || errors.Is(err, ErrEpochEnded) {
		return found(Unchecked, "%s", e.Redis.Cause(err))
	}
	return found(Failed, "%s", e.Redis.Cause(err)).advise("%s", NextStep(err))
}

// A server is what one primary says about itself in INFO. Unlike CONFIG, managed
// services allow that.
type server struct {
	info        map[string]string
	inCluster   bool // the URL says so
	hasJournal  bool
	appendFsync string // "" if CONFIG is denied
}

func (s server) number(field string) int64 {
	n, _ := strconv.ParseInt(s.info[field], 10, 64)
	return n
}

var serverChecks = []struct {
	name, needs string // needs is a field of INFO
	run         func(server) Finding
}{
	{"redis.version", "redis_version", server.version},
	{"redis.role", "role", server.role},
	{"redis.memory", "maxmemory", server.memory},
	{"redis.policy", "maxmemory_policy", server.policy},
	{"redis.evictions", "evicted_keys", server.evictions},
	{"redis.persistence", "aof_enabled", server.persistence},
}

func (e *exam) checkServers(ctx context.Context, hasJournal bool) {
	primaries, err := e.Redis.primaries(ctx)
	if err != nil {
		e.add("redis.role", e.unanswered(err))
		return
	}
	for _, p := range primaries {
		s := server{info: map[string]string{}, inCluster: p.addr != "", hasJournal: hasJournal}
		text, err := p.rdb.Info(ctx).Result()
		for line := range strings.Lines(text) {
			if field, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
				s.info[field] = value
			}
		}
		if hasJournal {
			s.appendFsync = p.rdb.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]
		}
		for _, check := range serverChecks {
			var f Finding
			switch {
			case check.name == "redis.persistence" && !hasJournal:
				continue
			case err != nil:
				f = e.unanswered(err)
			case s.info[check.needs] == "":
				f = found(Unchecked, "INFO does not give %s", check.needs)
			default:
				f = check.run(s)
			}
			f.Server = p.addr
			e.add(check.name, f)
		}
		if s.info["role"] != "slave" { // redis.role has reported a replica
			f := e.takesWrites(ctx, p.rdb)
			f.Server = p.addr
			e.add("redis.writes", f)
		}
	}
}

// takesWrites runs a script that declares that it may write, and does not. Redis
// refuses it for whatever it would refuse a write for.
func (e *exam) takesWrites(ctx context.Context, primary redis.Cmdable) Finding {
	const effect = "so nothing is cached there and every miss goes to the database"
	switch err := primary.Eval(ctx, "#!lua\nreturn 1", nil).Err(); {
	case err == nil:
		return found(OK, "Redis takes writes")
	case redis.HasErrorPrefix(err, "NOREPLICAS"):
		return found(Failed, "Redis refuses writes, since fewer replicas are in step than min-replicas-to-write asks for, %s", effect).
			advise("bring a replica back, or lower min-replicas-to-write")
	case redis.HasErrorPrefix(err, "MISCONF"):
		return found(Failed, "Redis refuses writes, since it cannot save to its disk, %s", effect).advise("check the server's disk and its log")
	case redis.HasErrorPrefix(err, "OOM"):
		return found(Failed, "Redis refuses writes, since it is at maxmemory with nothing to evict, %s", effect).advise("raise maxmemory")
	default:
		return e.unanswered(err)
	}
}

func (s server) version() Finding {
	name := "Redis " + s.info["redis_version"]
	if valkey := s.info["valkey_version"]; valkey != "" {
		name = "Valkey " + valkey
	}
	if cmp.Or(s.info["redis_mode"], s.info["server_mode"]) == "sentinel" {
		return found(Failed, "%s is running as a sentinel", name).advise("add ?master_name=NAME to the URL")
	}
	major, _, _ := strings.Cut(s.info["redis_version"], ".")
	if n, err := strconv.Atoi(major); err == nil && n < 7 {
		return found(Failed, "%s is too old for Larder's scripts", name).advise("upgrade to Redis 7.0 or later, or to Valkey")
	}
	return found(OK, "%s", name)
}

func (s server) role() Finding {
	switch {
	case s.info["role"] != "master":
		return found(Failed, "this is a replica, which cannot take invalidations").
			advise("point the URL at the primary, or at a sentinel with ?master_name=NAME")
	case s.info["cluster_enabled"] == "1" && !s.inCluster:
		return found(Failed, "this is one node of a Redis Cluster").advise("add ?cluster=true to the URL")
	}
	return found(OK, "a primary with %s", count(s.number("connected_slaves"), "replica"))
}

func (s server) memory() Finding {
	used, limit := s.number("used_memory"), s.number("maxmemory")
	if limit == 0 {
		return found(Warning, "%s is used and maxmemory is not set, so Redis can grow until the system kills it", mebibytes(used)).
			advise("set maxmemory, to about three quarters of the memory that Redis may have")
	}
	f := found(OK, "%s of %s is used", mebibytes(used), mebibytes(limit))
	if s.info["maxmemory_policy"] == "noeviction" && used >= limit/10*9 {
		f.Status, f.Detail = Warning, f.Detail+", and nothing is evicted to make room"
		return f.advise("raise maxmemory, shorten TTLs, or set maxmemory-policy volatile-lru")
	}
	return f
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

func (s server) policy() Finding {
	const better = "set maxmemory-policy volatile-lru, which evicts only keys with a TTL"
	switch policy := s.info["maxmemory_policy"]; {
	case strings.HasPrefix(policy, "volatile-"):
		return found(OK, "%s evicts entries and spares the invalidation log", policy)
	case policy == "noeviction":
		return found(Warning, "noeviction makes a full Redis refuse new entries, locks and write-behind writes, so misses go to the database").
			advise("%s; keep noeviction if a held lock must never be evicted", better)
	case !strings.HasPrefix(policy, "allkeys-"):
		return found(Unchecked, "%s is not a policy that this release knows", policy)
	case s.hasJournal:
		return found(Failed, "%s can evict the write-behind journal, which loses writes that were acknowledged", policy).advise(better)
	default:
		return found(Warning, "%s can evict the invalidation log, and then every entry is loaded again at once", policy).advise(better)
	}
}

func (s server) evictions() Finding {
	uptime := time.Duration(s.number("uptime_in_seconds")) * time.Second
	if n := s.number("evicted_keys"); n > 0 {
		return found(Warning, "%s evicted in the %v that Redis has run", count(n, "key"), uptime).
			advise("raise maxmemory or shorten TTLs if the hit ratio is low; held locks can be evicted too")
	}
	return found(OK, "none in the %v that Redis has run", uptime)
}

func (s server) persistence() Finding {
	switch {
	case s.info["aof_enabled"] != "1":
		return found(Warning, "appendonly is off, so a restart loses the journal's writes since the last snapshot, if there is one").
			advise("set appendonly yes")
	case cmp.Or(s.info["aof_last_write_status"], "ok") != "ok":
		return found(Failed, "the last write to the append-only file failed").advise("check the server's disk and its log")
	case s.appendFsync == "":
		return found(Unchecked, "appendonly is on, and CONFIG GET does not give appendfsync")
	case s.appendFsync == "no":
		return found(Warning, "with appendfsync no, a crash of the host loses whatever the system had not yet written").
			advise("set appendfsync everysec, or always")
	}
	return found(OK, "appendonly is on, with appendfsync %s", s.appendFsync)
}
