package pgfollow

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A coordinator is the leader's side of the talk with the members: it numbers the news,
// grants leases, and holds back the answer to a writer. It is safe for concurrent use.
//
// Invariants (model/lease.pml, model/tables.pml):
//
//   - A lease is granted only behind the Refs of every commit before it was asked for.
//   - A lease is in the roster, in the beat and known to the standby before it is granted.
//   - A writer is answered only when each member has applied the news or has no lease. So
//     is a process that has brought a table into use.
//
// Each writer could instead have asked the members itself. But a member may be reachable
// only through the database, and a dead one would delay each writer, not all of them once.
type coordinator struct {
	follower *Follower
	term     *term
	locks    *connection // holds the leader's lock
	life     context.Context
	fail     context.CancelCauseFunc // ends the term
	after    place
	began    int64

	mu        sync.Mutex // protects the fields below; it is held while a message is sent, which keeps their order
	roster    roster
	left      map[memberID]clock.Time // when, for those that have left lately
	history   history
	tables    tablesInUse
	tablesSeq uint64 // of the news that last added one
	progress  progress
	asked     map[string]asked // the questions that are not yet answered, by ID
	held      []*confirmation
	heldTimer *time.Timer
	lastToAll clock.Time
}

// asked is what the coordinator remembers of a question.
type asked struct {
	by           memberID
	wrote, shape bool
}

// receive takes a member's request.
func (c *coordinator) receive(r request, by route) {
	f, id := c.follower, idOf(r.Secret)
	c.mu.Lock()
	defer c.mu.Unlock()
	now := f.core.Now()
	s, known := c.roster[id]
	if r.Leaving && known {
		c.left[id] = now
	}
	switch {
	case c.history.seq == 0: // the term has not been announced; the member asks again when it is
		return
	case r.Leaving && known:
		delete(c.roster, id)
		c.handOver()
		c.release()
		return
	case r.Leaving, c.left[id] != 0: // a request that the last one overtook must not bring a lease
		return
	case !known:
		s = new(seat)
		c.roster[id] = s
		c.handOver()
	}
	s.heard[by] = now
	// A stranger could claim to be the standby through the database. A member with a link goes by its census.
	if s.role != r.Role && (by != viaDatabase || f.redis == nil || s.heard[viaRedis] != 0) {
		s.role = r.Role
		c.lastToAll = 0 // the next tick tells the members
	}
	c.bringUpToDate(id, s, r)
	// A member that hears nothing would acknowledge nothing, and every write would wait for its lease.
	if r.Applied.Term == c.term.slot && now.Sub(r.Echo) < f.longestSilence()+f.tick() {
		s.renewal = max(s.renewal, r.Sent)
		if s.leaseEnds.Sub(now) < f.lease/2 {
			c.term.inbox.hurry()
		}
	}
	for _, q := range r.Questions {
		if _, repeated := c.asked[q.ID]; !repeated && questionID.MatchString(q.ID) {
			c.asked[q.ID] = asked{id, q.Wrote, q.Shapes != nil}
			c.term.inbox.ask(q)
		}
	}
	c.release()
}

// Any role can write a request to the WAL. A question's ID goes back in a message, which must not fail.
var questionID = regexp.MustCompile(`^[A-Z2-7]{1,32}$`)

// bringUpToDate notes how far a member has got, and sends it what it has missed.
func (c *coordinator) bringUpToDate(id memberID, s *seat, r request) {
	seq, inTerm := r.Applied.Seq, r.Applied.Term == c.term.slot
	if inTerm {
		s.applied = max(s.applied, seq)
	} else {
		seq = 0
	}
	if inTerm && !r.Missing {
		return
	}
	m := c.newMessage(id)
	if (inTerm || r.Applied.reaches(c.after)) && c.history.has(seq) {
		m.From, m.News = seq, c.history.after(seq)
	} else {
		m.Welcome = true
	}
	m.News.Tables, m.Reply = c.tables.sorted, true
	c.send(m)
}

// A round is what the publisher has for the members.
type round struct {
	news     news // without Tables
	progress progress
	handover handover // without Members
	grants   map[memberID]clock.Time
	answers  []answer
	activity []pgshape.Activity
}

// announce sends a round out.
func (c *coordinator) announce(r round) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, from := c.follower.core.Now(), c.history.seq
	switch added, removed := c.tables.update(r.handover, now); {
	case added || from == 0:
		r.news.Tables, c.tablesSeq = c.tables.sorted, from+1
	case removed:
		r.news.Tables = c.tables.sorted
	}
	if r.news.Refs != nil || r.news.Tables != nil {
		c.history.add(r.news, now)
	}
	behindChanged := r.progress.Behind != c.progress.Behind
	c.progress = r.progress

	m := c.newMessage("")
	m.From, m.News, m.Grants, m.Activity = from, r.news, r.grants, r.activity
	if r.handover.Shapes != nil || r.handover.AllShapes || behindChanged {
		r.handover.Members = c.roster.ids()
		m.Handover = &r.handover
	}
	for _, a := range r.answers {
		if q, ok := c.asked[a.ID]; ok {
			held := c.roster.confirm(q.by, a, c.awaitedBy(q), now)
			c.held, m.Reply = append(c.held, held), m.Reply || len(held.lacking) > 0
		}
	}
	if m.From != m.At.Seq || m.Handover != nil || len(m.Grants) > 0 || m.Activity != nil || m.Reply {
		c.send(m)
	}
	c.release()
}

// awaitedBy returns the news that every member must have before a question is answered.
func (c *coordinator) awaitedBy(q asked) (seq uint64) {
	switch {
	case q.wrote:
		return c.history.seq
	case q.shape:
		return c.tablesSeq
	}
	return 0
}

// release sends the answers that need wait no longer, and sets the timer for the next.
func (c *coordinator) release() {
	now, next := c.follower.core.Now(), clock.Never
	ready := map[memberID][]answer{}
	c.held = slices.DeleteFunc(c.held, func(held *confirmation) bool {
		if due := c.roster.due(held); due >= now {
			next = min(next, due)
			return false
		}
		delete(c.asked, held.answer.ID)
		ready[held.to] = append(ready[held.to], held.answer)
		return true
	})
	for id, answers := range ready {
		m := c.newMessage(id)
		m.Answers = answers
		c.send(m)
	}
	if next == clock.Never {
		c.heldTimer.Stop()
	} else {
		c.heldTimer.Reset(next.Sub(now))
	}
}

// takeRenewals returns the leases that a barrier made from now on may grant, if grant is
// set, and the beat that the barrier must show with the time until all leases have ended.
func (c *coordinator) takeRenewals(grant bool) (grants map[memberID]clock.Time, members int, leasesLast time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.follower.core.Now()
	if grant {
		grants = c.roster.takeRenewals(now, c.follower.lease)
	}
	for _, s := range c.roster {
		if now.Sub(s.lastHeard()) < MaxLease {
			members++
		}
	}
	return grants, members, max(c.roster.leasesEnd().Sub(now), -time.Hour)
}

// others returns how many other processes there are, and the role of the standby among them.
func (c *coordinator) others() (members int, standby string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := c.follower.core.Now().Add(-c.follower.lease)
	for id, s := range c.roster {
		if id != c.follower.member.id && s.lastHeard() > since {
			members++
		}
	}
	return members, c.roster.standby(since)
}

// run keeps the members told that there is a leader, until the term ends.
func (c *coordinator) run(ctx context.Context) error {
	ticker := time.NewTicker(c.follower.tick() / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.tick()
		case <-c.heldTimer.C:
			c.mu.Lock()
			c.release()
			c.mu.Unlock()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *coordinator) tick() {
	f := c.follower
	c.mu.Lock()
	defer c.mu.Unlock()
	now, before := f.core.Now(), len(c.roster)
	for id, s := range c.roster {
		if now.Sub(max(s.lastHeard(), s.leaseEnds)) > f.cfg.Patience {
			delete(c.roster, id)
		}
	}
	maps.DeleteFunc(c.left, func(_ memberID, at clock.Time) bool { return now.Sub(at) > f.cfg.Patience })
	if len(c.roster) != before {
		c.handOver()
	}
	// Normally the grants of each tick's barrier go out before this is due.
	if c.history.seq > 0 && now.Sub(c.lastToAll) > f.tick()*9/8 {
		m := c.newMessage("")
		m.Reply = len(c.held) > 0
		c.send(m)
	}
}

// handOver tells the standby who may have a lease.
func (c *coordinator) handOver() {
	m := c.newMessage("")
	m.Handover = &handover{Members: c.roster.ids()}
	c.send(m)
}
