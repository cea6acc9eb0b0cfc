package larderpg

import (
	"bytes"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
)

// A rider is a prepared probe that a tap sends in front of pgx's next messages, and whose answer
// it keeps from pgx. That saves a round trip.
//
// The two share pgx's Sync, so if the probe fails, the server skips the query. A probe that is
// cancelled, or waits too long for a lock, has met what was meant for the query, and pgx gets
// that error. After any other, pgx's messages are sent again.
type rider struct {
	request []byte // nil once it has been sent
	sentAt  time.Time
	behind  []byte // pgx's messages, if they share a Sync

	unread   []byte // from the server
	answer   pgplan.Answer
	answered bool
}

// maxBehind is what a socket takes at once, so that sending it again never blocks a read.
const maxBehind = 16 << 10

var (
	syncMessage  = []byte{'S', 0, 0, 0, 4}
	flushMessage = []byte{'H', 0, 0, 0, 4}
)

func newRider(statement string, args [][]byte) (*rider, error) {
	r := &rider{answer: pgplan.Answer{OK: true}}
	for _, message := range []pgproto3.FrontendMessage{&pgproto3.Bind{PreparedStatement: statement, Parameters: args}, &pgproto3.Execute{}} {
		var err error
		if r.request, err = message.Encode(r.request); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// write writes the request, and then p.
func (r *rider) write(w io.Writer, p []byte) (int, error) {
	end := syncMessage
	if len(p) <= maxBehind && hasOneSyncAtItsEnd(p) {
		end, r.behind = flushMessage, bytes.Clone(p) // the answer then comes at once, and so tells the probe's own time
	}
	all := slices.Concat(r.request, end, p)
	r.request, r.sentAt = nil, time.Now()
	n, err := w.Write(all)
	return max(0, n-(len(all)-len(p))), err
}

func hasOneSyncAtItsEnd(messages []byte) bool {
	for {
		kind, _, rest, ok := cutMessage(messages)
		if !ok || kind == 'Q' || kind == 'S' {
			return kind == 'S' && len(rest) == 0
		}
		messages = rest
	}
}

func (r *rider) isAwaited() bool { return r != nil && r.request == nil && !r.answered }

// take is given the next bytes from the server. It returns those that are for pgx, and any that must be sent again.
func (r *rider) take(received []byte) (passed, again []byte) {
	r.unread = append(r.unread, received...)
	for !r.answered {
		kind, body, rest, ok := cutMessage(r.unread)
		if !ok {
			return passed, nil
		}
		if !r.keep(kind, body) {
			passed = append(passed, r.unread[:len(r.unread)-len(rest)]...)
		}
		if kind == 'Z' {
			again = r.behind
		}
		r.unread = rest
	}
	return append(passed, r.unread...), again
}

// keep reports whether a message is part of the answer. A notification, a notice or the end of the session is not.
func (r *rider) keep(kind byte, body []byte) bool {
	switch kind {
	case '2': // BindComplete
	case 'C': // CommandComplete
		if r.behind != nil {
			r.end()
		}
	case 'D':
		var row pgproto3.DataRow
		r.answer.OK = r.answer.OK && row.Decode(bytes.Clone(body)) == nil
		r.answer.Rows = append(r.answer.Rows, row.Values)
	case 'E':
		var failure pgproto3.ErrorResponse
		r.answer.OK = false
		if failure.Decode(body) != nil || failure.SeverityUnlocalized == "FATAL" || failure.SeverityUnlocalized == "PANIC" {
			return false
		}
		const queryCanceled, lockNotAvailable = "57014", "55P03"
		if r.behind != nil && (failure.Code == queryCanceled || failure.Code == lockNotAvailable) {
			r.end()
			return false
		}
	case 'Z': // ReadyForQuery
		r.end()
	default:
		return false
	}
	return true
}

func (r *rider) end() {
	r.answered, r.answer.Took = true, time.Since(r.sentAt)
	if !r.answer.OK {
		r.answer.Rows = nil
	}
}
