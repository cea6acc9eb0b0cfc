package larderpg

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/postgres/pgurl"
)

// Config configures a [Tracker]. The zero Config is ready to use.
type Config struct {
	// Name tells this database from the others that the namespace tracks, and must be
	// the same in all its processes. The default is the database's name, so set it if
	// two databases have the same one.
	Name string

	// CommitLag is the longest that an entry is served after a commit that changed it.
	// The default is 1 s, and the least is 100 ms. Entries are shared through Redis
	// reliably only if it is at least the Client's MaxLag.
	CommitLag time.Duration

	// NoWriteWait lets a commit on an attached connection return without waiting for
	// the fleet. Any process may then serve the older value for up to CommitLag.
	NoWriteWait bool

	// RequireRedis stops serving tracked entries while Redis is unreachable, even in
	// the caches that set [larder.Options.OutliveRedis].
	RequireRedis bool

	// Exclude names tables and views whose rows cached handles never store, such as
	// "api_keys" or "billing.cards". A name without a schema means that name in every schema.
	Exclude []string

	// MaxBytes bounds the results that cached handles keep in the process. The default is 64 MB.
	MaxBytes int64

	// Trial makes cached handles answer every read from the database, while they count
	// what the cache would have saved, and any answer that it would have got wrong.
	// Commits do not wait, as with NoWriteWait.
	Trial bool
}

const defaultMaxBytes = 64 << 20

const minCommitLag = 100 * time.Millisecond

func (c Config) resolve(databaseURL string) (pgfollow.Config, error) {
	pool, err := pgurl.Parse(databaseURL)
	if err != nil {
		return pgfollow.Config{}, fmt.Errorf("the database URL %w", err)
	}
	resolved := pgfollow.Config{
		Conn: pool.ConnConfig, Name: c.Name, CommitLag: cmp.Or(c.CommitLag, time.Second),
		NoWriteWait: c.NoWriteWait || c.Trial, RequireRedis: c.RequireRedis,
	}
	if resolved.CommitLag < minCommitLag || resolved.CommitLag > clock.MaxDuration {
		return resolved, fmt.Errorf("Config.CommitLag is %v; it must be from %v to ten years", c.CommitLag, minCommitLag)
	}
	if c.MaxBytes < 0 {
		return resolved, fmt.Errorf("Config.MaxBytes is %d; it must not be negative", c.MaxBytes)
	}
	if c.Name == "" {
		resolved.Name = cmp.Or(pool.ConnConfig.Database, pool.ConnConfig.User)
		if checkName(resolved.Name) != nil {
			sum := sha256.Sum256([]byte(resolved.Name))
			resolved.Name = fmt.Sprintf("db-%x", sum[:6])
		}
	}
	if err := checkName(resolved.Name); err != nil {
		return resolved, fmt.Errorf("Config.Name %w", err)
	}
	return resolved, nil
}

func checkName(name string) error {
	if strings.Contains(name, "/") {
		return fmt.Errorf("contains %q; use letters, digits and _ . -", '/')
	}
	return ref.CheckName(name)
}
