package pgfollow

import (
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A ledger is the leader's state, as its messages have told it.
type ledger struct {
	last     messageID
	progress progress
	position source.Position

	shapes   map[string]pgshape.Registered // by group
	complete bool                          // shapes lacks none of the leader's
}

func (l *ledger) record(m message, now clock.Time) {
	if m.Term != l.last.Term || m.Seq != l.last.Seq+1 {
		l.complete = false
	}
	if m.AllShapes || l.shapes == nil {
		l.shapes, l.complete = map[string]pgshape.Registered{}, m.AllShapes
	}
	l.last, l.progress, l.position = messageID{m.Term, m.Seq}, m.progress, m.Position
	for _, listed := range m.Shapes {
		shape, err := pgshape.Parse(string(listed.Text))
		if err != nil {
			l.complete = false
			continue
		}
		l.shapes[shape.Group()] = pgshape.Registered{Shape: shape, Asked: now.Add(-listed.Age)}
	}
}

func list(shapes []pgshape.Registered, now clock.Time) []listedShape {
	listed := make([]listedShape, len(shapes))
	for i, r := range shapes {
		listed[i] = listedShape{[]byte(r.Shape.String()), now.Sub(r.Asked)}
	}
	return listed
}
