package pgfollow

import (
	"crypto/rand"
	"maps"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A ledger is the leader's state, as its messages have told it.
type ledger struct {
	// From the latest message that the member could apply, by any route.
	at       place
	progress progress

	// From the handovers, which a link gets in order and without loss while it is open.
	term     string
	shapes   map[string]pgshape.Registered // by group
	members  []memberID
	complete bool  // shapes lacks none of the leader's
	listedAt place // of the last full list, whose news has the Refs of the shapes that it leaves out

	marker   string // that finalLedger waits for
	markerIn chan struct{}
}

func (l *ledger) advance(m message) {
	if m.At.Term != l.at.Term || m.At.Seq > l.at.Seq || m.At.Seq == l.at.Seq && m.Progress.Through >= l.progress.Through {
		l.at, l.progress = m.At, m.Progress
	}
}

func (l *ledger) record(m message, now clock.Time) {
	if m.Handover.AllShapes || m.At.Term != l.term {
		l.shapes, l.complete = map[string]pgshape.Registered{}, m.Handover.AllShapes
		l.listedAt = m.At
	}
	l.term, l.members = m.At.Term, m.Handover.Members
	for _, listed := range m.Handover.Shapes {
		shape, err := pgshape.Parse(string(listed.Text))
		if err != nil {
			l.complete = false
			continue
		}
		l.shapes[shape.Group()] = pgshape.Registered{Shape: shape, Asked: now.Add(-listed.Age)}
	}
}

// knows reports whether the ledger has all that a successor needs of a term.
func (l *ledger) knows(term string) bool {
	return l.complete && l.term == term && l.at.reaches(l.listedAt)
}

// forgetLedger is called when a handover may have been missed.
func (m *member) forgetLedger() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledger.complete = false
}

func (m *member) knownShapes() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.ledger.shapes)
}

func (m *member) copyOfLedger() ledger {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledger
	l.shapes = maps.Clone(l.shapes)
	return l
}

// expectMarker returns a new marker, and a channel that is closed when the link has had it.
func (m *member) expectMarker() (string, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledger.marker, m.ledger.markerIn = rand.Text(), make(chan struct{})
	return m.ledger.marker, m.ledger.markerIn
}

func (m *member) sawMarker(marker string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if marker == m.ledger.marker {
		m.ledger.marker = ""
		close(m.ledger.markerIn)
	}
}

func list(shapes []pgshape.Registered, now clock.Time) []listedShape {
	listed := make([]listedShape, len(shapes))
	for i, r := range shapes {
		listed[i] = listedShape{[]byte(r.Shape.String()), now.Sub(r.Asked)}
	}
	return listed
}
