package doctor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/redis/store"
)

// ErrEpochEnded means that the log was replaced while it was being read.
var ErrEpochEnded = errors.New("a new epoch began while the log was being read")

// A Step is a record of the log or, if Missing is set, a stretch of it that ends
// at Pos and has been trimmed or lost.
type Step struct {
	store.Record
	Missing bool
}

// Walk yields the log from after a position up to head. An error ends it.
func (n Namespace) Walk(ctx context.Context, head store.Head, after int64) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		missing := func(upTo int64) bool { return yield(Step{store.Record{Pos: upTo}, true}, nil) }
		for after < head.Pos {
			records, _, err := n.Store.Page(ctx, after)
			records = slices.DeleteFunc(records, func(r store.Record) bool { return r.Pos > head.Pos })
			if err == nil && (len(records) == 0 || records[0].Epoch != head.Epoch) {
				var now store.Head
				if now, err = n.Store.Head(ctx); err == nil && now.Epoch != head.Epoch {
					err = ErrEpochEnded
				}
			}
			if err != nil {
				yield(Step{}, err)
				return
			}
			if len(records) == 0 {
				missing(head.Pos)
				return
			}
			for _, r := range records {
				if r.Prev > after && !missing(r.Prev) || !yield(Step{Record: r}, nil) {
					return
				}
				after = r.Pos
			}
		}
	}
}

// History is what the log and its metadata still tell.
type History struct {
	Head    store.Head
	Last    map[string]int64 // the position of each hidden Ref's last invalidation
	Records int
	Floor   int64 // up to here, only Clears are known
	Since   int64 // Floor, or else when the epoch began
	Lost    bool  // records are missing that trimming does not account for

	PrimaryChanged bool // since the epoch began
}

// ReadHistory reads the whole log, which trimming keeps to a few megabytes. It
// returns store.ErrNoLog if there is none.
func (n Namespace) ReadHistory(ctx context.Context) (h History, err error) {
	if h.Head, err = n.Store.Head(ctx); err != nil {
		return h, err
	}
	if h.Head.Epoch == 0 {
		return h, store.ErrNoLog
	}
	current, clears, err := n.Store.Clears(ctx)
	if err != nil {
		return h, err
	}
	if current != h.Head.Epoch {
		return h, ErrEpochEnded
	}
	h.Last = clears
	for step, err := range n.Walk(ctx, h.Head, 0) {
		if err != nil {
			return h, err
		}
		if step.Missing {
			h.Floor, h.Since = step.Pos, step.Pos
			h.Lost = h.Lost || h.Records > 0 || step.Pos == h.Head.Pos
			continue
		}
		if h.Records++; h.Since == 0 {
			h.Since = step.Pos
		}
		for _, text := range step.Refs {
			h.Last[text] = max(h.Last[text], step.Pos)
		}
	}
	topology, err := n.Store.ReadTopology(ctx)
	if err != nil {
		return h, err
	}
	var servers []store.Server
	for _, shard := range topology.Shards {
		server := store.Server{Node: shard.Node, Slots: shard.Slots}
		if shard.HoldsLog && shard.Client != nil {
			if server, err = n.Store.Identify(ctx, shard, server); err != nil && !errors.Is(err, store.ErrNoIdentity) {
				return h, err
			}
		}
		servers = append(servers, server)
	}
	_, lost := follow.CompareServers(h.Head, servers)
	h.PrimaryChanged = lost.Has(store.SlotOf(n.Store.LogKey()))
	return h, nil
}

// SecretMismatch says how the id secret differs from that of the namespace's
// caches. It returns "" if it does not, or if head does not tell.
func (n Namespace) SecretMismatch(head store.Head) string {
	switch {
	case !head.SecretKnown || head.Secret == n.Secret:
		return ""
	case n.Secret == "":
		return "the application has an id secret, and LARDER_ID_SECRET is not set"
	case head.Secret == "":
		return "the application has no id secret, and LARDER_ID_SECRET is set"
	}
	return "the application has another id secret than LARDER_ID_SECRET"
}

func (e *exam) checkLog(ctx context.Context) {
	const check = "redis.log"
	h, err := e.Redis.ReadHistory(ctx)
	if errors.Is(err, store.ErrNoLog) {
		e.add(check, found(Warning, "namespace %s has no log, so no application is using it here", e.Redis.Name).
			advise("if one is running, check LARDER_NAMESPACE and the database number%s", e.otherNamespaces(ctx)))
		return
	}
	if err != nil {
		e.add(check, e.unanswered(err))
		return
	}
	e.head = h.Head
	switch {
	case h.Lost:
		e.add(check, found(Warning, "records from %v ago are missing, so entries with tags or variants from before then load again", micros(h.Head.Time-h.Floor)).
			advise("use a volatile-* eviction policy, and let nothing else delete the namespace's keys"))
	case h.Floor != 0 && micros(h.Head.Time-h.Floor) < time.Minute:
		e.add(check, found(Warning, "the log reaches back only %v; a process that is cut off for longer drops its local entries", micros(h.Head.Time-h.Floor)).
			advise("unless a bulk change is under way, invalidate by tag or by cache rather than key by key"))
	default:
		e.add(check, found(OK, "unbroken for %v, in %s; the latest is %v old",
			micros(h.Head.Time-h.Since), count(int64(h.Records), "record"), micros(h.Head.Time-h.Head.Pos)))
	}
	if h.PrimaryChanged {
		e.add("redis.epoch", found(Warning, "a primary has restarted or been replaced, and the entries from before were kept").
			advise("that is expected with Config.KeepAcrossFailover; otherwise no process is connected, and the next one will drop them"))
	}
	if mismatch := e.Redis.SecretMismatch(h.Head); mismatch != "" {
		e.add("redis.id-secret", found(Warning, "%s", mismatch).
			advise("give the application, the relay and this command the same secret; an invalidation made with another clears every cache"))
	}
}

// otherNamespaces returns a clause that lists the namespaces that have a log.
func (e *exam) otherNamespaces(ctx context.Context) string {
	keys, _, _ := e.Redis.Scan(ctx, "*:{*}:meta", 20, 2*time.Second) // only a hint
	var names []string
	for _, key := range keys {
		if name, _, _ := strings.Cut(key, ":"); key == name+":{"+name+"}:meta" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "; this Redis has " + strings.Join(names, ", ")
}

func count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
