package writebehind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/journal"
)

// flusherState is how other goroutines steer the one that flushes.
type flusherState struct {
	woken, flushWanted chan struct{} // each has room for one signal
	stopping, stopped  chan struct{}
	claiming           chan struct{}      // holds one element while a claim is under way
	abort              context.CancelFunc // ends the sink's context

	upTo    atomic.Int64          // writes up to this tick do not wait for Interval
	full    atomic.Bool           // a write was refused, so none should wait
	failure atomic.Pointer[error] // of the last attempt
	warn    rate.Sometimes
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// wake says that a batch is ready.
func (f *flusherState) wake() { signal(f.woken) }

// flushNow has the writes up to a tick sent at once. It ends a back-off.
func (f *flusherState) flushNow(tick int64) {
	for old := f.upTo.Load(); old < tick && !f.upTo.CompareAndSwap(old, tick); {
		old = f.upTo.Load()
	}
	signal(f.flushWanted)
}

// awaitClaim returns once the reply to a claim under way has been read. Without it:
//
//	flusher: its claim finds records gone, and repairs the journal
//	Flush:   finds the journal sound and empty, and returns nil
//	flusher: reads the reply, and notes the loss
func (f *flusherState) awaitClaim(ctx context.Context) error {
	select {
	case f.claiming <- struct{}{}:
		<-f.claiming
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stop lets a batch under way finish, unless ctx ends first.
func (f *flusherState) stop(ctx context.Context) {
	defer f.abort()
	close(f.stopping)
	select {
	case <-f.stopped:
	case <-ctx.Done():
	}
}

const (
	minBackOff = 50 * time.Millisecond
	maxBackOff = 10 * time.Second

	// pieces is how many batches a failed one is split into.
	pieces = 4
)

// backOff returns the delay after that many failures in a row.
func backOff(failures int) time.Duration {
	d := min(minBackOff<<min(max(failures, 1)-1, 10), maxBackOff)
	return d/2 + rand.N(d/2)
}

// A backOffState is the back-off for one kind of batch. First attempts and retries each
// have their own, so that a record that keeps failing does not delay new ones.
type backOffState struct {
	failures int
	opens    time.Time
}

func (l *backOffState) fail() {
	l.failures++
	l.opens = time.Now().Add(backOff(l.failures))
}

// limit shortens a wait that would go past the end of the back-off.
func (l *backOffState) limit(wait time.Duration, wasOpen bool) time.Duration {
	if wasOpen {
		return wait
	}
	return min(wait, time.Until(l.opens))
}

type backOffs struct{ fresh, retries backOffState }

func (b *base[K, V, R]) startFlusher() {
	f := &b.flusher
	f.woken, f.flushWanted = make(chan struct{}, 1), make(chan struct{}, 1)
	f.stopping, f.stopped = make(chan struct{}), make(chan struct{})
	f.claiming, f.warn.Interval = make(chan struct{}, 1), time.Minute
	var ctx context.Context
	ctx, f.abort = context.WithCancel(context.Background())
	go func() {
		select {
		case <-b.core.Done():
			f.abort()
		case <-ctx.Done():
		}
	}()
	go b.flushForever(ctx)
}

func (b *base[K, V, R]) flushForever(ctx context.Context) {
	f := &b.flusher
	defer close(f.stopped)
	var l backOffs
	for ctx.Err() == nil {
		wait, woken := b.step(ctx, &l), f.woken
		if time.Now().Before(l.fresh.opens) {
			woken = nil
		}
		select {
		case <-f.stopping:
			return
		case <-ctx.Done():
		case <-woken:
		case <-f.flushWanted:
			l = backOffs{}
		case <-time.After(wait):
		}
	}
}

// step sends one batch if there is one, and returns how long to wait for the next.
func (b *base[K, V, R]) step(ctx context.Context, l *backOffs) time.Duration {
	began := time.Now() // before the lease begins, so that the sink's time ends within it
	want := journal.Want{
		Size: b.opts.BatchSize, Lease: 2 * b.opts.SinkTimeout, Age: b.opts.Interval, UpTo: b.flusher.upTo.Load(),
		Fresh: !began.Before(l.fresh.opens), Retries: !began.Before(l.retries.opens),
	}
	if want.Fresh && b.flusher.full.Swap(false) {
		want.UpTo = math.MaxInt64
	}
	b.flusher.claiming <- struct{}{}
	batch, err := b.journal.Claim(ctx, want)
	<-b.flusher.claiming
	b.clearAfterLoss(ctx)
	b.health.noteClaim(batch, err, b.core.Now())
	if err != nil {
		b.report(ctx, err)
		l.fresh.fail()
		l.retries = l.fresh
		return time.Until(l.fresh.opens)
	}
	if len(batch.Records) == 0 {
		// A lease that another instance takes meanwhile is seen within SinkTimeout.
		return l.fresh.limit(l.retries.limit(min(batch.Wait, b.opts.SinkTimeout), want.Retries), want.Fresh)
	}

	switch err := b.deliver(ctx, batch, began.Add(b.opts.SinkTimeout)); {
	case err == nil:
		*l = backOffs{}
		b.flusher.failure.Store(nil)
		b.health.busySince.Store(0)
	case isRejection(err) || errors.Is(err, errUnreadable): // the sink is not in trouble
	case batch.Retry:
		l.retries.fail()
	default:
		l.fresh.fail()
	}
	return 0
}

var errUnreadable = errors.New("the record cannot be read")

// deliver sends a batch to the sink, and acknowledges it or gives it back.
//
// The invalidation comes before the acknowledgement. The other way round, a crash
// would lose it, and this could happen:
//
//	flusher: commits an amount, and removes it from the journal
//	reader:  finds nothing in the journal, and the older total in the cache
func (b *base[K, V, R]) deliver(ctx context.Context, batch journal.Batch, deadline time.Time) error {
	var refs []string
	err := guarded(func() error {
		var records []R
		if records, refs = b.open(ctx, &batch); len(records) == 0 {
			return errUnreadable
		}
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return b.sink(ctx, records)
	})
	if err != nil {
		b.giveBack(ctx, batch, err)
		return err
	}
	for failures := 1; ; failures++ {
		if err = b.core.Sources().Publish(ctx, refs); err == nil {
			err = b.journal.Ack(ctx, batch.Records)
		}
		if err == nil {
			return nil
		}
		b.report(ctx, err)
		if !clock.Sleep(ctx, backOff(failures)) || time.Now().After(deadline) {
			return err // the batch goes again when its lease ends
		}
	}
}

// guarded runs the user's code so that a panic or a Goexit is only an error.
func guarded(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		returned := false
		defer func() {
			if !returned {
				done <- fmt.Errorf("panic: %v\n%s", cmp.Or[any](recover(), "runtime.Goexit"), debug.Stack())
			}
		}()
		err := fn()
		returned = true
		done <- err
	}()
	return <-done
}

// open returns a batch as the sink takes it, and what to invalidate afterwards. It
// gives back the records that it cannot read, and removes them from the batch.
func (b *base[K, V, R]) open(ctx context.Context, batch *journal.Batch) (records []R, refs []string) {
	// Flushers that lock rows in one order cannot deadlock.
	slices.SortFunc(batch.Records, func(x, y journal.Record) int { return strings.Compare(x.ID, y.ID) })
	readable := make([]journal.Record, 0, len(batch.Records))
	for _, stored := range batch.Records {
		key, body, err := b.openBody(stored.ID, stored.Body)
		var record R
		if err == nil {
			record, err = b.convert(key, body, stored)
		}
		if err != nil {
			b.giveBack(ctx, journal.Batch{Records: []journal.Record{stored}, Lease: batch.Lease}, fmt.Errorf("%w: %w", errUnreadable, err))
			continue
		}
		readable, records = append(readable, stored), append(records, record)
		if alias, ok := b.keys.Alias(key); ok && ref.Check(ref.Key(b.name, alias)) == nil {
			refs = append(refs, ref.Key(b.name, alias))
		}
		refs = b.appendOutdated(append(refs, ref.Key(b.name, body.Key)), key)
	}
	batch.Records = readable
	slices.Sort(refs)
	return records, slices.Compact(refs)
}

func (b *base[K, V, R]) openBody(id string, sealed []byte) (key K, body journal.Body, err error) {
	if body, err = journal.OpenBody(b.core, id, sealed); err == nil {
		key, err = b.keys.Decode(body.Key, "")
	}
	return key, body, err
}

func (b *base[K, V, R]) appendOutdated(refs []string, key K) []string {
	if b.opts.Invalidates == nil {
		return refs
	}
	for _, r := range b.opts.Invalidates(key) {
		if err := ref.Check(r.String()); err != nil {
			b.flusher.warn.Do(func() { b.log.Warn("writebehind: Options.Invalidates returned a Ref that is not valid", "error", err) })
			continue
		}
		refs = append(refs, r.String())
	}
	return refs
}

// giveBack returns a failed batch to the journal, to be retried in smaller pieces
// until the record at fault is alone.
func (b *base[K, V, R]) giveBack(ctx context.Context, batch journal.Batch, cause error) {
	if len(batch.Records) == 0 {
		return
	}
	f := journal.Failure{Split: (len(batch.Records) + pieces - 1) / pieces, MaxFailures: b.opts.MaxAttempts}
	switch first := batch.Records[0]; {
	case ctx.Err() != nil: // this flusher is stopping, and another may go on at once
		f.Split, f.MaxFailures = len(batch.Records), math.MaxInt32
	case len(batch.Records) > 1:
	case isRejection(cause):
		f.RecordAtFault, f.MaxFailures, f.Reason = true, 1, journal.SealReason(b.core, first.ID, cause)
	default:
		// Another instance may have the key or the type that an unreadable record needs.
		f.RecordAtFault, f.Delay = errors.Is(cause, errUnreadable), backOff(first.Attempts)
		f.Reason = journal.SealReason(b.core, first.ID, cause)
	}
	b.report(ctx, cause)
	dead, err := b.journal.Fail(context.WithoutCancel(ctx), batch, f)
	if err != nil {
		b.report(ctx, err)
	} else if dead {
		b.log.Error("writebehind: a record has become a dead letter; see `larder deadletter list`", "seq", batch.Records[0].Seq, "error", cause)
	}
}

func (b *base[K, V, R]) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		b.flusher.failure.Store(&err)
		b.flusher.warn.Do(func() { b.log.Warn("writebehind: a flush failed, and will be retried", "error", err) })
	}
}
