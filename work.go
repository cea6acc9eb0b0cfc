package larder

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// workGroup counts the work that Close waits for.
type workGroup struct {
	closing chan struct{} // closed when no new work is taken
	idle    chan struct{} // closed when the last of it has ended
	spare   chan func()   // goroutines that have nothing to do receive from it

	mu       sync.Mutex // protects what follows
	active   int
	draining bool
}

func newWorkGroup() workGroup {
	return workGroup{closing: make(chan struct{}), idle: make(chan struct{}), spare: make(chan func())}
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
	w.detach(func() {
		defer w.end()
		fn()
	})
	return true
}

// linger is how long a goroutine waits for more work.
const linger = 50 * time.Millisecond

// detach is the go statement, except that it prefers a goroutine that has just
// finished. A new one spends a tenth of a miss on growing its stack.
func (w *workGroup) detach(fn func()) {
	select {
	case w.spare <- fn:
	default:
		go w.serve(fn)
	}
}

func (w *workGroup) serve(fn func()) {
	fn()
	for timer := time.NewTimer(linger); ; timer.Reset(linger) {
		select {
		case fn := <-w.spare:
			fn()
		case <-timer.C:
			return
		case <-w.closing:
			return
		}
	}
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
