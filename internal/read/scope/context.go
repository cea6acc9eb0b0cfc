package scope

import (
	"context"
)

// Key is the context key of a *Context. A local hit looks up this one value.
type Key struct{}

// A Context is what a context.Context tells Larder about a call. It never changes.
type Context struct {
	Loader *Scope // the loader that is calling
	Tx     *Tx    // the application's transaction
	Tally  *Tally // counts the request's reads
	Trail  *Trail // holds the request's queries, its loaders' too
}

// Of returns what ctx tells, without a load or a transaction that has ended.
func Of(ctx context.Context) (c Context) {
	if found, ok := ctx.Value(Key{}).(*Context); ok {
		if c = *found; c.Loader != nil && c.Loader.over.Load() {
			c.Loader = nil
		}
		c.Tx = c.Tx.Open()
	}
	return c
}

// With returns a context that tells what ctx does, as changed by change.
func With(ctx context.Context, change func(*Context)) context.Context {
	c := Of(ctx)
	change(&c)
	return context.WithValue(ctx, Key{}, &c)
}

// From returns the Scope of the running loader that ctx belongs to, or nil.
func From(ctx context.Context) *Scope { return Of(ctx).Loader }

// Find returns the Scope of the running loader that is making a call with ctx on this
// goroutine, or nil. byContext is false if only the goroutine tells, as when the loader
// passes on another context than its own.
//
// The two can disagree. A closure given to GetWith may use the context of the loader
// around it: the goroutine is right then, and the outer entry inherits from the inner.
// A worker that one loader started may serve another: the context is right then.
func Find(ctx context.Context) (s *Scope, byContext bool) { return Of(ctx).Find() }

// Find is the function Find, for a context that tells c.
func (c Context) Find() (s *Scope, byContext bool) {
	told, running := c.Loader, OnThisGoroutine()
	if told == nil || running != nil && running.isWithin(told.Call) {
		return running, false
	}
	return told, true
}

func (c *Call) isWithin(outer *Call) bool {
	return c.Parent != nil && (c.Parent == outer || c.Parent.isWithin(outer))
}
