package larderhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/read/scope"
)

const (
	// largestBody leaves room in an entry for the compressed copy.
	largestBody = 4 << 20

	// maxLookups bounds the entries that one request reads, as it follows Vary or
	// replaces a load whose request has gone.
	maxLookups = 4
)

// CacheOptions configure a Cache. The zero CacheOptions work.
type CacheOptions struct {
	// TTL is how long a response is served, unless its Cache-Control or Expires
	// says otherwise. Zero means 5 minutes.
	TTL time.Duration

	// Visitor names the visitor or tenant that a GET or HEAD is for. Requests with
	// the same id share responses, so it must cover all that the handler takes from
	// their credentials; "" is an id like any other. If ok is false, the request
	// goes to the handler. Only a hash of the id is kept.
	//
	// If it is nil, every request with a Cookie, Authorization, X-Api-Key,
	// X-Auth-Token or client certificate goes to the handler. Credentials in any
	// other header need Visitor, or a Vary that names it.
	Visitor func(r *http.Request) (id string, ok bool)

	// IgnoreQuery names the query parameters that do not matter. A final * matches
	// any ending, as in "utm_*". A handler whose response may be stored does not
	// see them.
	IgnoreQuery []string

	// MaxBody is the size of the largest body that is stored. Zero means 1 MiB; the
	// most is 4 MiB.
	MaxBody int

	// MaxBytes bounds the responses that this process keeps. Zero means 64 MiB.
	MaxBytes int64

	// Version keeps responses apart from those of other releases. Change it when
	// a handler or a template changes.
	Version string
}

// Cache stores whole responses, as a shared cache in the sense of RFC 9111. It is
// safe for concurrent use.
type Cache struct {
	client  *larder.Client
	opts    CacheOptions
	log     *slog.Logger
	entries *larder.Cache[key, *response]
	refused refusedKeys
}

// NewCache returns a Cache. The name is that of a cache of the client, and starts
// its Refs, as in page:/products/42.
func NewCache(client *larder.Client, name string, opts CacheOptions) (*Cache, error) {
	opts.MaxBody, opts.MaxBytes = cmp.Or(opts.MaxBody, 1<<20), cmp.Or(opts.MaxBytes, 64<<20)
	opts.IgnoreQuery = slices.Clone(opts.IgnoreQuery)
	if opts.MaxBody < 0 || opts.MaxBody > largestBody {
		return nil, fmt.Errorf("larderhttp: CacheOptions.MaxBody is %d; it must be from 0 to %d", opts.MaxBody, largestBody)
	}
	for _, param := range opts.IgnoreQuery {
		if param == "" || strings.ContainsAny(strings.TrimSuffix(param, "*"), "*&=?, ") {
			return nil, fmt.Errorf("larderhttp: CacheOptions.IgnoreQuery has %q; give one name in each element, with * only at its end", param)
		}
	}
	entries, err := larder.New(client, name, loadResponse, larder.Options[key, *response]{
		TTL: opts.TTL, Jitter: -1, MaxBytes: opts.MaxBytes, Version: opts.Version, Codec: responseCodec,
	})
	if err != nil {
		return nil, fmt.Errorf("larderhttp: %w", err)
	}
	addon.KeepInForeground(entries)
	c := &Cache{client: client, opts: opts, log: node.Of(client).Logger().With("cache", name), entries: entries}
	c.refused.seed = maphash.MakeSeed()
	return c, nil
}

// Ref returns the Ref of the responses to a URL, for every host, visitor and
// variant. url is a path with its query as clients spell it, or an absolute URL.
// If it is neither, the result is the zero Ref.
func (c *Cache) Ref(url string) larder.Ref {
	target, ok := targetOf(url)
	if !ok {
		return larder.Ref{}
	}
	return c.refOf(target)
}

func (c *Cache) refOf(target string) larder.Ref { return c.entries.Ref(key{Target: c.idOf(target)}) }

// Invalidate is larder.Client.Invalidate for the Ref of each URL.
func (c *Cache) Invalidate(ctx context.Context, urls ...string) error {
	var invalid error
	refs := make([]larder.Ref, 0, len(urls))
	for i, url := range urls {
		if target, ok := targetOf(url); ok {
			refs = append(refs, c.refOf(target))
		} else if invalid == nil {
			invalid = fmt.Errorf("larderhttp: URL %d of %d is neither a path that starts with / nor an absolute URL", i+1, len(urls))
		}
	}
	return errors.Join(invalid, c.client.Invalidate(ctx, refs...))
}

// Clear invalidates every response.
func (c *Cache) Clear(ctx context.Context) error { return c.entries.Clear(ctx) }

// Middleware answers GET and HEAD from the cache, with next as the loader: a
// response depends on the tracked SQL, the caches and the tags that next used
// through the request's context. Any other method that succeeds, but for OPTIONS
// and TRACE, invalidates its own URL.
//
// A hit does not reach next, so put what must see every request, such as
// authorization, outside. Other requests may be waiting for next, so its context
// does not end when its client disconnects, until the response proves not to be
// storable.
func (c *Cache) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodGet, http.MethodHead:
			c.read(next, w, r)
		case http.MethodOptions, http.MethodTrace, http.MethodConnect:
			forward(next, w, r, fwdMethod)
		default:
			c.write(next, w, r)
		}
	})
}

func (c *Cache) read(next http.Handler, w http.ResponseWriter, r *http.Request) {
	k, why := c.keyOf(r, w.Header())
	if why != "" {
		forward(next, w, r, why.explain(fwdBypass))
		return
	}
	miss := fwdURIMiss
	for range maxLookups {
		if why := c.refused.check(k); why != "" {
			forward(next, w, r, why.explain(fwdBypass))
			return
		}
		x := &exchange{Context: r.Context(), reads: scope.Of(r.Context()), cache: c, key: k, next: next, w: w, r: r, status: miss}
		found, info, err := c.entries.GetInfo(x, k)
		if own := x.finish(); own != nil {
			own.deliver()
			return
		}
		switch {
		case r.Context().Err() != nil && err != nil, errors.Is(err, larder.ErrOverloaded):
			// RFC 9211, section 2: a cache's own error has no Cache-Status.
			http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
			return
		case err != nil:
			forward(next, w, r, miss)
			return
		case found.refusal == abandoned:
			continue
		case found.refusal != "":
			forward(next, w, r, found.refusal.explain(miss)+"; collapsed=?0")
			return
		}
		c.refused.forget(k)
		// The URL's own entry holds whichever variant was asked for first. It names the
		// request headers that select the others.
		if variant := variantOf(r.Header, found.vary); variant != found.variant {
			k.Variant, miss = variant, fwdVaryMiss
			continue
		}
		if !found.answers(r) {
			forward(next, w, r, fwdMethod)
			return
		}
		status := statusHit
		if info.Source == larder.FromLoader {
			status = miss + "; collapsed"
		}
		setRoute(r, found.route)
		found.serve(w, r, status, found.age+info.Age)
		return
	}
	forward(next, w, r, miss)
}

// write follows RFC 9111, section 4.4.
func (c *Cache) write(next http.Handler, w http.ResponseWriter, r *http.Request) {
	ref, watched := c.refOf(requestTarget(r)), &statusWatcher{ResponseWriter: w}
	restoreTags(r.Header)
	forward(next, watched, r, fwdMethod)
	if watched.status < http.StatusBadRequest {
		// After an error the Ref is retried, and the client logs that Redis is failing.
		_ = c.client.Invalidate(r.Context(), ref)
	}
}

// forward leaves a request to the handler. If a loader made the request, what it
// builds from the response is not shared either.
func forward(next http.Handler, w http.ResponseWriter, r *http.Request, status string) {
	larder.Private(r.Context())
	addStatus(w.Header(), status)
	next.ServeHTTP(w, r)
}
