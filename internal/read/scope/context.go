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

	// Foreground says that the loader needs the live request, so the read must start
	// no refresh and no audit.
	Foreground bool
}

// Of returns what ctx tells, without a load or a transaction that has ended.
func Of(ctx context.Context) (c Context) {
	if found, ok := ctx.Value(Key{}).(*Context); ok {
		if c = *found; c.Loader != nil && c.Loader.Over.Load() {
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
