package marks

import (
	"math"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/clock"
)

// A Link ties a local entry to what can invalidate it. Invalidations are pushed
// to it, so that a hit compares two numbers and looks nothing up.
//
// An entry that is alone under its key is killed directly. Tags, Clears and the
// keys of variants cover any number of entries, which share a cell: killing the
// cell costs the same for one entry or a million, and each entry notices on its
// next hit.
type Link struct {
	checked atomic.Uint64 // Table.kills when its cells were last seen alive, or dead
	key     uint64
	next    *Link // among the owners
	cells   *[]*cell
}

const dead = math.MaxUint64

type cell struct {
	dead      atomic.Bool
	untracked bool  // it stands for those entries of a cache that KillUntracked kills
	links     int32 // protected by Table.mu, as is what follows
	hash      uint64
	alone     *[]*cell // the cells of each Link that has only this one
}

// untrackedHash gives the cell of a cache's untracked entries from that of its Clear.
func untrackedHash(clearHash uint64) uint64 { return ^clearHash }

// Link ties l to s, unless s may have been invalidated after since. A linked
// Link must be given to Unlink when its entry goes.
//
// Checking and linking are one step. Were they two:
//
//	loader:   finds no mark
//	follower: applies the mark, and finds no entry to kill
//	loader:   links the old value, which now stays
func (t *Table) Link(l *Link, s Subject, since clock.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.history(s).LastAt() > since {
		return false
	}
	h := t.hash(s.Clear)
	if !s.Tracked {
		h = untrackedHash(h)
	}
	cache := t.cell(h)
	if cache.alone == nil {
		cache.untracked, cache.alone = !s.Tracked, &[]*cell{cache}
	}
	if l.cells = cache.alone; len(s.Deps) > 0 || s.SharedKey {
		cells := append(make([]*cell, 0, len(s.Deps)+2), cache)
		for _, text := range s.Deps {
			cells = append(cells, t.cell(t.hash(text)))
		}
		if s.SharedKey {
			cells = append(cells, t.cell(t.hash(s.Key)))
		}
		l.cells = &cells
	}
	if !s.SharedKey {
		l.key = t.hash(s.Key)
		t.killOwner(l.key)
		t.owners.add(l)
	}
	l.checked.Store(t.kills.Load())
	return true
}

func (t *Table) cell(h uint64) *cell {
	c := t.cells[h]
	if c == nil {
		c = &cell{hash: h}
		t.cells[h] = c
	}
	c.links++
	return c
}

// Unlink releases what Link took. From then on l is not Alive, since
// invalidations no longer reach it.
func (t *Table) Unlink(l *Link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.checked.Store(dead)
	if t.owners.find(l.key) == l {
		t.owners.remove(l)
	}
	for _, c := range *l.cells {
		if c.links--; c.links == 0 && t.cells[c.hash] == c {
			delete(t.cells, c.hash)
		}
	}
}

// Alive reports whether no invalidation has covered l since it was linked.
func (t *Table) Alive(l *Link) bool {
	return l.checked.Load() == t.kills.Load() || t.recheck(l)
}

func (t *Table) recheck(l *Link) bool {
	checked, kills := l.checked.Load(), t.kills.Load()
	if checked == dead {
		return false
	}
	for _, c := range *l.cells {
		if c.dead.Load() {
			return false
		}
	}
	// A plain store could undo a kill of the entry's own key.
	return l.checked.CompareAndSwap(checked, kills) || l.checked.Load() != dead
}

func (t *Table) killOwner(h uint64) {
	if l := t.owners.find(h); l != nil {
		l.checked.Store(dead)
		t.owners.remove(l)
	}
}

func (t *Table) killCell(h uint64) {
	if c := t.cells[h]; c != nil {
		c.dead.Store(true)
		delete(t.cells, h)
		t.kills.Add(1)
	}
}

// KillUntracked kills every entry whose Subject is not Tracked.
func (t *Table) KillUntracked() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for h, c := range t.cells {
		if c.untracked {
			t.killCell(h)
		}
	}
}

// KillAll kills every entry.
func (t *Table) KillAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.killAll()
}

// killAll relies on every Link having a cell, that of its cache.
func (t *Table) killAll() {
	for _, c := range t.cells {
		c.dead.Store(true)
	}
	t.owners, t.cells = owners{}, map[uint64]*cell{}
	t.kills.Add(1)
}
