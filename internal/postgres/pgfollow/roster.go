package pgfollow

import (
	"maps"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A roster is what the leader knows of the members, and of their leases.
type roster map[memberID]*seat

// A seat is one member's entry in the roster. Its times are on the leader's clock.
type seat struct {
	heard   [routes]clock.Time // when a request last came by each
	role    string
	applied uint64 // it has applied the term's news up to here

	leaseEnds clock.Time // no lease that it has or is about to get lasts longer
	renewal   clock.Time // the Sent of its latest request, if that is still to be granted; on its own clock
}

func (s *seat) lastHeard() clock.Time { return slices.Max(s.heard[:]) }

func (r roster) ids() []memberID { return slices.Sorted(maps.Keys(r)) }

// takeRenewals returns the leases to be granted once a barrier that is made after now has been reached.
func (r roster) takeRenewals(now clock.Time, lease time.Duration) map[memberID]clock.Time {
	grants := map[memberID]clock.Time{}
	for id, s := range r {
		if s.renewal != 0 {
			// A member counts from when it asked, which was before it was last heard.
			grants[id], s.renewal, s.leaseEnds = s.renewal, 0, max(s.leaseEnds, min(s.lastHeard(), now).Add(lease))
		}
	}
	return grants
}

func (r roster) leasesEnd() (last clock.Time) {
	for _, s := range r {
		last = max(last, s.leaseEnds)
	}
	return last
}

// standby returns the role of the standby, if one has been heard since a time.
func (r roster) standby(since clock.Time) (role string) {
	for _, s := range r {
		if s.lastHeard() > since && s.role != "" && role != roleStandby {
			role = s.role
		}
	}
	return role
}

// uses reports whether any member has used a route since a time.
func (r roster) uses(by route, since clock.Time) bool {
	for _, s := range r {
		if s.heard[by] > since {
			return true
		}
	}
	return false
}

// A confirmation is an answer that waits until no member can serve without some news.
type confirmation struct {
	to     memberID
	answer answer
	seq    uint64

	// lacking has the members that lack the news, each with the end of the lease that it then
	// had. A later lease comes behind the news, so it need not be waited for.
	lacking map[memberID]clock.Time
}

func (r roster) confirm(to memberID, a answer, seq uint64, now clock.Time) *confirmation {
	c := &confirmation{to: to, answer: a, seq: seq, lacking: map[memberID]clock.Time{}}
	for id, s := range r {
		if s.applied < seq && s.leaseEnds > now {
			c.lacking[id] = s.leaseEnds
		}
	}
	return c
}

// due returns when c may be sent if no member is heard from meanwhile.
func (r roster) due(c *confirmation) (at clock.Time) {
	for id, leaseEnds := range c.lacking {
		if s := r[id]; s != nil && s.applied < c.seq {
			at = max(at, leaseEnds)
		}
	}
	return at
}
