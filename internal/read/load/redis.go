package load

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A RedisTier is a cache's tier in Redis: it reads entries, judges whether they are
// still valid, and encodes those to be stored. It is safe for concurrent use.
type RedisTier struct {
	Node       *node.Node
	Loader     *Loader
	Unreadable atomic.Int64
	Found      FoundTimes
	OwnSealer  atomic.Pointer[envelope.Sealer] // if set, it takes the place of the client's
}

func (t *RedisTier) sealer() *envelope.Sealer { return cmp.Or(t.OwnSealer.Load(), t.Node.Sealer()) }

// Read fetches the flights' keys in one round trip, and says who answered. It
// returns nil if Redis did not.
func (t *RedisTier) Read(s *breaker.Session, flights []*flight.Flight) ([]store.Op, store.Role) {
	reads := func() []store.Op {
		ops := make([]store.Op, len(flights))
		for i, f := range flights {
			ops[i] = f.At.Reader.Read(f.At.Place.Key)
		}
		return ops
	}
	if t.Node.Store().HasReplicas() {
		if ops := reads(); s.DoOnReplicas(ops...) {
			return ops, store.Replica
		}
	}
	if ops := reads(); s.Do(ops...) {
		return ops, store.Primary
	}
	return nil, store.Primary
}

// Open sets found[i] to the entry in values[i], or to nil if there is none, it is
// unreadable, or it may have been invalidated. For entries that are older than the
// marks, it asks the witnesses in one round trip.
func (t *RedisTier) Open(s *breaker.Session, flights []*flight.Flight, from store.Role, value func(i int) []byte, found []*entry.Entry) {
	var (
		questions []store.Op
		waiting   []int
	)
	for i, f := range flights {
		e, stamp, unproven := t.open(f, value(i), s.View, from)
		found[i] = e
		if e != nil && unproven != nil {
			questions, waiting = append(questions, t.Node.Store().Witnessed(s.View.Epoch, stamp, unproven)), append(waiting, i)
		}
	}
	answered := questions != nil && s.Do(questions...)
	for n, i := range waiting {
		if !answered || !questions[n].Yes() {
			found[i] = nil
			t.Node.Breaker.Warn("larder: an entry in Redis is older than the invalidations that this process knows, and no witness speaks for it; " +
				"such entries are loaded again, as happens after evictions")
		}
	}
}

// open returns an entry, its stamp, and the Refs that need witnesses for it to be valid.
func (t *RedisTier) open(f *flight.Flight, data []byte, v *view.View, from store.Role) (_ *entry.Entry, stamp int64, unproven []string) {
	if len(data) == 0 {
		return nil, 0, nil
	}
	stored, err := envelope.Parse(data)
	if err != nil {
		t.Unreadable.Add(1)
		return nil, 0, nil
	}
	h, bound := &stored.Header, t.Loader.Bound
	if h.Deps != nil {
		bound, h.Deps = t.Node.State.BoundOf(bound, h.Deps)
	}
	if h.Epoch != v.Epoch || !t.LogSuffices(t.Node.State.Merge(bound, f.Bound), f.Opened, v) {
		return nil, 0, nil
	}
	e := entry.From(h, bound, v)
	payload, err := stored.Payload(f.At.Place, t.sealer())
	if err == nil && !e.NotFound {
		e.Value, err = t.Loader.Codec.decode(payload)
	}
	if err != nil {
		t.Unreadable.Add(1)
		return nil, 0, nil
	}
	e.Size = uint32(len(payload))
	t.Found.add(h)
	if h.Scoped {
		t.Loader.noteScoped()
	}

	// The process that stored it may have run a release with other Options.Tags.
	if t.Loader.addTags(f.Key, e) != nil {
		return nil, 0, nil
	}
	unproven, valid := t.judge(&f.At, e.Deps, h, v, from)
	if !valid {
		e = nil
	}
	return e, h.Stamp, unproven
}

// LogSuffices is bound.LogSuffices, and logs why not.
func (t *RedisTier) LogSuffices(bound *view.Bound, now clock.Time, v *view.View) bool {
	ok := bound.LogSuffices(now, v)
	if !ok && v.Failure == nil {
		t.Node.Breaker.Warn("larder: a source's watermark is behind, so its entries in Redis are not used; check its relay or tracker", "cache", t.Loader.Name)
	}
	return ok
}

// judge reports whether an entry reflects every invalidation that v knows of,
// provided that witnesses speak for unproven.
func (t *RedisTier) judge(at *entry.Address, deps entry.Deps, h *envelope.Header, v *view.View, from store.Role) (unproven []string, valid bool) {
	if h.Stamp >= max(v.Pos, v.Ahead) {
		return nil, true
	}
	// The key's own invalidation deletes the entry, but its mark counts as well:
	// a replica, or a primary just promoted, may have missed the delete.
	history := t.Node.State.Marks.History(at.With(deps))
	if history.Epoch != v.Epoch || history.Key.Pos > h.KeyStamp || history.Rest.Pos > h.Stamp {
		return nil, false
	}
	// A written entry outranks its key's earlier marks, on the word of a lease that a
	// lost delete would have left in place.
	if h.KeyStamp != h.Stamp && !t.deleteHeld(at, h.Stamp) {
		return nil, false
	}
	if h.Stamp >= history.Floor.Pos {
		return nil, true
	}
	// Below the floor the marks say nothing. That leaves the delete and the witnesses.
	if from == store.Replica || goesUnwitnessed(deps) || !t.needsOwnWitness(at) && !t.deleteHeld(at, h.Stamp) {
		return nil, false
	}
	unproven = slices.DeleteFunc(t.witnessed(at, deps), ref.IsClear)
	if len(unproven) == 0 {
		unproven = nil
	}
	return unproven, true
}

// needsOwnWitness reports whether a key's invalidation can leave a bad entry: it
// deletes no variant, and a lagging source can give the old value after it.
func (t *RedisTier) needsOwnWitness(at *entry.Address) bool {
	return at.Subject.SharedKey || t.Loader.SourceLag > 0
}

// maxWitnessedRows is how many Refs of tracked rows an entry may have, and still get witnesses.
const maxWitnessedRows = 256

// goesUnwitnessed reports whether an entry's witnesses would cost Redis more than they save. Each
// takes ten times the room of its Ref in the entry. Such an entry serves only the processes
// whose marks reach back to its load, and the first of the others loads it again.
func goesUnwitnessed(deps entry.Deps) bool {
	if len(deps.Refs()) <= maxWitnessedRows {
		return false
	}
	rows := 0
	for _, text := range deps.Refs() {
		if ref.IsInternal(text) {
			rows++
		}
	}
	return rows > maxWitnessedRows
}

// witnessed returns the Refs whose invalidation does not delete the entry.
func (t *RedisTier) witnessed(at *entry.Address, deps entry.Deps) []string {
	refs := slices.Clone(deps.Refs())
	if t.needsOwnWitness(at) {
		refs = append(refs, at.Subject.Key)
	}
	return refs
}

// deleteHeld reports whether the entry's shard has had every delete since stamp.
//
// The shard is told first. The other way round:
//
//	reader: finds no loss in the marks
//	probe:  finds a new server, applies the loss, and confirms the server
//	reader: relies on the delete
func (t *RedisTier) deleteHeld(at *entry.Address, stamp int64) bool {
	shard := t.Node.Store().Topology().ShardOf(at.Place.Key)
	return (shard == nil || shard.RelyOnDelete(at.Subject.Key, t.Node.State.Clock.Now())) && stamp >= t.Node.State.Marks.LostUpTo(at.Place.Key)
}

// Fill returns the op that stores an entry under a lease.
func (t *RedisTier) Fill(at *entry.Address, token string, r Result, h envelope.Header) (store.Op, bool) {
	data, err := envelope.Encode(h, r.Payload, at.Place, t.sealer())
	if err != nil {
		t.Loader.cannotStore(err)
	}
	if (len(r.Entry.Deps.Refs()) > 0 || t.needsOwnWitness(at)) && !goesUnwitnessed(r.Entry.Deps) {
		t.Node.Witnesses.Add(t.witnessed(at, r.Entry.Deps), r.Entry.Keep)
	}
	return store.Fill(at.Place, token, data, r.Entry.Keep.Sub(t.Node.State.Clock.Now())), err == nil
}
