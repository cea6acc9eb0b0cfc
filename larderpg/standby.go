package larderpg

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A result from a standby is stored only if, before the query, the standby had replayed
// all that the primary had written when the load began. Otherwise:
//
//	primary: commits    here: ends the entry    loader: reads the old row on the standby, and stores it
//
// With Options.SourceLag it may be that much further behind, since the cache then keeps
// only briefly what it loads just after a change.

// A replay is what is known of how far a standby has come.
type replay struct {
	until  clock.Time // it has every commit from before this moment
	behind bool       // the last wait for it was in vain
}

// A position is where the primary's WAL ended at a moment, or later.
type position struct {
	at  clock.Time
	lsn pglogrepl.LSN
}

// positions remembers recent ones, for standbys that never catch up with a busy primary.
type positions struct {
	mu     sync.Mutex // protects recent
	recent []position // the oldest first
}

// add keeps p, unless the last is less than spacing older.
func (ps *positions) add(p position, spacing time.Duration) {
	const kept = 256
	ps.mu.Lock()
	defer ps.mu.Unlock()
	n := len(ps.recent)
	if n == 0 || p.at.Sub(ps.recent[n-1].at) >= spacing {
		ps.recent = append(ps.recent[max(0, n+1-kept):], p)
	}
}

// reachedBy returns the last moment known to be covered by the WAL up to replayed, or 0.
func (ps *positions) reachedBy(replayed pglogrepl.LSN) clock.Time {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range slices.Backward(ps.recent) {
		if p.lsn <= replayed {
			return p.at
		}
	}
	return 0
}

const errStandbyBehind = private("its standby had not replayed what the primary had committed; if it is always a little behind, set Options.SourceLag")

// awaitReplay returns nil once the session's standby is known to have every commit from
// before needed. It waits a few milliseconds for one that has been keeping up.
func (t *tracer) awaitReplay(ctx context.Context, s *session, load *scope.Scope, needed clock.Time) error {
	if s.replay.until >= needed {
		return nil
	}
	waiting, cancel := leavingTimeForQuery(ctx)
	defer cancel()
	latest := position{at: t.core.Now()}
	var err error
	latest.lsn, err = t.follower.KnownLSN(waiting)
	if err != nil {
		return private("it ran on a standby, and the primary did not say how far its WAL goes")
	}
	if lag := load.SourceLag(); lag > 0 {
		t.positions.add(latest, lag/16)
	}
	for pause := time.Millisecond; ; pause *= 2 {
		replayed, err := t.readReplayed(ctx, s)
		if err != nil {
			return err
		}
		s.replay.until = max(s.replay.until, t.positions.reachedBy(replayed))
		if replayed >= latest.lsn {
			s.replay = replay{until: latest.at}
		}
		if s.replay.until >= needed {
			return nil
		}
		if s.replay.behind || pause > 8*time.Millisecond || !clock.Sleep(waiting, pause) {
			s.replay.behind = true
			return errStandbyBehind
		}
	}
}

const standbySQL = `SELECT json_build_object('Server', ` + serverSQL + `, 'Replayed', pg_last_wal_replay_lsn() - '0/0',
	'System', (pg_control_system()).system_identifier,
	'Timeline', greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline))`

// readReplayed returns how far the session's server has replayed, if it is the primary's standby.
func (t *tracer) readReplayed(ctx context.Context, s *session) (pglogrepl.LSN, error) {
	primary, err := t.primary.identify(ctx)
	if err != nil {
		return 0, private(err.Error())
	}
	var standby struct {
		Server   server
		Replayed pglogrepl.LSN
		System   int64
		Timeline uint64
	}
	rows, err := s.borrow(ctx).Query(ctx, standbySQL)
	if err != nil || json.Unmarshal(rows[0][0], &standby) != nil {
		return 0, private("it ran on a standby that did not say how far it had replayed")
	}
	if standby.Server != s.server {
		s.identity = nil
		return 0, private("its server has just changed; a later load will be stored")
	}
	// A later timeline is that of a copy that has been promoted.
	if uint64(standby.System) != t.follower.Server() || primary.timeline != 0 && standby.Timeline > primary.timeline {
		return 0, private("its connection is to a standby of another server than the tracker's")
	}
	return standby.Replayed, nil
}
