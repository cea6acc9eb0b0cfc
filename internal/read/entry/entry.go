// Package entry is a cached value with what is known about it, as a process holds it.
package entry

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// An Entry does not change once a second goroutine can see it.
type Entry struct {
	Born    clock.Time // when its load began
	Version int64      // the same in the server's time, which all processes agree on
	Value   Value      // none if NotFound
	Lineage

	RefreshAt clock.Time // until then a hit is all there is to do
	Size      uint32     // of the encoded value
	NotFound  bool

	// Scoped says that its loader said more about it than its value does: it read
	// other caches or tracked SQL, or set dependencies or a TTL.
	Scoped bool
}

// Lineage is what an entry passes on to those that are built from it.
type Lineage struct {
	Deadlines

	// The value reflects every invalidation acknowledged by Since, and every
	// change committed by Committed, whether or not this process has their marks.
	Since, Committed clock.Time

	Deps      Deps
	Transient bool // it answers the reads that waited for it, and is not stored
	Private   bool // it answers only the read that loaded it

	Bound *view.Bound // last, and so next to the other fields that a local hit reads
}

// Deps are hidden Refs, other than those of an entry's own key and cache. They take
// one word, since many entries have none.
type Deps struct{ refs *[]string }

// DepsOf keeps refs.
func DepsOf(refs []string) Deps {
	if len(refs) == 0 {
		return Deps{}
	}
	return Deps{new(refs)}
}

// Refs must not be changed.
func (d Deps) Refs() []string {
	if d.refs == nil {
		return nil
	}
	return *d.refs
}

// Deadlines end the stages of an entry's life; see envelope.Header.
type Deadlines struct{ Fresh, Stale, Keep clock.Time }

// EndingAt returns Deadlines that all fall at t.
func EndingAt(t clock.Time) Deadlines { return Deadlines{t, t, t} }

// CappedBy returns the earlier of each pair.
func (d Deadlines) CappedBy(limit Deadlines) Deadlines {
	return Deadlines{min(d.Fresh, limit.Fresh), min(d.Stale, limit.Stale), min(d.Keep, limit.Keep)}
}

// An Address is a key in the forms that the tiers know it by.
type Address struct {
	Ref     string         // as the program writes it
	Variant string         // of the key, which its Ref leaves out
	Subject marks.Subject  // without dependencies
	Place   envelope.Place // set if the cache is in Redis
	Reader  store.Reader   // of Place's version
	View    *view.View     // from before the version was chosen
}

// With returns all that can invalidate an entry at a with deps.
func (a *Address) With(deps Deps) marks.Subject {
	s := a.Subject
	s.Deps = deps.Refs()
	return s
}

// ScheduleRefresh picks a moment shortly before e stops being fresh, and sooner
// for a slow loader. Each process draws its own, so the first to reach it loads
// and the others find the new value in Redis.
func (e *Entry) ScheduleRefresh(took time.Duration) {
	life := max(e.Fresh.Sub(e.Born)-took, 0)
	lead := time.Duration(float64(life/20+2*took) * (1 + rand.Float64()))
	e.RefreshAt = e.Fresh.Add(-min(lead, life/2))
}

// Header describes e for Redis. stamp is the View from before it was loaded.
func (e *Entry) Header(stamp *view.View, took time.Duration) envelope.Header {
	deps := e.Deps.Refs()
	if len(deps) > 0 { // without any, its Bound is that of its cache
		deps = append(slices.Clip(deps), e.Bound.Terms()...)
	}
	return envelope.Header{
		Epoch: stamp.Epoch, Stamp: stamp.Pos, KeyStamp: stamp.Pos, Born: e.Version,
		Fresh: stamp.ServerTime(e.Fresh), Stale: stamp.ServerTime(e.Stale), Keep: stamp.ServerTime(e.Keep),
		Took: took, NotFound: e.NotFound, Scoped: e.Scoped, Deps: deps,
	}
}

// From is the reverse of Header, for an entry that was checked under v. It counts
// from the sync it was checked under, not from when it was read.
func From(h *envelope.Header, bound *view.Bound, v *view.View) *Entry {
	e := &Entry{NotFound: h.NotFound, Scoped: h.Scoped, Born: v.LocalTime(h.Born), Version: h.Born}
	e.Deadlines = Deadlines{v.LocalTime(h.Fresh), v.LocalTime(h.Stale), v.LocalTime(h.Keep)}
	e.Bound, e.Since, e.Committed, e.Deps = bound, v.SyncedAt, bound.Committed(v), DepsOf(h.Deps)
	e.ScheduleRefresh(h.Took)
	return e
}
