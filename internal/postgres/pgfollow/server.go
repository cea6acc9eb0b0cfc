package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// Server is what following needs to know of a PostgreSQL server.
type Server struct {
	WALLevel         string `json:"wal_level"`
	Standby          bool   `json:"standby"`
	SynchronousNames string `json:"synchronous_standby_names"`
	MaxSlots         int    `json:"max_replication_slots"`
	MaxSenders       int    `json:"max_wal_senders"`

	// The slots and senders that others use.
	OtherSlots   int `json:"other_slots"`
	OtherSenders int `json:"other_senders"`

	// Slots are those that Larder holds in this database, and HeldWAL is the bytes
	// of WAL that they keep from being removed.
	Slots   int   `json:"slots"`
	HeldWAL int64 `json:"held_wal"`
}

// ReadServer works through a pooler too.
func ReadServer(ctx context.Context, q pginstall.Querier) (s Server, err error) {
	const sql = `
		SELECT current_setting('wal_level'), pg_is_in_recovery(), current_setting('synchronous_standby_names'),
		       current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int,
		       count(*) FILTER (WHERE NOT ours),
		       (SELECT count(*) FROM pg_stat_replication WHERE application_name !~ '^larder_[0-9a-f]{12} '),
		       count(*) FILTER (WHERE ours),
		       CASE WHEN pg_is_in_recovery() THEN 0 ELSE coalesce(pg_current_wal_lsn() - min(restart_lsn) FILTER (WHERE ours), 0) END::int8
		  FROM (SELECT restart_lsn, temporary AND database = current_database() AND slot_name ~ '^larder_' AS ours FROM pg_replication_slots) s`
	err = q.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&s.WALLevel, &s.Standby, &s.SynchronousNames,
		&s.MaxSlots, &s.MaxSenders, &s.OtherSlots, &s.OtherSenders, &s.Slots, &s.HeldWAL)
	return s, err
}

// Problems returns each setting that keeps the server from being followed, with its remedy.
func (s Server) Problems() (problems []error) {
	if s.Standby {
		problems = append(problems, errors.New("the server is a standby; give the primary's URL"))
	}
	if s.WALLevel != "logical" {
		problems = append(problems, fmt.Errorf("wal_level is %s; run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL", s.WALLevel))
	}
	if s.OtherSlots >= s.MaxSlots {
		problems = append(problems, fmt.Errorf("max_replication_slots is %d and none is free; raise it by 3, and restart PostgreSQL", s.MaxSlots))
	}
	if s.OtherSenders >= s.MaxSenders {
		problems = append(problems, fmt.Errorf("max_wal_senders is %d and none is free; raise it by 3, and restart PostgreSQL", s.MaxSenders))
	}
	if err := checkSynchronousNames(s.SynchronousNames); err != nil {
		problems = append(problems, err)
	}
	return problems
}

// checkSynchronousNames refuses a wildcard. Commits would wait for the stream to
// confirm them, and the stream for them to be visible.
func checkSynchronousNames(names string) error {
	if strings.Contains(names, "*") {
		return errors.New("synchronous_standby_names has *, which would take Larder's stream for a standby; list the standbys by name")
	}
	return nil
}

// TryReplication opens a replication connection, and returns as refusal the server's answer if it may not.
func TryReplication(ctx context.Context, config *pgx.ConnConfig) (refusal, err error) {
	replication := config.Config.Copy()
	replication.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, replication)
	if isSetupError(err) {
		return err, nil
	} else if err != nil {
		return nil, err
	}
	return nil, conn.Close(ctx)
}

// A Group is the processes of one namespace that track the database.
type Group struct {
	Name    string        `json:"name"` // begins the application_name of its sessions
	Members int           `json:"members"`
	Led     bool          `json:"led"`
	Standby bool          `json:"standby"`
	Lag     time.Duration `json:"lag_ns"` // the age of the leader's watermark
}

// ReadGroups returns the groups that are connected to the database.
func ReadGroups(ctx context.Context, q pginstall.Querier) ([]Group, error) {
	const sql = `
		SELECT array_agg(DISTINCT left(application_name, 19) ORDER BY left(application_name, 19))
		  FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^larder_[0-9a-f]{12}[ _]'`
	var names []string
	if err := q.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&names); err != nil {
		return nil, err
	}
	groups := []Group{}
	for _, name := range names {
		c, err := scanCensus(name, q.QueryRow(ctx, censusSQL, pgx.QueryExecModeExec, name))
		if err != nil {
			return nil, err
		}
		g := Group{Name: name, Members: c.links, Led: c.led(), Standby: c.standby}
		if g.Led {
			g.Members = c.beat.Members
		}
		if c.beat.Watermark != 0 {
			g.Lag = c.serverTime.Sub(time.UnixMilli(c.beat.Watermark))
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// losesDefaults reports whether a server sends NULL as the old value of a column
// that was added with a default after the row was written.
func losesDefaults(version string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // a beta has no minor number
	return major <= 15 && minor < 6 || major == 16 && minor < 2
}
