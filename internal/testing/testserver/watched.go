package testserver

import (
	"context"
	"sync"
)

// Watched returns a context like ctx, which calls waits the first time that someone
// asks for its Done channel.
func Watched(ctx context.Context, waits func()) context.Context {
	return watched{ctx, sync.OnceFunc(waits)}
}

type watched struct {
	context.Context
	waits func()
}

func (c watched) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}
