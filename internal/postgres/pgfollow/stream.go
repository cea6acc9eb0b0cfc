package pgfollow

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// maxUnpublished bounds the transactions that wait in the inbox.
const maxUnpublished = 2_000_000

// A stream reads the slot. It alone uses the shapes, and changes them only between transactions.
type stream struct {
	*leader
	conn    *pgconn.PgConn
	matcher pgshape.Matcher

	// The transaction being read.
	open     bool
	xid      uint32
	began    clock.Time
	rows     int64
	ends     pgshape.Changes
	requests []request
}

func (s *stream) start(ctx context.Context, from pglogrepl.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Patience)
	defer cancel()
	return pglogrepl.StartReplication(ctx, s.conn, s.slot, from, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + pginstall.Publication + "'", "messages 'true'"},
	})
}

// read returns when the stream fails or ctx ends.
func (s *stream) read(ctx context.Context) error {
	// A deadline on the socket, since a context for each message would cost more than the message.
	socket := s.conn.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	for lastHeard := time.Now(); time.Since(lastHeard) < s.cfg.Patience; {
		_ = socket.SetReadDeadline(time.Now().Add(s.cfg.Patience / 10)) // a closed socket fails the next read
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
	}
	return fmt.Errorf("the WAL stream has been silent for %v", s.cfg.Patience)
}

// confirm lets the server remove the WAL that has been published.
func (s *stream) confirm(wantReply bool) error {
	_ = s.conn.Conn().SetWriteDeadline(time.Now().Add(s.cfg.Patience)) // a closed socket fails the write
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn,
		pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.published.Load()), ReplyRequested: wantReply})
}

func (s *stream) readUntilDeadline() (heard bool, err error) {
	for ; err == nil; heard = true {
		// Being woken for each commit would cost the writers more than all the rest.
		if !s.open && s.busy.Load() && s.conn.Frontend().ReadBufferLen() == 0 {
			time.Sleep(time.Millisecond)
		}
		var msg pgproto3.BackendMessage
		if msg, err = s.conn.ReceiveMessage(context.Background()); pgconn.Timeout(err) && !s.conn.IsClosed() {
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
		if !s.open {
			s.update(func() { s.batch.through = max(s.batch.through, keepalive.ServerWALEnd) })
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

func (s *stream) decode(data []byte) error {
	switch pglogrepl.MessageType(data[0]) {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		if s.rows++; !s.matcher.Watches(binary.BigEndian.Uint32(data[1:])) {
			return nil
		}
	case pglogrepl.MessageTypeTruncate:
		s.rows++
	}
	msg, err := pglogrepl.Parse(data)
	if err != nil {
		return err
	}
	switch msg := msg.(type) {
	case *pglogrepl.BeginMessage:
		s.open, s.xid, s.began = true, msg.Xid, s.node.Clock.Now()
	case *pglogrepl.LogicalDecodingMessage:
		var r request
		if msg.Transactional && msg.Prefix == s.group && json.Unmarshal(msg.Content, &r) == nil {
			s.requests = append(s.requests, r)
		}
	case *pglogrepl.CommitMessage:
		return s.commit(msg.TransactionEndLSN)
	default:
		return s.matcher.Apply(msg, s.began, &s.ends)
	}
	return nil
}

func (s *stream) commit(end pglogrepl.LSN) (err error) {
	s.update(func() {
		s.batch.changes.Take(&s.ends)
		// Also if it ends nothing: a shape that is registered next relies on its being visible.
		if s.rows > 0 {
			s.batch.xids = append(s.batch.xids, s.xid)
		}
		for _, r := range s.requests {
			s.serve(r)
		}
		s.batch.through = max(s.batch.through, end)
		if len(s.batch.xids) > maxUnpublished {
			err = errors.New("too many transactions wait to be published")
		}
	})
	s.changes.Add(s.rows)
	s.open, s.rows, s.requests = false, 0, nil
	return err
}

// serve runs under the inbox's lock.
func (s *stream) serve(r request) {
	l := look{answer: answer{ID: r.ID, Refused: map[string]string{}}}
	for _, text := range r.Shapes {
		shape, err := pgshape.Parse(string(text))
		if err != nil {
			return // unanswered, so its sender stores nothing
		}
		if !s.matcher.Register(pgshape.Registered{Shape: shape, Asked: s.began}) {
			l.Refused[shape.Group()] = fmt.Sprintf("too many shapes of query are in use: the limits are %d on a table and %d in all",
				pgshape.MaxTableShapes, pgshape.MaxShapes)
			continue
		}
		l.shapes = append(l.shapes, shape)
		s.batch.shapes = append(s.batch.shapes, listedShape{Text: text})
	}
	if r.List {
		s.listShapes()
	}
	if r.Look {
		s.looks = append(s.looks, l)
	} else {
		s.batch.answers = append(s.batch.answers, l.answer)
	}
}

func (s *stream) listShapes() {
	s.batch.shapes, s.batch.allShapes = list(s.matcher.Shapes(), s.node.Clock.Now()), true
}

func (s *stream) expireShapes() {
	var expired pgshape.Changes
	if s.matcher.Expire(s.node.Clock.Now().Add(-expireAfter), &expired); !expired.Empty() {
		s.update(func() {
			s.batch.changes.Take(&expired)
			s.listShapes()
		})
	}
}
