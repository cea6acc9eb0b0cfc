package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
)

const (
	defaultTTL = 30 * time.Second
	minTTL     = 100 * time.Millisecond
	maxTTL     = time.Hour
	maxNameLen = 1024
)

var (
	// ErrHeld means that the lock was not taken because another holder has it.
	ErrHeld = errors.New("lock: held by another owner")

	// ErrLost means that a lock was taken from its holder, or could not be
	// confirmed in time, so that another may have held it meanwhile.
	ErrLost = errors.New("lock: lost")
)

// Config tunes a Locker. The zero value is ready to use.
type Config struct {
	// TTL is how long a Redis lock outlives a holder that has died. It does not
	// limit the work: a holder renews its lock every third of TTL, and gives it
	// up for lost after five sixths of TTL without a renewal.
	//
	// A PostgreSQL lock does not expire, but its holder checks the connection on
	// the same schedule. An in-process lock ignores TTL.
	//
	// Zero means 30 seconds. The range is 100 milliseconds to one hour.
	TTL time.Duration
}

// Locker takes locks by name. It is safe for concurrent use and needs no
// closing, but unlock its locks before you close the client.
type Locker struct {
	backend backend
	ttl     time.Duration
	logger  *slog.Logger
	hide    func(name string) string
}

// backend is a place where locks are kept.
type backend interface {
	acquire(ctx context.Context, name string, mode ifHeld) (grant, error)
}

// ifHeld says what to do about a lock that another holder has.
type ifHeld int

const (
	failIfHeld ifHeld = iota // return ErrHeld
	waitIfHeld
)

// grant is a lock that a backend has given out.
type grant struct {
	fence   int64
	release func(context.Context) error // returns ErrLost if the lock was gone
	lease   lease                       // nil if the lock cannot be lost
	asked   time.Time                   // just before the request that won the lease was sent
}

// New returns a Locker on the client's Redis. Lockers with the same Redis,
// Namespace and IDSecret exclude each other.
//
// If the client has no Redis the locks are in-process, and only Lockers made
// from that same client exclude each other.
func New(client *larder.Client, cfg Config) (*Locker, error) {
	return newLocker(client, cfg, func(core addon.Core, ttl time.Duration) backend {
		if core.Store() == nil {
			return addon.Shared(core, "lock.local", func() *local { return new(local) })
		}
		return &poller{maxOutage: ttl, newClaim: (&redisLocks{core: core, ttl: ttl}).newClaim}
	})
}

// NewPostgres returns a Locker on PostgreSQL advisory locks. Lockers with the
// same database and Namespace exclude each other. The client gives only its
// Namespace and Logger, and needs no Redis.
//
// A held lock is an open transaction on a connection that is taken out of the
// pool for good, so holders never starve the pool, and PgBouncer in transaction
// mode works. Fencing numbers come from the table larder_lock_fences_v1, which
// is created on first use if it is missing; see [PostgresSchema].
func NewPostgres(client *larder.Client, pool *pgxpool.Pool, cfg Config) (*Locker, error) {
	if pool == nil {
		return nil, errors.New("lock: the pool is nil")
	}
	return newLocker(client, cfg, func(core addon.Core, ttl time.Duration) backend {
		return &poller{maxOutage: ttl, newClaim: postgresLocks{pool: pool, namespace: core.Namespace(), ttl: ttl}.newClaim}
	})
}

func newLocker(client *larder.Client, cfg Config, open func(addon.Core, time.Duration) backend) (*Locker, error) {
	if client == nil {
		return nil, errors.New("lock: the client is nil")
	}
	ttl := cmp.Or(cfg.TTL, defaultTTL)
	if ttl < minTTL || ttl > maxTTL {
		return nil, fmt.Errorf("lock: Config.TTL is %v; it must be from %v to %v", ttl, minTTL, maxTTL)
	}
	core := addon.Of(client)
	return &Locker{backend: open(core, ttl), ttl: ttl, logger: core.Logger(), hide: core.Hider().Hide}, nil
}

// Lock waits until it has the named lock, or ctx ends. A name is any text of 1
// to 1024 bytes.
//
// ctx bounds only the wait: the lock is then held until [Lock.Unlock]. If ctx
// ends while another has the lock, the error wraps both ctx's error and
// [ErrHeld]. Lock fails if the server does not answer at the start, or later
// stops answering for longer than TTL.
func (l *Locker) Lock(ctx context.Context, name string) (*Lock, error) {
	return l.acquire(ctx, name, waitIfHeld)
}

// TryLock is [Locker.Lock] that returns [ErrHeld] instead of waiting.
func (l *Locker) TryLock(ctx context.Context, name string) (*Lock, error) {
	return l.acquire(ctx, name, failIfHeld)
}

// Do waits for the named lock, runs work and unlocks, also if work panics.
//
// work's context ends when ctx does or the lock is lost. The lock is kept until
// work returns, even after ctx has ended. Do returns work's error, joined with
// [ErrLost] if the lock was lost. A mere failure to unlock is logged and not
// returned, since the work is done and the lock frees itself.
func (l *Locker) Do(ctx context.Context, name string, work func(ctx context.Context, fence int64) error) (err error) {
	held, err := l.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer func() {
		if unlockErr := held.Unlock(ctx); errors.Is(unlockErr, ErrLost) {
			err = errors.Join(err, unlockErr)
		} else if unlockErr != nil {
			l.logger.WarnContext(ctx, "larder: could not unlock; the lock will free itself", "lock", l.hide(name), "error", unlockErr)
		}
	}()

	workCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	held.onEnd(cancel)
	return work(holderContext{workCtx, held}, held.Fence())
}

func (l *Locker) acquire(ctx context.Context, name string, mode ifHeld) (*Lock, error) {
	switch {
	case name == "":
		return nil, errors.New("lock: the name is empty")
	case len(name) > maxNameLen:
		return nil, fmt.Errorf("lock: a name of %d bytes is %w of %d", len(name), ref.ErrLimit, maxNameLen)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	g, err := l.backend.acquire(ctx, name, mode)
	if err != nil {
		return nil, err
	}
	held := hold(ctx, g, l.ttl, func(cause error) {
		l.logger.WarnContext(ctx, "larder: lost a lock", "lock", l.hide(name), "error", cause)
	})
	if held.Context().Err() != nil { // the grant took most of TTL to arrive
		return nil, held.Unlock(ctx)
	}
	return held, nil
}
