package larderhttp

import (
	"context"
	"hash/maphash"
	"log/slog"
	"net/http"
	"strings"
	"sync"
)

// A refusal says why a response is not stored, as the detail of Cache-Status.
type refusal string

const (
	refusedCredentials refusal = "credentials"
	refusedRequestBody refusal = "request-body"
	refusedUpgrade     refusal = "upgrade"
	refusedCookie      refusal = "set-cookie"
	refusedPrivate     refusal = "private"
	refusedNoStore     refusal = "no-store"
	refusedNoCache     refusal = "no-cache"
	refusedVary        refusal = "vary"
	refusedExpired     refusal = "expired"
	refusedStatus      refusal = "status"
	refusedStreamed    refusal = "streamed"
	refusedSize        refusal = "too-large"
	refusedSlow        refusal = "too-slow"
	refusedContext     refusal = "context"
	refusedEcho        refusal = "echo"
	refusedEncoding    refusal = "encoded"

	// Waiting requests do get these responses.
	refusedByLoader refusal = "do-not-store"
	refusedNotFound refusal = "not-found"

	// These say nothing of the URL's next response.
	refusedPartial refusal = "partial"
	refusedFailure refusal = "failed"
	abandoned      refusal = "abandoned" // the request had ended before its load began
)

func (why refusal) lasting() bool {
	return why != refusedPartial && why != refusedFailure && why != abandoned
}

// explain adds the refusal, if there is one, to a Cache-Status.
func (why refusal) explain(status string) string {
	if why == "" {
		return status
	}
	return status + "; detail=" + string(why)
}

// An explanation is what the log says of a refusal.
type explanation struct {
	level         slog.Level // Warn if the program is unlikely to have meant it
	cause, remedy string
}

var explanations = map[refusal]explanation{
	refusedCredentials: {slog.LevelInfo, "the request has credentials", "have CacheOptions.Visitor say whose they are"},
	refusedRequestBody: {slog.LevelInfo, "the GET has a body", "put the query in the URL"},
	refusedUpgrade:     {slog.LevelInfo, "the connection is upgraded or hijacked", "none; mount that route outside the cache"},
	refusedCookie:      {slog.LevelInfo, "the handler or outer middleware sets a cookie", "set cookies on other routes than those to be shared"},
	refusedPrivate:     {slog.LevelInfo, "it is marked private", "drop private or larder.Private, and have CacheOptions.Visitor name the visitor"},
	refusedNoStore:     {slog.LevelInfo, "the request or the response says no-store", "drop no-store"},
	refusedNoCache:     {slog.LevelInfo, "it says no-cache", "use max-age=0 with s-maxage, which makes only browsers ask again"},
	refusedVary:        {slog.LevelInfo, "it has Vary: *", "name the headers in Vary"},
	refusedExpired:     {slog.LevelInfo, "it has no life left, or a malformed Age, Expires or max-age", "give it an s-maxage above its Age"},
	refusedStatus:      {slog.LevelInfo, "its status is not cacheable by default", "give it an s-maxage"},
	refusedStreamed:    {slog.LevelInfo, "it is a stream, or has trailers or a 1xx", "give a flushed page an s-maxage, and it may take 10s to end"},
	refusedSize:        {slog.LevelWarn, "its body is too large", "raise CacheOptions.MaxBody"},
	refusedSlow:        {slog.LevelWarn, "the handler took over 10s", "cache its slow parts in a larder.Cache"},
	refusedContext: {slog.LevelWarn, "the handler read a context value from outer middleware, which may name the visitor",
		"set CacheOptions.Visitor to cover that value, or move that middleware inside the cache"},
	refusedEcho: {slog.LevelWarn, "it repeats something of the request that is not in the key",
		"name that header in Vary, or add the value in middleware outside the cache"},
	refusedEncoding: {slog.LevelWarn, "its compression hides whether it repeats something of the request",
		"compress with gzip, or outside the cache"},
	refusedByLoader: {slog.LevelInfo, "the handler called larder.DoNotStore, a read failed, or its SQL is not followed", "see Queries on the status page"},
	refusedNotFound: {slog.LevelInfo, "it is a 404 or 410 that no tracked query or cache read bears out, so a query may have failed",
		"give it an s-maxage, or call larder.SetTTL, where the row is known to be missing"},
	refusedPartial: {slog.LevelInfo, "it answers only a range, a condition or a HEAD", "none is needed; a plain GET stores it"},
	refusedFailure: {slog.LevelInfo, "the handler failed, or the response was cut short", "none; the next whole response is stored"},
}

const (
	// maxCauses bounds the lines that a Cache logs about refusals, and the headers it counts.
	maxCauses = 200

	// manyValues is how many values a header has when it is reported as splitting the cache.
	manyValues = 100
)

// An advisor logs each cause of responses not being shared, once.
type advisor struct {
	log  *slog.Logger
	seed maphash.Seed

	mu     sync.RWMutex // protects what follows
	logged map[cause]bool
	values map[string]map[uint64]bool // hashes of the values of each header in the key
}

// A cause is a refusal, with the header or context key that led to it if there is one.
type cause struct {
	why    refusal
	source string
}

func newAdvisor(log *slog.Logger) *advisor {
	return &advisor{log: log, seed: maphash.MakeSeed(), logged: map[cause]bool{}, values: map[string]map[uint64]bool{}}
}

func (a *advisor) refused(c cause) {
	if !a.isFirst(c) {
		return
	}
	e := explanations[c.why]
	attrs := []slog.Attr{slog.String("detail", string(c.why)), slog.String("remedy", e.remedy)}
	if c.source != "" {
		attrs = append(attrs, slog.String("source", c.source))
	}
	a.log.LogAttrs(context.Background(), e.level, "larderhttp: a response is not stored: "+e.cause, attrs...)
}

func (a *advisor) isFirst(c cause) bool {
	a.mu.RLock()
	known := a.logged[c] || c.source != "" && len(a.logged) >= maxCauses
	a.mu.RUnlock()
	if known {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	known = a.logged[c]
	a.logged[c] = true
	return !known
}

// countValues is told of each load. It reports a header in the key that keeps having new
// values: an id that some proxy adds to each request would prevent every hit.
func (a *advisor) countValues(h http.Header, isKeyed func(name string) bool) {
	for name, values := range h {
		if isKeyed(name) && a.becomesMany(name, maphash.String(a.seed, strings.Join(values, "\n"))) {
			a.log.Warn("larderhttp: a request header has many values, and each gets responses of its own",
				"header", name, "remedy", "if no response depends on it, list it in CacheOptions.IgnoreHeaders")
		}
	}
}

func (a *advisor) becomesMany(name string, value uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	seen := a.values[name]
	if seen == nil && len(a.values) < maxCauses && len(name) <= 100 {
		seen = map[uint64]bool{}
		a.values[strings.Clone(name)] = seen
	}
	if seen == nil || len(seen) == manyValues {
		return false
	}
	seen[value] = true
	return len(seen) == manyValues
}
