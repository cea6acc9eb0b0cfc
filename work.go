package larder

import (
	"context"
	"fmt"
	"sync"
)

// workGroup counts the work that Close waits for.
type workGroup struct {
	closing chan struct{} // closed when no new work is taken
	idle    chan struct{} // closed when the last of it has ended

	mu       sync.Mutex // protects what follows
	active   int
	draining bool
}

func newWorkGroup() workGroup {
	return workGroup{closing: make(chan struct{}), idle: make(chan struct{})}
}

// begin reports whether a piece of work may start, which then calls end. Work
// that is part of other work may start for as long as any is running.
func (w *workGroup) begin(part bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining && (!part || w.active == 0) {
		return false
	}
	w.active++
	return true
}

func (w *workGroup) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.active--; w.active == 0 && w.draining {
		close(w.idle)
	}
}

func (w *workGroup) busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.active > 0
}

// spawn runs fn in a goroutine, if begin allows it.
func (w *workGroup) spawn(part bool, fn func()) bool {
	if !w.begin(part) {
		return false
	}
	go func() {
		defer w.end()
		growStack(-1)
		fn()
	}()
	return true
}

// growStack gives a new goroutine the stack that a load needs, while there is
// none to copy. Growing by steps, deep in the codec, took a tenth of a miss.
//
//go:noinline
func growStack(never int) byte {
	if never < 0 {
		return 0
	}
	var frame [10 << 10]byte
	frame[never] = 1
	return frame[never/2]
}

// drain is called once.
func (w *workGroup) drain(ctx context.Context) error {
	w.mu.Lock()
	w.draining = true
	active := w.active
	w.mu.Unlock()
	close(w.closing)
	if active == 0 {
		return nil
	}
	select {
	case <-w.idle:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("larder: closing with loads still running: %w", ctx.Err())
	}
}
