package pgfollow

import (
	"cmp"
	"context"
	"errors"
)

// This file chooses the routes of requests and messages.

// reachesLeaderDirectly reports whether the member can do without a link.
func (f *Follower) reachesLeaderDirectly() bool {
	if f.leading.Load() != nil {
		return true
	}
	if f.redis == nil || f.redis.failure.Load() != nil {
		return false
	}
	return f.member.leaderStatus().direct || f.core.Now().Sub(f.opened) < f.linkDelay
}

// sendRequest always tries Redis too, which is how the leader learns that it works again.
func (f *Follower) sendRequest(r request) {
	if c := f.leading.Load(); c != nil {
		c.receive(r, viaSelf)
		return
	}
	if f.redis != nil {
		f.redis.post(toLeader, encode(r))
	}
	// Without a lease it may be Redis that the leader lacks, although its messages come that way.
	if !f.reachesLeaderDirectly() || !f.src.Leased() {
		f.link.send(r)
	}
}

// sendLast is sendRequest for a process that is about to stop.
func (f *Follower) sendLast(ctx context.Context, r request) {
	if c := f.leading.Load(); c != nil {
		c.receive(r, viaSelf)
		return
	}
	if f.redis != nil {
		f.redis.postNow(ctx, toLeader, encode(r))
	}
	if !f.reachesLeaderDirectly() {
		ctx, cancel := context.WithTimeout(ctx, f.tick())
		defer cancel()
		f.link.send(r)
		_, _ = f.link.walEnd(ctx) // comes after the request; if that is lost, a lease runs out instead
	}
}

// newMessage returns a message with no news. The caller holds mu.
func (c *coordinator) newMessage(to memberID) message {
	f := c.follower
	now := f.core.Now()
	return message{
		To: to, At: place{c.term.slot, c.history.seq}, From: c.history.seq, After: c.after, Began: c.began,
		Sent: now, Lease: f.lease, Members: len(c.roster), Standby: c.roster.standby(now.Add(-f.lease)), Progress: c.progress,
	}
}

// send sends a message by each route that its readers have used lately. The caller holds mu.
func (c *coordinator) send(m message) {
	f, readers := c.follower, c.roster
	if m.To != "" {
		readers = roster{m.To: cmp.Or(c.roster[m.To], new(seat))}
	}
	since := m.Sent.Add(-f.longestSilence() - f.tick())
	announcesTerm := m.To == "" && m.From == 0

	// First, so that nothing relies on a handover that the standby will never get.
	if m.Handover != nil || readers.uses(viaDatabase, since) {
		c.notify(m)
	}
	if c.life.Err() != nil {
		return
	}
	f.member.receive(m, viaSelf)
	m.Handover = nil
	if f.redis != nil && (announcesTerm || readers.uses(viaRedis, m.Sent.Add(-f.cfg.Patience))) {
		f.redis.post(cmp.Or(string(m.To), toMembers), encode(m))
	}
	if m.To == "" {
		// The slot is confirmed only as far as a standby can have heard. A copy that is
		// further on than the standby's ledger would be of no use to it.
		c.term.published.Store(uint64(m.Progress.Through))
		c.lastToAll = m.Sent
	}
}

// notify ends the term if it fails.
func (c *coordinator) notify(m message) {
	err := c.follower.notify(c.life, c.locks, m)
	if errors.Is(err, errQueueFull) && len(m.News.Refs) > 1 { // the queue may be small, and not stuck
		m.News = news{Refs: []string{c.follower.src.All()}, Tables: m.News.Tables}
		err = c.follower.notify(c.life, c.locks, m)
	}
	if err != nil {
		c.fail(err)
	}
}

// resign tells the standby to try for the lock now, which it would otherwise do only after a silence.
func (c *coordinator) resign() {
	f := c.follower
	c.mu.Lock()
	m := c.newMessage("")
	heard := c.roster.uses(viaRedis, m.Sent.Add(-f.lease))
	c.mu.Unlock()
	m.Resigned = true
	ctx, cancel := context.WithTimeout(context.Background(), f.tick())
	defer cancel()
	_ = f.notify(ctx, c.locks, m) // the term may have ended because this connection did
	if heard {
		f.redis.postNow(context.Background(), toMembers, encode(m))
	}
	f.member.receive(m, viaSelf)
}
