package load

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/read/scope"
)

// watchAfter is how long a loader runs before a second goroutine watches it. One for
// every load would be a tenth of a miss.
const watchAfter = 20 * time.Millisecond

// A run is a Call under way.
type run[K comparable, V any] struct {
	*Loader[K, V]
	Call[K, V]
	ctx    context.Context
	cancel context.CancelFunc
	scope  *scope.Scope
	began  clock.Time
	stamp  *view.View
	then   func(Load[V])

	returned chan struct{} // tells the watcher that results and err are set
	results  []Result[V]
	err      error
}

// Run makes the call on this goroutine, and calls then once with the outcome. If the
// loader is slow, another goroutine does that. So Run may return before then has been
// called, or never: the loader may hang or call runtime.Goexit.
func (l *Loader[K, V]) Run(ctx context.Context, call Call[K, V], then func(Load[V])) {
	r := &run[K, V]{Loader: l, Call: call, began: l.Node.Clock.Now(), stamp: l.Node.View(), then: then, returned: make(chan struct{})}
	r.scope = l.newScope(call)
	for _, f := range call.Flights {
		f.Loader.Store(&r.scope.Loader)
	}
	r.ctx, r.cancel = context.WithTimeout(context.WithValue(ctx, scope.Key{}, &scope.Context{Loader: r.scope}), l.Timeout)

	watcher := time.AfterFunc(min(watchAfter, l.Timeout), r.watch)
	defer func() {
		crashed := r.results == nil && r.err == nil
		if crashed {
			r.err = fmt.Errorf("larder: cache %s: the loader panicked: %v\n%s", l.Name, cmp.Or[any](recover(), "runtime.Goexit"), debug.Stack())
		}
		r.err = cmp.Or(r.cutShort(), r.err)
		switch {
		case !watcher.Stop():
			close(r.returned)
		case crashed: // the loader's frames are still on this stack, and hooks would run above them
			go r.end(nil, r.err)
		default:
			r.end(r.results, r.err)
		}
	}()
	pprof.SetGoroutineLabels(r.ctx) // the goroutine may have those of an earlier caller
	r.results, r.err = l.call(r.ctx, call, r.scope, r.stamp)
}

// watch renews the leases of a slow load, and ends it whether or not the loader returns.
func (r *run[K, V]) watch() {
	var renewals <-chan time.Time
	if r.Renew != nil {
		renewals = time.Tick(r.RenewEvery)
	}
	for {
		select {
		case <-renewals:
			r.Renew()
			continue
		case <-r.returned:
			r.end(r.results, r.err)
		case <-r.ctx.Done():
			r.end(nil, r.cutShort())
		case <-r.Node.Done():
			r.end(nil, r.cutShort())
		}
		return
	}
}

// cutShort returns why a result comes too late, or nil.
func (r *run[K, V]) cutShort() error {
	if r.Node.Life.Err() != nil {
		return view.ErrClosed
	} else if err := r.ctx.Err(); err != nil {
		return fmt.Errorf("larder: cache %s: the loader ran past LoadTimeout (%v): %w", r.Name, r.Timeout, err)
	}
	return nil
}

func (r *run[K, V]) end(results []Result[V], err error) {
	r.scope.Over.Store(true)
	r.Turn.End()
	r.cancel()
	if err != nil {
		results = failAll[V](len(r.Flights), err)
	}
	r.then(Load[V]{Stamp: r.stamp, Took: r.Node.Clock.Now().Sub(r.began), Results: results, Err: err, Private: r.scope.IsPrivate()})
}

// RunInTx makes the call on the caller's goroutine and under its context, which
// holds a transaction. The results are private.
func (l *Loader[K, V]) RunInTx(ctx context.Context, call Call[K, V]) (out Load[V]) {
	s := l.newScope(call)
	defer s.Over.Store(true)
	s.Private()
	ctx, cancel := context.WithTimeout(scope.With(ctx, func(c *scope.Context) { c.Loader, c.Tally = s, nil }), l.Timeout)
	defer cancel()
	if out.Results, out.Err = l.call(ctx, call, s, l.Node.View()); out.Err != nil {
		out.Results = failAll[V](len(call.Flights), out.Err)
	}
	out.Took, out.Private = l.Node.Clock.Now().Sub(s.Began()), true
	return out
}

func failAll[V any](keys int, err error) []Result[V] {
	return slices.Repeat([]Result[V]{{Err: err}}, keys)
}
