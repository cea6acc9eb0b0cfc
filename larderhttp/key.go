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

// A key names one stored response. The URL is not normalized, since a handler may
// tell any two spellings apart.
type key struct {
	Target  string // the path and query
	Host    string `larder:"variant"`
	TLS     bool   `larder:"variant"`
	Request hash   `larder:"variant"` // of all else that is known before the handler runs; zero if there is nothing
	Variant string `larder:"variant"` // a hash of the headers that a response's Vary names
}

type hash [24]byte

// admit returns the visitor that a GET or HEAD is for, or why it may not use the cache.
// outer holds the response headers that outer middleware has set.
func (c *Cache) admit(r *http.Request, outer http.Header) (visitor string, why refusal) {
	why = requestRefusal(r)
	if why == "" && len(outer) > 0 {
		why = privacyRefusal(outer)
	}
	if why != "" {
		return "", why
	}
	var ok bool
	if c.opts.Visitor != nil {
		visitor, ok = c.opts.Visitor(r)
	} else {
		ok = !hasCredentials(r)
	}
	if !ok {
		return "", refusedCredentials
	}
	return visitor, ""
}

func (c *Cache) keyOf(r *http.Request, outer http.Header, visitor string) key {
	target := requestTarget(r)
	k := key{Target: c.idOf(target), Host: shortened(r.Host, maxHostLen), TLS: r.TLS != nil}

	// Outer middleware may have rewritten the URL or the form, or put what it varies on in the context.
	others := [...]string{visitor, "", "", variantOf(r.Header, outerVary(outer))}
	if !isTarget(r.URL, target) {
		others[1] = c.withoutIgnored(r.URL.RequestURI())
	}
	if r.Form != nil {
		others[2] = c.changedForm(r)
	}
	text := ref.AppendList(make([]byte, 0, 512), others[:])
	withoutHeaders := len(text)
	text = c.appendKeyedHeaders(text, r.Header, outer)
	if len(text) > withoutHeaders || others != [len(others)]string{} {
		k.Request = hashOf(text)
	}
	return k
}

// changedForm returns r.Form as text, or "" if that is what the query says.
func (c *Cache) changedForm(r *http.Request) string {
	form := r.Form.Encode()
	if form == r.URL.Query().Encode() {
		return ""
	}
	return "?" + c.keptQuery(form)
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
	return matchesAny(c.opts.IgnoreQuery, name)
}

// variantOf hashes the named headers of a request. It is "" if none is named.
func variantOf(h http.Header, names []string) string {
	if len(names) == 0 {
		return ""
	}
	text := ref.AppendList(make([]byte, 0, 256), names)
	for _, name := range names {
		values := h[name]
		if name == "Accept-Encoding" {
			values = encodingsOffered(h)
		}
		text = ref.AppendList(text, values)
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

func hashOf(data []byte) hash {
	sum := sha256.Sum256(data)
	return hash(sum[:])
}

func digest(data []byte) string {
	sum := hashOf(data)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}
