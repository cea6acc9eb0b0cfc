package pgshape

import (
	"cmp"
	"maps"
	"slices"

	"github.com/larder-cache/larder/internal/clock"
)

const (
	// MaxShapes limits the shapes in use.
	MaxShapes = 4096

	// MaxTableShapes limits those on one table.
	MaxTableShapes = 256
)

// A Registered shape is one in use.
type Registered struct {
	Shape Shape
	Asked clock.Time // when a process last asked for it

	returned bool // it was dropped to make room, and was asked for again
}

// Register adds a shape or renews it. It reports whether it has dropped others to make room.
func (m *Matcher) Register(r Registered, out *Changes) (dropped bool) {
	group, home := r.Shape.Group(), m.table(r.Shape.Table)
	last, known := m.shapes[group]
	r.returned = last.returned || m.displaced[group]
	if !known {
		switch {
		case home.own >= MaxTableShapes:
			dropped = m.makeRoom(func(s Shape) bool { return s.Table == r.Shape.Table }, out)
		case len(m.shapes) >= MaxShapes:
			dropped = m.makeRoom(func(Shape) bool { return true }, out)
		}
		m.added++
		home.own++
		for _, oid := range r.Shape.Holders() {
			t := m.table(oid)
			t.shapes = append(t.shapes, bind(r.Shape, m.added, t.relation))
		}
	}
	m.shapes[group] = r
	return dropped
}

// makeRoom drops an eighth of some shapes, the oldest first. A hit asks for nothing, so
// the leader cannot see which are in use. But one that is comes back at once, and is then
// the last to go again.
func (m *Matcher) makeRoom(among func(Shape) bool, out *Changes) bool {
	candidates := slices.DeleteFunc(m.Shapes(), func(r Registered) bool { return !among(r.Shape) })
	slices.SortFunc(candidates, func(a, b Registered) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Asked, b.Asked))
	})
	if m.displaced == nil || len(m.displaced) > MaxShapes {
		m.displaced = map[string]bool{}
	}
	for _, r := range candidates[:len(candidates)/8] {
		m.displaced[r.Shape.Group()] = true
		m.Drop(r.Shape.Group(), out)
	}
	return true
}

func (r Registered) rank() int {
	if r.returned {
		return 1
	}
	return 0
}

// Drop stops matching a shape, and ends its entries.
func (m *Matcher) Drop(group string, out *Changes) {
	out.End(DropGroup(group))
	r, known := m.shapes[group]
	if !known {
		return
	}
	delete(m.shapes, group)
	m.table(r.Shape.Table).own--
	for _, oid := range r.Shape.Holders() {
		t := m.table(oid)
		t.shapes = slices.DeleteFunc(t.shapes, func(b boundShape) bool { return b.shape.Group() == group })
	}
}

// Shapes returns the shapes in use.
func (m *Matcher) Shapes() []Registered { return slices.Collect(maps.Values(m.shapes)) }

// Expire drops the shapes last asked for before a moment.
func (m *Matcher) Expire(before clock.Time, out *Changes) {
	for group, r := range m.shapes {
		if r.Asked < before {
			m.Drop(group, out)
		}
	}
}
