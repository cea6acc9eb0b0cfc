package larderhttp

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/read/scope"
)

// An exchange is one request's read of one entry.
//
// The handler runs only while its request's ServeHTTP has not returned. Otherwise:
//
//	client:  disconnects, and ServeHTTP returns
//	router:  reuses the path parameters in the request's context for another URL
//	handler: reads them, and that URL's page is stored under this one
type exchange struct {
	cache   *Cache
	key     key
	visitor string
	next    http.Handler
	w       http.ResponseWriter
	r       *http.Request
	status  string // the Cache-Status of a miss

	ctx exchangeContext            // a field, so that a hit allocates the two together
	run atomic.Pointer[handlerRun] // set once: by the loader, or else to tooLate
}

var tooLate = new(handlerRun)

// An exchangeContext is the request's context, in which the loader finds the exchange.
type exchangeContext struct {
	context.Context
	exchange *exchange
}

type exchangeKey struct{}

func (c *exchangeContext) Value(key any) any {
	if key == (exchangeKey{}) {
		return c.exchange
	}
	return c.Context.Value(key)
}

// get reads the entry. If that ran the handler for this request, it returns the run,
// which has ended.
func (x *exchange) get() (found *response, info larder.Info, own *handlerRun, err error) {
	x.ctx = exchangeContext{x.r.Context(), x}
	found, info, err = x.cache.entries.GetInfo(&x.ctx, x.key)
	if x.run.CompareAndSwap(nil, tooLate) {
		return found, info, nil, err
	}
	own = x.run.Load()
	close(own.readOver)
	<-own.ended
	return found, info, own, err
}

// loadResponse is the loader. For a response that cannot be stored it returns
// only the reason, as soon as that is known; the handler carries on for its own
// client, and the requests that were waiting call it for themselves.
func loadResponse(ctx context.Context, _ key) (*response, error) {
	result := &response{refusal: abandoned}
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	if load := scope.From(ctx); x != nil && load != nil {
		own := newHandlerRun(ctx, x, load)
		if x.run.CompareAndSwap(nil, own) {
			result = own.await()
		}
	}
	if result.refusal != "" {
		larder.DoNotStore(ctx)
	}
	return result, nil
}
