// Package marks is a process's memory of invalidations. It answers whether
// something was invalidated after a given point, and kills the local entries
// that an invalidation covers.
//
// Refs are known by a 64-bit hash. A collision invalidates one thing too many.
package marks

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Mark says when something was last invalidated.
type Mark struct {
	At  clock.Time // when this process learned of it
	Pos int64      // its position in the log
}

func (m Mark) latest(other Mark) Mark { return Mark{max(m.At, other.At), max(m.Pos, other.Pos)} }

// A loss says that deletes up to a position may be missing in some Cluster slots.
type loss struct {
	slots store.SlotSet
	pos   int64
}

// maxClears is above what the log's metadata can hold.
const maxClears = 8192

// Table holds the marks of one epoch. It keeps between capacity and twice as
// many keys and tags, and forgets the older half at once by raising its floor.
// It never forgets a Clear, so entries without dependencies outlive the floor.
type Table struct {
	// kills counts the cells killed. Every local hit reads it, so it is kept off
	// the cache line of the mutex.
	kills atomic.Uint64
	_     [56]byte

	seed     maphash.Seed
	capacity int

	// mu protects the rest, and makes checking and linking an entry atomic with
	// applying a mark. Nothing outside this package is called under it.
	mu         sync.RWMutex
	epoch      uint64
	young, old map[uint64]Mark
	youngest   Mark // the latest in young
	oldLatest  Mark // the latest in old
	floor      Mark // anything may have been invalidated up to here
	clears     map[uint64]Mark
	losses     map[string]loss
	everything Mark
	owners     owners
	cells      map[uint64]*cell
}

// New returns an empty table.
func New(capacity int) *Table {
	return &Table{
		seed: maphash.MakeSeed(), capacity: capacity,
		young: map[uint64]Mark{}, clears: map[uint64]Mark{}, losses: map[string]loss{},
		cells: map[uint64]*cell{},
	}
}

func (t *Table) hash(text string) uint64 { return maphash.String(t.seed, text) }

// Apply records that refs were invalidated.
func (t *Table) Apply(refs []string, m Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, text := range refs {
		t.apply(text, m)
	}
}

func (t *Table) apply(text string, m Mark) {
	h := t.hash(text)
	switch {
	case text == ref.Everything || ref.IsClear(text) && len(t.clears) >= maxClears:
		t.everything = t.everything.latest(m)
		t.killAll()
		return
	case strings.HasPrefix(text, ref.LossPrefix):
		t.losses[text] = loss{store.ParseSlots(text[len(ref.LossPrefix):]), max(t.losses[text].pos, m.Pos)}
	case ref.IsClear(text):
		t.clears[h] = t.clears[h].latest(m)
		t.killCell(untrackedHash(h))
	default:
		m = m.latest(t.find(h))
		if len(t.young) >= t.capacity {
			t.floor, t.oldLatest = t.floor.latest(t.oldLatest), t.youngest
			t.old, t.young = t.young, map[uint64]Mark{}
		}
		t.young[h], t.youngest = m, t.youngest.latest(m)
	}
	t.killOwner(h)
	t.killCell(h)
}

func (t *Table) find(h uint64) Mark {
	if m, ok := t.young[h]; ok {
		return m
	}
	return t.old[h]
}

// Unmarked returns those of refs that have no mark at pos or after it.
func (t *Table) Unmarked(refs []string, pos int64) (unmarked []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, text := range refs {
		if h := t.hash(text); max(t.find(h).Pos, t.clears[h].Pos) < pos {
			unmarked = append(unmarked, text)
		}
	}
	return unmarked
}

// MarkedAfter reports whether any of refs has a mark of its own from after a moment.
func (t *Table) MarkedAfter(refs []string, at clock.Time) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.ContainsFunc(refs, func(text string) bool { return t.find(t.hash(text)).At > at })
}

// Forget records that invalidations up to floor were missed. clears holds the
// position of each cache's last Clear. Positions mean nothing across epochs, so a
// new epoch also drops every mark. The caller kills the entries.
func (t *Table) Forget(epoch uint64, floor Mark, clears map[string]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if epoch != t.epoch {
		t.epoch, t.young, t.old, t.clears = epoch, map[uint64]Mark{}, nil, map[uint64]Mark{}
		clear(t.losses)
		t.youngest, t.oldLatest, t.floor, t.everything = Mark{}, Mark{}, Mark{}, Mark{}
	}
	t.floor = t.floor.latest(floor)
	for text, pos := range clears {
		t.apply(text, Mark{floor.At, pos})
	}
}

// CleanAfter returns a position after which a key or tag has no record, as far as
// the log has been applied.
func (t *Table) CleanAfter(text string) int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return max(t.find(t.hash(text)).Pos, t.floor.Pos)
}

// LostUpTo returns the position up to which deletes of a Redis key may be missing.
func (t *Table) LostUpTo(key string) (pos int64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, l := range t.losses {
		if l.pos > pos && l.slots.Has(store.SlotOf(key)) {
			pos = l.pos
		}
	}
	return pos
}

// Subject is all that can invalidate one value.
type Subject struct {
	Key   string // the Ref of its key
	Clear string // the Ref of its cache
	Deps  []string

	// SharedKey is set if other entries have the same Key, as variants do.
	SharedKey bool

	// Tracked is set if KillUntracked spares the value.
	Tracked bool
}

// History is what a Table knows about a Subject.
type History struct {
	Epoch uint64
	Key   Mark // the last invalidation of its key
	Rest  Mark // the last of anything else that covers it
	Floor Mark
}

// LastAt returns the latest moment at which the Subject may have been invalidated.
func (h History) LastAt() clock.Time { return max(h.Key.At, h.Rest.At, h.Floor.At) }

// History returns what is known about s.
func (t *Table) History(s Subject) History {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.history(s)
}

func (t *Table) history(s Subject) History {
	rest := t.everything.latest(t.clears[t.hash(s.Clear)])
	for _, text := range s.Deps {
		if ref.IsClear(text) {
			rest = rest.latest(t.clears[t.hash(text)])
		} else {
			rest = rest.latest(t.find(t.hash(text)))
		}
	}
	return History{Epoch: t.epoch, Key: t.find(t.hash(s.Key)), Rest: rest, Floor: t.floor}
}
