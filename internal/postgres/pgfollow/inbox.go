package pgfollow

import (
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A batch is what the leader publishes in one round.
type batch struct {
	changes pgshape.Changes
	xids    []uint32 // of the transactions that changed rows
	refs    []string // from the catalog
	answers []answer

	shapes    []listedShape
	allShapes bool

	through pglogrepl.LSN // the stream has been read up to here
	catalog int64
}

// A barrier is a moment and the end of the WAL at it. Once the stream has been
// published that far, the moment is a watermark.
type barrier struct {
	lsn     pglogrepl.LSN
	began   time.Time
	stamp   int64 // on PostgreSQL's clock
	instant source.Instant
	inLog   bool // instant could be read
	answers []answer
}

// A look is a request that waits for a barrier.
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
// Invariant: a barrier, or the answer to an own write, leaves it only with or after the Refs
// of every earlier commit. For rows that follows from the order of the stream. For a change of
// schema, both wait until the watcher has read the catalogs after each earlier announcement.
// Where changes are not announced, both come from the watcher, after it has looked for one.
type inbox struct {
	toPublish, toAnswer, toWatch chan struct{}

	mu            sync.Mutex // protects the fields below; no I/O under it
	batch         batch
	barriers      []barrier // oldest first
	looks         []look
	writes        []answer       // to own writes, for the watcher to pass on
	announcements []announcement // oldest first; each stays until its Refs are in the batch
	announced     bool           // every change of schema is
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
	if !b.changes.Empty() || b.refs != nil || b.answers != nil || in.reached() > 0 {
		signal(in.toPublish)
	}
	if b.answers != nil {
		signal(in.toAnswer)
	}
	if in.looks != nil || in.writes != nil {
		signal(in.toWatch)
	}
}

// answerWrite answers an own write as soon as the invariant allows. Call it within update.
func (in *inbox) answerWrite(a answer) {
	if in.announced && len(in.announcements) == 0 {
		in.batch.answers = append(in.batch.answers, a)
	} else {
		in.writes = append(in.writes, a)
	}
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
		b, reached = in.batch, in.barriers[:n:n]
		in.batch, in.barriers = batch{through: b.through, catalog: b.catalog}, in.barriers[n:]
	})
	return b, reached
}
