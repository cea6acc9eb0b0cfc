package larder

import (
	"context"
	"time"
)

// Hooks observe a Client. Any may be nil. They run on the path they observe, so
// they must be quick and safe for concurrent use, and must not change an event's
// slices. None runs for a hit. Refs are as the program wrote them, and may hold
// personal data.
type Hooks struct {
	// LoadStart returns the context for the loader, and for LoadEnd.
	LoadStart func(context.Context, LoadEvent) context.Context
	LoadEnd   func(context.Context, LoadEvent)

	// Invalidate is called after this process has made an invalidation.
	Invalidate func(context.Context, InvalidateEvent)

	// Applied is told of the invalidations that take effect in this process after
	// Open has returned, whoever made them. Unlike the others it runs on a goroutine
	// of its own, one call at a time, and may be slow: it never delays the bound.
	// Client.Close waits for the calls that are due, so the hook must not call that.
	Applied func(context.Context, AppliedEvent)

	// Mismatch is called when the auditor has found a stale entry.
	Mismatch func(context.Context, MismatchEvent)
}

// LoadEvent describes one call of a loader.
type LoadEvent struct {
	Cache      string
	Refs       []Ref // of the keys being loaded
	Background bool  // it is a refresh or an audit

	// Set for LoadEnd. Not finding a key is no error.
	Duration time.Duration
	Err      error
}

// InvalidateEvent describes one Invalidate, Clear or Write.
type InvalidateEvent struct {
	Refs     []Ref
	Duration time.Duration
	Err      error
}

// MismatchEvent describes an entry that differs from what its loader returns,
// although nothing has invalidated it. Some write path has forgotten to.
type MismatchEvent struct {
	Cache string
	Ref   Ref
	Age   time.Duration // of the entry when it was served
	Field string        // the first that differs; "" for the value as a whole
}

// startHooks calls the LoadStart hooks, and returns what calls the LoadEnd hooks.
func (j *job) startHooks(ctx context.Context) (context.Context, func(time.Duration, error)) {
	hooks := j.cache.client.cfg.Hooks
	if len(hooks) == 0 {
		return ctx, func(time.Duration, error) {}
	}
	event := LoadEvent{Cache: j.cache.name, Refs: make([]Ref, len(j.call.Flights)), Background: j.background}
	for i, f := range j.call.Flights {
		event.Refs[i] = Ref{f.At.Ref}
	}
	contexts := make([]context.Context, len(hooks))
	for i, h := range hooks {
		if h.LoadStart != nil {
			ctx = h.LoadStart(ctx, event)
		}
		contexts[i] = ctx
	}
	return ctx, func(took time.Duration, err error) {
		event.Duration, event.Err = took, err
		for i, h := range hooks {
			if h.LoadEnd != nil {
				h.LoadEnd(contexts[i], event)
			}
		}
	}
}

func (c *Client) invalidated(ctx context.Context, refs []Ref, began time.Time, err error) {
	c.invalidations.Add(int64(len(refs)))
	for _, h := range c.cfg.Hooks {
		if h.Invalidate != nil {
			h.Invalidate(ctx, InvalidateEvent{Refs: refs, Duration: time.Since(began), Err: err})
		}
	}
}
