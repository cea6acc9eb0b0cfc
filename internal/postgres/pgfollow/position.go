package pgfollow

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
)

// Server returns the primary's system identifier, or 0 until it has been reached or if the
// role may not read it. Its standbys have the same one. pg_control_system() shows it as an
// int8 with the same bits.
func (f *Follower) Server() uint64 { return f.server.Load() }

// KnownLSN returns a position in the WAL that a standby must have replayed before a query
// starts on it. The result then has every commit that this process had heard of or applied
// before the call, by any route, and every commit that went unpublished because its shape
// was registered only later. So call it once the load has begun and after Register.
//
// It asks the primary, in one statement that concurrent callers share. A position kept in
// the process would not do: Refs and watermarks that come through Redis carry none, and
// while the leader is stalled it would let a standby be any distance behind.
func (f *Follower) KnownLSN(ctx context.Context) (pglogrepl.LSN, error) {
	s := f.session.Load()
	if s == nil {
		return 0, f.withProblem(errDisconnected)
	}
	ctx, cancel := context.WithTimeout(ctx, registerWait)
	defer cancel()
	end := s.askForWALEnd()
	select {
	case <-end.read:
	case <-s.ended:
		return 0, errDisconnected
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// An own commit that the leader has not yet passed may not be flushed.
	if f.src.Watermark() <= clock.Time(f.lastLateCommit.Load()) {
		return end.inserted, nil
	}
	// Only flushed WAL is streamed, to the leader as to a standby.
	return end.flushed, nil
}

// A walEnd is one reading of the primary's positions, which concurrent callers share.
type walEnd struct {
	read              chan struct{} // closed once the positions are set
	flushed, inserted pglogrepl.LSN
}

// askForWALEnd returns a reading that has not begun yet.
func (s *session) askForWALEnd() *walEnd {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unreadEnd == nil {
		s.unreadEnd = &walEnd{read: make(chan struct{})}
	}
	signal(s.toSend)
	return s.unreadEnd
}

// readWALEnd makes the reading that callers wait for, if there is one.
func (s *session) readWALEnd(ctx context.Context, conn *connection) error {
	s.mu.Lock()
	end := s.unreadEnd
	s.unreadEnd = nil
	s.mu.Unlock()
	if end == nil {
		return nil
	}
	const sql = "SELECT pg_current_wal_flush_lsn()::text, pg_current_wal_insert_lsn()::text"
	if err := conn.scan(ctx, sql, nil, &end.flushed, &end.inserted); err != nil {
		return fmt.Errorf("reading the end of the WAL: %w", err)
	}
	close(end.read)
	return nil
}
