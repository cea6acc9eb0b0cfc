package store

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// holderDigits is how much of a token names its holder; see lease.lua.
const holderDigits = 7

// Awaited reports whether, after a Fill, Release or Discard, another process may be
// waiting for the lease. Once a lease has been revoked, that cannot be told.
func (op Op) Awaited() bool { return op.number() != 1 }

// Wake tells waiting processes that token's leases have ended.
func (s *Store) Wake(token string) Op {
	holder, _ := strconv.ParseInt(token[:holderDigits], 16, 64) // NewToken made it
	return Op{cmd: wakeScript.Call([]string{s.wakeKey}, holder), key: s.wakeKey}
}

// CanWaitForWakes reports whether Wakes leaves enough connections to reads. It
// keeps one busy, and the log another.
func (s *Store) CanWaitForWakes() bool { return maxConnections(s.cfg.Primary) > 3 }

// A WakeID is a place in the stream of wakes.
type WakeID string

// WakeIDAt returns the place of a time on the log's server, in microseconds.
func WakeIDAt(micros int64) WakeID { return WakeID(strconv.FormatInt(max(micros/1000, 0), 10)) }

// Wakes waits a while for wakes after a place. It returns their holders, as
// Op.Holder gives them, and the place to go on from.
func (s *Store) Wakes(ctx context.Context, after WakeID) (holders []int64, last WakeID, err error) {
	messages, err := s.readStream(ctx, s.wakeKey, string(after), 0, 250*time.Millisecond)
	for _, m := range messages {
		holders, after = append(holders, parseInt(textOf(m.Values["h"]))), WakeID(m.ID)
	}
	return holders, after, err
}

// maxConnections returns how many connections to one server rdb uses at once.
func maxConnections(rdb redis.UniversalClient) int {
	var limits [2]int
	switch rdb := rdb.(type) {
	case *redis.Client:
		limits = [2]int{rdb.Options().PoolSize, rdb.Options().MaxActiveConns}
	case *redis.ClusterClient:
		limits = [2]int{rdb.Options().PoolSize, rdb.Options().MaxActiveConns}
	}
	return min(cmp.Or(limits[0], math.MaxInt), cmp.Or(limits[1], math.MaxInt))
}
