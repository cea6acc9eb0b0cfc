package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
)

const (
	// takeoverPoll is how often the standby tries the leader's lock while the leader is silent.
	takeoverPoll = 20 * time.Millisecond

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
//   - A leader's handovers go through the session that holds its lock, so once that is free
//     the standby can hear all that it ever sent.
//
// One permanent slot would need no copies, but would hold WAL for ever once the fleet had gone.
type candidate struct {
	follower    *Follower
	locks       *connection // holds them; the beat and all notifications go through it
	replication *connection // holds the slot

	slot   string // "" if there is none
	copyOf string // the term whose slot it is a copy of
	copied time.Time
}

// elect stands for election whenever the group has no standby, until ctx ends.
func (f *Follower) elect(ctx context.Context) {
	var retry time.Time
	var refusal error
	for ok := true; ok; ok = clock.Sleep(ctx, f.tick()/4) {
		leader := f.member.leaderStatus()
		heard := leader.silence < f.longestSilence()
		hasStandby := heard && leader.standby != ""
		if c := f.link.lastCensus(); hasStandby && c.led() {
			hasStandby = c.waiting || c.standby
		}
		switch {
		case hasStandby:
		case time.Now().Before(retry):
			if refusal != nil && !heard && f.link.lastCensus().vacant() {
				f.report(fmt.Errorf("%w (%w)", errNoLeader, refusal))
			}
		case heard && rand.N(max(leader.members-1, 1)) > 0: // so that a large fleet does not connect all at once
		case f.core.Now().Sub(f.opened) < f.linkDelay:
		default:
			err := f.stand(ctx)
			refusal, retry = nil, time.Now().Add(f.tick())
			if isSetupError(err) {
				refusal, retry = err, time.Now().Add(refusedPause)
			} else if err != nil && ctx.Err() == nil {
				f.report(err)
				retry = time.Now().Add(reconnectPause)
			}
			f.mayLead.Store(refusal == nil)
		}
	}
}

// stand is the standby until the leader's lock is free, and then leads. It returns
// nil at once if another process is the standby.
func (f *Follower) stand(ctx context.Context) (err error) {
	// The link reports its own failures.
	if c, err := f.link.census(ctx); err != nil || c.waiting || c.standby {
		return nil //nolint:nilerr // see above
	}
	release := sync.OnceFunc(f.link.hold())
	defer release()
	c := &candidate{follower: f}
	c.locks, err = f.connect(ctx, roleCandidate, nil, nil)
	if err != nil {
		return err
	}
	defer c.locks.close()
	f.candidatePID.Store(c.locks.pid)
	defer f.candidatePID.Store(0)
	if won, err := c.tryLock(ctx, standbyLock); !won {
		return err
	}
	// Only now, since a server has few senders and a fleet may start all at once.
	c.replication, err = f.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer c.replication.close()
	defer f.member.setRole("")
	if err := c.show(ctx, roleWaiting); err != nil {
		return err
	}
	if err := c.awaitLead(ctx); err != nil {
		return err
	}
	last, err := c.takeOver(ctx)
	if err != nil {
		return err
	}
	release()
	return c.lead(ctx, last)
}

// show tells the group of the candidate's role.
func (c *candidate) show(ctx context.Context, role string) error {
	defer c.follower.member.setRole(role)
	return c.locks.show(ctx, c.follower.group+" "+role)
}

// awaitLead returns nil once it holds the leader's lock. To wait for the lock in a statement
// would hold a snapshot, and with that keep vacuum from its work. So it tries: often while
// the leader is silent, and else just enough to keep its sessions.
func (c *candidate) awaitLead(ctx context.Context) error {
	f := c.follower
	for tended := (time.Time{}); ; {
		idle := time.Since(tended)
		due := idle > f.cfg.Patience/10 || c.slot == "" && idle > f.tick()/2
		if due || f.member.leaderStatus().silence > f.tick()*5/4 {
			if won, err := c.tryLock(ctx, leaderLock); won || err != nil {
				return err
			}
		}
		if due {
			if err := c.tendCopy(ctx); err != nil {
				return err
			}
			tended = time.Now()
		}
		if !clock.Sleep(ctx, takeoverPoll) {
			return ctx.Err()
		}
	}
}

func (c *candidate) tryLock(ctx context.Context, lock string) (won bool, err error) {
	err = c.locks.scan(ctx, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", []any{c.follower.group + lock}, &won)
	return won, err
}

// takeOver returns the ledger to go on from, which is empty if the last leader's is of no use.
func (c *candidate) takeOver(ctx context.Context) (last ledger, err error) {
	if err := c.follower.check(ctx, c.locks); err != nil {
		return last, fmt.Errorf("%v", err) //nolint:errorlint // hides that it is a setupError: this one is soon tried again
	}
	last, goesOn, err := c.finalLedger(ctx)
	if err != nil {
		return last, err
	}
	if !goesOn {
		if err := c.createSlot(ctx); err != nil {
			return last, fmt.Errorf("making a replication slot: %v", err) //nolint:errorlint // likewise
		}
		last = ledger{}
		last.progress.Through, err = c.confirmed(ctx)
	}
	if err != nil {
		return last, err
	}
	c.follower.member.setRole("")
	return last, c.locks.exec(ctx, "SELECT pg_advisory_unlock(hashtextextended($1, 0))", c.follower.group+standbyLock)
}

func (c *candidate) confirmed(ctx context.Context) (lsn pglogrepl.LSN, err error) {
	err = c.locks.scan(ctx, "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1", []any{c.slot}, &lsn)
	return lsn, err
}

// finalLedger returns the ledger once it has every handover of the last leader. Those were
// committed before its lock was free, so they arrive before a marker that is sent now.
// goesOn says that the ledger and the copy together lack nothing.
func (c *candidate) finalLedger(ctx context.Context) (last ledger, goesOn bool, err error) {
	f := c.follower
	marker, arrived := f.member.expectMarker()
	if err := f.notify(ctx, c.locks, message{Marker: marker}); err != nil || c.slot == "" {
		return last, false, err
	}
	select {
	case <-arrived:
	case <-time.After(f.lease): // the link has broken
		return last, false, nil
	case <-ctx.Done():
		return last, false, ctx.Err()
	}
	last = f.member.copyOfLedger()
	if !last.knows(c.copyOf) || checkHeldWAL(ctx, c.locks, c.slot) != nil {
		return last, false, nil
	}
	// If the copy is further on, this process has missed the last news, and so may others have.
	confirmed, err := c.confirmed(ctx)
	return last, confirmed <= last.progress.Through, err
}
