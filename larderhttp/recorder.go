package larderhttp

import (
	"bufio"
	"cmp"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A recorder is the handler's ResponseWriter during a load. It keeps a copy of the
// response for as long as that may be storable. It holds the response back until the
// handler flushes or the copy is given up, and from then on passes it to the client.
type recorder struct {
	w           http.ResponseWriter
	r           *http.Request // as the client sent it
	cacheStatus string
	maxBody     int
	ttl         time.Duration
	run         *handlerRun

	outer http.Header // what outer middleware set

	// given is outer without Vary: a handler that set the same one would seem to have set none.
	given  http.Header
	header http.Header // the handler's; it starts as a copy of given

	// WriteHeader sets these.
	status int
	sent   http.Header // header as it was then
	own    http.Header // the handler's part of sent, under canonical names
	added  []string    // the names in own that extend outer middleware's values
	fresh  freshness

	body        []byte
	refused     bool // the copy has been given up
	passing     bool // the header has gone to w
	notModified bool // as a 304, so the client gets no body
}

func newRecorder(x *exchange, run *handlerRun) *recorder {
	outer := maps.Clone(x.w.Header())
	given := maps.Clone(outer)
	delete(given, "Vary")
	return &recorder{
		w: x.w, r: x.r, cacheStatus: x.status, maxBody: x.cache.opts.MaxBody, ttl: x.cache.opts.TTL, run: run,
		outer: outer, given: given, header: given.Clone(),
	}
}

func (rec *recorder) Header() http.Header { return rec.header }

// Unwrap lets http.ResponseController set deadlines.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.w }

func (rec *recorder) WriteHeader(status int) {
	if rec.status >= http.StatusOK {
		return
	}
	rec.status, rec.sent = status, rec.header.Clone()
	if status >= http.StatusInternalServerError {
		rec.run.load.Failed.Store(true)
	}
	if rec.passing { // an informational response came first
		rec.sendHeader(refusedStreamed)
		return
	}
	rec.own, rec.added = headerChanges(rec.given, rec.sent)
	rec.fresh = freshnessOf(rec.own, rec.ttl)
	why := judge(status, rec.own, rec.fresh)
	if why == "" && rec.declaredLength() > int64(rec.maxBody) {
		why = refusedSize
	}
	if why != "" {
		_ = rec.giveUp(cause{why: why}) // there is no body yet
	}
}

func (rec *recorder) Write(p []byte) (int, error) {
	rec.WriteHeader(http.StatusOK)
	if len(rec.body)+len(p) > rec.maxBody {
		if err := rec.giveUp(cause{why: refusedSize}); err != nil {
			return 0, err
		}
	}
	if !rec.refused {
		if rec.status == http.StatusNoContent && len(p) > 0 {
			return 0, http.ErrBodyNotAllowed
		}
		rec.body = append(rec.body, p...)
	}
	if !rec.passing || rec.notModified {
		return len(p), nil
	}
	n, err := rec.w.Write(p)
	return n, rec.checked(err)
}

func (rec *recorder) Flush() { _ = rec.FlushError() }

// FlushError is what http.ResponseController calls.
func (rec *recorder) FlushError() error {
	rec.WriteHeader(http.StatusOK)
	if !rec.passing {
		if err := rec.beginStream(); err != nil {
			return rec.checked(err)
		}
	}
	err := http.NewResponseController(rec.w).Flush()
	if errors.Is(err, http.ErrNotSupported) { // the client is still there
		return err
	}
	return rec.checked(err)
}

// beginStream sends what there is so far, and goes on copying if the rest may be stored.
func (rec *recorder) beginStream() error {
	if isEndless(rec.sent.Get("Content-Type")) {
		return rec.giveUp(cause{why: refusedStreamed})
	}
	if c := rec.run.contextCause(); c.why != "" {
		return rec.giveUp(c)
	}
	rec.run.onFlush(rec.fresh)
	return rec.pass("")
}

// checked gives up the copy if the client could not be reached. A handler that is told so
// stops early, and what it has written would pass for the whole.
func (rec *recorder) checked(err error) error {
	if err != nil {
		rec.refuse(cause{why: refusedFailure})
	}
	return err
}

func (rec *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if rec.status != 0 {
		if err := rec.giveUp(cause{why: refusedStreamed}); err != nil {
			return nil, nil, err
		}
	}
	rec.refuse(cause{why: refusedUpgrade})
	rec.passing = true
	return http.NewResponseController(rec.w).Hijack()
}

// finish is called when the handler has returned. It reports whether the copy is
// whole and storable; any other response has now gone to the client.
func (rec *recorder) finish(interrupted bool) bool {
	if !rec.passing {
		rec.WriteHeader(http.StatusOK)
	}
	if !rec.refused {
		if c := rec.flaw(interrupted); c.why != "" {
			_ = rec.giveUp(c) // an error means that the client has gone
		}
	}
	if rec.passing && !rec.notModified {
		for name, values := range rec.header {
			if !slices.Equal(values, rec.sent[name]) { // for trailers
				rec.w.Header()[name] = values
			}
		}
	}
	return !rec.refused
}

// flaw returns why a response that has ended may not be stored, or the zero cause.
func (rec *recorder) flaw(interrupted bool) cause {
	if length := rec.declaredLength(); interrupted || length >= 0 && length != int64(len(rec.body)) {
		return cause{why: refusedFailure}
	}
	for name := range rec.header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			return cause{why: refusedStreamed}
		}
	}
	return cmp.Or(rec.run.contextCause(), rec.run.echoCause(rec))
}

// refuse tells the load that there will be no copy.
func (rec *recorder) refuse(c cause) {
	if !rec.refused {
		rec.refused = true
		rec.run.onRefusal(c)
	}
}

// giveUp refuses the response, and sends what was held back.
func (rec *recorder) giveUp(c cause) error {
	rec.refuse(c)
	err := rec.pass(c.why)
	rec.body = nil
	return err
}

// pass sends what was held back. why is "" if the response may still be stored.
func (rec *recorder) pass(why refusal) error {
	if rec.passing {
		return nil
	}
	rec.passing = true
	rec.sendHeader(why)
	if len(rec.body) == 0 || rec.notModified {
		return nil
	}
	_, err := rec.w.Write(rec.body)
	return err
}

func (rec *recorder) sendHeader(why refusal) {
	h, status := rec.w.Header(), rec.status
	clear(h)
	maps.Copy(h, rec.sent.Clone())
	if rec.outer["Vary"] != nil {
		h["Vary"] = slices.Concat(rec.outer["Vary"], h["Vary"])
	}
	addStatus(h, why.explain(rec.cacheStatus))
	// The handler was not shown the conditions that it would have answered.
	rec.notModified = (status == http.StatusOK || status == http.StatusPartialContent) && clientHas(rec.r, h)
	if rec.notModified {
		status = http.StatusNotModified
		delete(h, "Content-Length")
		delete(h, "Content-Range")
	}
	rec.w.WriteHeader(status)
}

// declaredLength returns the handler's Content-Length, or -1.
func (rec *recorder) declaredLength() int64 {
	if n, err := strconv.ParseInt(rec.own.Get("Content-Length"), 10, 64); err == nil {
		return n
	}
	return -1
}

// headerChanges returns what a handler did to the headers that it was given. A
// header that it removed is nil. Of one that it extended, which added names, only
// the new values are returned.
func headerChanges(before, after http.Header) (changes http.Header, added []string) {
	changes = http.Header{}
	for name := range before {
		if _, kept := after[name]; !kept {
			changes[http.CanonicalHeaderKey(name)] = nil
		}
	}
	for name, values := range after {
		old, canonical := before[name], http.CanonicalHeaderKey(name)
		if len(old) > 0 && len(values) >= len(old) && slices.Equal(values[:len(old)], old) {
			values = values[len(old):]
			if len(values) == 0 {
				continue
			}
			added = append(added, canonical)
		}
		changes[canonical] = append(changes[canonical], values...)
	}
	return changes, added
}
