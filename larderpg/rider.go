package larderpg

import (
	"bytes"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
)

// A rider is a prepared probe that a tap sends in front of pgx's next message, and whose answer
// it keeps from pgx. That saves a round trip. It ends in a Sync of its own, so that its failure
// does not reach what follows.
type rider struct {
	request []byte // nil once it has been sent
	sentAt  time.Time

	unread   []byte // from the server
	answer   pgplan.Answer
	answered bool
}

func newRider(statement string, args [][]byte) (*rider, error) {
	r := &rider{answer: pgplan.Answer{OK: true}}
	for _, message := range []pgproto3.FrontendMessage{&pgproto3.Bind{PreparedStatement: statement, Parameters: args}, &pgproto3.Execute{}, &pgproto3.Sync{}} {
		var err error
		if r.request, err = message.Encode(r.request); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// write writes the request, and then p.
func (r *rider) write(w io.Writer, p []byte) (int, error) {
	request := r.request
	r.request, r.sentAt = nil, time.Now()
	n, err := w.Write(append(request, p...))
	return max(0, n-len(request)), err
}

func (r *rider) isAwaited() bool { return r != nil && r.request == nil && !r.answered }

// take is given the next bytes from the server, and returns those that are for pgx.
func (r *rider) take(received []byte) (passed []byte) {
	r.unread = append(r.unread, received...)
	for !r.answered {
		kind, body, rest, ok := cutMessage(r.unread)
		if !ok {
			return passed
		}
		if !r.keep(kind, body) {
			passed = append(passed, r.unread[:len(r.unread)-len(rest)]...)
		}
		r.unread = rest
	}
	return append(passed, r.unread...)
}

// keep reports whether a message is part of the answer. A notification, a notice or the end of the session is not.
func (r *rider) keep(kind byte, body []byte) bool {
	switch kind {
	case '2', 'C': // BindComplete, CommandComplete
	case 'D':
		var row pgproto3.DataRow
		r.answer.OK = r.answer.OK && row.Decode(bytes.Clone(body)) == nil
		r.answer.Rows = append(r.answer.Rows, row.Values)
	case 'E':
		var failure pgproto3.ErrorResponse
		r.answer.OK = false
		return failure.Decode(body) == nil && failure.SeverityUnlocalized != "FATAL" && failure.SeverityUnlocalized != "PANIC"
	case 'Z': // ReadyForQuery
		r.answered, r.answer.Took = true, time.Since(r.sentAt)
		if !r.answer.OK {
			r.answer.Rows = nil
		}
	default:
		return false
	}
	return true
}
