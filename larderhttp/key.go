package larderhttp

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/format/ref"
)

// Longer targets and hosts are hashed, to keep a key within its limit.
const (
	maxTargetLen = 2048
	maxHostLen   = 300
)

// A key names one stored response. Nothing in it is normalized, since a handler
// may tell any two spellings apart.
type key struct {
	Target  string // the path and query
	Host    string `larder:"variant"`
	TLS     bool   `larder:"variant"`
	Context string `larder:"variant"` // a hash of all else that is known before the handler runs
	Variant string `larder:"variant"` // a hash of the headers that a response's Vary names
}

// keyOf returns the key of a GET or HEAD, or why it may not use the cache. outer
// holds the response headers that outer middleware has set.
func (c *Cache) keyOf(r *http.Request, outer http.Header) (key, refusal) {
	why := requestRefusal(r)
	if why == "" && len(outer) > 0 {
		why = privacyRefusal(outer)
	}
	if why != "" {
		return key{}, why
	}
	visitor, ok := "", !hasCredentials(r)
	if c.opts.Visitor != nil {
		visitor, ok = c.opts.Visitor(r)
	}
	if !ok {
		return key{}, refusedCredentials
	}

	target := requestTarget(r)
	k := key{Target: c.idOf(target), Host: shortened(r.Host, maxHostLen), TLS: r.TLS != nil}
	// Outer middleware may have rewritten the URL, or put what it varies on in the context.
	rewritten, varied := "", variantOf(r.Header, outerVary(outer))
	if !isTarget(r.URL, target) {
		rewritten = c.withoutIgnored(r.URL.RequestURI())
	}
	host, proto := r.Header["X-Forwarded-Host"], r.Header["X-Forwarded-Proto"]
	if visitor != "" || rewritten != "" || varied != "" || host != nil || proto != nil {
		text := ref.AppendList(make([]byte, 0, 256), []string{visitor, rewritten, varied})
		k.Context = digest(ref.AppendList(ref.AppendList(text, host), proto))
	}
	return k, ""
}

// requestTarget returns the path and query as the client sent them.
func requestTarget(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	return r.URL.RequestURI()
}

func isTarget(u *url.URL, target string) bool {
	path, query, _ := strings.Cut(target, "?")
	return query == u.RawQuery && (path == u.Path && u.RawPath == "" && !strings.Contains(path, "%") || path == u.EscapedPath())
}

// targetOf returns the path and query that a client sends for a URL.
func targetOf(text string) (target string, ok bool) {
	text, _, _ = strings.Cut(text, "#")
	u, err := url.ParseRequestURI(text)
	if err != nil || u.Host == "" && !strings.HasPrefix(text, "/") {
		return "", false
	}
	return u.RequestURI(), true
}

func (c *Cache) idOf(target string) string { return shortened(c.withoutIgnored(target), maxTargetLen) }

// withoutIgnored drops the parameters of IgnoreQuery from a target.
func (c *Cache) withoutIgnored(target string) string {
	path, query, _ := strings.Cut(target, "?")
	switch kept := c.keptQuery(query); kept {
	case query:
		return target
	case "":
		return path
	default:
		return path + "?" + kept
	}
}

func (c *Cache) keptQuery(query string) string {
	if query == "" || len(c.opts.IgnoreQuery) == 0 {
		return query
	}
	params := strings.Split(query, "&")
	if kept := slices.DeleteFunc(params, c.ignores); len(kept) < len(params) {
		return strings.Join(kept, "&")
	}
	return query
}

func (c *Cache) ignores(param string) bool {
	name, _, _ := strings.Cut(param, "=")
	return slices.ContainsFunc(c.opts.IgnoreQuery, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}

// variantOf hashes the named headers of a request. It is "" if none is named.
func variantOf(h http.Header, names []string) string {
	if len(names) == 0 {
		return ""
	}
	text := ref.AppendList(make([]byte, 0, 256), names)
	for _, name := range names {
		text = ref.AppendList(text, h[name])
	}
	return digest(text)
}

// shortened returns text or its hash, which has a space and so is no target or host.
func shortened(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return "sha256 " + digest([]byte(text))
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:24])
}
