// Package journal keeps the writes that have yet to reach a write-behind sink, in
// Redis or in the process.
//
// A journal has one record for each key, with up to two parts. The waiting part
// takes new writes: a value replaces it, an amount adds to it. A flusher's claim
// turns it into the sent part, which gets a sequence number and then never
// changes. The key's next waiting part is claimed only once the sent one is gone,
// so flushers work in parallel and a key's writes stay in order.
//
// Sequence numbers and the ages of writes are ticks: the server's time in
// microseconds, or one more than the last tick if that is greater.
package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
)

var (
	// ErrFull means that a write was refused because the backlog is at its limit.
	ErrFull = fmt.Errorf("the write-behind backlog is %w", ref.ErrLimit)

	// ErrUnconfirmed means that a change may have been made, or may yet be.
	ErrUnconfirmed = errors.New("the journal may or may not have the write")
)

// Kind says how writes to one key coalesce.
type Kind string

// The kinds of journal.
const (
	Values   Kind = "values"
	Counters Kind = "counters"
)

// Config describes a Journal.
type Config struct {
	Name     string
	Kind     Kind
	Limit    int // of records, dead ones included
	Replicas int // that must have each write and each claim

	// OnLoss, unless nil, is called when Redis is found to have lost records that
	// may not have been flushed. It must not block.
	OnLoss func()
}

// A Journal is safe for concurrent use.
type Journal interface {
	// Append adds a write, and returns how many records await a first attempt.
	Append(ctx context.Context, id string, write Part) (ready int, err error)

	// Read returns what the journal holds for ids, as of one moment.
	Read(ctx context.Context, ids []string) (Snapshot, error)

	// Claim leases records to the caller.
	Claim(ctx context.Context, want Want) (Batch, error)

	// Ack removes the sent parts that still have these sequence numbers.
	Ack(ctx context.Context, records []Record) error

	// Fail gives back the records that are still under b's lease, and reports
	// whether one became a dead letter.
	Fail(ctx context.Context, b Batch, f Failure) (dead bool, err error)

	Status(ctx context.Context) (Status, error)
}

// Open returns a journal in the client's Redis or, if it has none, in the process.
func Open(core addon.Core, cfg Config) Journal {
	if core.Store() == nil {
		return openMemory(core, cfg)
	}
	return OpenRedis(core, cfg)
}

// A Part is one write, or several coalesced.
type Part struct {
	Body   []byte // a sealed Body
	Amount int64  // for Counters
}

// A Record is a key's sent part.
type Record struct {
	ID string // the key's Ref, as the Hider returns it
	Part
	Seq      int64
	Attempts int // claims so far
}

// A Snapshot is the outcome of Read.
type Snapshot struct {
	Tick  int64 // every later claim has a greater sequence number, and no earlier one
	Acked int64 // changes with every Ack
	Keys  []Unflushed
}

// Unflushed is what a journal holds for one key. An absent part is zero.
type Unflushed struct {
	Waiting, Sent Part // of Counters, only the amounts
	Seq           int64
}

// Want says what Claim may take.
type Want struct {
	Size  int
	Lease time.Duration

	// Fresh allows records that await a first attempt, if there are Size of them,
	// or the oldest is Age old or was written by the tick UpTo.
	Fresh bool
	Age   time.Duration
	UpTo  int64

	// Retries allows records whose lease or back-off has run out. They go first.
	Retries bool
}

// maxBatchBytes ends a batch early, so that large values do not stall Redis.
const maxBatchBytes = 8 << 20

// A Batch is the outcome of Claim.
type Batch struct {
	Records []Record
	Retry   bool
	Lease   int64         // when it ends, which also tells it from other leases
	Wait    time.Duration // if there are no records, until there may be; at most Want.Age

	// Of the whole journal, before the claim: records that are leased or await a
	// retry, and dead letters.
	Unacked, Dead int
}

// Failure says what becomes of a batch that failed.
type Failure struct {
	Delay time.Duration // until the next attempt
	Split int           // the largest batch that its records may be in from now on

	// The rest applies to a batch of one. It becomes a dead letter when it has failed
	// alone MaxFailures times, if RecordAtFault is set or there was an Ack since it first failed.
	MaxFailures   int
	RecordAtFault bool
	Reason        []byte // sealed
}

// Status sums up a journal.
type Status struct {
	Name    string
	Pending int           // records, without the dead ones
	Dead    int           // dead letters
	Oldest  time.Duration // the age of the oldest pending write

	// Damaged says that Redis has evicted part of the journal, so that the figures
	// may be wrong until the next Claim repairs it.
	Damaged bool

	Tick, OldestTick int64
}

// Statuses returns the Status of every journal in the client's namespace, by name.
// It takes one round trip, and one more for each journal.
func Statuses(ctx context.Context, core addon.Core) ([]Status, error) {
	names, err := Names(ctx, core)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(names))
	for i, name := range names {
		if statuses[i], err = Open(core, Config{Name: name}).Status(ctx); err != nil {
			return nil, fmt.Errorf("journal %s: %w", name, err)
		}
	}
	return statuses, nil
}
