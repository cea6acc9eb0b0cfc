package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/coherence/source"
)

// A worker is the state of one call of Run.
type worker struct {
	*Relay
	started           bool // the first scan and the check of rights have succeeded
	cursors           []cursor
	deadRows          deadRowSkipper
	checkpoints       checkpoints[source.Instant]
	nextCheckpoint    time.Time
	nextScan          time.Time
	watermarkFailures failureLog
	background        sync.WaitGroup
}

// A cursor is a queue and the relay's place in it.
type cursor struct {
	queue
	next       int64 // the id at which the next batch of the oldest rows starts
	nextNewest int64 // the same for the newest rows, which are taken while there is a backlog
}

// step relays the next rows of each queue, and reports whether more are waiting.
//
// A scan finds the ids that commit late. It is normally cheap and happens at
// every step. A slow one is given a quarter of the time, and the steps in
// between carry on from the last id.
func (w *worker) step(ctx context.Context) (more bool, err error) {
	var spans []span
	if began := time.Now(); !began.Before(w.nextScan) {
		if spans, err = w.scan(ctx); err != nil {
			return false, err
		}
		longestPause := checkpointInterval
		if len(w.config.LegacyTables) > 0 {
			longestPause = maxPause // without an index, each scan reads the whole table
		}
		w.nextScan = time.Now().Add(min(3*time.Since(began), longestPause))
	}
	for i := range w.cursors {
		c := &w.cursors[i]
		if spans != nil && spans[i].empty {
			continue
		}
		full, batchErr := w.relayFrom(ctx, c)
		if batchErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.name(), batchErr))
		}
		more = more || full
	}
	return more, err
}

// relayFrom relays a batch of the oldest rows, and reports whether it was full.
// If so it also relays the newest, so that they do not wait behind the backlog.
func (w *worker) relayFrom(ctx context.Context, c *cursor) (full bool, err error) {
	before := c.next
	full, err = w.relayBatch(ctx, c.queue, &c.next, oldestFirst)
	if _, ok := c.queue.(pendingQueue); ok && c.next != before {
		w.deadRows.sawID(c.next - 1)
	}
	if !full {
		if c.next != before {
			w.nextCheckpoint = time.Time{} // the writer of these rows may be waiting in Sync
		}
		c.nextNewest = anyID
		return false, err
	}
	c.nextNewest = max(c.nextNewest, c.next)
	_, err = w.relayBatch(ctx, c.queue, &c.nextNewest, newestFirst)
	return true, err
}

// scan returns the span of each queue, moves the cursors to their starts, and
// moves the watermark as far as they allow. Failures of Redis are not its
// errors: batches may still get through.
func (w *worker) scan(runCtx context.Context) ([]span, error) {
	ctx, cancel := context.WithTimeout(runCtx, w.config.Timeout)
	defer cancel()

	var now *source.Instant
	if !time.Now().Before(w.nextCheckpoint) {
		// The time is read first: what committed before it is visible to all that follows.
		t, clockErr := w.source.Now(ctx)
		if err := w.findCursors(ctx); err != nil {
			return nil, err
		}
		w.nextCheckpoint = time.Now().Add(checkpointInterval)
		if clockErr == nil {
			now = &t
		} else {
			w.watermarkFailures.record(ctx, clockErr)
		}
	}
	spans := make([]span, len(w.cursors))
	for i := range w.cursors {
		var err error
		c := &w.cursors[i]
		if pending, ok := c.queue.(pendingQueue); ok {
			spans[i], err = w.deadRows.readSpan(ctx, w.pool, pending)
			c.next = max(c.next, w.deadRows.start())
			w.deadRows.recheck(runCtx, w.pool, pending, &w.background)
		} else {
			spans[i], err = readSpan(ctx, w.pool, c.queue, anyID)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name(), err)
		}
		if !spans[i].empty {
			c.next = spans[i].lowest
		}
	}
	if !w.started {
		if err := w.start(ctx); err != nil {
			return nil, err
		}
	}
	if now != nil {
		w.checkpoints.add(*now, spans)
	}
	if watermark, ok := w.checkpoints.passed(spans); ok {
		w.watermarkFailures.record(ctx, w.source.SetWatermark(ctx, watermark))
	}
	return spans, nil
}

// findCursors follows the database as it changes: the outbox may be installed, or
// upgraded to a format that this release must leave alone, while the relay runs.
func (w *worker) findCursors(ctx context.Context) error {
	queues, _, err := findQueues(ctx, w.pool, w.core.Namespace(), w.config.LegacyTables)
	if err != nil {
		return err
	}
	if len(queues) == 0 {
		return setupErrorf("%w; run outbox.Install or `larder outbox install`", ErrNotInstalled)
	}
	if !slices.EqualFunc(w.cursors, queues, func(c cursor, q queue) bool { return c.queue == q }) {
		w.cursors, w.checkpoints = nil, nil
		for _, q := range queues {
			w.cursors = append(w.cursors, cursor{queue: q})
		}
	}
	return nil
}

// start makes sure that the relay may take rows, which reading them does not
// show, and logs what is wrong with the triggers.
func (w *worker) start(ctx context.Context) error {
	for _, c := range w.cursors {
		if err := w.checkRights(ctx, c.queue); err != nil {
			return fmt.Errorf("%s: %w", c.name(), err)
		}
	}
	w.started = true

	log := w.core.Logger()
	var status Status
	if err := status.addTriggers(ctx, w.pool, w.core.Namespace()); err != nil {
		log.WarnContext(ctx, "larder: the outbox relay cannot check the triggers", "error", err)
	}
	for _, trigger := range status.Triggers {
		for _, problem := range trigger.Problems {
			log.WarnContext(ctx, "larder: an outbox trigger needs attention", "table", trigger.Table, "problem", problem)
		}
	}
	for _, warning := range status.Warnings {
		log.WarnContext(ctx, "larder: an outbox trigger may need attention", "warning", warning)
	}
	if len(status.Triggers) == 0 && len(status.OtherNamespaces) > 0 {
		log.WarnContext(ctx, "larder: the outbox triggers all belong to other namespaces, which this relay leaves alone",
			"others", status.OtherNamespaces)
	}
	log.InfoContext(ctx, "larder: the outbox relay is running", "triggers", len(status.Triggers))
	return nil
}
