package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
)

// A Health says what a process sends to a shard that does not hold the log.
type Health int32

// The Healths.
const (
	Up      Health = iota
	Suspect        // a reader's call failed: it gets only deletes, until a probe decides
	Down           // a probe failed: it gets nothing
)

var errShardDown = errors.New("the key's shard is not in use just now")

// A Shard is one primary of a Cluster, or the only one. It is safe for concurrent use.
type Shard struct {
	Node    string // its id in a Cluster; "" without one
	health  atomic.Int32
	batcher *batcher

	mu          sync.Mutex // protects what follows
	identified  bool
	unconfirmed []unconfirmed
}

// unconfirmed is a key whose entry was taken as valid because it had not been deleted.
type unconfirmed struct {
	ref string
	at  clock.Time
}

// Health returns what the process sends to the shard.
func (s *Shard) Health() Health { return Health(s.health.Load()) }

// SetHealth is for the outcome of a probe.
func (s *Shard) SetHealth(h Health) { s.health.Store(int32(h)) }

// MakeSuspect reports whether the shard was Up.
func (s *Shard) MakeSuspect() bool { return s.health.CompareAndSwap(int32(Up), int32(Suspect)) }

// RelyOnDelete reports whether an entry that is still there may count as never
// invalidated. The server may have been replaced since it was last identified, so
// the key is remembered until Confirm or Disown.
func (s *Shard) RelyOnDelete(keyRef string, now clock.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.identified {
		s.unconfirmed = append(s.unconfirmed, unconfirmed{keyRef, now})
	}
	return s.identified
}

// Confirm records that the server was the known one when it was asked.
func (s *Shard) Confirm(asked clock.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identified, s.unconfirmed = true, slices.DeleteFunc(s.unconfirmed, func(u unconfirmed) bool { return u.at < asked })
}

// Disown ends reliance on the shard's deletes, and returns the keys that still rest on it.
func (s *Shard) Disown() (refs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range s.unconfirmed {
		refs = append(refs, u.ref)
	}
	s.identified, s.unconfirmed = false, nil
	return refs
}

// A ShardAt is a Shard's place in a Topology.
type ShardAt struct {
	*Shard
	Addr     string
	Slots    SlotSet
	HoldsLog bool
	Client   redis.UniversalClient // of its primary alone; nil while go-redis does not know it
}

// A Topology is the shards of a deployment. It never changes.
type Topology struct {
	Shards []ShardAt
	owners *[SlotCount]uint16 // an index of Shards plus 1; nil without a Cluster
}

// Topology returns the shards as ReadTopology last found them.
func (s *Store) Topology() *Topology { return s.topology.Load() }

// ShardOf returns the shard of a key, or nil if that is the log's or unknown. A
// failure of those is one of all Redis.
func (t *Topology) ShardOf(key string) *ShardAt {
	if t.owners == nil {
		return nil
	}
	if i := t.owners[SlotOf(key)]; i > 0 && !t.Shards[i-1].HoldsLog {
		return &t.Shards[i-1]
	}
	return nil
}

// Unhealthy returns how many shards readers are kept from.
func (t *Topology) Unhealthy() (n int) {
	for _, shard := range t.Shards {
		if shard.Health() != Up {
			n++
		}
	}
	return n
}

// ReadTopology asks the log's node which primaries own slots. ForEachMaster will
// not do: it includes a dead primary that was replaced, and begins by asking a node
// at random, which may be a silent replica.
func (s *Store) ReadTopology(ctx context.Context) (*Topology, error) {
	cluster, ok := s.cfg.Primary.(*redis.ClusterClient)
	if !ok {
		return s.Topology(), nil
	}
	t, err := Call(ctx, s, func(ctx context.Context) (*Topology, error) {
		logNode, err := cluster.MasterForKey(ctx, s.logKeys[0])
		if err != nil {
			return nil, err
		}
		ranges, err := logNode.ClusterSlots(ctx).Result() //nolint:staticcheck // it is in the documented rights
		if err != nil {
			cluster.ReloadState(ctx)
			return nil, err
		}
		t := s.topologyOf(ranges)
		t.findClients(ctx, cluster)
		return t, nil
	})
	if err == nil {
		s.topology.Store(t)
	}
	return t, err
}

func (s *Store) topologyOf(ranges []redis.ClusterSlot) *Topology {
	// With the widest first, a shard is looked up by a slot that has not just moved.
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int {
		return cmp.Or(cmp.Compare(b.End-b.Start, a.End-a.Start), a.Start-b.Start)
	})
	t, old := &Topology{owners: new([SlotCount]uint16)}, s.Topology().Shards
	for _, r := range ranges {
		if len(r.Nodes) == 0 || r.Start < 0 || r.End >= SlotCount {
			continue
		}
		node := strings.NewReplacer(",", "", " ", "").Replace(cmp.Or(r.Nodes[0].ID, r.Nodes[0].Addr))
		isNode := func(shard ShardAt) bool { return shard.Node == node }
		i := slices.IndexFunc(t.Shards, isNode)
		if i < 0 {
			shard := &Shard{Node: node, batcher: s.newBatcher(s.cfg.Primary, s.cfg.Timeout)}
			if known := slices.IndexFunc(old, isNode); known >= 0 {
				shard = old[known].Shard
			}
			i, t.Shards = len(t.Shards), append(t.Shards, ShardAt{Shard: shard, Addr: r.Nodes[0].Addr})
		}
		t.Shards[i].Slots = append(t.Shards[i].Slots, SlotRange{First: r.Start, Last: r.End})
		for slot := r.Start; slot <= r.End; slot++ {
			t.owners[slot] = uint16(i + 1)
		}
	}
	if i := t.owners[SlotOf(s.logKeys[0])]; i > 0 {
		t.Shards[i-1].HoldsLog = true
	}
	return t
}

// findClients asks go-redis, which tells a node's client only by a key.
func (t *Topology) findClients(ctx context.Context, cluster *redis.ClusterClient) {
	seen := map[*redis.Client]bool{}
	for i := range t.Shards {
		widest := t.Shards[i].Slots[0]
		if client, err := cluster.MasterForKey(ctx, KeyInSlot((widest.First+widest.Last)/2)); err == nil && !seen[client] {
			t.Shards[i].Client, seen[client] = client, true
		} else {
			cluster.ReloadState(ctx)
		}
	}
}

// byShard calls run for the indexes of each shard's keys, all shards at once.
func (t *Topology) byShard(n int, key func(int) string, run func(shard *ShardAt, indexes []int)) {
	groups := map[*ShardAt][]int{}
	for i := range n {
		shard := t.ShardOf(key(i))
		groups[shard] = append(groups[shard], i)
	}
	var running sync.WaitGroup
	defer running.Wait()
	for shard, indexes := range groups {
		if len(groups) == 1 {
			run(shard, indexes)
		} else {
			running.Go(func() { run(shard, indexes) })
		}
	}
}
