package larderhttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/read/scope"
)

// An exchange is one request's read of one entry. It is the context of that read,
// which is how the loader finds it.
//
// The handler runs only while its request's ServeHTTP has not returned. Otherwise:
//
//	client:  disconnects, and ServeHTTP returns
//	router:  reuses the path parameters in the request's context for another URL
//	handler: reads them, and that URL's page is stored under this one
type exchange struct {
	context.Context
	reads  scope.Context // the request's, but with Foreground
	cache  *Cache
	key    key
	next   http.Handler
	w      http.ResponseWriter
	r      *http.Request
	status string // the Cache-Status of a miss

	run atomic.Pointer[handlerRun] // set once: by the loader, or else to tooLate
}

type exchangeKey struct{}

var tooLate = new(handlerRun)

func (x *exchange) Value(k any) any {
	switch k.(type) {
	case exchangeKey:
		return x
	case scope.Key:
		return &x.reads
	}
	return x.Context.Value(k)
}

// finish waits for the handler if the loader has started it for this request.
func (x *exchange) finish() *handlerRun {
	if x.run.CompareAndSwap(nil, tooLate) {
		return nil
	}
	own := x.run.Load()
	<-own.ended
	return own
}

// loadResponse is the loader. For a response that cannot be stored it returns
// only the reason, as soon as that is known; the handler carries on for its own
// client, and the requests that were waiting call it for themselves.
func loadResponse(ctx context.Context, _ key) (*response, error) {
	result := &response{refusal: abandoned}
	if x, ok := ctx.Value(exchangeKey{}).(*exchange); ok {
		own := &handlerRun{exchange: x, loader: scope.From(ctx), outcome: make(chan *response, 1), ended: make(chan struct{})}
		if x.run.CompareAndSwap(nil, own) {
			result = own.load(ctx)
		}
	}
	if result.refusal != "" {
		larder.DoNotStore(ctx)
	}
	return result, nil
}

// A handlerRun is one call of the handler as a loader. It has a goroutine of its
// own, because it may outlast the load.
type handlerRun struct {
	*exchange
	loader  *scope.Scope
	outcome chan *response // gets one: the response, or a refusal
	inTime  atomic.Bool    // the load took the outcome
	ended   chan struct{}

	// These may be read once it has ended.
	inner    *http.Request
	whole    *response // nil if the response has gone to the client already
	panicked any
}

func (h *handlerRun) load(ctx context.Context) (result *response) {
	over := make(chan struct{})
	defer close(over)
	go h.call(ctx, over)
	select {
	case result = <-h.outcome:
		h.inTime.Store(true)
	case <-ctx.Done():
		result = &response{refusal: refusedSlow}
	}
	if result.refusal != "" {
		h.cache.refused.note(h.key, result.refusal)
	}
	return result
}

// call runs the handler with the values of the load's context. Until the load is
// over, only the request's deadline ends that context.
func (h *handlerRun) call(load context.Context, over <-chan struct{}) {
	defer close(h.ended)
	ctx, cancel := context.WithCancel(context.WithoutCancel(load))
	defer cancel()
	if deadline, ok := h.Deadline(); ok {
		var release context.CancelFunc
		ctx, release = context.WithDeadline(ctx, deadline)
		defer release()
	}
	defer context.AfterFunc(h.Context, func() {
		if !errors.Is(h.Err(), context.DeadlineExceeded) {
			<-over
			cancel()
		}
	})()

	h.inner = h.innerRequest(ctx)
	rec := newRecorder(h.w, h.r, h.status, h.cache.opts.MaxBody, func(why refusal) { h.outcome <- &response{refusal: why} })
	returned := false
	defer func() {
		if returned {
			return
		}
		// The request's goroutine panics with the same value, but cannot show this stack.
		if h.panicked = cmp.Or[any](recover(), http.ErrAbortHandler); h.panicked != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			h.cache.log.Error("larderhttp: the handler panicked", "stack", string(debug.Stack()))
		}
		rec.refuse(refusedFailure)
	}()
	// This marks the stack as a loader's, so that SQL without its context draws a warning.
	scope.New(&scope.Call{Node: node.Of(h.cache.client)}, nil).Run(ctx, func() { h.next.ServeHTTP(rec, h.inner) })
	if rec.finish(ctx.Err() != nil) {
		if rec.fresh.explicit {
			larder.SetTTL(load, rec.fresh.lifetime-rec.fresh.age)
		}
		if h.whole = newResponse(rec, h.r, h.inner); h.mayBeForHeadAlone() {
			rec.refuse(refusedPartial)
		} else {
			h.outcome <- h.whole
		}
	}
	returned = true
}

// mayBeForHeadAlone reports whether a GET might have got another response. A router
// outside may have chosen a handler, or a 405, before the HEAD was made a GET.
func (h *handlerRun) mayBeForHeadAlone() bool {
	return h.r.Method == http.MethodHead && (h.whole.status != http.StatusOK || len(h.whole.plain.body) == 0)
}

// innerRequest asks for the whole response. It keeps Range, so that a handler which
// serves ranges of a large file need not write all of it.
func (h *handlerRun) innerRequest(ctx context.Context) *http.Request {
	inner := h.r.Clone(ctx)
	inner.Method = http.MethodGet
	delete(inner.Header, "If-None-Match")
	delete(inner.Header, "If-Modified-Since")
	restoreTags(inner.Header)
	if kept := h.cache.keptQuery(inner.URL.RawQuery); kept != inner.URL.RawQuery {
		inner.URL.RawQuery, inner.RequestURI, inner.Form = kept, h.cache.withoutIgnored(inner.RequestURI), nil
	}
	return inner
}

// deliver ends the request, on its own goroutine.
func (h *handlerRun) deliver() {
	setRoute(h.r, routeSetBy(h.r, h.inner))
	status := h.status
	switch {
	case h.whole == nil:
		larder.Private(h.Context) // a loader that made this request must not share the response either
	case h.loader != nil && h.loader.IsPrivate() && h.reads.Tx == nil: // in a transaction, no request waits
		h.cache.refused.note(h.key, refusedPrivate)
		status = refusedPrivate.explain(status)
	case !h.inTime.Load():
		status = refusedSlow.explain(status)
	default:
		h.cache.refused.forget(h.key)
		if h.mayBeForHeadAlone() {
			status = refusedPartial.explain(status)
		} else if h.loader != nil && !h.loader.Storable() {
			status = refusedByLoader.explain(status)
		}
	}
	switch {
	case h.panicked != nil:
		panic(h.panicked)
	case h.whole == nil:
	case !h.whole.answers(h.r):
		forward(h.next, h.w, h.r, status)
	default:
		h.whole.serve(h.w, h.r, status, h.whole.age)
	}
}
