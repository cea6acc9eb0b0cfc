package pgfollow

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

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

// A candidate is a process that holds the standby's lock, the leader's, or both.
type candidate struct {
	*session
	locks       *pgx.Conn // holds them; everything that the leader says goes through it
	replication *pgx.Conn // holds the slot

	slot   string // "" if there is none
	copied time.Time
}

// elect stands for election whenever the group has no standby.
func (s *session) elect(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.electing, cancel)()
	var retry time.Time
	var refusal error
	for ok := s.electing.Err() == nil; ok; ok = clock.Sleep(ctx, s.tick()) {
		c := s.census()
		if !c.waiting && !c.standby && time.Now().After(retry) {
			err := s.stand(ctx)
			if refusal = nil; isSetupError(err) {
				refusal, retry = err, time.Now().Add(refusedPause)
			} else if err != nil && ctx.Err() == nil {
				s.report(err)
				retry = time.Now().Add(reconnectPause)
			}
		}
		if c = s.census(); refusal != nil && c.leaderless() && !c.waiting && !c.standby {
			s.report(fmt.Errorf("%w (%w)", errNoLeader, refusal))
		}
		s.markPlaced()
	}
}

// stand is the standby until the leader's lock is free, and then leads. It returns
// nil at once if another process is the standby.
func (s *session) stand(ctx context.Context) (err error) {
	c := &candidate{session: s}
	if c.locks, err = s.connect(ctx, "candidate", nil, nil); err != nil {
		return err
	}
	defer disconnect(c.locks)
	defer s.hasCopy.Store(false)
	if won, err := c.tryLock(ctx, roleStandby); !won {
		return err
	}
	// Only now, since a server has few senders and a fleet may start all at once.
	if c.replication, err = s.connectReplication(ctx); err != nil {
		return err
	}
	defer disconnect(c.replication)
	if err := c.show(ctx, c.group+" "+roleWaiting); err != nil {
		return err
	}
	for tended := (time.Time{}); clock.Sleep(ctx, takeoverPoll); {
		won, err := c.tryLock(ctx, "leader")
		if err != nil {
			return err
		}
		if won {
			return c.takeOver(ctx)
		}
		if c.slot == "" && time.Since(tended) > s.tick() || time.Since(tended) > s.cfg.Patience/10 {
			if err := c.tendCopy(ctx); err != nil {
				return err
			}
			tended = time.Now()
		}
	}
	return ctx.Err()
}

func (c *candidate) tryLock(ctx context.Context, role string) (won bool, err error) {
	err = c.scan(ctx, c.locks, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", []any{c.group + role}, &won)
	return won, err
}

func (c *candidate) show(ctx context.Context, name string) error {
	return c.exec(ctx, c.locks, "SELECT set_config('application_name', $1, false)", name)
}

func (c *candidate) notify(ctx context.Context, m message) error {
	// A crash that loses this commit loses the slot too, so it need not be flushed.
	const sql = "SELECT set_config('synchronous_commit', 'off', true), count(pg_notify($1, payload)) FROM unnest($2::text[]) payload"
	return c.exec(ctx, c.locks, sql, c.group, m.payloads())
}

// takeOver leads, from where the last leader stopped if it can.
func (c *candidate) takeOver(ctx context.Context) error {
	if err := c.check(ctx, c.locks); err != nil {
		return fmt.Errorf("%v", err) //nolint:errorlint // hides that it is a setupError: this one is soon tried again
	}
	last, err := c.finalLedger(ctx)
	if err != nil {
		return err
	}
	if c.slot == "" || !last.complete || c.checkHeldWAL(ctx, c.locks) != nil {
		last = ledger{}
		if err := c.createSlot(ctx); err != nil {
			return fmt.Errorf("making a replication slot: %v", err) //nolint:errorlint // likewise
		}
	}
	// A copy may be ahead of the last message, if what followed that ended nothing.
	const sql = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1"
	var confirmed pglogrepl.LSN
	if err := c.scan(ctx, c.locks, sql, []any{c.slot}, &confirmed); err != nil {
		return err
	}
	last.Through = max(last.Through, confirmed)
	c.hasCopy.Store(false)
	if err := c.exec(ctx, c.locks, "SELECT pg_advisory_unlock(hashtextextended($1, 0))", c.group+roleStandby); err != nil {
		return err
	}
	return c.lead(ctx, last)
}

// finalLedger returns the ledger once it has all that the last leader sent. That
// was committed before its lock was free, so it arrives before a message sent now.
func (c *candidate) finalLedger(ctx context.Context) (ledger, error) {
	c.mu.Lock()
	e := c.open()
	c.mu.Unlock()
	if err := c.notify(ctx, message{Answers: []answer{{ID: e.ID}}}); err != nil {
		return ledger{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Patience)
	defer cancel()
	a, err := c.wait(ctx, e)
	if err != nil {
		return ledger{}, err
	}
	if a == nil { // the first message of the last term came only now
		return c.finalLedger(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.ledger
	last.shapes = maps.Clone(last.shapes)
	return last, nil
}
