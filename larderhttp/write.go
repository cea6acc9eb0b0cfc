package larderhttp

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
)

// maxHeld is how much of the response to a write is held back, so that an ordinary one
// needs a single invalidation. net/http buffers about as much by itself.
const maxHeld = 4096

// write runs a request that may change something, and invalidates its URL: RFC 9111,
// section 4.4. The client must not hear of the change first:
//
//	handler: commits, and flushes its answer
//	client:  asks for the page, and gets the old one
//
// If the response began while the handler was running, the URL is invalidated again at
// the end, since the commit may have come later.
func (c *Cache) write(next http.Handler, w http.ResponseWriter, r *http.Request) {
	ref := c.refOf(requestTarget(r))
	held := &heldResponse{w: w, invalidate: func() {
		// After an error the Ref is retried, and the client logs that Redis is failing.
		_ = c.client.Invalidate(context.WithoutCancel(r.Context()), ref)
	}}
	returned := false
	defer func() {
		if !returned || held.mayHaveChanged() {
			held.invalidate()
		}
		_ = held.send() // an error means that the client has gone
	}()
	restoreTags(r.Header)
	forward(next, held, r, fwdMethod)
	returned = true
}

// A heldResponse is the ResponseWriter of a write. Nothing passes it before the URL has
// been invalidated.
type heldResponse struct {
	w          http.ResponseWriter
	invalidate func()

	status   int         // 0 until the handler has given one
	explicit bool        // it came from WriteHeader, rather than with the first Write
	header   http.Header // as it was then
	body     []byte
	sent     bool
}

// mayHaveChanged is false only for a request that was turned down. A 5xx may follow a commit.
func (h *heldResponse) mayHaveChanged() bool {
	return h.status < http.StatusBadRequest || h.status >= http.StatusInternalServerError
}

func (h *heldResponse) Header() http.Header { return h.w.Header() }

// Unwrap lets http.ResponseController set deadlines.
func (h *heldResponse) Unwrap() http.ResponseWriter { return h.w }

func (h *heldResponse) WriteHeader(status int) {
	informational := status < http.StatusOK && status != http.StatusSwitchingProtocols
	switch {
	case h.sent, informational && h.status == 0:
		h.w.WriteHeader(status)
	case h.status == 0:
		h.status, h.explicit, h.header = status, true, h.w.Header().Clone()
	}
}

func (h *heldResponse) Write(p []byte) (int, error) {
	if h.status == 0 {
		h.status, h.header = http.StatusOK, h.w.Header().Clone()
	}
	if !h.sent && len(h.body)+len(p) <= maxHeld {
		h.body = append(h.body, p...)
		return len(p), nil
	}
	if err := h.sendEarly(); err != nil {
		return 0, err
	}
	return h.w.Write(p)
}

func (h *heldResponse) Flush() { _ = h.FlushError() }

// FlushError is what http.ResponseController calls.
func (h *heldResponse) FlushError() error {
	if err := h.sendEarly(); err != nil {
		return err
	}
	return http.NewResponseController(h.w).Flush()
}

func (h *heldResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := h.sendEarly(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(h.w).Hijack()
}

// sendEarly is send for a handler that is still running.
func (h *heldResponse) sendEarly() error {
	if !h.sent && h.mayHaveChanged() {
		h.invalidate()
	}
	return h.send()
}

// send passes on what was held back.
func (h *heldResponse) send() error {
	if h.sent {
		return nil
	}
	h.sent = true
	if h.status == 0 {
		return nil
	}
	// What the handler has set since its status belongs to the trailers, or to nothing.
	header := h.w.Header()
	later := maps.Clone(header)
	clear(header)
	maps.Copy(header, h.header)
	defer func() {
		for name, values := range later {
			if !slices.Equal(values, h.header[name]) {
				header[name] = values
			}
		}
	}()
	if h.explicit {
		h.w.WriteHeader(h.status)
	}
	if len(h.body) == 0 {
		return nil
	}
	_, err := h.w.Write(h.body)
	return err
}
