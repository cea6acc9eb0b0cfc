package larder

import (
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Stats is a snapshot of a Client. Counts run from when it was opened. In JSON,
// durations are nanoseconds.
type Stats struct {
	Namespace string `json:"namespace"`

	// BreakerOpen says that reads are bypassing Redis, because it is slow or gone
	// or invalidations are pending.
	BreakerOpen bool `json:"breaker_open"`

	// SyncAge is the time since the process last proved that it knew of every
	// invalidation. Normally it stays below half of Config.MaxLag.
	SyncAge time.Duration `json:"sync_age"`

	// OutboxLag is the time since a relay last proved that it had published every
	// commit, for the outbox that is furthest behind. It is zero until a relay has.
	OutboxLag time.Duration `json:"outbox_lag"`

	// InvalidationDelay is how long the latest invalidation took to get from Redis
	// to this process.
	InvalidationDelay time.Duration `json:"invalidation_delay"`

	Invalidations        int64 `json:"invalidations"`         // Refs that this process invalidated
	PendingInvalidations int64 `json:"pending_invalidations"` // those still being retried
	RedisErrors          int64 `json:"redis_errors"`

	// Resets counts the times that all local entries were dropped, after a flush,
	// a failover or a gap in the log.
	Resets int64 `json:"resets"`

	Caches []CacheStats `json:"caches"` // in the order of their names
}

// CacheStats is a snapshot of a Cache. Each key read counts as one local hit,
// Redis hit or miss.
type CacheStats struct {
	Name string `json:"name"`

	LocalHits int64 `json:"local_hits"`
	RedisHits int64 `json:"redis_hits"`
	Misses    int64 `json:"misses"`     // answered by a load, shared or not, or failed
	StaleHits int64 `json:"stale_hits"` // the hits that Info.Stale would be set for

	Loads      int64         `json:"loads"` // calls of the loader, refreshes and audits too
	LoadErrors int64         `json:"load_errors"`
	LoadTime   time.Duration `json:"load_time"` // of all loads together

	// TimeSaved estimates the loader time that hits avoided: their number times
	// the mean time to load one key, here or in the process that stored it in Redis.
	TimeSaved time.Duration `json:"time_saved"`

	// KeptRightBy counts the entries that this process has loaded or taken from Redis.
	KeptRightBy KeptRightBy `json:"kept_right_by"`

	Unstorable int64 `json:"unstorable"` // values too large, or that the codec cannot carry to Redis
	Unreadable int64 `json:"unreadable"` // entries in Redis that did not decrypt or decode

	// The local tier. Entries includes those outdated in the last half minute.
	// Bytes is known only with Options.MaxBytes.
	Entries   int64 `json:"entries"`
	Bytes     int64 `json:"bytes"`
	Evictions int64 `json:"evictions"`

	Audits     int64 `json:"audits"`
	Mismatches int64 `json:"mismatches"` // stale entries that audits found
}

// KeptRightBy counts entries by what ends them when their source changes. A cache that
// should follow PostgreSQL, but counts under Invalidate, reads through a pool that is
// not attached.
type KeptRightBy struct {
	Tracking   int64 `json:"tracking"`   // the loader ran tracked SQL
	Outbox     int64 `json:"outbox"`     // Options.CommitLag ties it to an outbox
	Invalidate int64 `json:"invalidate"` // only an invalidation of its Refs, or its TTL
}

// HitRatio returns the fraction of reads that a tier answered, or 0 before any.
func (s CacheStats) HitRatio() float64 {
	hits := s.LocalHits + s.RedisHits
	return float64(hits) / float64(max(hits+s.Misses, 1))
}

// Stats returns a snapshot of the Client and its caches. It does no I/O.
func (c *Client) Stats() Stats {
	n := c.node
	v, now := n.State.View(), n.State.Clock.Now()
	s := Stats{
		Namespace: c.cfg.Namespace, BreakerOpen: !v.Usable(now), SyncAge: n.SyncAge(), InvalidationDelay: time.Duration(n.Follower.Delay.Load()),
		Invalidations: c.invalidations.Load(), PendingInvalidations: n.Publisher.Waiting.Load(),
		RedisErrors: n.Breaker.Errors.Load(), Resets: n.Follower.Resets.Load(), Caches: []CacheStats{},
	}
	for name, source := range v.Sources {
		if strings.HasPrefix(name, store.OutboxSource("")) && source.Logged != 0 {
			s.OutboxLag = max(s.OutboxLag, now.Sub(source.Logged))
		}
	}
	for _, cache := range c.allCaches() {
		s.Caches = append(s.Caches, cache.stats())
	}
	return s
}

// Stats returns a snapshot of the Cache. It does no I/O.
func (c *Cache[K, V]) Stats() CacheStats { return c.core.stats() }

func (c *cacheCore) stats() CacheStats {
	n := &c.counts
	entries, bytes := c.local.Size()
	s := CacheStats{
		Name: c.name, LocalHits: c.hits.sum(), RedisHits: n.redisHits.Load(), Misses: n.misses.Load(), StaleHits: n.staleHits.Load(),
		Loads: n.loads.Load(), LoadErrors: n.loadErrors.Load(), LoadTime: time.Duration(n.loadTime.Load()),
		Unstorable: c.loader.Unstorable.Load(), Unreadable: c.redis.Unreadable.Load(),
		Entries: int64(entries), Bytes: bytes, Evictions: c.local.Evictions.Load(),
		KeptRightBy: KeptRightBy{n.tracked.Load(), n.outboxed.Load(), n.byHand.Load()},
		Audits:      n.audits.Load(), Mismatches: n.mismatches.Load(),
	}
	s.TimeSaved = c.timeSaved(s.LocalHits+s.RedisHits, s.LoadTime)
	return s
}

func (c *cacheCore) timeSaved(hits int64, loadTime time.Duration) time.Duration {
	foundKeys, foundTime := c.redis.Found.Totals()
	saved := float64(hits) * float64(loadTime+foundTime) / float64(max(c.counts.loadedKeys.Load()+foundKeys, 1))
	return time.Duration(min(saved, 1<<62))
}

// cacheFacts is Node.Caches.
func (c *Client) cacheFacts() (facts []node.CacheFacts) {
	for _, cache := range c.allCaches() {
		n := &cache.counts
		facts = append(facts, node.CacheFacts{
			Name: cache.name, Inline: cache.addon.Inline.Load(), OutlivesRedis: n.outlivesRedis.Load(),
			TimeSaved: cache.timeSaved(cache.hits.sum()+n.redisHits.Load(), time.Duration(n.loadTime.Load())),
		})
	}
	return facts
}

type counters struct {
	redisHits, misses, staleHits            atomic.Int64
	loads, loadedKeys, loadErrors, loadTime atomic.Int64
	audits, mismatches                      atomic.Int64
	tracked, outboxed, byHand               atomic.Int64
	outlivesRedis                           atomic.Bool // some entry has needed no Redis
}

func (n *counters) addEntry(bound *view.Bound) {
	switch {
	case bound.Tracked():
		n.tracked.Add(1)
		if bound.TrackedOnly() {
			n.outlivesRedis.Store(true)
		}
	case bound.HasOutbox():
		n.outboxed.Add(1)
	default:
		n.byHand.Add(1)
	}
}

func (n *counters) addLoad(keys int, loaded *load.Load) {
	n.loads.Add(1)
	n.loadedKeys.Add(int64(keys))
	n.loadTime.Add(int64(loaded.Took))
	if loaded.Err != nil || loaded.Failed {
		n.loadErrors.Add(1)
	}
}

const stripeBits = 6

// stripedCounter lets goroutines count without sharing a cache line.
type stripedCounter [1 << stripeBits]struct {
	n atomic.Int64
	_ [56]byte
}

// add picks a stripe by the address of the goroutine's stack, which is free to
// find and rarely changes.
func (c *stripedCounter) add() {
	var onStack byte
	c[uint64(uintptr(unsafe.Pointer(&onStack))>>11)*0x9E3779B97F4A7C15>>(64-stripeBits)].n.Add(1)
}

func (c *stripedCounter) sum() (total int64) {
	for i := range c {
		total += c[i].n.Load()
	}
	return total
}
