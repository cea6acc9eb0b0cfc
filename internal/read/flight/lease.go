package flight

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A LeaseOutcome is what a request for a lease leads to.
type LeaseOutcome int

// The LeaseOutcomes.
const (
	LoadNow       LeaseOutcome = iota // now, with or without the lease
	WaitForHolder                     // another process is loading
	FoundValue                        // Redis has a value that the caller has not seen
)

// maxHolders is how many loads by other processes one key waits for. If they
// leave no value, as for a key that is not found, a busy process could take the
// lease again and again between two polls.
const maxHolders = 2

// A Lease is one Flight's standing with the lease of its entry: the fleet's right to
// load that key and store it. An invalidation revokes the lease, so a load that it
// overtook stores nothing. One goroutine at a time uses a Lease.
type Lease struct {
	At      envelope.Place
	Seen    []byte // the value in Redis that would not do, or with FoundValue the new one
	Outcome LeaseOutcome
	Held    bool

	asked   bool   // a later request expects the entry to exist
	token   string // set while it may hold the lease
	holder  int64  // the last that it found holding the lease
	holders int
}

// RequestLeases asks for leases, which takes a second look at each entry, and sets each
// Outcome.
func RequestLeases(st *store.Store, s *breaker.Session, leases []*Lease) {
	for token := store.NewToken(); len(leases) > 0; {
		leases = requestOnce(st, s, leases, token)
	}
}

func requestOnce(st *store.Store, s *breaker.Session, leases []*Lease, token string) (again []*Lease) {
	ops := make([]store.Op, len(leases))
	for i, l := range leases {
		if l.Outcome, l.token = LoadNow, token; l.asked || len(l.Seen) > 0 {
			ops[i] = st.Lease(l.At, token, l.Seen)
		} else {
			ops[i], l.asked = st.LeaseNew(l.At, token), true
		}
	}
	if !s.Do(ops...) {
		return nil
	}
	for i, l := range leases {
		grant := ops[i].Grant()
		if l.Held = grant == store.Granted; !l.Held && !ops[i].Unanswered() {
			l.token = ""
		}
		switch {
		case grant == store.HeldByLoader && l.waitsFor(ops[i].Holder()):
			l.Outcome = WaitForHolder
		case grant == store.NewValue && ops[i].Err() == nil:
			l.Outcome, l.Seen = FoundValue, ops[i].Value()
		case grant == store.AskAlone:
			again = append(again, l)
		}
	}
	return again
}

// waitsFor reports whether to wait for this holder of the lease.
func (l *Lease) waitsFor(holder int64) bool {
	if l.holders == 0 || holder != l.holder {
		l.holder, l.holders = holder, l.holders+1
	}
	return l.holders <= maxHolders
}

// Holder returns the holder that an Outcome of WaitForHolder is for.
func (l *Lease) Holder() int64 { return l.holder }

// PollDelay is how long to wait for a wake before asking again. It grows with the
// wait, so that a long load costs few polls.
func PollDelay(waited time.Duration) time.Duration {
	delay := min(max(waited, 40*time.Millisecond), 100*time.Millisecond)
	return delay*3/4 + rand.N(delay/2)
}

// RenewLeases extends those of leases that are held.
func RenewLeases(st *store.Store, s *breaker.Session, leases []*Lease) {
	var ops []store.Op
	for _, l := range leases {
		if l.Held {
			ops = append(ops, st.Renew(l.At, l.token))
		}
	}
	s.Refill()
	s.Do(ops...)
}

// EndLeases ends each held lease with the op that last returns for it. It returns the
// releases and wakes still to be sent, which no reader should wait for.
func EndLeases(st *store.Store, s *breaker.Session, leases []*Lease, last func(i int, token string) store.Op) (leftover []store.Op) {
	var ops []store.Op
	for i, l := range leases {
		if l.Held {
			ops = append(ops, last(i, l.token))
		}
	}
	answered := len(ops) > 0 && s.Usable() && s.Do(ops...)
	var awaited []string // tokens
	for _, l := range leases {
		ended := l.Held && answered && ops[0].Err() == nil
		if l.token != "" && !ended { // a token without the lease means that the answer was lost
			leftover = append(leftover, store.Release(l.At, l.token))
		}
		if l.Held {
			if (!ended || ops[0].Awaited()) && !slices.Contains(awaited, l.token) {
				awaited = append(awaited, l.token)
			}
			ops = ops[1:]
		}
	}
	for _, token := range awaited {
		leftover = append(leftover, st.Wake(token))
	}
	return leftover
}
