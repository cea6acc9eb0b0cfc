package pgfollow

import (
	"strings"

	"github.com/larder-cache/larder/internal/clock"
)

// Roles, as sessions show them in their application_name.
const (
	roleMember  = "member"  // listens
	roleWaiting = "waiting" // holds the standby's lock
	roleStandby = "standby" // and a copy of the slot
	roleStream  = "stream"  // is a replication connection
)

// A census is what pg_stat_activity showed of the group.
type census struct {
	at               clock.Time
	beat             beat // zero unless a leader has caught up once
	members          int
	waiting, standby bool
	streaming        bool // some process has a replication connection
	outdated         bool // a leader has sent a message since
}

func (c census) led() bool { return c.beat.Term != "" }

// leaderless is not just the opposite of led: a leader may have begun since the census.
func (c census) leaderless() bool { return !c.led() && !c.outdated }

// newCensus reads the application_names of a group's sessions.
func newCensus(group string, names []string) (c census) {
	for _, name := range names {
		switch strings.TrimPrefix(name, group+" ") {
		case roleMember:
			c.members++
		case roleWaiting:
			c.waiting = true
		case roleStandby:
			c.standby = true
		case roleStream:
			c.streaming = true
		default:
			if b, ok := parseBeat(name); ok {
				c.beat = b
			}
		}
	}
	return c
}
