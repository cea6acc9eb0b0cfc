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
	ctx, cancel := context.WithTimeout(ctx, registerWait)
	defer cancel()
	end, err := f.link.walEnd(ctx)
	if err != nil {
		return 0, fmt.Errorf("reading the end of the WAL: %w", err)
	}
	// A commit whose writer has given up on the leader may not be flushed.
	if !f.src.Leased() || f.src.Watermark() <= clock.Time(f.lastLateCommit.Load()) {
		return end.inserted, nil
	}
	// Only flushed WAL is streamed, to the leader as to a standby.
	return end.flushed, nil
}
