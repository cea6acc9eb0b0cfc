package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/format/ref"
)

const (
	defaultPollInterval = 25 * time.Millisecond
	defaultTimeout      = 10 * time.Second
	maxTimeout          = time.Hour

	// checkpointInterval is how often the relay asks for a new watermark.
	checkpointInterval = 100 * time.Millisecond

	// maxPause bounds the wait after a failure, and between scans.
	maxPause = time.Second
)

// RelayConfig configures a Relay. The zero value is ready to use.
type RelayConfig struct {
	// Name tells this database's watermark from those of the namespace's other
	// outboxes. Give every relay of a database the same one, and no other
	// database's relay; caches choose it with Options.Outbox. It may be empty.
	Name string

	// PollInterval is the pause after finding the outbox empty. Zero means 25 ms.
	// Above 100 ms it also slows the watermark that Options.CommitLag relies on.
	PollInterval time.Duration

	// Notify makes the relay listen for triggers that have Notify set, as well
	// as poll. It takes one connection out of the pool for good. Behind a pooler
	// the relay does not listen, and polls every 25 ms instead.
	Notify bool

	// LegacyTables are drained along with the outbox, which then need not be
	// installed. Each has the columns id, key, created_at and processed_at, with
	// the text of a Ref in key. Give every relay of a namespace the same list.
	LegacyTables []string

	// Timeout bounds the work on one batch. If the relay stalls for this long,
	// PostgreSQL releases its rows to other relays. Zero means 10 s.
	Timeout time.Duration
}

// A Relay publishes the outbox's rows for one namespace. Any number may run at once.
type Relay struct {
	core   addon.Core
	pool   *pgxpool.Pool
	config RelayConfig
	source *source.Source
}

// NewRelay returns a relay from pool's database to c's namespace. It borrows
// both, and uses at most two connections at a time.
func NewRelay(c *larder.Client, pool *pgxpool.Pool, config RelayConfig) (*Relay, error) {
	config.PollInterval = cmp.Or(config.PollInterval, defaultPollInterval)
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.LegacyTables = slices.Clone(config.LegacyTables)
	switch {
	case c == nil || pool == nil:
		return nil, errors.New("outbox: a relay needs a client and a pool")
	case config.PollInterval < time.Millisecond:
		return nil, fmt.Errorf("outbox: RelayConfig.PollInterval is %v; the least is 1ms", config.PollInterval)
	case config.Timeout < time.Millisecond || config.Timeout > maxTimeout:
		return nil, fmt.Errorf("outbox: RelayConfig.Timeout is %v; use 1ms to %v", config.Timeout, maxTimeout)
	}
	if err := checkName(config.Name); err != nil {
		return nil, err
	}
	return &Relay{core: addon.Of(c), pool: pool, config: config, source: addon.Of(c).Sources().Outbox(config.Name)}, nil
}

func checkName(name string) error {
	if err := ref.CheckName(name); err != nil && name != "" {
		return fmt.Errorf("outbox: the relay's name %w", err)
	}
	return nil
}

// Run relays until ctx ends, and then returns nil. It waits out failures of
// Redis and PostgreSQL, also at the start, and reports them to the client's logger.
//
// It returns an error only if the client is closed, or if its first look at the
// database shows something that waiting will not cure, such as a wrong password,
// a missing right or ErrNotInstalled.
func (r *Relay) Run(ctx context.Context) error {
	log := r.core.Logger()
	w := &worker{Relay: r, watermarkFailures: failureLog{log: log, action: "publish its watermark"}}
	defer w.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	wake := make(chan struct{}, 1)
	if r.config.Notify {
		w.background.Go(func() { r.listen(ctx, wake) })
	}
	failures := failureLog{log: log, action: "relay"}
	for {
		more, err := w.step(ctx)
		if ctx.Err() != nil {
			return nil
		}
		select {
		case <-r.core.Done():
			return addon.ErrClosed
		default:
		}
		if !w.started && isPermanent(err) {
			return fmt.Errorf("outbox: %w", err)
		}
		if failures.record(ctx, err); err != nil {
			sleep(ctx, failures.backoff(), nil)
		} else if !more {
			sleep(ctx, r.config.PollInterval, wake)
		}
	}
}

// isPermanent reports whether err will recur until the setup is corrected: a
// setupError, or PostgreSQL's error for a login, a database name, a right or a column.
func isPermanent(err error) bool {
	if _, ok := errors.AsType[setupError](err); ok {
		return true
	}
	state := sqlState(err)
	return strings.HasPrefix(state, "28") || strings.HasPrefix(state, "3D") || strings.HasPrefix(state, "42")
}

// sleep returns after d, or sooner if ctx ends or wake has a value.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}
