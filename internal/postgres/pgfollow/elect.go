package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
)

const (
	// takeoverPoll is how often the standby tries the leader's lock.
	takeoverPoll = 25 * time.Millisecond

	// refusedPause is how long a process that may not replicate waits before it tries again.
	refusedPause = 30 * time.Second
)

// maxBehind is how long a leader may make no progress before it gives up its slot.
func (f *Follower) maxBehind() time.Duration { return 12 * f.cfg.Patience }

// The advisory locks, whose names follow the group's.
const (
	standbyLock = "standby"
	leaderLock  = "leader"
)

var errNoLeader = setupError{errors.New("no process streams the WAL; give this role REPLICATION, or run `larder postgres follow` with one that has it")}

// A candidate is a process that holds the standby's lock, the leader's, or both.
//
// A new leader goes on without a gap because of three invariants (model/leader.pml):
//
//   - Only the holder of the standby's lock tries for the leader's, so no leader comes between
//     the one whose slot it copied and itself.
//   - A slot is confirmed only as far as has been published, so a copy lacks no unpublished commit.
//   - A leader speaks only through the session that holds its lock, so once that is free the
//     standby can hear all that it ever said.
//
// One permanent slot would need no copies, but would hold WAL for ever once the fleet had gone.
type candidate struct {
	follower    *Follower
	session     *session
	locks       *connection // holds them; everything that the leader says goes through it
	replication *connection // holds the slot

	slot   string // "" if there is none
	copied time.Time
}

// elect stands for election whenever the group has no standby.
func (s *session) elect(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.follower.electing, cancel)()
	var retry time.Time
	var refusal error
	for ok := s.follower.electing.Err() == nil; ok; ok = clock.Sleep(ctx, s.follower.tick()) {
		c := s.census()
		if !c.waiting && !c.standby && time.Now().After(retry) {
			err := s.stand(ctx)
			refusal = nil
			if isSetupError(err) {
				refusal, retry = err, time.Now().Add(refusedPause)
			} else if err != nil && ctx.Err() == nil {
				s.follower.report(err)
				retry = time.Now().Add(reconnectPause)
			}
		}
		c = s.census()
		if refusal != nil && c.leaderless() && !c.waiting && !c.standby {
			s.follower.report(fmt.Errorf("%w (%w)", errNoLeader, refusal))
		}
		s.follower.markPlaced()
	}
}

// stand is the standby until the leader's lock is free, and then leads. It returns
// nil at once if another process is the standby.
func (s *session) stand(ctx context.Context) (err error) {
	c := &candidate{follower: s.follower, session: s}
	c.locks, err = s.follower.connect(ctx, roleCandidate, nil, nil)
	if err != nil {
		return err
	}
	defer c.locks.close()
	s.candidatePID.Store(c.locks.pid)
	defer s.candidatePID.Store(0)
	defer s.hasCopy.Store(false)
	if won, err := c.tryLock(ctx, standbyLock); !won {
		return err
	}
	// Only now, since a server has few senders and a fleet may start all at once.
	c.replication, err = s.follower.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer c.replication.close()
	if err := c.locks.show(ctx, c.follower.group+" "+roleWaiting); err != nil {
		return err
	}
	for tended := (time.Time{}); clock.Sleep(ctx, takeoverPoll); {
		won, err := c.tryLock(ctx, leaderLock)
		if err != nil {
			return err
		}
		if won {
			return c.takeOver(ctx)
		}
		if c.slot == "" && time.Since(tended) > s.follower.tick() || time.Since(tended) > s.follower.cfg.Patience/10 {
			if err := c.tendCopy(ctx); err != nil {
				return err
			}
			tended = time.Now()
		}
	}
	return ctx.Err()
}

func (c *candidate) tryLock(ctx context.Context, lock string) (won bool, err error) {
	err = c.locks.scan(ctx, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", []any{c.follower.group + lock}, &won)
	return won, err
}

// takeOver leads, from where the last leader stopped if it can.
func (c *candidate) takeOver(ctx context.Context) error {
	if err := c.follower.check(ctx, c.locks); err != nil {
		return fmt.Errorf("%v", err) //nolint:errorlint // hides that it is a setupError: this one is soon tried again
	}
	last, err := c.finalLedger(ctx)
	if err != nil {
		return err
	}
	if c.slot == "" || !last.complete || checkHeldWAL(ctx, c.locks, c.slot) != nil {
		last = ledger{}
		if err := c.createSlot(ctx); err != nil {
			return fmt.Errorf("making a replication slot: %v", err) //nolint:errorlint // likewise
		}
	}
	// A copy may be ahead of the last message, if what followed that ended nothing.
	const sql = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1"
	var confirmed pglogrepl.LSN
	if err := c.locks.scan(ctx, sql, []any{c.slot}, &confirmed); err != nil {
		return err
	}
	last.progress.Through = max(last.progress.Through, confirmed)
	c.session.hasCopy.Store(false)
	if err := c.locks.exec(ctx, "SELECT pg_advisory_unlock(hashtextextended($1, 0))", c.follower.group+standbyLock); err != nil {
		return err
	}
	return c.lead(ctx, last)
}

// finalLedger returns the ledger once it has all that the last leader sent. That
// was committed before its lock was free, so it arrives before a message sent now.
func (c *candidate) finalLedger(ctx context.Context) (ledger, error) {
	s := c.session
	s.mu.Lock()
	e := s.open()
	s.mu.Unlock()
	if err := c.follower.notify(ctx, c.locks, message{Answers: []answer{{ID: e.request.ID}}}); err != nil {
		return ledger{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.follower.cfg.Patience)
	defer cancel()
	a, err := s.wait(ctx, e)
	if err != nil {
		return ledger{}, err
	}
	if a == nil { // the first message of the last term came only now
		return c.finalLedger(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.ledger
	last.shapes = maps.Clone(last.shapes)
	return last, nil
}
