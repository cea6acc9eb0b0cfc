package pgfollow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/clock"
)

func (c *candidate) newSlotName() string {
	return c.follower.group + "_" + strings.ToLower(rand.Text()[:8])
}

// tendCopy keeps a recent copy of the leader's slot, and the session that holds it alive.
func (c *candidate) tendCopy(ctx context.Context) error {
	if _, err := c.replication.simpleRow(ctx, "SELECT 1"); err != nil {
		return err
	}
	f := c.follower
	if f.member.leaderStatus().leaseAge > f.maxBehind()/2 {
		return c.replaceCopy(ctx, "") // a leader that gives up must not pass on its backlog
	}
	// A leader grants leases only once it has announced any gap, and has shown that its slot works.
	term := f.member.leasedBy()
	if term == "" {
		return nil
	}
	if known := f.member.copyOfLedger(); !known.knows(term) {
		ctx, cancel := context.WithTimeout(ctx, f.tick())
		defer cancel()
		if _, err := f.ask(ctx, question{List: true}); err != nil {
			return nil // the leader may have gone, and then its lock is free
		}
	}
	if time.Since(c.copied) < f.cfg.Patience/2 {
		return nil
	}
	if strings.Trim(term, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return errors.New("a message that is not Larder's names the leader's slot")
	}
	c.copied = time.Now()
	name := c.newSlotName()
	// Nothing is copied while the leader's slot holds the same WAL and catalog rows as the copy.
	row, err := c.replication.simpleRow(ctx, fmt.Sprintf(`
		SELECT count(pg_copy_logical_replication_slot(slot_name, '%s', true)) FROM pg_replication_slots
		 WHERE slot_name = '%s' AND (restart_lsn, catalog_xmin::text) NOT IN
		       (SELECT restart_lsn, catalog_xmin::text FROM pg_replication_slots WHERE slot_name = '%s')`, name, term, c.slot))
	switch {
	case sqlState(err) != "" && !c.replication.pg.IsClosed():
		f.warnCopy.Do(func() {
			c.follower.log.Warn("larder: the leader's replication slot could not be copied, so a change of leader may reload every tracked entry", "error", err)
		})
		if c.slot == "" {
			return nil
		}
		// An error drops the session's temporary slots. If none was free, the next try has room.
		c.copied = time.Time{}
		return c.hold(ctx, "")
	case err != nil || row[0] == "0":
		return err
	}
	c.copyOf = term
	return c.replaceCopy(ctx, name)
}

// replaceCopy drops the slot that this process holds, and notes that it holds name instead.
func (c *candidate) replaceCopy(ctx context.Context, name string) error {
	if c.slot != "" {
		if _, err := c.replication.simpleRow(ctx, "SELECT pg_drop_replication_slot('"+c.slot+"')"); err != nil {
			return err
		}
	}
	return c.hold(ctx, name)
}

// hold notes which copy this process has, if any, and shows that to the group.
func (c *candidate) hold(ctx context.Context, name string) error {
	old := c.slot
	c.slot = name
	if (old == "") == (name == "") {
		return nil
	}
	role := roleWaiting
	if name != "" {
		role = roleStandby
	}
	return c.show(ctx, role)
}

// createSlot makes a new slot. That waits for the transactions that are open, for
// half of maxBehind at most.
func (c *candidate) createSlot(ctx context.Context) error {
	if err := c.replaceCopy(ctx, ""); err != nil {
		return err
	}
	c.slot = c.newSlotName()
	// So that the wait ends if this process dies. Servers on Windows refuse the setting.
	_, _ = c.replication.simpleRow(ctx, "SELECT set_config('client_connection_check_interval', '500', false)")

	workers, ctx := errgroup.WithContext(ctx)
	waiting, created := context.WithTimeout(ctx, c.follower.maxBehind()/2)
	defer created()
	workers.Go(func() error {
		defer created()
		err := c.replication.pg.PgConn().Exec(waiting, fmt.Sprintf(
			"SET lock_timeout = %d; SELECT lsn FROM pg_create_logical_replication_slot('%s', 'pgoutput', true)",
			c.follower.maxBehind().Milliseconds()/2, c.slot)).Close()
		if err != nil {
			return err
		}
		return c.outwaitWriters(waiting)
	})
	workers.Go(func() error {
		for clock.Sleep(waiting, c.follower.cfg.Patience/10) {
			if err := c.reportBlockers(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return workers.Wait()
}

// outwaitWriters returns once every transaction that has written has ended. One that
// committed just before the slot's start is not streamed, and may not be visible yet.
func (c *candidate) outwaitWriters(ctx context.Context) error {
	row, err := c.replication.simpleRow(ctx, "SELECT pg_current_xact_id()")
	if err != nil {
		return err
	}
	sql := "SELECT pg_snapshot_xmin(pg_current_snapshot()) > '" + row[0] + "'"
	for {
		row, err := c.replication.simpleRow(ctx, sql)
		if err != nil || row[0] == "t" {
			return err
		}
		if !clock.Sleep(ctx, takeoverPoll) {
			return ctx.Err()
		}
	}
}

// reportBlockers says what a new slot waits for. It also keeps the locks' session alive.
func (c *candidate) reportBlockers(ctx context.Context) error {
	const sql = `SELECT coalesce(string_agg(pid::text, ', '), '') FROM
		(SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL ORDER BY age(backend_xid) DESC LIMIT 3) oldest`
	var pids string
	if err := c.locks.scan(ctx, sql, nil, &pids); err != nil || pids == "" {
		return err
	}
	c.follower.report(notice(fmt.Sprintf("a new replication slot waits for open transactions to end; the oldest are in server processes %s", pids)))
	return nil
}

// walSizesHeld times max_wal_size is the most WAL that a slot may hold, unless the
// server sets a limit. A slot holds all since the oldest open transaction first wrote.
const walSizesHeld = 4

// checkHeldWAL returns an error if this process's slot must be given up.
func checkHeldWAL(ctx context.Context, conn *connection, slot string) error {
	const sql = `
		SELECT (pg_current_wal_lsn() - restart_lsn)::int8, pg_size_bytes(current_setting('max_wal_size')),
		       current_setting('max_slot_wal_keep_size') <> '-1'
		  FROM pg_replication_slots WHERE slot_name = $1`
	var held, walSize int64
	var limited bool
	if err := conn.scan(ctx, sql, []any{slot}, &held, &walSize, &limited); err != nil {
		return fmt.Errorf("reading the slot's position: %w", err)
	}
	if !limited && held > walSizesHeld*walSize {
		return fmt.Errorf("the slot holds %d MB of WAL, so it is given up; end the transaction that has been open so long, "+
			"or allow more with max_slot_wal_keep_size", held>>20)
	}
	return nil
}
