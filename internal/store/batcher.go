package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// lanes is how many batches are on the wire at once. With two, Redis works
	// on one while the process handles the replies to the other.
	lanes = 2

	// maxBatch keeps one round trip well inside a timeout.
	maxBatch = 500
)

var errTimeout = errors.New("no answer from Redis within the timeout")

// uncached keeps a borrowed client from answering out of a cache of its own,
// which learns of deletes late.
var uncached = redis.WithoutCache(context.Background())

// batcher gathers the commands of concurrent callers into pipelines. It waits
// for nothing: a batch is whatever arrived while the lanes were busy.
type batcher struct {
	rdb     redis.UniversalClient
	timeout time.Duration
	inline  bool // rdb obeys deadlines, so a lone caller may do its own I/O

	mu    sync.Mutex // protects what follows and each batch's flags; no I/O under it
	busy  int        // lanes in use
	queue []*batch
}

type batch struct {
	cmds     []redis.Cmder
	deadline time.Time
	timer    *time.Timer
	done     chan struct{}
	err      error // set before done is closed

	sent, ended bool
}

// do runs at most maxBatch commands and waits at most limit. After an error the
// commands may still be in use, and must not be read.
func (b *batcher) do(limit time.Duration, cmds []redis.Cmder) error {
	limit = min(limit, b.timeout)
	b.mu.Lock()
	if b.busy == 0 && b.inline {
		b.busy++
		b.mu.Unlock()
		b.runAlone(limit, cmds)
		return nil
	}
	mine := b.enqueue(cmds)
	if b.busy < lanes {
		b.busy++
		go b.drain(b.next())
	}
	b.mu.Unlock()

	if limit == b.timeout { // the batch's own timer is soon enough
		<-mine.done
		return mine.err
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-mine.done:
		return mine.err
	case <-timer.C:
		return errTimeout
	}
}

func (b *batcher) runAlone(limit time.Duration, cmds []redis.Cmder) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	run(ctx, b.rdb, cmds...)
	cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	if next := b.next(); next != nil {
		go b.drain(next)
	}
}

func (b *batcher) enqueue(cmds []redis.Cmder) *batch {
	if n := len(b.queue); n == 0 || len(b.queue[n-1].cmds)+len(cmds) > maxBatch {
		fresh := &batch{cmds: make([]redis.Cmder, 0, 32), deadline: time.Now().Add(b.timeout), done: make(chan struct{})}
		// The timer frees the lane too, since a borrowed client may never return.
		fresh.timer = time.AfterFunc(b.timeout, func() { b.drain(b.end(fresh, errTimeout)) })
		b.queue = append(b.queue, fresh)
	}
	last := b.queue[len(b.queue)-1]
	last.cmds = append(last.cmds, cmds...)
	return last
}

// next gives the caller's lane to the oldest batch, or frees it if none waits.
func (b *batcher) next() *batch {
	if len(b.queue) == 0 {
		b.busy--
		return nil
	}
	first := b.queue[0]
	first.sent, b.queue = true, slices.Delete(b.queue, 0, 1)
	return first
}

func (b *batcher) drain(current *batch) {
	for current != nil {
		ctx, cancel := context.WithDeadline(uncached, current.deadline)
		run(ctx, b.rdb, current.cmds...)
		cancel()
		current = b.end(current, nil)
	}
}

// end wakes a batch's callers, once, and returns the batch that inherits its lane.
func (b *batcher) end(current *batch, err error) (next *batch) {
	b.mu.Lock()
	if current.ended {
		b.mu.Unlock()
		return nil
	}
	current.ended, current.err = true, err
	if current.sent {
		next = b.next()
	} else {
		b.queue = slices.DeleteFunc(b.queue, func(queued *batch) bool { return queued == current })
	}
	b.mu.Unlock()
	current.timer.Stop()
	close(current.done)
	return next
}
