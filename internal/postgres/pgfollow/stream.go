package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A stream reads the slot, and puts what each transaction ends into the inbox at its commit.
//
// Invariant: a commit that comes after a shape's request in the WAL ends all that it affects of
// the shape. That holds because only the stream uses the shapes, and adds them only at a commit.
type stream struct {
	follower *Follower
	term     *term
	conn     *pgconn.PgConn
	matcher  pgshape.Matcher

	current    *transaction            // nil between transactions and segments
	unfinished map[uint32]*transaction // the large ones that have had a segment, by xid
}

func newStream(f *Follower, t *term, conn *pgconn.PgConn, last ledger) *stream {
	s := &stream{follower: f, term: t, conn: conn, unfinished: map[uint32]*transaction{}}
	s.matcher.DoubtOldNulls = losesDefaults(conn.ParameterStatus("server_version"))
	for _, r := range last.shapes {
		s.matcher.Register(r, new(pgshape.Changes)) // they all had room
	}
	return s
}

// start asks for large transactions as they run. Otherwise the server would write each to
// disk, of whichever table, and send nothing while it reads it back at the commit.
func (s *stream) start(ctx context.Context, from pglogrepl.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, s.follower.cfg.Patience)
	defer cancel()
	return pglogrepl.StartReplication(ctx, s.conn, s.term.slot, from, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '2'", "streaming 'on'", "publication_names '" + pginstall.Publication + "'", "messages 'true'"},
	})
}

// read returns when the stream fails or ctx ends.
func (s *stream) read(ctx context.Context) error {
	patience := s.follower.cfg.Patience
	// A deadline on the socket, since a context for each message would cost more than the message.
	socket := s.conn.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	for lastHeard := time.Now(); time.Since(lastHeard) < patience; {
		_ = socket.SetReadDeadline(time.Now().Add(patience / 10)) // a closed socket fails the next read
		if err := errors.Join(ctx.Err(), s.confirm(true)); err != nil {
			return err
		}
		heard, err := s.readUntilDeadline()
		if err != nil {
			return fmt.Errorf("reading the WAL stream: %w", err)
		}
		if heard {
			lastHeard = time.Now()
		}
		s.expireShapes()
		s.reportActivity()
	}
	return fmt.Errorf("the WAL stream has been silent for %v", patience)
}

// confirm lets the server remove the WAL that has been published.
func (s *stream) confirm(wantReply bool) error {
	_ = s.conn.Conn().SetWriteDeadline(time.Now().Add(s.follower.cfg.Patience)) // a closed socket fails the write
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn,
		pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.term.published.Load()), ReplyRequested: wantReply})
}

func (s *stream) readUntilDeadline() (heard bool, err error) {
	for ; err == nil; heard = true {
		// Being woken for each commit would cost the writers more than all the rest.
		if s.current == nil && s.term.busy.Load() && s.conn.Frontend().ReadBufferLen() == 0 {
			time.Sleep(time.Millisecond)
		}
		var msg pgproto3.BackendMessage
		msg, err = s.conn.ReceiveMessage(context.Background())
		if pgconn.Timeout(err) && !s.conn.IsClosed() {
			return heard, nil
		}
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			err = s.receive(msg.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended it")
		}
	}
	return heard, err
}

func (s *stream) receive(data []byte) error {
	switch data[0] {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		if in := s.term.inbox; s.current == nil {
			in.update(func() { in.batch.through = max(in.batch.through, keepalive.ServerWALEnd) })
		}
		if keepalive.ReplyRequested {
			return s.confirm(false)
		}
	case pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		return s.decode(record.WALData)
	}
	return nil
}

// listShapes runs under the inbox's lock, or before the term's goroutines start.
func (s *stream) listShapes() {
	b := &s.term.inbox.batch
	b.shapes, b.allShapes = list(s.matcher.Shapes(), s.follower.core.Now()), true
}

func (s *stream) expireShapes() {
	var expired pgshape.Changes
	s.matcher.Expire(s.follower.core.Now().Add(-expireAfter), &expired)
	if expired.Empty() {
		return
	}
	in := s.term.inbox
	in.update(func() {
		in.batch.changes.Take(&expired)
		s.listShapes()
	})
}

// maxActivity bounds the counts in one message.
const maxActivity = 100

func (s *stream) reportActivity() {
	if activity, in := s.matcher.TakeActivity(maxActivity), s.term.inbox; activity != nil {
		in.update(func() { in.batch.activity = activity })
	}
}
