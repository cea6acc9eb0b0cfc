package node

import (
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A View is what the process knew at one moment. It never changes.
type View struct {
	// TrustedUntil is SyncedAt plus MaxLag: the marks are enough to judge a Get
	// that starts by then.
	TrustedUntil clock.Time

	// SyncedAt is when the process sent the last request that proved it had
	// applied the whole log. Every invalidation acknowledged by then has a mark.
	SyncedAt clock.Time

	// Watermark is the same for changes committed to a database with an outbox.
	Watermark clock.Time

	// Tick is the At of the latest mark. A later mark has a greater one.
	Tick clock.Time

	Epoch uint64 // 0 until the first sync
	Pos   int64  // the log has been applied up to here

	offset    int64      // the log server's clock less the local one, in nanoseconds
	doubted   clock.Time // when Redis failed to answer in time; 0 once it has again
	waitUntil clock.Time // how long readers wait for that
	failure   error      // why the last probe failed
	pending   bool       // invalidations of this process have yet to reach Redis
	hiddenIDs bool       // the namespace's caches use an id secret
	closed    bool
	changed   chan struct{} // closed when there is a newer View
}

// View returns the current View.
func (n *Node) View() *View { return n.view.Load() }

// update publishes a changed View. change runs under n.mu. Marks that it applies
// are in place before any reader sees the View that counts on them.
func (n *Node) update(change func(v *View)) *View {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.view.Load()
	v := *old
	change(&v)
	v.TrustedUntil, v.changed = v.SyncedAt.Add(n.cfg.MaxLag), make(chan struct{})
	n.view.Store(&v)
	close(old.changed)
	return &v
}

// tick returns the At for a new mark, within update.
func (n *Node) tick(v *View) clock.Time {
	v.Tick = max(n.Clock.Now(), v.Tick+1)
	return v.Tick
}

// Usable reports whether entries in Redis may be read and stored at now.
func (v *View) Usable(now clock.Time) bool {
	return now <= v.TrustedUntil && v.doubted == 0 && v.failure == nil && !v.pending && !v.closed
}

// ServerTime converts to the log server's microseconds.
func (v *View) ServerTime(t clock.Time) int64 { return (int64(t) + v.offset) / 1000 }

// LocalTime converts from the log server's microseconds, erring early.
func (v *View) LocalTime(micros int64) clock.Time {
	return clock.Time(min(max(micros, 0), int64(clock.Never)/1000)*1000 - v.offset)
}

// Health is a Node's state, for statistics.
type Health struct {
	Bypassed     bool // there is a Redis, and it is not being used
	SyncAge      time.Duration
	WatermarkAge time.Duration // 0 if no watermark has been seen
	Delay        time.Duration // from append to mark, for the last record followed
	Pending      int
	RedisErrors  int64
	Resets       int64
}

// Health returns the Node's state.
func (n *Node) Health() Health {
	v, now := n.View(), n.Clock.Now()
	h := Health{
		Bypassed: !v.Usable(now), SyncAge: max(now.Sub(max(v.SyncedAt, n.started)), 0),
		Delay: time.Duration(n.delay.Load()), RedisErrors: n.redisErrors.Load(), Resets: n.resets.Load(),
	}
	if v.Watermark != 0 {
		h.WatermarkAge = now.Sub(v.Watermark)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	h.Pending = len(n.pending)
	return h
}
