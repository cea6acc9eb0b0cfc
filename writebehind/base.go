package writebehind

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/journal"
	"github.com/larder-cache/larder/internal/observe/insight"
)

// base is what a Cache and a Counter have in common. V is what is cached, and R
// what the sink is given.
type base[K comparable, V, R any] struct {
	core    addon.Core
	name    string
	opts    Options[K, V]
	keys    *keys.Encoder[K]
	log     *slog.Logger
	journal journal.Journal
	cache   *larder.Cache[K, V]

	sink    func(context.Context, []R) error
	convert func(K, journal.Body, journal.Record) (R, error)
	flusher flusherState
	health  health

	// Writes hold closeMu for reading, so that Close knows when the last has ended.
	closeMu sync.RWMutex
	closed  bool

	warnRead rate.Sometimes
}

// prepare checks the arguments of a constructor. It starts nothing.
func (b *base[K, V, R]) prepare(client *larder.Client, name string, sink func(context.Context, []R) error, opts Options[K, V]) (err error) {
	if client == nil || sink == nil {
		return errors.New("writebehind: the client and the sink must not be nil")
	}
	if b.opts, err = opts.withDefaults(); err != nil {
		return err
	}
	b.core, b.name, b.sink = addon.Of(client), name, sink
	b.log = b.core.Logger().With("cache", name)
	b.warnRead.Interval, b.health.warnLoss.Interval = time.Minute, time.Second
	if b.keys, err = keys.New[K](); err != nil {
		return b.wrap(err)
	}
	if b.keys.HasVariants() {
		return b.wrap(errors.New("a key with a variant field cannot be written, since its variants share one row"))
	}
	return b.wrap(b.keys.CanDecode())
}

// start makes the cache, which reserves the name, and then the journal and its flusher.
func (b *base[K, V, R]) start(client *larder.Client, kind journal.Kind,
	load func(context.Context, K) (V, error), loadMany func(context.Context, []K) (map[K]V, error),
) (err error) {
	opts := b.opts.Cache
	if opts.LoadMany != nil {
		opts.LoadMany = loadMany
	}
	if b.cache, err = larder.New(client, b.name, load, opts); err != nil {
		return err
	}
	b.journal = journal.Open(b.core, journal.Config{Name: b.name, Kind: kind, Limit: b.opts.MaxPending, Replicas: b.opts.Replicas, OnLoss: b.noteLoss})
	b.startFlusher()
	insight.Of(addon.Of(client)).Journals.Add(b.name, b.snapshotHealth)
	if b.core.Store() == nil {
		b.core.OnClose(b.closeWithClient)
	}
	return nil
}

func (b *base[K, V, R]) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writebehind: %s: %w", b.name, err)
}

// identify returns a key's text, and the id of its record.
func (b *base[K, V, R]) identify(key K) (text, id string, err error) {
	if text, _, err = b.keys.Encode(key); err != nil {
		return "", "", b.wrap(fmt.Errorf("encoding a key: %w", err))
	}
	keyRef := ref.Key(b.name, text)
	if err := ref.Check(keyRef); err != nil {
		return "", "", b.wrap(err)
	}
	return text, b.core.Hider().HideRef(keyRef), nil
}

func (b *base[K, V, R]) idsOf(keys []K) (ids []string, err error) {
	ids = make([]string, len(keys))
	for i, key := range keys {
		if _, ids[i], err = b.identify(key); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// append puts one write in the journal.
func (b *base[K, V, R]) append(ctx context.Context, key K, body journal.Body, amount int64) error {
	text, id, err := b.identify(key)
	if err != nil {
		return err
	}
	body.Key = text
	sealed, err := body.Seal(b.core, id)
	if err != nil {
		return b.wrap(err)
	}

	b.closeMu.RLock()
	defer b.closeMu.RUnlock()
	if b.closed {
		return b.wrap(larder.ErrClosed)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := b.core.Health().Outage; err != nil { // each attempt could wait a second, and end unconfirmed
		b.health.failedWrites.Add(1)
		return b.wrap(fmt.Errorf("the write was not made, because Redis is unavailable: %w", err))
	}
	ready, err := b.journal.Append(ctx, id, journal.Part{Body: sealed, Amount: amount})
	if err != nil {
		b.health.failedWrites.Add(1)
	}
	if errors.Is(err, ErrFull) {
		b.flusher.full.Store(true)
		b.flusher.wake()
	} else if ready >= b.opts.BatchSize {
		b.flusher.wake()
	}
	return b.wrap(err)
}

// readJournal runs the part of a read that needs the journal, within one time limit.
// Unless it is Strict, it does not wait for a Redis that is known to be in trouble.
func (b *base[K, V, R]) readJournal(ctx context.Context, read func(context.Context) error) error {
	if b.opts.Strict || b.core.Store() == nil {
		return read(ctx)
	}
	return b.core.Consult(ctx, read)
}

// withoutJournal decides about a read that could not see the journal. If it returns nil
// the read goes on with the source alone, and nothing built from it is cached.
func (b *base[K, V, R]) withoutJournal(ctx context.Context, cause error) error {
	if b.opts.Strict || ctx.Err() != nil {
		return b.wrap(fmt.Errorf("reading the journal: %w", cause))
	}
	larder.DoNotStore(ctx)
	b.warnRead.Do(func() {
		b.log.Warn("writebehind: the journal cannot be read, so reads may lack unflushed writes", "error", cause)
	})
	return nil
}

// flushPoll is how often flush looks at the journal, which other instances drain too.
const flushPoll = 10 * time.Millisecond

// flush returns ErrLost for the losses that no earlier call has reported.
func (b *base[K, V, R]) flush(ctx context.Context) error {
	reported := b.health.reportedLosses.Load()
	err := b.awaitFlushed(ctx)
	if err == nil && b.core.Store() != nil {
		err = b.wrap(b.flusher.awaitClaim(ctx))
	}
	if losses := b.health.losses.Load(); losses > reported {
		b.health.reportedLosses.Store(losses)
		err = errors.Join(err, b.wrap(ErrLost))
	}
	return err
}

func (b *base[K, V, R]) awaitFlushed(ctx context.Context) error {
	var upTo int64
	for {
		status, err := b.journal.Status(ctx)
		switch {
		case err != nil:
			if ctx.Err() == nil {
				b.flusher.failure.Store(&err)
			}
		case status.Damaged:
			upTo = 0 // a repair can give records later ticks
			signal(b.flusher.flushWanted)
		default:
			if upTo == 0 {
				upTo = status.Tick
				b.flusher.flushNow(upTo)
			}
			if status.Pending == 0 || status.OldestTick > upTo {
				return nil
			}
		}
		select {
		case <-time.After(flushPoll):
			continue
		case <-ctx.Done():
			err = ctx.Err()
		case <-b.flusher.stopped:
			err = larder.ErrClosed
		}
		if cause := b.flusher.failure.Load(); cause != nil {
			err = fmt.Errorf("%w; the last attempt failed with: %w", err, *cause)
		}
		return b.wrap(fmt.Errorf("not everything was flushed: %w", err))
	}
}

func (b *base[K, V, R]) close(ctx context.Context) error {
	b.closeMu.Lock()
	again := b.closed
	b.closed = true
	b.closeMu.Unlock()
	if again {
		return nil
	}
	err := b.flush(ctx)
	b.flusher.stop(ctx)
	return err
}

// closeWithClient flushes a journal that would otherwise vanish with the process. A
// sink that keeps failing must not hold up a Client.Close that has no deadline.
func (b *base[K, V, R]) closeWithClient(ctx context.Context) error {
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.opts.SinkTimeout)
		defer cancel()
	}
	return b.close(ctx)
}
