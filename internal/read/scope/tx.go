package scope

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// An Action is an invalidation that is being held.
type Action = func(context.Context) error

// A Tx holds invalidations until an application's transaction has ended. It is safe
// for concurrent use.
type Tx struct {
	outer *Tx
	ended atomic.Bool

	mu        sync.Mutex // protects what follows, and changes of ended
	own       []Action
	committed []Action // by scopes within this one
}

// BeginTx returns a Tx within outer, which may be nil.
func BeginTx(outer *Tx) *Tx { return &Tx{outer: outer} }

// Open returns the innermost of t and those around it that has not ended, or nil.
func (t *Tx) Open() *Tx {
	for t != nil && t.ended.Load() {
		t = t.outer
	}
	return t
}

// Hold keeps a for the end of the transaction, and reports false if that has come.
func (t *Tx) Hold(a Action) bool { return t.add(func(t *Tx) { t.own = append(t.own, a) }) }

func (t *Tx) add(change func(*Tx)) bool {
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		open := !t.ended.Load()
		if open {
			change(t)
		}
		if t.mu.Unlock(); open {
			return true
		}
	}
	return false
}

// Commit ends t. What it holds goes to the scope around it, or else is run.
func (t *Tx) Commit(ctx context.Context) error {
	own, committed := t.end()
	return t.release(ctx, append(committed, own...))
}

// Rollback ends t, and forgets its own Actions. Those of inner scopes that
// committed are kept, since they may have been transactions of their own.
func (t *Tx) Rollback(ctx context.Context) error {
	_, committed := t.end()
	return t.release(ctx, committed)
}

func (t *Tx) end() (own, committed []Action) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended.Store(true)
	own, committed, t.own, t.committed = t.own, t.committed, nil, nil
	return own, committed
}

func (t *Tx) release(ctx context.Context, actions []Action) error {
	if t.outer.add(func(outer *Tx) { outer.committed = append(outer.committed, actions...) }) {
		return nil
	}
	var errs []error
	for _, run := range actions {
		errs = append(errs, run(ctx))
	}
	return errors.Join(errs...)
}
