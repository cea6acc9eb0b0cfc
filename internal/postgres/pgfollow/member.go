package pgfollow

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A route is a way between a member and the leader.
type route int

const (
	viaSelf route = iota // the member's own process leads
	viaRedis
	viaDatabase
	routes
)

// A member applies the leader's messages, and keeps its process's lease. It is safe for concurrent use.
//
// Invariant: applied passes a piece of news only once its Refs have taken effect here, and
// a grant or an answer counts only if applied has got to its message. So whatever is lost,
// the worst that happens is that the lease runs out.
type member struct {
	follower *Follower
	secret   string
	id       memberID
	toSend   chan struct{}

	mu      sync.Mutex // protects the fields below; no I/O under it
	applied place
	missing bool
	echo    clock.Time
	tables  []uint32 // in use, as of applied

	leader     message            // the latest that was heard, applied or not
	heard      [routes]clock.Time // when a leader was last heard by each
	granted    clock.Time         // the start of the latest lease
	grantedBy  string             // the term that gave it
	ledger     ledger
	role       string
	left       bool
	unsent     [2]*exchange // without and with Look
	unanswered map[string]*exchange
}

// receive takes a message of a leader.
func (m *member) receive(msg message, by route) {
	if msg.To != "" && msg.To != m.id {
		return
	}
	now := m.follower.core.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if msg.Handover != nil && (by == viaSelf || by == viaDatabase && m.follower.leading.Load() == nil) {
		m.ledger.record(msg, now)
	}
	newTerm := msg.At.Term != m.leader.At.Term
	// A deposed leader may still be talking. But after a failover the clock may be an earlier one.
	if newTerm && msg.Began < m.leader.Began && now.Sub(m.lastHeard()) < m.follower.lease {
		return
	}
	if msg.Sent > m.leader.Sent && m.follower.cfg.OnActivity != nil { // it may come by two routes
		for _, a := range msg.Activity {
			m.follower.cfg.OnActivity(a)
		}
	}
	if newTerm || msg.Sent >= m.leader.Sent {
		m.leader, m.heard[by] = msg, now
		m.leader.News, m.leader.Handover = news{}, nil
	}
	if newTerm {
		m.echo = 0
		m.askAgain()
	}
	if m.left {
		return
	}
	if !m.catchUp(msg) {
		if !m.missing { // else the next renewal asks again
			signal(m.toSend)
		}
		m.missing = true
		return
	}
	if msg.Reply || m.echo == 0 || msg.Welcome {
		signal(m.toSend)
	}
	m.missing, m.echo = false, max(m.echo, msg.Sent)
	m.ledger.advance(msg)
	if asked, ok := msg.Grants[m.id]; ok {
		m.takeLease(asked, msg.Lease)
		m.grantedBy = msg.At.Term
	}
	for _, a := range msg.Answers {
		m.finish(a.ID, &a)
	}
}

// catchUp applies a message's news, and reports whether the member has then got to it.
func (m *member) catchUp(msg message) bool {
	f := m.follower
	if m.applied.Term != msg.At.Term && m.applied.reaches(msg.After) {
		m.applied = place{Term: msg.At.Term}
	}
	switch {
	case m.applied.reaches(msg.At):
		return true
	case msg.Welcome:
		m.countGap()
		f.src.StartListening()
	case !m.applied.reaches(place{msg.At.Term, msg.From}):
		return false
	}
	if slices.Contains(msg.News.Refs, f.src.All()) {
		m.countGap()
	}
	f.forgetIfNeeded(msg.News.Refs)
	f.src.Hear(msg.News.Refs, msg.News.Position)
	if msg.News.Tables != nil {
		m.tables = msg.News.Tables
	}
	m.applied = msg.At
	return true
}

// countGap leaves out the gap with which every group starts: before its first lease, a
// process has no entry to lose.
func (m *member) countGap() {
	if m.granted != 0 {
		m.follower.gaps.Add(1)
	}
}

// reaches reports whether p is at or past other.
func (p place) reaches(other place) bool {
	return p.Term != "" && p.Term == other.Term && p.Seq >= other.Seq
}

// takeLease stops a hundredth early, for clocks that run at different rates.
func (m *member) takeLease(asked clock.Time, length time.Duration) {
	f := m.follower
	f.src.Lease(asked, min(length, f.lease)*99/100)
	m.granted = max(m.granted, asked)
}

// lastHeard is when a leader was, by any route. The caller holds mu.
func (m *member) lastHeard() clock.Time { return slices.Max(m.heard[:]) }

// A leaderStatus is what a member can tell of the leader at one moment.
type leaderStatus struct {
	term     string        // of the latest that was heard
	silence  time.Duration // since then; very long if it has resigned
	direct   bool          // it is being heard without the database
	members  int
	standby  string
	leaseAge time.Duration // of this process's latest, or of the Follower while it has had none
}

func (m *member) leaderStatus() leaderStatus {
	f := m.follower
	now := f.core.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	n := leaderStatus{
		term: m.leader.At.Term, silence: now.Sub(m.lastHeard()), members: m.leader.Members, standby: m.leader.Standby,
		direct:   now.Sub(max(m.heard[viaSelf], m.heard[viaRedis])) < f.longestSilence(),
		leaseAge: now.Sub(max(m.granted, f.opened)),
	}
	if m.leader.Resigned {
		n.silence = clock.MaxDuration
	}
	return n
}

// leasedBy returns the latest term, if it has given this process a lease.
func (m *member) leasedBy() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.grantedBy != m.leader.At.Term {
		return ""
	}
	return m.grantedBy
}

func (m *member) currentRole() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.role
}

// setRole tells the leader, from now on, whether this process is the standby.
func (m *member) setRole(role string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.role = role
	signal(m.toSend)
}

const errNotKeepingUp = notice("the leader is not keeping up: it is frozen, or waits for a large transaction or a synchronous standby")

// run sends a request at each tick, and whenever there is something to say.
func (m *member) run(ctx context.Context) {
	f := m.follower
	ticker := time.NewTicker(f.tick())
	defer ticker.Stop()
	for {
		m.send()
		select {
		case <-m.toSend:
		case <-ticker.C:
			m.repeatQuestions()
			f.checkHealth()
		case <-ctx.Done():
			return
		}
	}
}

func (m *member) send() {
	if r, ok := m.nextRequest(); ok {
		m.follower.sendRequest(r)
	}
}

func (m *member) nextRequest() (r request, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r = request{Secret: m.secret, Applied: m.applied, Missing: m.missing, Sent: m.follower.core.Now(), Echo: m.echo, Role: m.role}
	r.Questions = m.takeQuestions(r.Sent)
	return r, !m.left
}

// leave stops the serving, and returns the request that says so. In the other order:
//
//	here: leaves    writer: commits, and waits for no one    here: serves the old entry
func (m *member) leave() request {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.left = true
	m.follower.src.Close()
	return request{Secret: m.secret, Leaving: true}
}

// InUse reports whether entries of some process may rest on any of these tables. After a
// commit that wrote only tables for which it is false, there is no need to call Wrote.
//
// Call it once the commit has returned. A table comes into use only when every process
// with a lease knows, so a load that relies on it then starts after the commit.
func (f *Follower) InUse(tables []uint32) bool {
	m := f.member
	m.mu.Lock()
	defer m.mu.Unlock()
	return !f.src.Leased() || slices.ContainsFunc(tables, func(oid uint32) bool {
		_, found := slices.BinarySearch(m.tables, oid)
		return found
	})
}
