package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
)

const (
	maxRecordRefs  = 1000
	maxRecordBytes = 64 << 10
)

// ErrNoLog means that the namespace has no epoch, as after a flush.
var ErrNoLog = errors.New("the invalidation log is missing")

// CutRecord splits off as many Refs as one record holds.
func CutRecord(refs []string) (first, rest []string) {
	size := 0
	for i, text := range refs {
		if size += len(text); i == maxRecordRefs || size > maxRecordBytes && i > 0 {
			return refs[:i], refs[i:]
		}
	}
	return refs, nil
}

// LossRef returns the Ref which says that deletes in some slots may have been lost.
func LossRef(in SlotSet) string {
	if text := ref.LossPrefix + in.String(); len(text) <= ref.MaxLen {
		return text
	}
	return ref.LossPrefix + SlotSet{{Last: SlotCount - 1}}.String()
}

// A Claim is a writer's lease on the entry it is about to store.
type Claim struct {
	At    envelope.Place
	Token string
}

// A Receipt is a record that has been appended.
type Receipt struct {
	Record
	Recent []Record // from the caller's position to this one, if they were few
}

// Publish deletes the entries that refs name, sparing claim's lease if there is
// one, and then appends refs to the log as one record. applied is the position that
// the caller has followed the log to.
//
// The order matters. Were the record first:
//
//	writer: appends
//	reader: applies the record, misses locally, reads the old value from Redis
//	writer: deletes, and nothing tells the reader again
//
// A shard that cannot be reached does not hold the record up. The record then says
// that the shard lacks deletes.
func (s *Store) Publish(ctx context.Context, refs []string, claim *Claim, applied int64) (Receipt, error) {
	var deletes []Op
	for _, text := range refs {
		if claim != nil {
			deletes = append(deletes, onEntry(writtenScript, claim.At, claim.Token, s.LeaseTime().Milliseconds()))
		} else if isKey(text) {
			key := s.EntryKey(text)
			deletes = append(deletes, Op{cmd: redis.NewIntCmd(ctx, "del", key), key: key})
		}
	}
	// One server runs a pipeline in order. That does not hold across a Cluster's
	// nodes, nor for a script that has to be sent again in full.
	if _, single := s.cfg.Primary.(*redis.Client); len(deletes) > 0 && (!single || claim != nil) {
		losses, err := s.deleteByShard(ctx, deletes)
		if err != nil {
			return Receipt{}, err
		}
		refs, deletes = append(slices.Clip(refs), losses...), nil
	}

	keys, args := s.logKeys[:2:2], []any{ref.AppendList(nil, refs), s.cfg.Secret, applied, 1}
	for _, text := range refs {
		if ref.IsClear(text) {
			args = append(args, text)
		} else {
			keys = append(keys, s.witnessKey(text))
		}
	}
	reply, err := s.appendAfter(ctx, deletes, appendScript.Call(keys, args...))
	if SlotIsMoving(err) && len(keys) > 2 { // a key that does not exist is on neither side of the move
		args[3] = 0
		reply, err = s.appendAfter(ctx, nil, appendScript.Call(s.logKeys, args...))
	}
	if err != nil {
		return Receipt{}, err
	}
	own := Record{Epoch: parseEpoch(reply[0]), Pos: parseInt(reply[1]), Prev: parseInt(reply[2]), Refs: refs}
	return Receipt{own, s.unpack(reply[3], own.Epoch, applied)}, nil
}

func (s *Store) appendAfter(ctx context.Context, deletes []Op, record ScriptCall) ([]string, error) {
	return Call(ctx, s, func(ctx context.Context) ([]string, error) {
		if err := s.runAll(ctx, append(deletes, Op{cmd: record})); err != nil {
			return nil, err
		}
		if errors.Is(record.Err(), redis.Nil) {
			return nil, ErrNoLog
		}
		return replyOf(record, 4)
	})
}

// runAll runs ops at once, and returns the first error.
func (s *Store) runAll(ctx context.Context, ops []Op) (err error) {
	RunScripts(ctx, s.cfg.Primary, commandsOf(ops)...)
	for _, op := range ops {
		err = cmp.Or(err, op.Err())
	}
	return err
}

// deleteByShard returns a LossRef for each shard that it could not reach.
func (s *Store) deleteByShard(ctx context.Context, deletes []Op) (losses []string, failure error) {
	var mu sync.Mutex // protects the results
	s.Topology().byShard(len(deletes), func(i int) string { return deletes[i].key }, func(shard *ShardAt, indexes []int) {
		err := errShardDown
		if shard == nil || shard.Health() != Down {
			_, err = Call(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.runAll(ctx, pick(deletes, indexes)) })
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil && shard != nil && !IsRefusal(err) && ctx.Err() == nil {
			losses = append(losses, LossRef(shard.Slots))
		} else {
			failure = cmp.Or(failure, err)
		}
	})
	return losses, failure
}

// replyOf returns the n strings that a script answered with.
func replyOf(call ScriptCall, n int) ([]string, error) {
	reply, err := call.StringSlice()
	if err == nil && len(reply) != n {
		err = fmt.Errorf("a script returned %d values instead of %d", len(reply), n)
	}
	return reply, err
}
