package publish

import (
	"sync"
	"time"
)

const (
	// maxGathered is the most Refs that share a record.
	maxGathered = 500

	// gatherFor is how long a group waits for the record before it, at most.
	gatherFor = 2 * time.Millisecond
)

// A gatherer makes one record of the calls that arrive while another is on its way.
// A call that finds none on its way is not delayed.
type gatherer struct {
	mu      sync.Mutex // protects what follows, and a group's refs; no I/O under it
	sending int
	next    *group
}

type group struct {
	refs      []string
	due, done chan struct{}
	err       error // set before done is closed
}

// do has send called with refs among others, and returns its error.
func (g *gatherer) do(refs []string, send func([]string) error) error {
	g.mu.Lock()
	mine := g.next
	switch {
	case mine != nil && len(mine.refs)+len(refs) <= maxGathered:
		mine.refs = append(mine.refs, refs...)
		g.mu.Unlock()
		<-mine.done
		return mine.err
	case mine != nil || g.sending == 0:
		g.sending++
		g.mu.Unlock()
		defer g.finish()
		return send(refs)
	}
	mine = &group{refs: append([]string(nil), refs...), due: make(chan struct{}, 1), done: make(chan struct{})}
	g.next = mine
	g.mu.Unlock()

	select {
	case <-mine.due:
	case <-time.After(gatherFor):
	}
	g.mu.Lock()
	g.next, g.sending = nil, g.sending+1
	g.mu.Unlock()
	defer g.finish()
	defer close(mine.done)
	mine.err = send(mine.refs)
	return mine.err
}

func (g *gatherer) finish() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sending--; g.next != nil && len(g.next.due) == 0 {
		g.next.due <- struct{}{}
	}
}
