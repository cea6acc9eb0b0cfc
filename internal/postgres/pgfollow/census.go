package pgfollow

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/clock"
)

// Roles, as sessions show them in their application_name.
const (
	roleMember    = "member"    // listens
	roleRequests  = "requests"  // writes a member's requests to the WAL
	roleCandidate = "candidate" // tries for the standby's lock
	roleWaiting   = "waiting"   // holds it
	roleStandby   = "standby"   // and a copy of the slot
	roleStream    = "stream"    // is a replication connection
)

// A census is what pg_stat_activity showed of the group.
//
// Any session can take any application_name. So but for the count of members, a census has
// only the sessions of roles that have a replication connection open. Such a role can read
// every row of the database, and no other can lead.
type census struct {
	at               clock.Time
	serverTime       int64    // in microseconds
	speakers         []uint32 // the server processes whose notifications are believed
	beat             beat     // zero unless a leader has caught up once
	members          int
	waiting, standby bool
	streaming        bool // some process has a replication connection
	outdated         bool // a leader has sent a message since
}

func (c census) led() bool { return c.beat.Term != "" }

// leaderless is not just the opposite of led: a leader may have begun since the census.
func (c census) leaderless() bool { return !c.led() && !c.outdated }

// censusSQL takes the group's name.
const censusSQL = `
	WITH sessions AS MATERIALIZED (SELECT pid, usesysid, datid, application_name AS name FROM pg_stat_get_activity(NULL))
	SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8, count(*) FILTER (WHERE member),
	       array_agg(pid) FILTER (WHERE believed AND NOT member), array_agg(name) FILTER (WHERE believed AND NOT member)
	  FROM (SELECT pid, name, name = $1 || ' ` + roleMember + `' AS member,
	               usesysid IN (SELECT usesysid FROM sessions JOIN pg_stat_get_wal_senders() USING (pid)) AS believed
	          FROM sessions
	         WHERE starts_with(name, $1) AND name <> $1 || ' ` + roleRequests + `'
	           AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())) s`

// scanCensus reads the row of censusSQL.
func scanCensus(group string, row pgx.Row) (c census, err error) {
	var names []string
	if err := row.Scan(&c.serverTime, &c.members, &c.speakers, &names); err != nil {
		return c, err
	}
	for _, name := range names {
		switch strings.TrimPrefix(name, group+" ") {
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
	return c, nil
}

func (f *Follower) takeCensus(ctx context.Context, conn *connection) (census, error) {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	sent := f.core.Now()
	c, err := scanCensus(f.group, conn.pg.QueryRow(ctx, censusSQL, f.group))
	c.at = sent
	return c, err
}
