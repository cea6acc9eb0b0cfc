// Package work runs background work, and counts what closing a client waits for.
package work

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// A Kind says whether work may start while its Group drains.
type Kind int

const (
	// Fresh work may not.
	Fresh Kind = iota
	// Part is work that other work needs. It may start as long as any is running.
	Part
)

// A Group is safe for concurrent use.
type Group struct {
	Closing chan struct{} // closed when no Fresh work is taken
	idle    chan struct{} // closed when the last work has ended
	pool    Pool

	mu       sync.Mutex // protects what follows
	active   int
	draining bool
}

// NewGroup returns an idle Group.
func NewGroup() *Group {
	return &Group{Closing: make(chan struct{}), idle: make(chan struct{})}
}

// Begin reports whether a piece of work may start, which then calls End.
func (g *Group) Begin(kind Kind) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.draining && (kind == Fresh || g.active == 0) {
		return false
	}
	g.active++
	return true
}

// End ends what Begin began.
func (g *Group) End() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.active--; g.active == 0 && g.draining {
		close(g.idle)
	}
}

// Busy reports whether any work is under way.
func (g *Group) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.active > 0
}

// Go runs fn in a goroutine, if Begin allows it.
func (g *Group) Go(kind Kind, fn func()) bool {
	return g.Start(kind, func() {
		defer g.End()
		fn()
	})
}

// Start is Go for work that calls End itself, which it may do from another goroutine.
func (g *Group) Start(kind Kind, fn func()) bool {
	if !g.Begin(kind) {
		return false
	}
	g.pool.Go(fn)
	return true
}

// Sleep waits for d, and reports false if the Group starts to drain first.
func (g *Group) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-g.Closing:
		return false
	}
}

// Drain refuses Fresh work and waits for the rest. It is called once.
func (g *Group) Drain(ctx context.Context) error {
	g.pool.Close()
	g.mu.Lock()
	g.draining = true
	active := g.active
	g.mu.Unlock()
	if close(g.Closing); active == 0 {
		return nil
	}
	select {
	case <-g.idle:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("larder: closing with loads still running: %w", ctx.Err())
	}
}
