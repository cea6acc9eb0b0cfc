package larderpg

import (
	"bytes"
	"encoding/binary"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

const (
	maxTapped  = 1 << 20 // the most bytes of a result that are looked at
	headerSize = 5       // of a message: its type, and its length with those four bytes
)

// A tap stands between pgx and one connection, and changes nothing for pgx. It sees what a
// tracer is not told: the rows returned, what a QueryRewriter or a driver.Valuer has
// made, which statements are prepared, and SQL sent through PgConn.
//
// pgx may read in one goroutine while it writes in another, so the two sides share only atomics.
type tap struct {
	reader io.Reader
	writer io.Writer

	// These two are set once the connection is made.
	now        func() clock.Time
	onUntraced func()

	calls    atomic.Int32 // traced calls under way; a QueryRewriter may make one within another
	untraced atomic.Bool  // SQL has been answered outside a call, since the last began

	rider  *rider // or nil. It is set only during a query, whose reads follow its writes
	passed []byte // what came with its answer, and pgx has not read

	// The reading side.
	header   []byte                 // of the message that is arriving, while it is incomplete
	bodyLeft int                    // of that message
	received atomic.Pointer[[]byte] // nil unless it is being kept

	// The writing side.
	prepared  map[string]preparedStatement // by name; "" is the unnamed one
	preparing string                       // the name that pgx is preparing
	replaced  preparedStatement            // what had that name
	keepers   int                          // calls that want lastSent
	lastSent  *sentStatement

	formats      []int16 // of the last result that was asked for while received was kept
	formatsKnown bool
}

type preparedStatement struct {
	sql string
	at  clock.Time
}

type sentStatement struct {
	sql   string
	bound *pgproto3.Bind // nil in the simple protocol
	at    clock.Time
}

// connected is false if the config's BuildFrontend was replaced after Attach, and on Depend's connection.
func (t *tap) connected() bool { return t.reader != nil }

// enterCall reports whether untraced SQL has run since the last call.
func (t *tap) enterCall() (untraced bool) {
	t.calls.Add(1)
	return t.untraced.Swap(false)
}

func (t *tap) leaveCall()   { t.calls.Add(-1) }
func (t *tap) inCall() bool { return t.calls.Load() > 0 }

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.readPastRider(p)
	if kept := t.received.Load(); kept != nil && len(*kept) <= maxTapped {
		*kept = append(*kept, p[:n]...)
	}
	if t.endsCommand(p[:n]) && t.onUntraced != nil && !t.inCall() {
		t.untraced.Store(true)
		t.onUntraced()
	}
	return n, err
}

func (t *tap) readPastRider(p []byte) (int, error) {
	for len(t.passed) == 0 && t.rider.isAwaited() {
		n, err := t.reader.Read(p)
		var again []byte
		t.passed, again = t.rider.take(p[:n])
		if again != nil && err == nil {
			_, err = t.writer.Write(again)
		}
		if err != nil && len(t.passed) == 0 {
			return 0, err
		}
	}
	if len(t.passed) == 0 {
		return t.reader.Read(p)
	}
	n := copy(p, t.passed)
	t.passed = t.passed[n:]
	return n, nil
}

// canTakeRider is false while a message from the server has arrived in part.
func (t *tap) canTakeRider() bool {
	return t.rider == nil && t.bodyLeft == 0 && len(t.header) == 0 && len(t.passed) == 0
}

// takeAnswer returns that of the rider, or nil if it has none.
func (t *tap) takeAnswer() *pgplan.Answer {
	r := t.rider
	if r == nil || r.isAwaited() { // then the connection has failed
		return nil
	}
	t.rider = nil
	if !r.answered {
		return nil
	}
	return &r.answer
}

// endsCommand walks the next bytes from the server, and reports whether they have a
// CommandComplete, which follows each statement but not a ping, a Prepare or a Deallocate.
func (t *tap) endsCommand(received []byte) (found bool) {
	for len(received) > t.bodyLeft {
		received, t.bodyLeft = received[t.bodyLeft:], 0
		taken := min(headerSize-len(t.header), len(received))
		t.header, received = append(t.header, received[:taken]...), received[taken:]
		if len(t.header) == headerSize {
			found = found || t.header[0] == 'C'
			t.bodyLeft = max(0, int(int32(binary.BigEndian.Uint32(t.header[1:])))-4)
			t.header = t.header[:0]
		}
	}
	t.bodyLeft -= len(received)
	return found
}

// cutMessage splits the first message off whole ones.
func cutMessage(messages []byte) (kind byte, body, rest []byte, ok bool) {
	if len(messages) < headerSize {
		return 0, nil, nil, false
	}
	size := 1 + int64(binary.BigEndian.Uint32(messages[1:]))
	if size < headerSize || size > int64(len(messages)) {
		return 0, nil, nil, false
	}
	return messages[0], messages[headerSize:size], messages[size:], true
}

func (t *tap) keepReceived() {
	t.received.Store(new([]byte))
	t.formats, t.formatsKnown = nil, false
}

// takeResult is takeRows with the formats that were asked for.
func (t *tap) takeResult(tag pgconn.CommandTag, types *pgtype.Map) pgplan.Result {
	rows := t.takeRows(tag)
	if rows == nil || !t.formatsKnown {
		return nil
	}
	return &tappedResult{*rows, t.formats, types}
}

// takeRows returns the rows since keepReceived, or nil unless it is sure to have them all.
func (t *tap) takeRows(tag pgconn.CommandTag) *pgplan.Rows {
	received := t.received.Swap(nil)
	if received == nil {
		return nil
	}
	var rows pgplan.Rows
	for rest := *received; len(rest) > 0; {
		kind, body, after, ok := cutMessage(rest)
		var row pgproto3.DataRow
		if !ok || kind == 'D' && row.Decode(body) != nil {
			return nil
		}
		if kind == 'D' {
			rows = append(rows, row.Values)
		}
		rest = after
	}
	if !tag.Select() || int64(len(rows)) != tag.RowsAffected() {
		return nil
	}
	return &rows
}

// Write is given whole messages. It does not see the batches of PgConn.ExecBatch.
func (t *tap) Write(p []byte) (int, error) {
	for rest := p; t.now != nil; {
		kind, body, after, ok := cutMessage(rest)
		if !ok {
			break
		}
		t.noteSent(kind, body)
		rest = after
	}
	if t.rider != nil && t.rider.request != nil {
		return t.rider.write(t.writer, p)
	}
	return t.writer.Write(p)
}

func (t *tap) noteSent(kind byte, body []byte) {
	if (kind == 'B' || kind == 'Q') && t.received.Load() != nil {
		var bound pgproto3.Bind
		t.formatsKnown = kind == 'Q' || bound.Decode(body) == nil
		t.formats = bound.ResultFormatCodes
	}
	first, rest, _ := bytes.Cut(body, []byte{0})
	switch {
	case kind == 'P' && (len(first) > 0 || t.keepers > 0): // Parse
		sql, _, _ := bytes.Cut(rest, []byte{0})
		t.prepared[string(first)] = preparedStatement{string(sql), t.now()}
	case kind == 'C' && bytes.HasPrefix(first, []byte("S")): // Close, of a statement
		delete(t.prepared, string(first[1:]))
	case kind == 'B' && t.keepers > 0: // Bind
		t.lastSent = nil
		bound := new(pgproto3.Bind)
		if bound.Decode(bytes.Clone(body)) == nil {
			t.lastSent = &sentStatement{t.prepared[bound.PreparedStatement].sql, bound, t.now()}
		}
	case kind == 'Q': // a query in the simple protocol
		t.noteDeallocate(first)
		if t.keepers > 0 {
			t.lastSent = &sentStatement{sql: string(first), at: t.now()}
		}
	}
}

// noteDeallocate forgets what a DEALLOCATE names.
func (t *tap) noteDeallocate(sql []byte) {
	const word = "deallocate "
	if len(sql) < len(word) || !bytes.EqualFold(sql[:len(word)], []byte(word)) {
		return
	}
	for _, token := range pgtext.Split(string(sql[len(word):])) {
		if token.Is("all") {
			clear(t.prepared)
		}
		delete(t.prepared, token.Text)
	}
}

func (t *tap) beginPrepare(name string) { t.preparing, t.replaced = name, t.prepared[name] }

// endPrepare leaves the name as it was if the server has refused the statement.
func (t *tap) endPrepare(accepted bool) {
	switch {
	case accepted:
	case t.replaced.sql == "":
		delete(t.prepared, t.preparing)
	default:
		t.prepared[t.preparing] = t.replaced
	}
	t.preparing, t.replaced = "", preparedStatement{}
}

func (t *tap) keepSent() {
	t.keepers++
	t.lastSent = nil
}

// takeSent returns the last statement run since keepSent, or nil.
func (t *tap) takeSent() *sentStatement {
	sent := t.lastSent
	t.keepers--
	t.lastSent = nil
	delete(t.prepared, "")
	return sent
}

// preparedBefore reports whether a statement with this text was prepared before a moment.
func (t *tap) preparedBefore(sql string, moment clock.Time) bool {
	for _, p := range t.prepared {
		if p.at < moment && p.sql == sql {
			return true
		}
	}
	return false
}

// taps holds each new connection's tap until the connection is made.
type taps struct{ byFrontend sync.Map }

func (ts *taps) wrap(build pgconn.BuildFrontendFunc) pgconn.BuildFrontendFunc {
	if build == nil {
		build = pgproto3.NewFrontend
	}
	return func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		t := &tap{reader: r, writer: w}
		frontend := build(t, t)
		key := weak.Make(frontend)
		ts.byFrontend.Store(key, t)
		runtime.AddCleanup(frontend, func(key weak.Pointer[pgproto3.Frontend]) { ts.byFrontend.Delete(key) }, key)
		return frontend
	}
}

// take returns the tap of a connection that has just been made, or one that sees nothing.
func (ts *taps) take(frontend *pgproto3.Frontend, now func() clock.Time, onUntraced func()) *tap {
	value, _ := ts.byFrontend.LoadAndDelete(weak.Make(frontend))
	t, ok := value.(*tap)
	if !ok {
		t = new(tap)
	}
	t.now, t.onUntraced, t.prepared = now, onUntraced, map[string]preparedStatement{}
	return t
}
