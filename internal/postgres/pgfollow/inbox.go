package pgfollow

import (
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A batch is what the leader publishes in one round.
type batch struct {
	changes pgshape.Changes
	xids    []uint32 // of the transactions that changed rows
	refs    []string // from the catalog

	shapes    []listedShape
	allShapes bool
	activity  []pgshape.Activity

	through pglogrepl.LSN // the stream has been read up to here
	catalog int64
}

// A barrier is a moment and the end of the WAL at it. Once the stream has been
// published that far, the moment is a watermark.
type barrier struct {
	lsn      pglogrepl.LSN
	began    time.Time
	stamp    int64 // on PostgreSQL's clock, in milliseconds
	snapshot snapshot
	instant  source.Instant
	inLog    bool // instant was read, so the log can get the watermark
	grants   map[memberID]clock.Time
	answers  []answer
}

// A look is a question that waits for a barrier.
type look struct {
	answer answer
	shapes []pgshape.Shape
}

// An announcement is a commit in which the event trigger said that the schema has changed.
type announcement struct {
	xid uint32
	end pglogrepl.LSN
}

// An inbox joins the leader's goroutines: the stream and the watcher fill it, and
// the publisher empties it.
//
// Invariant: a barrier leaves it only with or after the Refs of every earlier commit. For
// rows that follows from the order of the stream. For a change of schema, a barrier waits
// until the watcher has read the catalogs after each earlier announcement. Where changes are
// not announced, the watcher looks for one before it puts the barrier in.
type inbox struct {
	toPublish, toAnswer, toWatch chan struct{}

	mu            sync.Mutex // protects the fields below; no I/O under it
	batch         batch
	barriers      []barrier // oldest first
	looks         []look
	writes        []answer       // to writers; they wait for a barrier, but need no look
	toRegister    []question     // for the watcher to pass to the stream through the WAL
	hurried       bool           // a lease is about to end, or is a member's first
	announcements []announcement // oldest first; each stays until its Refs are in the batch
}

func newInbox() *inbox {
	return &inbox{toPublish: make(chan struct{}, 1), toAnswer: make(chan struct{}, 1), toWatch: make(chan struct{}, 1)}
}

// update changes the inbox, and wakes whoever then has work.
func (in *inbox) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	b := &in.batch
	reached := in.reached() > 0
	if !b.changes.Empty() || b.refs != nil || reached {
		signal(in.toPublish)
	}
	if reached {
		signal(in.toAnswer)
	}
}

// ask takes a question that a member has sent.
func (in *inbox) ask(q question) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case q.Shapes != nil || q.Drop != nil || q.List:
		in.toRegister = append(in.toRegister, q)
	case q.Look:
		in.looks = append(in.looks, look{answer: answer{ID: q.ID}})
	default:
		in.writes = append(in.writes, answer{ID: q.ID})
	}
	signal(in.toWatch)
}

// hurry has the next leases granted without waiting for a tick.
func (in *inbox) hurry() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.hurried = true
	signal(in.toWatch)
}

// reached returns how many barriers the batch makes into watermarks.
func (in *inbox) reached() (n int) {
	limit := in.batch.through
	if len(in.announcements) > 0 {
		limit = min(limit, in.announcements[0].end-1)
	}
	for n < len(in.barriers) && in.barriers[n].lsn <= limit {
		n++
	}
	return n
}

// take returns the batch, and the barriers that it reaches.
func (in *inbox) take() (b batch, reached []barrier) {
	in.update(func() {
		n := in.reached()
		drain(in.toPublish)
		drain(in.toAnswer)
		b, reached = in.batch, in.barriers[:n:n]
		in.batch, in.barriers = batch{through: b.through, catalog: b.catalog}, in.barriers[n:]
	})
	return b, reached
}

func drain(ch <-chan struct{}) {
	select {
	case <-ch:
	default:
	}
}
