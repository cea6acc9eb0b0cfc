package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A ShardError is the failure that made a shard Suspect.
type ShardError struct {
	Addr string
	error
}

// Do runs ops along with those of other callers. It waits at most limit for each
// round trip of up to 500 in which no bytes flow, and only until caller ends. Outcomes may be read only if it
// returns nil. A shard without the log fails only its own ops.
func (s *Store) Do(caller context.Context, limit time.Duration, on Role, ops []Op) (err error) {
	t := s.Topology()
	if on == Replica {
		return s.replicas.doAll(caller, limit, ops)
	} else if t.owners == nil {
		return s.primary.doAll(caller, limit, ops)
	}
	t.byShard(len(ops), func(i int) string { return ops[i].key }, func(shard *ShardAt, indexes []int) {
		if shard == nil {
			err = s.primary.doAll(caller, limit, pick(ops, indexes))
			return
		}
		failure := errShardDown
		if shard.Health() == Up {
			failure = shard.batcher.doAll(caller, limit, pick(ops, indexes))
			if failure != nil && !errors.Is(failure, ErrAbandoned) && shard.MakeSuspect() {
				failure = ShardError{shard.Addr, failure}
			}
		}
		for _, i := range indexes {
			ops[i].failure = failure
		}
	})
	if slices.ContainsFunc(ops, func(op Op) bool { return errors.Is(op.failure, ErrAbandoned) }) {
		return ErrAbandoned
	}
	return err
}

// ShardError returns the failure of the op's shard, if this op was the first to meet it.
func (op Op) ShardError() (ShardError, bool) { return errors.AsType[ShardError](op.failure) }

func (b *batcher) doAll(caller context.Context, limit time.Duration, ops []Op) error {
	for part := range slices.Chunk(ops, maxBatch) {
		if err := b.do(caller, limit, commandsOf(part)); err != nil {
			return err
		}
		for _, op := range part {
			if err := op.Err(); err != nil && !IsRefusal(err) {
				return err
			}
		}
	}
	return nil
}

func pick(ops []Op, indexes []int) []Op {
	picked := make([]Op, len(indexes))
	for i, index := range indexes {
		picked[i] = ops[index]
	}
	return picked
}

func commandsOf(ops []Op) []redis.Cmder {
	cmds := make([]redis.Cmder, len(ops))
	for i, op := range ops {
		cmds[i] = op.cmd
	}
	return cmds
}
