package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

// format is the version of what is stored. lua/common.lua describes it.
const format = "1"

// Redis is a Journal in five keys of one Cluster slot, none with a TTL:
//
//	<namespace>:{<namespace>:<name>}:journal[:ages|:ready|:due|:dead]
//
// The set <namespace>:{<namespace>}:journals has the names.
type Redis struct {
	core addon.Core
	cfg  Config
	keys []string

	// floor is a sequence number that this process has seen. Ticks stay above it,
	// also on a server that has lost the journal and has a slow clock.
	floor  atomic.Int64
	listed atomic.Bool
	losses lossDetector
}

// OpenRedis is Open for a client that has a Redis. It sends nothing.
func OpenRedis(core addon.Core, cfg Config) *Redis {
	key := Key(core.Namespace(), cfg.Name)
	return &Redis{core: core, cfg: cfg, keys: []string{key, key + ":ages", key + ":ready", key + ":due", key + ":dead"}}
}

// Key returns the key of a journal's records, with which its other keys start.
func Key(namespace, name string) string {
	return namespace + ":{" + namespace + ":" + name + "}:journal"
}

// NamesKey returns the key of the set of a namespace's journals.
func NamesKey(namespace string) string { return namespace + ":{" + namespace + "}:journals" }

// Names returns the names of the namespace's journals, sorted.
func Names(ctx context.Context, core addon.Core) ([]string, error) {
	if core.Store() == nil {
		return memoriesOf(core).names(), nil
	}
	members := redis.NewStringSliceCmd(ctx, "smembers", NamesKey(core.Namespace()))
	if err := process(ctx, core, members); err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(members.Val(), func(name string) bool { return ref.CheckName(name) != nil })
	slices.Sort(names)
	return names, nil
}

func process(ctx context.Context, core addon.Core, cmd redis.Cmder) error {
	return core.Call(ctx, func(ctx context.Context, rdb redis.UniversalClient) error { return rdb.Process(ctx, cmd) })
}

// list adds the journal to Names. If that fails, the next Claim tries again.
func (j *Redis) list(ctx context.Context) {
	j.listed.Store(process(ctx, j.core, redis.NewIntCmd(ctx, "sadd", NamesKey(j.core.Namespace()), j.cfg.Name)) == nil)
}

// Append implements Journal. Once sent it outlives ctx, so that a cancelled request
// does not leave the outcome unknown.
func (j *Redis) Append(ctx context.Context, id string, write Part) (int, error) {
	before, uncancelled := j.losses.latest(), context.WithoutCancel(ctx)
	cmd, err := j.pastMigration(ctx, func() (*redis.Cmd, error) {
		return j.run(uncancelled, appendScript, j.cfg.Replicas, string(j.cfg.Kind), id, write.Body, write.Amount, j.cfg.Limit, j.floor.Load())
	})
	if err != nil && !errors.Is(err, errUnreplicated) {
		if !provesNoChange(err) {
			err = fmt.Errorf("%w: %w", ErrUnconfirmed, err)
		}
		return 0, err
	}
	r, _ := j.observe(before, cmd)
	ready, created := r.number(), r.number() == 1
	if ready < 0 {
		return 0, full(j.cfg)
	}
	if err = errors.Join(err, r.err); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	if created {
		j.list(uncancelled)
	}
	return int(ready), nil
}

func full(cfg Config) error { return fmt.Errorf("%w of %d keys", ErrFull, cfg.Limit) }

// fields reads some fields of the journal, then those with each letter for each id.
func (j *Redis) fields(ctx context.Context, ids []string, letters string, own ...any) (*row, error) {
	words := append([]any{"hmget", j.keys[0], "format"}, own...)
	for _, id := range ids {
		for _, letter := range letters {
			words = append(words, string(letter)+":"+id)
		}
	}
	cmd := redis.NewSliceCmd(ctx, words...)
	if err := process(ctx, j.core, cmd); err != nil {
		return nil, err
	}
	r := &row{rest: cmd.Val()}
	if found := r.text(); found != "" && found != format {
		return nil, fmt.Errorf("it has format %q, and this release reads format %s", found, format)
	}
	return r, nil
}

// Read implements Journal.
func (j *Redis) Read(ctx context.Context, ids []string) (Snapshot, error) {
	letters := "bBq"
	if j.cfg.Kind == Counters {
		letters = "aAq"
	}
	r, err := j.fields(ctx, ids, letters, "tick", "acked")
	if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Tick: r.number(), Acked: r.number(), Keys: make([]Unflushed, len(ids))}
	for i := range s.Keys {
		if j.cfg.Kind == Counters {
			s.Keys[i] = Unflushed{Part{Amount: r.number()}, Part{Amount: r.number()}, r.number()}
		} else {
			s.Keys[i] = Unflushed{Part{Body: r.bytes()}, Part{Body: r.bytes()}, r.number()}
		}
	}
	return s, r.err
}

// Claim implements Journal. A claim that a failover could undo is not handed out,
// since its amounts would be claimed again under other sequence numbers.
func (j *Redis) Claim(ctx context.Context, want Want) (Batch, error) {
	if !j.listed.Load() {
		j.list(ctx)
	}
	before := j.losses.latest()
	cmd, err := j.run(ctx, claimScript, j.cfg.Replicas, string(j.cfg.Kind), want.Size, maxBatchBytes, want.Lease.Microseconds(),
		want.Fresh, want.Age.Microseconds(), want.UpTo, want.Retries, j.floor.Load())
	if err != nil {
		return Batch{}, err
	}
	r, _ := j.observe(before, cmd)
	b := Batch{
		Lease: r.number(), Retry: r.number() == 1, Wait: time.Duration(r.number()) * time.Microsecond,
		Unacked: int(r.number()), Dead: int(r.number()),
	}
	for len(r.rest) > 0 {
		record := Record{r.text(), Part{r.bytes(), r.number()}, r.number(), int(r.number())}
		b.Records = append(b.Records, record)
		j.floor.Store(max(j.floor.Load(), record.Seq))
	}
	return b, r.err
}

// Ack implements Journal.
func (j *Redis) Ack(ctx context.Context, records []Record) error {
	_, err := j.remove(ctx, "ack", records)
	return err
}

func (j *Redis) remove(ctx context.Context, why string, records []Record) (int, error) {
	args := []any{why}
	for _, r := range records {
		args = append(args, r.ID, r.Seq)
	}
	return j.count(ctx, removeScript, args)
}

func (j *Redis) count(ctx context.Context, s *store.Script, args []any) (int, error) {
	cmd, err := j.run(ctx, s, 0, args...)
	if err != nil {
		return 0, err
	}
	return cmd.Int()
}

func appendIDs(args []any, records []Record) []any {
	for _, r := range records {
		args = append(args, r.ID)
	}
	return args
}

// Fail implements Journal.
func (j *Redis) Fail(ctx context.Context, b Batch, f Failure) (bool, error) {
	died, err := j.count(ctx, failScript, appendIDs([]any{b.Lease, f.Delay.Microseconds(), f.Split, f.MaxFailures, f.RecordAtFault, f.Reason}, b.Records))
	return died > 0, err
}

// Status implements Journal.
func (j *Redis) Status(ctx context.Context) (Status, error) {
	before := j.losses.latest()
	cmd, err := j.run(ctx, statusScript, 0)
	if err != nil {
		return Status{}, err
	}
	r, seen := j.observe(before, cmd)
	dead, now, oldest := int(r.number()), r.number(), r.number()
	s := newStatus(j.cfg.Name, int(seen.pending), dead, now, seen.tick, oldest)
	s.Damaged = r.number() == 1
	return s, r.err
}

func newStatus(name string, pending, dead int, now, tick, oldest int64) Status {
	s := Status{Name: name, Pending: pending, Dead: dead, Tick: tick, OldestTick: oldest}
	if pending > 0 {
		s.Oldest = time.Duration(max(now-oldest, 0)) * time.Microsecond
	}
	return s
}

// A row reads a reply of strings from left to right. A nil is "" or zero.
type row struct {
	rest []any
	err  error
}

func (r *row) text() (text string) {
	if len(r.rest) > 0 {
		text, _ = r.rest[0].(string)
		r.rest = r.rest[1:]
	}
	return text
}

func (r *row) bytes() []byte {
	if text := r.text(); text != "" {
		return []byte(text)
	}
	return nil
}

func (r *row) number() int64 {
	text := r.text()
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil && text != "" {
		r.err = errors.New("a number in the journal is malformed")
	}
	return n
}
