package load

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"time"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/scope"
)

// watchAfter is how long a loader runs before a second goroutine watches it. One for
// every load would be a tenth of a miss.
const watchAfter = 20 * time.Millisecond

// A run is a Call under way.
type run struct {
	loader *Loader
	call   Call
	ctx    context.Context
	cancel context.CancelFunc
	scope  *scope.Scope
	stamp  *view.View
	then   func(Load)

	returned chan struct{} // tells the watcher that outcome is set
	outcome  Load          // its Results, or else its Err and ErrBasis
}

// Run makes the call on this goroutine, and calls then once with the outcome. If the
// loader is slow, another goroutine does that. So Run may return before then has been
// called, or never: the loader may hang or call runtime.Goexit.
func (l *Loader) Run(ctx context.Context, call Call, then func(Load)) {
	r := &run{loader: l, call: call, scope: l.newScope(call), then: then, returned: make(chan struct{})}
	r.stamp = l.Node.State.View()
	for _, f := range call.Flights {
		f.Target.Waiter.Store(&r.scope.Waiter)
	}
	ctx = context.WithValue(r.scope.Label(ctx), scope.Key{}, &scope.Context{Loader: r.scope, Trail: scope.Of(ctx).Trail})
	r.ctx, r.cancel = context.WithTimeout(ctx, l.Timeout)

	watcher := time.AfterFunc(min(watchAfter, l.Timeout), r.watch)
	defer func() {
		crashed := r.outcome.Results == nil && r.outcome.Err == nil
		if crashed {
			r.outcome.Err = fmt.Errorf("larder: cache %s: the loader panicked: %v\n%s", l.Name, cmp.Or[any](recover(), "runtime.Goexit"), debug.Stack())
		}
		if err := r.cutShort(); err != nil {
			r.outcome = Load{Err: err}
		} else if r.outcome.Err != nil {
			r.outcome.ErrBasis = errorBasis(r.scope)
		}
		switch {
		case !watcher.Stop():
			close(r.returned)
		case crashed: // the loader's frames are still on this stack, and hooks would run above them
			go r.end(r.outcome)
		default:
			r.end(r.outcome)
		}
	}()
	pprof.SetGoroutineLabels(r.ctx)
	r.outcome.Results, r.outcome.Err = l.call(r.ctx, call, r.scope, r.stamp)
}

// watch renews the leases of a slow load, and ends it whether or not the loader returns.
func (r *run) watch() {
	var renewals <-chan time.Time
	if r.call.Renew != nil {
		renewals = time.Tick(r.call.RenewEvery)
	}
	for {
		select {
		case <-renewals:
			r.call.Renew()
			continue
		case <-r.returned:
			r.end(r.outcome)
		case <-r.ctx.Done():
			r.end(Load{Err: r.cutShort()})
		case <-r.loader.Node.Done():
			r.end(Load{Err: r.cutShort()})
		}
		return
	}
}

// cutShort returns why a result comes too late, or nil.
func (r *run) cutShort() error {
	if r.loader.Node.State.Life.Err() != nil {
		return view.ErrClosed
	}
	if err := r.ctx.Err(); err != nil {
		return fmt.Errorf("larder: cache %s: the loader ran past LoadTimeout (%v): %w", r.loader.Name, r.loader.Timeout, err)
	}
	return nil
}

func (r *run) end(outcome Load) {
	r.scope.End()
	r.call.Turn.End()
	r.cancel()
	if outcome.Err != nil {
		outcome.Fail(len(r.call.Flights), outcome.Err)
	}
	outcome.Stamp, outcome.Private, outcome.Failed = r.stamp, r.scope.IsPrivate(), r.scope.Failed.Load()
	outcome.Took = r.loader.Node.State.Clock.Now().Sub(r.scope.Began())
	r.then(outcome)
}

// RunInline makes the call on the caller's goroutine and under its context, with no timeout.
func (l *Loader) RunInline(ctx context.Context, call Call) (out Load) {
	s := l.newScope(call)
	defer s.End()
	if call.Renew != nil {
		defer keepRenewing(call)()
	}
	out.Stamp = l.Node.State.View()
	call.Flights[0].Target.Waiter.Store(&s.Waiter)
	ctx = scope.With(ctx, func(c *scope.Context) { c.Loader, c.Tally = s, nil })
	out.Results, out.Err = l.call(ctx, call, s, out.Stamp)
	if out.Err != nil {
		out.Fail(1, out.Err)
	}
	out.Took, out.Private = l.Node.State.Clock.Now().Sub(s.Began()), s.IsPrivate()
	return out
}

// keepRenewing calls call.Renew at its intervals. Once stop has returned, none is under way.
func keepRenewing(call Call) (stop func()) {
	over, stopped := make(chan struct{}), make(chan struct{})
	first := time.AfterFunc(call.RenewEvery, func() {
		defer close(stopped)
		for {
			call.Renew()
			select {
			case <-time.After(call.RenewEvery):
			case <-over:
				return
			}
		}
	})
	return func() {
		if !first.Stop() {
			close(over)
			<-stopped
		}
	}
}

// RunInTx makes the call on the caller's goroutine and under its context, which
// holds a transaction. The results are private.
func (l *Loader) RunInTx(ctx context.Context, call Call) (out Load) {
	s := l.newScope(call)
	defer s.End()
	s.Private()
	ctx, cancel := context.WithTimeout(scope.With(ctx, func(c *scope.Context) { c.Loader, c.Tally = s, nil }), l.Timeout)
	defer cancel()
	out.Results, out.Err = l.call(ctx, call, s, l.Node.State.View())
	if out.Err != nil {
		out.Fail(len(call.Flights), out.Err)
	}
	out.Took, out.Private = l.Node.State.Clock.Now().Sub(s.Began()), true
	return out
}
