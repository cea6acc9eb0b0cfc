package pgfollow

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Roles, as sessions show them in their application_name.
const (
	roleMember    = "member"    // is a link
	roleCandidate = "candidate" // tries for the standby's lock
	roleWaiting   = "waiting"   // holds it
	roleStandby   = "standby"   // and a copy of the slot
	roleStream    = "stream"    // is a replication connection
)

// A census is what pg_stat_activity showed of the group.
//
// Any session can take any application_name. So but for the count of links, a census has
// only the sessions of roles that have a replication connection open. Such a role can read
// every row of the database, and no other can lead.
type census struct {
	sent, returned   time.Time
	serverTime       time.Time
	speakers         []uint32 // the server processes whose notifications are believed
	beat             beat     // zero if no process leads
	links            int
	waiting, standby bool
	streaming        bool // some process has a replication connection
	crowded          bool // the session that took it is in the last fifth of max_connections

	// vacantSince is a time since which no lease can have been granted, or zero. A leader
	// that has no predecessor's ledger shows its beat for the length of a lease before it
	// grants one, so it cannot come and go between two censuses that are closer than that.
	vacantSince time.Time
}

func (c census) led() bool { return c.beat.Term != "" }

// vacant reports whether the census was taken, and shows no process that leads or is about to.
func (c census) vacant() bool { return !c.vacantSince.IsZero() && !c.waiting }

// censusSQL takes the group's name. Of the links, those with the highest process ids count as crowded first.
const censusSQL = `
	WITH sessions AS MATERIALIZED (SELECT pid, usesysid, datid, application_name AS name FROM pg_stat_get_activity(NULL))
	SELECT clock_timestamp(), count(*) FILTER (WHERE link),
	       (SELECT count(*) FROM sessions WHERE datid IS NOT NULL) - count(*) FILTER (WHERE link AND pid > pg_backend_pid())
	           > current_setting('max_connections')::int * 0.8,
	       array_agg(pid) FILTER (WHERE believed AND NOT link), array_agg(name) FILTER (WHERE believed AND NOT link)
	  FROM (SELECT pid, name, name = $1 || ' ` + roleMember + `' AS link,
	               usesysid IN (SELECT usesysid FROM sessions JOIN pg_stat_get_wal_senders() USING (pid)) AS believed
	          FROM sessions
	         WHERE starts_with(name, $1) AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())) s`

// scanCensus reads the row of censusSQL.
func scanCensus(group string, row pgx.Row) (c census, err error) {
	var names []string
	if err := row.Scan(&c.serverTime, &c.links, &c.crowded, &c.speakers, &names); err != nil {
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
			if b, ok := parseBeat(name); ok && b.LeasesEnd > c.beat.LeasesEnd {
				c.beat = b
			}
		}
	}
	return c, nil
}

// takeCensus is given the one before on the same connection, if there is one.
func (f *Follower) takeCensus(ctx context.Context, conn *connection, last census) (census, error) {
	ctx, cancel := context.WithTimeout(ctx, f.cfg.Patience)
	defer cancel()
	sent := time.Now()
	c, err := scanCensus(f.group, conn.pg.QueryRow(ctx, censusSQL, f.group))
	c.sent, c.returned = sent, time.Now()
	switch {
	case c.led() || c.standby: // a standby with a copy may grant leases as soon as it has taken over
	case !last.vacantSince.IsZero() && c.returned.Sub(last.sent) < f.lease:
		c.vacantSince = last.vacantSince
	default:
		c.vacantSince = c.returned
	}
	return c, err
}
