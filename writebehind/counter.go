package writebehind

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/journal"
)

// A Delta is the sum of some Adds to one key, as the sink gets it.
type Delta[K comparable] struct {
	Key K
	N   int64

	// Seq is greater for each later Delta of the key. A retry has the same Seq and
	// the same N, so a sink that skips what it has seen counts each Add once.
	Seq int64
}

// A Total is what the source has for one counter, read in one statement.
type Total struct {
	N   int64
	Seq int64 // of the last Delta that N includes, or 0
}

// Counter is a set of sums whose increments reach the source later. It is safe for
// concurrent use.
//
// It caches the source's totals, which only a flush changes, and each read adds
// what is in the journal. So an Add invalidates nothing, and a counter that is both
// read and added to all the time is loaded once for each flush.
type Counter[K comparable] struct {
	base[K, Total, Delta[K]]
	load func(context.Context, K) (Total, error)

	// synced is a Snapshot.Acked whose invalidations this process has applied.
	synced atomic.Int64
}

// NewCounter returns a Counter that reads the source with load and writes it with
// sink, and starts its flusher. Close it before the client. The arguments are as
// for New. A key that is not found counts as zero.
func NewCounter[K comparable](client *larder.Client, name string,
	load func(context.Context, K) (Total, error), sink func(context.Context, []Delta[K]) error, opts Options[K, Total],
) (*Counter[K], error) {
	if load == nil {
		return nil, errNoLoader
	}
	c := &Counter[K]{load: load}
	c.convert = toDelta
	if err := c.prepare(client, name, sink, opts); err != nil {
		return nil, err
	}
	if err := c.start(client, journal.Counters, c.loadOne, c.loadMany); err != nil {
		return nil, err
	}
	return c, nil
}

// Add returns nil once n, which may be negative, is in the journal. Reads on every
// instance then include it. See ErrFull and ErrUnconfirmed.
func (c *Counter[K]) Add(ctx context.Context, key K, n int64) error {
	return c.append(ctx, key, journal.Body{Op: journal.Add}, n)
}

// Get returns the source's total plus what has not been flushed. It takes a round
// trip to Redis; see Options.Strict for when that fails.
//
// An entry whose loader calls Get is invalidated by each flush, not by each Add.
func (c *Counter[K]) Get(ctx context.Context, key K) (int64, error) {
	snapshot, err := c.snapshot(ctx, []K{key})
	if err != nil {
		return 0, err
	}
	total, err := c.cache.Get(ctx, key)
	if err != nil {
		return 0, err
	}
	return sum(total, snapshot.Keys[0], snapshot.Tick), nil
}

// maxKeys is the limit of larder.Cache.GetMany.
const maxKeys = 10_000

// GetMany is Get for up to 10,000 keys, with one read of the journal. If some keys
// fail, it returns the others together with a *larder.BatchError.
func (c *Counter[K]) GetMany(ctx context.Context, keys []K) (map[K]int64, error) {
	if len(keys) > maxKeys {
		return nil, c.wrap(fmt.Errorf("a batch of %d keys is %w of %d", len(keys), larder.ErrLimit, maxKeys))
	}
	snapshot, err := c.snapshot(ctx, keys)
	if err != nil {
		return nil, err
	}
	totals, err := c.cache.GetMany(ctx, keys)
	sums := make(map[K]int64, len(totals))
	for i, key := range keys {
		if total, ok := totals[key]; ok {
			sums[key] = sum(total, snapshot.Keys[i], snapshot.Tick)
		}
	}
	return sums, err
}

// Ref returns the Ref of key's total. Invalidate it after changing the row yourself.
func (c *Counter[K]) Ref(key K) larder.Ref { return c.cache.Ref(key) }

// Flush is as Cache.Flush.
func (c *Counter[K]) Flush(ctx context.Context) error { return c.flush(ctx) }

// Close is as Cache.Close.
func (c *Counter[K]) Close(ctx context.Context) error { return c.close(ctx) }

// snapshot reads the journal. A total that is read afterwards includes every amount
// that had left the journal by then. Without the Sync:
//
//	flusher: commits an amount, invalidates the total, and removes the amount
//	reader:  finds nothing in the journal
//	reader:  has not heard of the invalidation yet, and uses the older total
func (c *Counter[K]) snapshot(ctx context.Context, keys []K) (journal.Snapshot, error) {
	ids, err := c.idsOf(keys)
	if err != nil {
		return journal.Snapshot{}, err
	}
	var s journal.Snapshot
	err = c.readJournal(ctx, func(ctx context.Context) (err error) {
		if s, err = c.journal.Read(ctx, ids); err != nil || s.Acked == c.synced.Load() {
			return err
		}
		if err = c.core.Sync(ctx); err == nil {
			c.synced.Store(s.Acked)
		}
		return err
	})
	if err != nil {
		return journal.Snapshot{Keys: make([]journal.Unflushed, len(keys))}, c.withoutJournal(ctx, err)
	}
	return s, nil
}

// sum adds to a total the parts, read from the journal at tick, that it lacks.
func sum(total Total, u journal.Unflushed, tick int64) int64 {
	switch {
	case total.Seq > tick: // a later claim took the waiting part, and was committed
		return total.N
	case total.Seq >= u.Seq: // the sent part is committed, or there is none
		return total.N + u.Waiting.Amount
	}
	return total.N + u.Sent.Amount + u.Waiting.Amount
}

func toDelta[K comparable](key K, body journal.Body, stored journal.Record) (Delta[K], error) {
	if body.Op != journal.Add {
		return Delta[K]{}, fmt.Errorf("%q is not an operation on counters", body.Op)
	}
	return Delta[K]{key, stored.Amount, stored.Seq}, nil
}

func (c *Counter[K]) loadOne(ctx context.Context, key K) (Total, error) {
	total, err := c.load(ctx, key)
	if errors.Is(err, larder.ErrNotFound) {
		return Total{}, nil
	}
	return total, err
}

func (c *Counter[K]) loadMany(ctx context.Context, keys []K) (map[K]Total, error) {
	found, err := c.opts.Cache.LoadMany(ctx, keys)
	totals := make(map[K]Total, len(keys))
	for _, key := range keys {
		totals[key] = found[key]
	}
	return totals, err
}
