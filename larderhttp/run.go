package larderhttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/scope"
)

const (
	// streamPatience is how long others wait for a flushed response that states no life
	// of its own. It may be a stream that never ends.
	streamPatience = time.Second

	// unprovenLife is how long a 404 lasts when Larder cannot see what it rests on.
	unprovenLife = time.Second
)

// A handlerRun is one call of the handler as a loader. It has a goroutine of its own,
// because it may outlast the load. For a response that is stored, the steps are:
//
//	handler: returns, and its response goes to outcome
//	load:    collects the last dependencies, and closes settled
//	handler: writes the header, sees whether outer middleware made it private, and closes judged
//	load:    stores the response, and gives it to the waiting requests
//	request: closes readOver
//	handler: writes the body, and closes ended
//
// The header comes before the store because session middleware sets its cookie only then.
// The body comes after it so that a slow client holds nobody up.
type handlerRun struct {
	exchange *exchange
	loadCtx  context.Context // ends with the load
	load     *scope.Scope

	outcome                          chan *response // gets one: the response, or a refusal
	flushed                          chan struct{}  // starts streamPatience
	settled, judged, readOver, ended chan struct{}

	// These are the handler goroutine's, and may be read once it has ended.
	lookups  *lookupWatch // nil if there is a Visitor
	waits    *waitWatch
	shared   bool   // others may get the response
	forward  string // if set, the request is still to be answered, with this Cache-Status
	panicked any
}

func newHandlerRun(loadCtx context.Context, x *exchange, load *scope.Scope) *handlerRun {
	return &handlerRun{
		exchange: x, loadCtx: loadCtx, load: load, outcome: make(chan *response, 1), flushed: make(chan struct{}, 1),
		settled: make(chan struct{}), judged: make(chan struct{}), readOver: make(chan struct{}), ended: make(chan struct{}),
	}
}

// await starts the handler, and returns the result of the load.
func (h *handlerRun) await() *response {
	go h.call()
	var result *response
	var impatient <-chan time.Time
	for result == nil {
		select {
		case result = <-h.outcome:
		case <-h.flushed:
			impatient = time.After(streamPatience)
		case <-impatient:
			result = h.refusal(cause{why: refusedStreamed})
		case <-h.loadCtx.Done():
			result = h.refusal(cause{why: refusedSlow})
		}
	}
	if result.refusal != "" {
		h.exchange.cache.refused.note(h.exchange.key, result.refusal)
		return result
	}
	// Added last, this runs after what a tracker does at the end of a load.
	h.load.OnFinish(func(context.Context) {
		close(h.settled)
		select {
		case <-h.judged:
		case <-h.loadCtx.Done():
			h.load.Private()
		}
	})
	return result
}

// refusal returns what the waiting requests get in place of the response.
func (h *handlerRun) refusal(c cause) *response {
	h.exchange.cache.advisor.refused(c)
	return &response{refusal: c.why}
}

// call runs the handler, and answers its client.
func (h *handlerRun) call() {
	defer close(h.ended)
	x := h.exchange
	ctx, release := h.handlerContext()
	defer release()
	inner, rec := h.innerRequest(ctx), newRecorder(x, h)
	judged := sync.OnceFunc(func() { close(h.judged) })

	returned := false
	defer func() {
		if !returned {
			// The request's goroutine panics with the same value, but cannot show this stack.
			h.panicked = cmp.Or[any](recover(), http.ErrAbortHandler)
			if h.panicked != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				x.cache.log.Error("larderhttp: the handler panicked", "stack", string(debug.Stack()))
				h.load.Failed.Store(true)
			}
			rec.refuse(cause{why: refusedFailure})
			setRoute(x.r, routeSetBy(x.r, inner))
			if h.shared { // outer middleware panicked, before it could set a cookie
				h.keepPrivate(refusedFailure)
			}
		}
		judged()
	}()
	x.next.ServeHTTP(rec, inner)
	route := routeSetBy(x.r, inner)
	setRoute(x.r, route)
	if rec.finish(ctx.Err() != nil) {
		h.answer(rec, newResponse(rec, route, h.lookups.result().unset), judged)
	}
	returned = true
}

// handlerContext has the values of the load's context. Until the load is over, only the
// request's deadline ends it.
func (h *handlerRun) handlerContext() (_ context.Context, release func()) {
	cache, request := h.exchange.cache, h.exchange.r.Context()
	ctx := context.WithoutCancel(h.loadCtx)
	if cache.opts.Visitor == nil {
		h.lookups = &lookupWatch{Context: ctx, request: request, keys: &cache.contextKeys}
		ctx = h.lookups
	}
	var cancel context.CancelFunc
	if deadline, ok := request.Deadline(); ok {
		ctx, cancel = context.WithDeadline(ctx, deadline)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	stop := context.AfterFunc(request, func() {
		if !errors.Is(request.Err(), context.DeadlineExceeded) {
			<-h.loadCtx.Done()
			cancel()
		}
	})
	h.waits = &waitWatch{Context: ctx}
	return h.waits, func() {
		stop()
		cancel()
	}
}

// innerRequest asks for the whole response. It keeps Range, so that a handler which
// serves ranges of a large file need not write all of it.
func (h *handlerRun) innerRequest(ctx context.Context) *http.Request {
	cache, inner := h.exchange.cache, h.exchange.r.Clone(ctx)
	inner.Method = http.MethodGet
	delete(inner.Header, "If-None-Match")
	delete(inner.Header, "If-Modified-Since")
	restoreTags(inner.Header)
	if offered := encodingsOffered(inner.Header); offered != nil {
		inner.Header["Accept-Encoding"] = slices.Clone(offered)
	}
	if kept := cache.keptQuery(inner.URL.RawQuery); kept != inner.URL.RawQuery {
		inner.URL.RawQuery, inner.RequestURI, inner.Form = kept, cache.withoutIgnored(inner.RequestURI), nil
	}
	return inner
}

// onRefusal ends the load without the response.
func (h *handlerRun) onRefusal(c cause) {
	select {
	case h.outcome <- h.refusal(c):
	default: // the response is there already, and the panic of outer middleware followed
	}
}

// onFlush is called once, if the handler flushes a response that may be stored.
func (h *handlerRun) onFlush(f freshness) {
	if !f.explicit {
		h.flushed <- struct{}{}
	}
}

// contextCause returns the zero cause unless the handler has read an outer context value.
func (h *handlerRun) contextCause() cause {
	if found := h.lookups.result().found; found != "" {
		return cause{refusedContext, found}
	}
	return cause{}
}

// echoCause returns the zero cause unless the response may repeat what the key leaves out.
func (h *handlerRun) echoCause(rec *recorder) cause {
	x, looked := h.exchange, h.lookups.result()
	vary := slices.Concat(headerNames(rec.own["Vary"]), outerVary(rec.outer))
	keyText := []byte(x.r.Host + "\n" + x.key.Target + "\n" + x.visitor + "\n")
	keyText = x.cache.appendKeyedHeaders(keyText, x.r.Header, rec.outer)
	return findEcho(rec.own, rec.body, append(x.unkeyedTexts(rec.outer, vary), looked.ids...), string(keyText))
}

// answer offers a whole response to the load, and sends it unless it has been flushed.
// judged lets the load go on.
func (h *handlerRun) answer(rec *recorder, whole *response, judged func()) {
	x := h.exchange
	status := h.offer(rec, whole).explain(x.status)
	headerWritten := func() {
		if late := privacyRefusal(x.w.Header()); late != "" && h.shared {
			h.keepPrivate(late)
		}
		judged()
		<-h.readOver
	}
	switch {
	case rec.passing:
		headerWritten()
	case !whole.answers(x.r):
		h.forward = status
	default:
		whole.serve(&headerHook{x.w, headerWritten}, x.r, status, whole.age)
	}
}

// offer gives the load its result, and returns why that will not be stored, or "".
func (h *handlerRun) offer(rec *recorder, whole *response) refusal {
	x := h.exchange
	// A router outside may have chosen a handler, or a 405, before a HEAD was made a GET.
	if x.r.Method == http.MethodHead && (whole.status != http.StatusOK || len(whole.plain.body) == 0) {
		rec.refuse(cause{why: refusedPartial})
		return refusedPartial
	}
	if rec.fresh.explicit {
		larder.SetTTL(h.loadCtx, rec.fresh.lifetime-rec.fresh.age)
	} else if rec.fresh.age > 0 {
		h.expireUnlessAsked(rec.fresh.lifetime - rec.fresh.age)
	}
	h.outcome <- whole
	select {
	case <-h.settled:
	case <-h.loadCtx.Done():
		return refusedSlow
	}

	if h.load.IsPrivate() && scope.Of(x.r.Context()).Tx == nil { // in a transaction, no request waits
		h.keepPrivate(refusedPrivate)
		return refusedPrivate
	}
	h.shared = true
	x.cache.refused.forget(x.key)
	x.cache.advisor.countValues(x.r.Header, func(name string) bool { return x.cache.kindOf(name, rec.outer) == keyed })
	why := refusedByLoader
	if h.load.Storable() {
		why = h.judgeNotFound(whole.status)
	}
	if why != "" {
		x.cache.advisor.refused(cause{why: why})
	}
	return why
}

func (h *handlerRun) keepPrivate(why refusal) {
	h.shared = false
	h.load.Private()
	h.exchange.cache.refused.note(h.exchange.key, why)
	h.exchange.cache.advisor.refused(cause{why: why})
}

// judgeNotFound guards against handlers that answer 404 whatever went wrong with a query.
// A tracker sees the failures of its own connections, but not those of another database,
// nor database/sql giving up its wait for a connection.
func (h *handlerRun) judgeNotFound(status int) refusal {
	if status != http.StatusNotFound && status != http.StatusGone {
		return ""
	}
	// Tracked SQL and a cache's read each add the Ref of all their entries; a tag does not.
	origin, _ := h.load.Origin()
	if origin.TTLEnds != clock.Never || slices.ContainsFunc(origin.Deps.Refs(), ref.IsClear) {
		return ""
	}
	if h.waits.asked.Load() {
		h.load.DoNotStore()
		return refusedNotFound
	}
	h.expireUnlessAsked(min(unprovenLife, h.exchange.cache.opts.TTL))
	return ""
}

func (h *handlerRun) expireUnlessAsked(life time.Duration) {
	h.load.ExpireUnlessAsked(h.load.Began().Add(life))
}

// conclude ends the request, on its own goroutine.
func (h *handlerRun) conclude() {
	x := h.exchange
	if !h.shared {
		larder.Private(x.r.Context()) // a loader that made this request must not share the response either
	}
	if h.panicked != nil {
		panic(h.panicked)
	}
	if h.forward != "" {
		forward(x.next, x.w, x.r, h.forward)
	}
}

// A headerHook calls written between the header and the body.
type headerHook struct {
	w       http.ResponseWriter
	written func()
}

func (h *headerHook) Header() http.Header         { return h.w.Header() }
func (h *headerHook) Write(p []byte) (int, error) { return h.w.Write(p) }

func (h *headerHook) WriteHeader(status int) {
	h.w.WriteHeader(status)
	_, _ = h.w.Write(nil) // some writers, such as gin's, pass the header on only with the body
	h.written()
}
