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

// A look is a request that waits for a reading of the catalog.
type look struct {
	answer
	shapes []pgshape.Shape
}

// An inbox joins the leader's goroutines: the stream and the watcher fill it, and
// the publisher empties it.
type inbox struct {
	toPublish, toAnswer, toLook chan struct{}

	mu       sync.Mutex // protects the fields below; no I/O under it
	batch    batch
	barriers []barrier // oldest first
	looks    []look
}

// update changes the inbox, and wakes whoever then has work.
func (in *inbox) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	if b := &in.batch; !b.changes.Empty() || b.refs != nil || b.answers != nil || in.reached() > 0 {
		signal(in.toPublish)
	}
	if in.batch.answers != nil {
		signal(in.toAnswer)
	}
	if in.looks != nil {
		signal(in.toLook)
	}
}

func (in *inbox) reached() (n int) {
	for n < len(in.barriers) && in.barriers[n].lsn <= in.batch.through {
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
