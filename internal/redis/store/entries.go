package store

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/format/envelope"
)

// ValueField starts the name of each hash field that holds a value. The version
// follows it.
const ValueField = "v"

// seenBytes is how much of a value tells it from another; see lease.lua.
const seenBytes = 32

// Grant is the answer to a request for a lease.
type Grant int

// The numbers are those that lease.lua returns.
const (
	AskAlone     Grant = iota - 1 // no lease: the entry exists, so LeaseNew leaves it to Lease
	NewValue                      // no lease: there is a value the caller has not seen
	Granted                       // the caller may load and store
	HeldByLoader                  // another's value is on its way
	HeldByWriter                  // a commit is under way, and may take long
)

// A Role is the kind of server that a command goes to.
type Role int

// The Roles.
const (
	Primary Role = iota
	Replica
)

// An Op is one command on an entry and, after Do, its outcome.
type Op struct {
	cmd     redis.Cmder
	key     string
	failure error // set if its shard gave no answer; cmd must then not be read
}

// NewToken returns a token for holding leases: 16 hexadecimal digits.
func NewToken() string { return strconv.FormatUint(rand.Uint64()|1<<63, 16) }

// LeaseTime is how long a lease lasts unless it is renewed.
func (s *Store) LeaseTime() time.Duration { return max(time.Second, 2*s.cfg.Timeout) }

// A Reader fetches the values of one version.
type Reader struct{ field any } // a string, boxed once

// NewReader returns the Reader for version.
func NewReader(version string) Reader { return Reader{ValueField + version} }

// Read fetches the value of the entry at key.
func (r Reader) Read(key string) Op {
	return Op{cmd: redis.NewStringCmd(context.Background(), "hget", key, r.field), key: key}
}

// Lease asks for the right to fill an entry, unless it holds a value other than
// rejected.
func (s *Store) Lease(at envelope.Place, token string, rejected []byte) Op {
	return onEntry(leaseScript, at, token, s.LeaseTime().Milliseconds(), rejected[:min(len(rejected), seenBytes)])
}

// LeaseNew is Lease for an entry that is not expected to exist. It may share a script
// with others, and then answers AskAlone if it does.
func (s *Store) LeaseNew(at envelope.Place, token string) Op {
	return s.Lease(at, token, nil).mergeable(0)
}

// Renew extends a lease.
func (s *Store) Renew(at envelope.Place, token string) Op {
	return onEntry(renewScript, at, token, s.LeaseTime().Milliseconds())
}

// Seize takes a lease from whoever holds it.
func (s *Store) Seize(at envelope.Place, token string) Op {
	return onEntry(seizeScript, at, token, s.LeaseTime().Milliseconds())
}

// Fill stores a value and ends the lease, if token still holds it.
func Fill(at envelope.Place, token string, value []byte, keep time.Duration) Op {
	return onEntry(fillScript, at, token, value, max(keep.Milliseconds(), 1)).mergeable(len(value))
}

// Release ends a lease.
func Release(at envelope.Place, token string) Op { return onEntry(releaseScript, at, token, 0) }

// Discard ends a lease, and removes the value that it was to replace.
func Discard(at envelope.Place, token string) Op { return onEntry(releaseScript, at, token, 1) }

func onEntry(s *Script, at envelope.Place, token string, args ...any) Op {
	return Op{cmd: s.Call([]string{at.Key}, append(append(make([]any, 0, 4), at.Version, token), args...)...), key: at.Key}
}

func (op Op) mergeable(valueSize int) Op {
	op.cmd = op.cmd.(ScriptCall).Mergeable(len(op.key) + valueSize)
	return op
}

// Unanswered reports whether the op's shard did not answer, so that it may have run or not.
func (op Op) Unanswered() bool { return op.failure != nil }

// Err returns why the op failed. A missing entry is no
// error, and neither is a key of another type, which Lease replaces.
func (op Op) Err() error {
	if op.failure != nil {
		return op.failure
	}
	err := op.cmd.Err()
	if err == nil || errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE") && op.cmd.Name() == "hget" {
		return nil
	}
	return err
}

// Value returns what a Read found, or a Lease with NewValue. It is read-only.
func (op Op) Value() []byte {
	if op.failure != nil {
		return nil
	}
	switch cmd := op.cmd.(type) {
	case *redis.StringCmd:
		value, _ := cmd.Bytes()
		return value
	case ScriptCall:
		value, _ := cmd.Val().(string)
		return []byte(value)
	}
	return nil
}

// Grant returns the answer to a Lease.
func (op Op) Grant() Grant { return Grant(op.number() % 4) }

// Holder tells apart the loaders behind HeldByLoader.
func (op Op) Holder() int64 { return op.number() / 4 }

func (op Op) number() int64 {
	if op.failure != nil {
		return 0
	}
	n, _ := op.cmd.(ScriptCall).Val().(int64)
	return n
}
