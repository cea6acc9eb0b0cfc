package larder

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/envelope"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/store"
)

// A job is what flights that take off together have in common. Each goroutine
// has its own copy.
type job[V any] struct {
	ctx     context.Context // for its values only
	session node.Session
	load    func(context.Context) (V, error) // from GetWith
	batch   bool                             // LoadMany loads them in one call
	depth   int                              // of nesting

	// With a share, each load queues for a place in it, until unwanted is closed.
	share    share
	unwanted <-chan struct{}

	background bool // it is a refresh or an audit
}

func (c *Cache[K, V]) newJob(r *request[V], many bool) job[V] {
	j := job[V]{ctx: r.ctx, load: r.load, batch: r.load == nil && c.opts.LoadMany != nil && (many || c.load == nil)}
	if r.scope != nil {
		j.depth = r.scope.depth
	}
	return j
}

// takeOff starts the flights that r opened. It reads Redis itself, which saves a
// goroutine for each hit, unless r could not wait as long as Redis may take.
func (c *Cache[K, V]) takeOff(r *request[V], flights []*flight[K, V]) {
	j := c.newJob(r, r.many)
	if r.many && !j.batch {
		j.share, j.unwanted = c.client.newShare(), r.ctx.Done()
	}
	if deadline, ok := r.ctx.Deadline(); c.inRedis && ok && time.Until(deadline) < c.client.cfg.Timeout {
		c.flyInBackground(j, flights)
		return
	}
	c.fly(j, flights, j.depth > 0)
}

func (c *Cache[K, V]) flyInBackground(j job[V], flights []*flight[K, V]) {
	if !c.client.work.spawn(j.depth > 0, func() { c.fly(j, flights, true) }) {
		c.fail(flights, ErrClosed)
	}
}

// fly lands the flights that Redis can answer, and leaves the others to
// goroutines that outlive the caller. underWay says that Close is waiting for it.
func (c *Cache[K, V]) fly(j job[V], flights []*flight[K, V], underWay bool) {
	if j.session = c.session(); j.session.Open() {
		flights = c.fetch(&j.session, flights)
	}
	for len(flights) > 0 {
		n := 1
		if j.batch {
			n = len(flights)
		}
		c.resolveInBackground(j, flights[:n], underWay)
		flights = flights[n:]
	}
}

// session begins a use of Redis, if this cache may trust what it finds there.
func (c *Cache[K, V]) session() node.Session {
	if !c.inRedis {
		return node.Session{}
	}
	s := c.node.Session()
	if c.opts.CommitLag > 0 && !c.withinBound(c.node.Clock.Now(), s.View, 0, 0) {
		s.End()
	}
	return s
}

// fetch reads flights from Redis in one round trip, and returns those it missed.
func (c *Cache[K, V]) fetch(s *node.Session, flights []*flight[K, V]) (missed []*flight[K, V]) {
	reads := func() []store.Op {
		ops := make([]store.Op, len(flights))
		for i, f := range flights {
			ops[i] = c.reader.Read(f.place.Key)
		}
		return ops
	}
	ops, fromReplica := reads(), false
	if c.node.Store().HasReplicas() {
		if fromReplica = s.DoOnReplicas(ops...); !fromReplica {
			ops = reads()
		}
	}
	if !fromReplica && !s.Do(ops...) {
		return flights
	}
	for i, f := range flights {
		if !c.offer(f, ops[i].Value(), s.View, fromReplica) {
			missed = append(missed, f)
		}
	}
	return missed
}

// offer lands f with a value from Redis, if that will do.
func (c *Cache[K, V]) offer(f *flight[K, V], data []byte, view *node.View, fromReplica bool) bool {
	e, now := c.open(f.hidden, f.place, data, view, fromReplica), c.node.Clock.Now()
	switch {
	case e == nil:
	case now < e.stale && (f.replaces == 0 || e.version > f.replaces && now < e.fresh):
		c.land(f, answer[V]{entry: e, source: FromRedis}, true)
		return true
	case c.opts.StaleIfError > 0:
		f.expired.Store(e)
	}
	if !fromReplica { // the primary's copy may pass where a replica's could not
		f.rejected = data
	}
	return false
}

// open returns the entry in data, or nil if there is none, it is unreadable, or
// it has been invalidated.
func (c *Cache[K, V]) open(hidden string, at envelope.Place, data []byte, view *node.View, fromReplica bool) *entry[V] {
	if len(data) == 0 {
		return nil
	}
	stored, err := envelope.Parse(data)
	if err != nil {
		c.counts.unreadable.Add(1)
		return nil
	}
	if !c.current(hidden, &stored.Header, view, fromReplica) {
		return nil
	}
	if stored.Scoped && !c.scoped.Load() {
		c.scoped.Store(true)
	}
	e := entryFrom[V](&stored.Header, view)
	payload, err := stored.Payload(at, c.node.Sealer())
	if err == nil && !e.notFound {
		err = c.decode(payload, &e.value)
	}
	if err != nil {
		c.counts.unreadable.Add(1)
		return nil
	}
	e.size = uint32(len(payload))
	return e
}

// current reports whether an entry reflects every invalidation that view knows of.
func (c *Cache[K, V]) current(hidden string, h *envelope.Header, view *node.View, fromReplica bool) bool {
	if h.Epoch != view.Epoch {
		return false
	}
	if h.Stamp >= view.Pos {
		return true
	}
	// The key's own invalidation deletes the entry, but its mark counts as well:
	// a replica, or a primary just promoted, may have missed the delete.
	subject := c.subject(hidden, h.Deps)
	history := c.node.Marks.History(subject)
	if history.Epoch != view.Epoch || history.Key.Pos > h.KeyStamp || history.Rest.Pos > h.Stamp {
		return false
	}
	// Below the floor the marks say nothing, and only the delete is left to rely on.
	deleteSuffices := len(h.Deps) == 0 && !subject.SharedKey && !fromReplica && c.opts.SourceLag == 0
	return deleteSuffices || h.Stamp >= history.Floor.Pos
}

func (c *Cache[K, V]) peekRedis(key K) answer[V] {
	at, err := c.addressOf(key)
	if err != nil {
		return answer[V]{err: err}
	}
	if s, read := c.session(), c.reader.Read(at.place.Key); s.Do(read) {
		if e := c.open(at.hidden, at.place, read.Value(), s.View, false); e != nil && c.node.Clock.Now() < e.stale {
			return answer[V]{entry: e, source: FromRedis}
		}
	}
	select {
	case <-c.node.Done():
		return answer[V]{err: ErrClosed}
	default:
		return answer[V]{err: ErrNotCached}
	}
}
