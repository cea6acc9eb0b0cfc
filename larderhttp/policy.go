package larderhttp

import (
	"iter"
	"net/http"
	"slices"
	"strings"
)

// The members of Cache-Status; see RFC 9211.
const (
	statusHit   = "Larder; hit"
	fwdMethod   = "Larder; fwd=method"
	fwdBypass   = "Larder; fwd=bypass"
	fwdURIMiss  = "Larder; fwd=uri-miss"
	fwdVaryMiss = "Larder; fwd=vary-miss"
)

// addStatus puts this cache last, as the one nearest the client.
func addStatus(h http.Header, status string) {
	h["Cache-Status"] = append(slices.Clip(h["Cache-Status"]), status)
}

var credentialHeaders = []string{"Cookie", "Authorization", "X-Api-Key", "X-Auth-Token"}

func hasCredentials(r *http.Request) bool {
	return hasAny(r.Header, credentialHeaders) || r.TLS != nil && len(r.TLS.PeerCertificates) > 0
}

func hasAny(h http.Header, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return h[name] != nil })
}

// requestRefusal ignores no-cache and max-age, as RFC 9111, section 5.2.1 allows:
// a reload in a browser need not reach the database.
func requestRefusal(r *http.Request) refusal {
	if r.ContentLength != 0 {
		return refusedRequestBody
	}
	if r.Header["Upgrade"] != nil {
		return refusedUpgrade
	}
	if _, ok := directive(r.Header["Cache-Control"], "no-store"); ok {
		return refusedNoStore
	}
	return ""
}

// privacyRefusal says why a response with these headers is for one client alone.
func privacyRefusal(h http.Header) refusal {
	if len(h["Set-Cookie"]) > 0 {
		return refusedCookie
	}
	for _, why := range []refusal{refusedPrivate, refusedNoStore} {
		if forbids(h, why) {
			return why
		}
	}
	for name := range members(h["Vary"]) {
		if name == "*" {
			return refusedVary
		}
	}
	return ""
}

// controlHeaders hold directives for shared caches: RFC 9111, RFC 9213 and the W3C's Edge
// Architecture. Larder stands in for the origin, and cannot tell which is meant for it,
// so the strictest counts.
var controlHeaders = []string{"Cache-Control", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control", "Surrogate-Control"}

// forbids reports whether a response has the directive that a refusal is named after.
func forbids(h http.Header, why refusal) bool {
	for _, name := range controlHeaders {
		if _, ok := directive(h[name], string(why)); ok {
			return true
		}
	}
	return false
}

// isEndless reports whether a response of this type is a live stream.
func isEndless(contentType string) bool {
	contentType = strings.ToLower(contentType)
	return strings.HasPrefix(contentType, "text/event-stream") || strings.HasPrefix(contentType, "multipart/x-mixed-replace")
}

// judge applies RFC 9111, section 3, to the status and the headers that a handler set.
func judge(status int, h http.Header, f freshness) refusal {
	if why := privacyRefusal(h); why != "" {
		return why
	}
	if forbids(h, refusedNoCache) {
		return refusedNoCache
	}
	switch {
	case status >= http.StatusInternalServerError:
		return refusedFailure
	case status < http.StatusOK || h["Trailer"] != nil:
		return refusedStreamed
	case slices.Contains(partialStatuses, status):
		return refusedPartial
	case !f.explicit && !slices.Contains(cacheableStatuses, status), slices.Contains(uncacheableStatuses, status), http.StatusText(status) == "":
		return refusedStatus
	case f.lifetime <= f.age:
		return refusedExpired
	}
	return ""
}

var (
	// Answers to a range or a condition.
	partialStatuses = []int{206, 304, 412, 416}
	// Stored without an explicit lifetime: RFC 9110, section 15.1.
	cacheableStatuses = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414}
	// Never stored: RFC 6585.
	uncacheableStatuses = []int{428, 429, 431}
)

// directive returns the argument of the first directive of a name, with its parameters.
func directive(lines []string, name string) (argument string, ok bool) {
	for member := range members(lines) {
		found, argument, _ := strings.Cut(member, "=")
		found, _, _ = strings.Cut(found, ";")
		if strings.EqualFold(strings.TrimSpace(found), name) {
			return strings.Trim(argument, `" `), true
		}
	}
	return "", false
}

// members yields the elements of a header that is a list. A comma within quotes
// splits nothing.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			start, quoted := 0, false
			for i := 0; i <= len(line); i++ {
				switch {
				case i == len(line) || line[i] == ',' && !quoted:
					if member := strings.TrimSpace(line[start:i]); member != "" && !yield(member) {
						return
					}
					start = i + 1
				case line[i] == '"':
					quoted = !quoted
				case line[i] == '\\' && quoted && i+1 < len(line):
					i++
				}
			}
		}
	}
}

// headerNames returns the members of a list of header names, canonical and sorted.
func headerNames(lines []string) []string {
	var names []string
	for name := range members(lines) {
		names = append(names, http.CanonicalHeaderKey(name))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// outerVary returns the request headers that outer middleware varies on, but for
// those of CORS and compression, which it applies to each response by itself.
func outerVary(outer http.Header) []string {
	return slices.DeleteFunc(headerNames(outer["Vary"]), func(name string) bool {
		return name == "Origin" || name == "Accept-Encoding" || strings.HasPrefix(name, "Access-Control-")
	})
}
