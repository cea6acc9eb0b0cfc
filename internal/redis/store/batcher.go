package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redis/connect"
	"github.com/larder-cache/larder/internal/work"
)

const (
	// maxPipelines is how many batches are on the wire at once. With several, Redis works
	// on one while the process handles the replies to another.
	maxPipelines = 3

	// minBatch is the number of commands that is worth a round trip, even if more are
	// about to come.
	minBatch = 32

	// largeCall is the number of commands that gets a batch of its own, so that single
	// reads do not wait for its replies.
	largeCall = 32

	// maxTransfer is how long a batch may take while bytes flow.
	maxTransfer = time.Minute

	// maxBatch keeps one round trip well inside a timeout.
	maxBatch = 500
)

var errTimeout = errors.New("no answer from Redis within the timeout")

// ErrAbandoned means that the caller's context has ended, which says nothing about Redis.
var ErrAbandoned = errors.New("the caller has stopped waiting for Redis")

// uncached keeps a borrowed client from answering out of a cache of its own,
// which learns of deletes late.
var uncached = redis.WithoutCache(context.Background())

// batcher gathers the commands of concurrent callers into pipelines. It uses no
// timer for that: a batch is whatever arrived while the pipelines were busy, or while
// the callers of an earlier batch were waking.
//
// The second matters because those callers tend to come straight back. The first
// few would each take a pipeline for one command, and the rest would then wait for
// Redis together, with the process idle.
type batcher struct {
	rdb     redis.UniversalClient
	timeout time.Duration
	traffic *connect.Traffic
	senders *work.Pool
	merger  *merger        // nil on a Cluster
	inline  *redis.Client  // set if rdb obeys deadlines, so that a lone caller may do its own I/O
	alone   sharedDeadline // only the lone caller uses it

	mu     sync.Mutex // protects what follows and each batch's state; no I/O under it
	busy   int        // pipelines in use
	waking int        // callers whose batch has ended, and who have yet to run
	queue  []*batch
}

type batch struct {
	cmds   []redis.Cmder
	began  time.Time
	ctx    context.Context // ends with the batch
	cancel context.CancelFunc
	timer  *time.Timer
	done   chan struct{}
	err    error // set before done is closed

	waiting           int // callers
	inPipeline, ended bool
}

func (s *Store) newBatcher(rdb redis.UniversalClient, timeout time.Duration) *batcher {
	b := &batcher{rdb: rdb, timeout: timeout, traffic: s.cfg.Traffic, senders: &s.senders}
	if single, ok := rdb.(*redis.Client); ok {
		if b.merger = newMerger(s.logKeys[1]); s.cfg.Owned {
			b.inline = single
		}
	}
	return b
}

// do runs at most maxBatch commands. It waits at most limit, and only until caller ends.
// After an error the commands may still be in use, and must not be read.
func (b *batcher) do(caller context.Context, limit time.Duration, cmds []redis.Cmder) error {
	limit = min(limit, b.timeout)
	b.mu.Lock()
	if b.busy == 0 && b.waking == 0 && b.inline != nil && b.inline.PoolStats().IdleConns > 0 { // a login would not fit the deadline
		ctx := b.alone.within(limit)
		if call, ok := b.beginAlone(caller, limit); ok {
			b.busy++
			b.mu.Unlock()
			return b.runAlone(ctx, caller, call, cmds)
		}
	}
	mine := b.enqueue(cmds)
	b.dispatch()
	b.mu.Unlock()
	defer b.leave(mine)

	var late <-chan time.Time
	if limit < b.timeout { // otherwise the batch's own timer is soon enough
		late = time.After(limit)
	}
	select {
	case <-mine.done:
		return mine.err
	case <-late:
		return errTimeout
	case <-caller.Done():
		return ErrAbandoned
	}
}

// beginAlone reports whether the caller can do its own I/O, and yet leave when its context ends.
func (b *batcher) beginAlone(caller context.Context, limit time.Duration) (call *connect.Call, ok bool) {
	if caller.Done() == nil {
		return nil, true
	}
	if 2*limit <= b.inline.Options().ReadTimeout {
		call = b.traffic.BeginCall(b.alone.ends)
	}
	return call, call != nil
}

func (b *batcher) runAlone(ctx, caller context.Context, call *connect.Call, cmds []redis.Cmder) (err error) {
	if call == nil {
		b.merger.run(ctx, b.rdb, cmds)
	} else {
		stop := context.AfterFunc(caller, call.Interrupt)
		b.merger.run(ctx, b.rdb, cmds)
		if !stop() {
			err = ErrAbandoned
		}
		call.End()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy--
	b.dispatch()
	return err
}

func (b *batcher) enqueue(cmds []redis.Cmder) *batch {
	if n := len(b.queue); n == 0 || len(cmds) >= largeCall || b.queue[n-1].full(len(cmds)) {
		fresh := &batch{cmds: make([]redis.Cmder, 0, max(len(cmds), 32)), began: time.Now(), done: make(chan struct{})}
		if b.traffic == nil {
			fresh.ctx, fresh.cancel = context.WithTimeout(uncached, b.timeout)
		} else {
			fresh.ctx, fresh.cancel = context.WithCancel(uncached)
		}
		fresh.timer = time.AfterFunc(b.timeout, func() { b.watch(fresh) })
		b.queue = append(b.queue, fresh)
	}
	last := b.queue[len(b.queue)-1]
	last.cmds, last.waiting = append(last.cmds, cmds...), last.waiting+1
	return last
}

func (b *batch) full(more int) bool {
	return len(b.cmds)+more > maxBatch || b.waiting == 1 && len(b.cmds) >= largeCall
}

// watch ends a batch that has taken a timeout, unless bytes have flowed meanwhile.
// Either way it frees the pipeline, since a borrowed client may never return.
func (b *batcher) watch(late *batch) {
	quiet := b.traffic.Quiet()
	if quiet >= b.timeout || time.Since(late.began) > maxTransfer {
		b.drain(b.end(late, errTimeout))
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if late.ended {
		return
	}
	if late.timer.Reset(b.timeout - quiet); late.inPipeline {
		late.inPipeline, b.busy = false, b.busy-1
		b.dispatch()
	}
}

// leave is called by each caller of a batch when it stops waiting.
func (b *batcher) leave(mine *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if mine.waiting--; mine.ended {
		b.waking--
		b.dispatch()
	}
}

// dispatch sends what is ready.
func (b *batcher) dispatch() {
	for {
		next := b.next()
		if next == nil {
			return
		}
		b.senders.Go(func() { b.drain(next) })
	}
}

// next takes a pipeline for the oldest batch, if there is one free and the batch is ready.
func (b *batcher) next() *batch {
	if len(b.queue) == 0 || b.busy == maxPipelines {
		return nil
	}
	first := b.queue[0]
	if b.waking > 0 && len(b.queue) == 1 && len(first.cmds) < minBatch {
		return nil
	}
	b.busy++
	first.inPipeline, b.queue = true, slices.Delete(b.queue, 0, 1)
	return first
}

func (b *batcher) drain(current *batch) {
	for current != nil {
		b.merger.run(current.ctx, b.rdb, current.cmds)
		current = b.end(current, nil)
	}
}

// end wakes a batch's callers, once, and returns a batch to send next, if any.
func (b *batcher) end(current *batch, err error) (next *batch) {
	b.mu.Lock()
	if current.ended {
		b.mu.Unlock()
		return nil
	}
	current.ended, current.err = true, err
	b.waking += current.waiting
	if current.inPipeline {
		b.busy--
	} else {
		b.queue = slices.DeleteFunc(b.queue, func(queued *batch) bool { return queued == current })
	}
	if err == nil && b.traffic != nil && (Op{cmd: current.cmds[0]}).Err() == nil {
		// Waiting behind a batch that was answered is no silence. Else a distant Redis would
		// time out whenever the wait and the round trip together pass the timeout.
		for _, queued := range b.queue {
			queued.timer.Reset(b.timeout)
		}
	}
	next = b.next()
	b.mu.Unlock()
	current.timer.Stop()
	current.cancel()
	close(current.done)
	return next
}
