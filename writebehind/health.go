package writebehind

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/journal"
	"github.com/larder-cache/larder/internal/observe/insight"
)

// health is what this process has seen go wrong with a journal.
type health struct {
	failedWrites, deadLetters atomic.Int64

	// busySince is the clock.Time since which the flusher has had work and finished none; or 0.
	busySince atomic.Int64

	losses, reportedLosses atomic.Int64
	clearedLosses          int64 // only the flusher uses it
	warnLoss               rate.Sometimes
}

// slowFlush is how long a flush may go on before it counts as failing.
const slowFlush = 10 * time.Second

func (h *health) noteClaim(batch journal.Batch, err error, now clock.Time) {
	if err == nil {
		h.deadLetters.Store(int64(batch.Dead))
	}
	if err != nil || len(batch.Records) > 0 {
		h.busySince.CompareAndSwap(0, int64(now))
	} else if batch.Unacked == 0 {
		h.busySince.Store(0)
	}
}

func (b *base[K, V, R]) snapshotHealth() insight.Journal {
	h := &b.health
	s := insight.Journal{Name: b.name, FailedWrites: h.failedWrites.Load(), DeadLetters: h.deadLetters.Load(), Losses: h.losses.Load()}
	select {
	case <-b.flusher.stopped:
		return s
	default:
	}
	if since := clock.Time(h.busySince.Load()); since != 0 {
		if busy := b.core.Now().Sub(since); busy > min(b.opts.SinkTimeout, slowFlush) || b.flusher.failure.Load() != nil {
			s.FailingFor = busy
		}
	}
	return s
}

func (b *base[K, V, R]) noteLoss() {
	b.health.losses.Add(1)
	b.health.warnLoss.Do(func() {
		b.log.Error("writebehind: Redis has lost the journal while it held unflushed writes; " +
			"it needs appendonly, and a maxmemory-policy that is not allkeys-* (see `larder doctor`)")
	})
	b.flusher.wake()
}

// clearAfterLoss ends the cache's entries, which may hold values that the source will never get.
func (b *base[K, V, R]) clearAfterLoss(ctx context.Context) {
	if losses := b.health.losses.Load(); losses > b.health.clearedLosses && b.core.Sources().Publish(ctx, []string{ref.Clear(b.name)}) == nil {
		b.health.clearedLosses = losses
	}
}
