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
	// their credentials and context; "" is an id like any other. If ok is false, the request
	// goes to the handler. Only a hash of the id is kept.
	//
	// It stands in the key for Cookie, Authorization, X-Api-Key, X-Auth-Token, the
	// client certificate and the values in the request's context. If it is nil, a
	// request with any of the first five goes to the handler, and a response is not
	// shared if its handler read a context value that may name the visitor.
	Visitor func(r *http.Request) (id string, ok bool)

	// IgnoreHeaders names request headers that no response depends on, or that Visitor
	// covers. A final * matches any ending. Every other header is in the key, but for
	// those that name nobody, such as User-Agent, X-Forwarded-For and tracing ids.
	// The handler still sees them all, and a response that repeats one is not stored.
	IgnoreHeaders []string

	// IgnoreQuery names the query parameters that do not matter. A final * matches
	// any ending, as in "utm_*". A handler whose response may be stored does not
	// see them.
	IgnoreQuery []string

	// MaxBody is the size of the largest body that is stored. Zero means 1 MiB; the
	// most is 4 MiB.
	MaxBody int

	// MaxBytes bounds the responses that this process keeps. Zero means 64 MiB.
	MaxBytes int64

	// Version keeps responses apart from those of other releases. If it is empty, it is
	// a hash of the executable, which covers handlers and embedded templates. Set it if
	// responses are made from files or settings that change while the executable does
	// not, or to share them between different executables.
	Version string

	// OutliveRedis is larder.Options.OutliveRedis: while Redis is down, the process goes
	// on serving its responses that rest on tracked SQL alone. It promises that no URL
	// needs invalidating by hand or by a write to it, since that may not arrive.
	OutliveRedis bool
}

// Cache stores whole responses, as a shared cache in the sense of RFC 9111. It is
// safe for concurrent use.
type Cache struct {
	client      *larder.Client
	opts        CacheOptions
	log         *slog.Logger
	entries     *larder.Cache[key, *response]
	refused     refusedKeys
	contextKeys contextKeys
	advisor     *advisor
}

// NewCache returns a Cache. The name is that of a cache of the client, and starts
// its Refs, as in page:/products/42.
func NewCache(client *larder.Client, name string, opts CacheOptions) (*Cache, error) {
	if client == nil {
		return nil, errors.New("larderhttp: the client is nil")
	}
	opts, err := opts.resolved()
	if err != nil {
		return nil, err
	}
	log := addon.Of(client).Logger().With("cache", name)
	if opts.Version == "" {
		opts.Version = buildVersion(log)
	}
	entries, err := larder.New(client, name, loadResponse, larder.Options[key, *response]{
		TTL: opts.TTL, Jitter: -1, MaxBytes: opts.MaxBytes, Version: opts.Version, Codec: responseCodec, OutliveRedis: opts.OutliveRedis,
	})
	if err != nil {
		return nil, fmt.Errorf("larderhttp: %w", err)
	}
	addon.KeepInForeground(entries) // a load needs a live request
	c := &Cache{client: client, opts: opts, log: log, entries: entries, advisor: newAdvisor(log)}
	c.refused.seed = maphash.MakeSeed()
	return c, nil
}

// resolved checks the options, and returns a copy with the defaults filled in.
func (opts CacheOptions) resolved() (CacheOptions, error) {
	opts.TTL, opts.MaxBody, opts.MaxBytes = cmp.Or(opts.TTL, 5*time.Minute), cmp.Or(opts.MaxBody, 1<<20), cmp.Or(opts.MaxBytes, 64<<20)
	opts.IgnoreQuery, opts.IgnoreHeaders = slices.Clone(opts.IgnoreQuery), slices.Clone(opts.IgnoreHeaders)
	if opts.MaxBody < 0 || opts.MaxBody > largestBody {
		return opts, fmt.Errorf("larderhttp: CacheOptions.MaxBody is %d; it must be from 0 to %d", opts.MaxBody, largestBody)
	}
	if err := cmp.Or(checkPatterns("IgnoreQuery", opts.IgnoreQuery, "&=?"), checkPatterns("IgnoreHeaders", opts.IgnoreHeaders, ":")); err != nil {
		return opts, err
	}
	for i, header := range opts.IgnoreHeaders {
		header = http.CanonicalHeaderKey(header)
		if kindOf(header) == credential || namesTheSite(header) {
			return opts, fmt.Errorf("larderhttp: CacheOptions.IgnoreHeaders has %q; credentials are for Visitor to judge, and the host and scheme are always in the key", header)
		}
		opts.IgnoreHeaders[i] = header
	}
	return opts, nil
}

func checkPatterns(option string, patterns []string, separators string) error {
	for _, pattern := range patterns {
		if pattern == "" || strings.ContainsAny(strings.TrimSuffix(pattern, "*"), "*, "+separators) {
			return fmt.Errorf("larderhttp: CacheOptions.%s has %q; give one name in each element, with * only at its end", option, pattern)
		}
	}
	return nil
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
// through the request's context. Any other method, but for OPTIONS and TRACE,
// invalidates its own URL before its client gets an answer, unless that is a 4xx.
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
	visitor, why := c.admit(r, w.Header())
	if why != "" {
		c.advisor.refused(cause{why: why})
		forward(next, w, r, why.explain(fwdBypass))
		return
	}
	k, miss := c.keyOf(r, w.Header(), visitor), fwdURIMiss
	for range maxLookups {
		if why := c.refused.check(k); why != "" {
			forward(next, w, r, why.explain(fwdBypass))
			return
		}
		x := &exchange{cache: c, key: k, visitor: visitor, next: next, w: w, r: r, status: miss}
		found, info, own, err := x.get()
		if own != nil {
			own.conclude()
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
		if !c.contextKeys.allUnset(r.Context(), found.unset) {
			c.forwardWatched(next, w, r)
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

// forwardWatched is forward for a request that may have a context value which the stored
// response was made without. It learns the keys, so that the next request can be checked.
func (c *Cache) forwardWatched(next http.Handler, w http.ResponseWriter, r *http.Request) {
	lookups := &lookupWatch{Context: r.Context(), request: r.Context(), keys: &c.contextKeys}
	inner := r.WithContext(lookups)
	forward(next, w, inner, refusedContext.explain(fwdBypass))
	setRoute(r, routeSetBy(r, inner))
	if found := lookups.result().found; found != "" {
		c.advisor.refused(cause{refusedContext, found})
	}
}

// forward leaves a request to the handler. If a loader made the request, what it
// builds from the response is not shared either.
func forward(next http.Handler, w http.ResponseWriter, r *http.Request, status string) {
	larder.Private(r.Context())
	addStatus(w.Header(), status)
	next.ServeHTTP(w, r)
}
