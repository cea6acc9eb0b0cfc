package larderhttp

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-cache/larder/internal/format/ref"
)

// Go cannot tell which request headers a handler reads, so every header is in the key
// unless it is known to name nobody. A headerKind says how one is treated.
//
// Hiding the others from the handler was rejected: it would change the answer of every
// handler that logs them, forwards them, or names them in Vary.
type headerKind uint8

const (
	// These are in the key.
	keyed     headerKind = iota
	respelled            // in a spelling that browsers have in common

	// These are left out.
	mechanical // it has a few fixed values, or is for the connection or the cache
	describing // free text about the client, which a response must not repeat
	labelling  // ids and addresses, of which a response must repeat no part
	credential // Visitor stands for it
)

// kindOf is the built-in list, which docs/responses.md repeats.
func kindOf(name string) headerKind {
	switch name {
	case "Accept", "Accept-Language", "Forwarded":
		return respelled
	case "Cookie", "Authorization", "X-Api-Key", "X-Auth-Token":
		return credential
	case "User-Agent", "Referer", "Sec-Ch-Ua":
		return describing
	case "Accept-Encoding", "Cache-Control", "Pragma", "Range", "If-Range",
		"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since",
		"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Content-Length", "Priority", "Via", "Cdn-Loop",
		"Dnt", "Purpose", "Sec-Purpose", "Upgrade-Insecure-Requests",
		"X-B3-Sampled", "X-Datadog-Sampling-Priority", "X-Envoy-Attempt-Count", "X-Envoy-Expected-Rq-Timeout-Ms":
		return mechanical
	case "X-Forwarded-For", "X-Original-Forwarded-For", "X-Real-Ip", "True-Client-Ip", "Cf-Connecting-Ip",
		"Fastly-Client-Ip", "Fly-Client-Ip", "X-Envoy-External-Address",
		"X-Request-Id", "X-Correlation-Id", "X-Request-Start", "Cf-Ray", "Fly-Request-Id", "X-Amz-Cf-Id", "X-Azure-Ref", "X-Varnish",
		"Traceparent", "Tracestate", "B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "Sentry-Trace", "Uber-Trace-Id",
		"X-Amzn-Trace-Id", "X-Cloud-Trace-Context", "X-Datadog-Trace-Id", "X-Datadog-Parent-Id", "X-Datadog-Tags":
		return labelling
	}
	if strings.HasPrefix(name, "Sec-Fetch-") || strings.HasPrefix(name, "Sec-Ch-Ua-") {
		return mechanical
	}
	return keyed
}

// kindOf adds what the options and outer middleware say. outer holds the response
// headers that the middleware has set.
func (c *Cache) kindOf(name string, outer http.Header) headerKind {
	kind := kindOf(name)
	switch {
	case kind != keyed && kind != respelled, namesTheSite(name):
		return kind
	case name == "Origin" && variesOn(outer, name): // CORS middleware has dealt with it
		return describing
	case matchesAny(c.opts.IgnoreHeaders, name):
		return labelling
	}
	return kind
}

func namesTheSite(name string) bool { return name == "X-Forwarded-Host" || name == "X-Forwarded-Proto" }

func variesOn(h http.Header, name string) bool {
	for member := range members(h["Vary"]) {
		if strings.EqualFold(member, name) {
			return true
		}
	}
	return false
}

// appendKeyedHeaders appends the headers that are in the key, such that different ones
// give different text. For an ordinary request it does not allocate.
func (c *Cache) appendKeyedHeaders(text []byte, h, outer http.Header) []byte {
	names := make([]string, 0, 24)
	for name := range h {
		if kind := c.kindOf(name, outer); kind == keyed || kind == respelled {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		values := h[name]
		if name == "Accept" && len(values) == 1 && values[0] == "*/*" { // which is what no Accept means
			continue
		}
		text = ref.AppendList(text, []string{name})
		common, ok := appendCommonSpelling(text, name, values)
		if ok {
			text = common
		} else {
			text = ref.AppendList(append(text, '='), values)
		}
	}
	return text
}

// appendCommonSpelling appends a line that says what a header means, and reports
// whether it has one.
func appendCommonSpelling(text []byte, name string, values []string) (_ []byte, ok bool) {
	if len(values) == 0 {
		return text, false
	}
	text = append(text, '~')
	switch name {
	case "Accept":
		ok = asksForAPage(values)
	case "Accept-Language":
		text, ok = appendLanguages(text, values)
	case "Forwarded":
		text, ok = appendForwarded(text, values)
	}
	return append(text, '\n'), ok
}

// asksForAPage reports whether an Accept is a browser's for a page: HTML first, and then
// only the types that browsers add to that. They differ in the formats of images, so a
// response that is an image varies on Accept; see varyOf.
func asksForAPage(accept []string) bool {
	if !strings.HasPrefix(accept[0], "text/html,") {
		return false
	}
	for member := range members(accept) {
		switch media, _, _ := strings.Cut(member, ";"); media {
		case "text/html", "application/xhtml+xml", "application/xml", "application/signed-exchange", "*/*":
		default:
			if !strings.HasPrefix(media, "image/") {
				return false
			}
		}
	}
	return true
}

// appendLanguages drops the weights if they only repeat the order, as browsers' do.
func appendLanguages(text []byte, lines []string) (_ []byte, ok bool) {
	previous := 2.0
	for member := range members(lines) {
		language, weight, weighted := strings.Cut(member, ";q=")
		q := 1.0
		if weighted {
			q, _ = strconv.ParseFloat(weight, 64) // 0 if it is malformed
		}
		falling := q > 0 && q < previous
		if !falling || strings.ContainsAny(language, ";\"\n") {
			return text, false
		}
		text, previous = append(append(text, language...), ','), q
	}
	return text, true
}

// appendForwarded drops the addresses, and keeps the host and scheme: RFC 7239.
func appendForwarded(text []byte, lines []string) (_ []byte, ok bool) {
	for element := range members(lines) {
		for pair := range strings.SplitSeq(element, ";") {
			if strings.Count(pair, `"`)%2 != 0 || strings.ContainsAny(pair, "\\\n") { // the semicolon may have been quoted
				return text, false
			}
			name, _, _ := strings.Cut(strings.TrimSpace(pair), "=")
			if !strings.EqualFold(name, "for") && !strings.EqualFold(name, "by") {
				text = append(append(text, pair...), ';')
			}
		}
		text = append(text, ',')
	}
	return text, true
}

var onlyGzip = []string{"gzip"}

// encodingsOffered returns the Accept-Encoding that a handler sees during a load. gzip
// is what all browsers have in common, and what the search for echoes can unpack.
func encodingsOffered(h http.Header) []string {
	if acceptsGzip(h) {
		return onlyGzip
	}
	return h["Accept-Encoding"]
}

// varyOf returns the request headers that select a response with the headers h: those
// that it names, and for an image Accept, which handlers choose by without saying so.
func varyOf(h http.Header, contentType string) []string {
	lines := slices.Clip(h["Vary"])
	if strings.HasPrefix(contentType, "image/") {
		lines = append(lines, "Accept")
	}
	return headerNames(lines)
}

// matchesAny reports whether name is one of the patterns, in which a final * matches
// any ending.
func matchesAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		prefix, wild := strings.CutSuffix(pattern, "*")
		if name == pattern || wild && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}
