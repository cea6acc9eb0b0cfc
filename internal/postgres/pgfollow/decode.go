package pgfollow

import (
	"encoding/binary"
	"errors"
	"regexp"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// maxUnpublished bounds the transactions that wait in the inbox.
const maxUnpublished = 2_000_000

// shapesSuffix follows the group's name in the prefix of a logical message that holds a question.
const shapesSuffix = " shapes"

// A transaction is one that the stream has begun to send. Nothing of it counts before its commit.
type transaction struct {
	xid   uint32
	began clock.Time          // of its latest segment, if it is large
	large *pgshape.Unfinished // nil if it comes in one piece

	rows      int64
	ends      pgshape.Changes
	requests  []request  // of members that have no Redis
	questions []question // that the watcher has passed on
	announces bool       // it says that the schema has changed
}

// decode takes one message of pgoutput's protocol 2.
func (s *stream) decode(data []byte) error {
	switch pglogrepl.MessageType(data[0]) {
	case pglogrepl.MessageTypeBegin, pglogrepl.MessageTypeCommit, pglogrepl.MessageTypeStreamStart,
		pglogrepl.MessageTypeStreamStop, pglogrepl.MessageTypeStreamCommit, pglogrepl.MessageTypeStreamAbort:
		return s.decodeBoundary(data)
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete,
		pglogrepl.MessageTypeTruncate, pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeMessage:
		if s.current == nil {
			return nil // a logical message that is in no transaction, as Larder's all are
		}
		return s.decodeContent(s.current, data)
	default:
		return nil
	}
}

func (s *stream) decodeBoundary(data []byte) error {
	msg, err := pglogrepl.ParseV2(data, false)
	if err != nil {
		return err
	}
	now := s.follower.core.Now()
	switch msg := msg.(type) {
	case *pglogrepl.BeginMessage:
		s.current = &transaction{xid: msg.Xid, began: now}
	case *pglogrepl.CommitMessage:
		tx := s.current
		s.current = nil
		return s.commit(tx, msg.TransactionEndLSN)
	case *pglogrepl.StreamStartMessageV2:
		if s.unfinished[msg.Xid] == nil {
			s.unfinished[msg.Xid] = &transaction{xid: msg.Xid, large: new(pgshape.Unfinished)}
		}
		s.current = s.unfinished[msg.Xid]
		s.current.began = now
		s.matcher.Resume(s.current.large)
	case *pglogrepl.StreamStopMessageV2:
		s.current = nil
		s.matcher.Suspend()
	case *pglogrepl.StreamAbortMessageV2:
		if tx := s.unfinished[msg.Xid]; tx != nil && msg.SubXid != msg.Xid {
			tx.large.RollBack()
		} else {
			delete(s.unfinished, msg.Xid)
		}
	case *pglogrepl.StreamCommitMessageV2:
		tx := s.unfinished[msg.Xid]
		delete(s.unfinished, msg.Xid)
		if tx == nil { // it had nothing to send
			tx = &transaction{large: new(pgshape.Unfinished)}
		}
		tx.began = now
		s.matcher.Commit(tx.large, &tx.ends)
		return s.commit(tx, msg.TransactionEndLSN)
	}
	return nil
}

func (s *stream) decodeContent(tx *transaction, data []byte) error {
	kind := pglogrepl.MessageType(data[0])
	if tx.large != nil {
		// In a segment, a subtransaction's xid follows the kind. Without it the message is as in protocol 1.
		data = data[4:]
		data[0] = byte(kind)
	}
	switch kind {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		tx.rows++
		if !s.matcher.Written(binary.BigEndian.Uint32(data[1:])) {
			return nil
		}
		if len(data) < shortestRow {
			data = append(data[:len(data):len(data)], 0)
		}
	case pglogrepl.MessageTypeTruncate:
		tx.rows++
	default:
	}
	msg, err := pglogrepl.Parse(data)
	if err != nil {
		return err
	}
	logical, ok := msg.(*pglogrepl.LogicalDecodingMessage)
	switch {
	case !ok:
		return s.matcher.Apply(msg, tx.began, &tx.ends)
	case !logical.Transactional:
	case logical.Prefix == pginstall.SchemaMessage:
		tx.announces = true
	case logical.Prefix == s.follower.group:
		if r, ok := parse[request](logical.Content); ok {
			tx.requests = append(tx.requests, r)
		}
	case logical.Prefix == s.follower.group+shapesSuffix:
		if q, ok := parse[question](logical.Content); ok { // any role can write one, which can cost loads and nothing else
			tx.questions = append(tx.questions, q)
		}
	}
	return nil
}

// shortestRow is the least that pglogrepl parses. A row with no columns is a byte shorter.
const shortestRow = 9

func (s *stream) commit(tx *transaction, end pglogrepl.LSN) (err error) {
	in := s.term.inbox
	in.update(func() {
		in.batch.changes.Take(&tx.ends)
		// Also if it ends nothing: a shape that is registered next relies on its being visible.
		if tx.rows > 0 {
			in.batch.xids = append(in.batch.xids, tx.xid)
		}
		if tx.announces {
			in.announcements = append(in.announcements, announcement{tx.xid, end})
		}
		for _, q := range tx.questions {
			s.serve(q, tx.began)
		}
		in.batch.through = max(in.batch.through, end)
		if len(in.batch.xids) > maxUnpublished {
			err = errors.New("too many transactions wait to be published")
		}
	})
	s.follower.changes.Add(tx.rows)
	for _, r := range tx.requests {
		s.term.coordinator.receive(r, viaDatabase)
	}
	return err
}

// A group becomes part of a Ref, which goes out in a message that must not fail.
var shapeGroup = regexp.MustCompile(`^t\d{1,10}\.[\w-]{12}$`)

// serve runs under the inbox's lock.
func (s *stream) serve(r question, now clock.Time) {
	in := s.term.inbox
	l := look{answer: answer{ID: r.ID, Refused: map[string]string{}}}
	dropped := r.Drop != nil
	for _, group := range r.Drop {
		if shapeGroup.MatchString(group) {
			s.matcher.Drop(group, &in.batch.changes)
		}
	}
	for _, text := range r.Shapes {
		shape, err := pgshape.Parse(string(text))
		if err != nil {
			l.answer.ID = "" // unanswered, so its asker stores nothing
			break
		}
		dropped = s.matcher.Register(pgshape.Registered{Shape: shape, Asked: now}, &in.batch.changes) || dropped
		l.shapes = append(l.shapes, shape)
		in.batch.shapes = append(in.batch.shapes, listedShape{Text: []byte(shape.String())})
	}
	if r.List || dropped {
		s.listShapes()
	}
	in.looks = append(in.looks, l)
	signal(in.toWatch)
}
