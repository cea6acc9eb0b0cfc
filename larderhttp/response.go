package larderhttp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/format/ref"
)

// A response is the value of an entry. It never changes once it is made.
type response struct {
	refusal refusal // if set, nothing else is: this only tells waiting requests why

	status      int
	fields      []field
	sniffedType string // for a response without a Content-Type
	age         time.Duration
	plain, gzip representation // gzip is empty if compression does not pay

	vary    []string // the request headers that select it; see varyOf
	variant string   // their hash, in the request that it answered
	unset   []string // the names of the context keys that the handler found no value for
	route   routeMatch
}

// A field is a header that the handler set.
type field struct {
	name   string
	values []string
	added  bool // to those of outer middleware, rather than replacing them
}

type representation struct {
	body         []byte
	etag, length string
}

func newRepresentation(body []byte, etag string) representation {
	return representation{body, etag, strconv.Itoa(len(body))}
}

// unstoredHeaders are those of RFC 9111, section 3.1, and those made for each answer.
var unstoredHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
	"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
	"Age", "Content-Length", "Etag",
}

// newResponse takes a whole response from rec.
func newResponse(rec *recorder, route routeMatch, unset []string) *response {
	h := rec.own
	r := &response{status: rec.status, age: rec.fresh.age, route: route, unset: unset}
	if h.Get("Content-Encoding") != "" { // some handlers compress without saying what it depends on
		varyOnEncoding(h)
	}
	if _, set := h["Content-Type"]; !set && len(rec.body) > 0 && h.Get("Content-Encoding") == "" {
		r.sniffedType = http.DetectContentType(rec.body)
	}
	contentType := cmp.Or(rec.sent.Get("Content-Type"), r.sniffedType)
	r.vary = varyOf(h, contentType)
	r.variant = variantOf(rec.r.Header, r.vary)

	etag := h.Get("Etag")
	if etag == "" && r.status == http.StatusOK {
		etag = `"` + digest(rec.body)[:22] + `"`
	}
	r.plain = newRepresentation(rec.body, etag)
	if packed := compressed(rec.body, contentType, h); packed != nil {
		r.gzip = newRepresentation(packed, gzipTag(etag))
		varyOnEncoding(h)
	}

	hopByHop := headerNames(h["Connection"])
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if !slices.Contains(unstoredHeaders, name) && !slices.Contains(hopByHop, name) {
			r.fields = append(r.fields, field{name, h[name], name == "Vary" || slices.Contains(rec.added, name)})
		}
	}
	return r
}

func varyOnEncoding(h http.Header) {
	if !slices.Contains(headerNames(h["Vary"]), "Accept-Encoding") {
		h.Add("Vary", "Accept-Encoding")
	}
}

// responseCodec writes a response as lists of byte strings, which keeps headers
// that are not UTF-8. A new format needs a new name.
//
//	refusal, status, age in seconds, sniffed type, variant, ETag, body, gzip ETag, gzip body
//	the names in Vary
//	the route
//	for each field: its name, "add" or "set", and its values
//	if there are any: "", "unset", and the names of context keys
var responseCodec = larder.Codec{
	Name:    "http-response-2",
	Marshal: func(v any) ([]byte, error) { return (*v.(**response)).encode(), nil },
	Unmarshal: func(data []byte, v any) (err error) {
		*v.(**response), err = decodeResponse(data)
		return err
	},
}

func (r *response) encode() []byte {
	data := ref.AppendList(make([]byte, 0, len(r.plain.body)+len(r.gzip.body)+512), []string{
		string(r.refusal), strconv.Itoa(r.status), strconv.Itoa(int(r.age / time.Second)), r.sniffedType, r.variant,
		r.plain.etag, string(r.plain.body), r.gzip.etag, string(r.gzip.body),
	})
	data = ref.AppendList(ref.AppendList(data, r.vary), r.route)
	for _, f := range r.fields {
		mode := "set"
		if f.added {
			mode = "add"
		}
		data = ref.AppendList(data, append([]string{f.name, mode}, f.values...))
	}
	if len(r.unset) > 0 {
		data = ref.AppendList(data, append([]string{"", "unset"}, r.unset...))
	}
	return data
}

var errBadResponse = errors.New("not a stored response")

func decodeResponse(data []byte) (*response, error) {
	var lists [][]string
	for len(data) > 0 {
		list, rest, err := ref.CutList(data)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errBadResponse, err)
		}
		lists, data = append(lists, list), rest
	}
	if len(lists) < 3 || len(lists[0]) != 9 {
		return nil, errBadResponse
	}
	head := lists[0]
	if head[0] != "" {
		return &response{refusal: refusal(head[0])}, nil
	}
	status, err := strconv.Atoi(head[1])
	if err != nil || http.StatusText(status) == "" {
		return nil, errBadResponse
	}
	age, _ := seconds(head[2])
	r := &response{status: status, age: age, sniffedType: head[3], variant: head[4], vary: nilIfEmpty(lists[1]), route: nilIfEmpty(lists[2])}
	r.plain = newRepresentation(nilIfEmpty([]byte(head[6])), head[5])
	if head[8] != "" {
		r.gzip = newRepresentation([]byte(head[8]), head[7])
	}
	for _, list := range lists[3:] {
		if len(list) < 2 {
			return nil, errBadResponse
		}
		if list[1] == "unset" {
			r.unset = list[2:]
		} else {
			r.fields = append(r.fields, field{list[0], nilIfEmpty(list[2:]), list[1] == "add"})
		}
	}
	return r, nil
}

// nilIfEmpty gives an empty list the form that it had before it was encoded. A value that
// its codec changes in any way is kept out of Redis.
func nilIfEmpty[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}
