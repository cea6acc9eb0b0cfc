// Package addon is all that Larder's other packages may ask of a larder.Client beyond
// its public API. Tracking, the outbox, locks, write-behind, the status page and the
// command reach the core through it, and not through package node.
//
// What they may tell a running loader is in package scope.
package addon

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// ErrClosed is larder.ErrClosed.
var ErrClosed = node.ErrClosed

// A Core is one Client, as an add-on sees it. It is small and comparable, and safe for
// concurrent use.
type Core struct{ node *node.Node }

// Namespace returns Config.Namespace.
func (c Core) Namespace() string { return c.node.Namespace() }

// Logger returns the client's logger.
func (c Core) Logger() *slog.Logger { return c.node.State.Logger() }

// Now reads the clock by which entries age.
func (c Core) Now() clock.Time { return c.node.State.Clock.Now() }

// Done is closed when the client is.
func (c Core) Done() <-chan struct{} { return c.node.Done() }

// OnClose has fn run when the client begins to close, while all of it still works.
func (c Core) OnClose(fn func(context.Context) error) { c.node.OnClose(fn) }

// Hider returns what keeps ids out of Redis. Without Config.IDSecret it changes nothing.
func (c Core) Hider() *envelope.Hider { return c.node.Hider }

// Sealer returns what compresses and encrypts values for Redis.
func (c Core) Sealer() *envelope.Sealer { return c.node.Sealer() }

// Sources returns the means to publish changes, and to say how far they are complete.
func (c Core) Sources() *source.Set { return c.node.Sources }

// Sync is Client.Sync.
func (c Core) Sync(ctx context.Context) error { return c.node.Follower.Sync(ctx) }

// InvalidateHidden is Client.Invalidate for Refs that have been through the Hider, as
// those read back from Redis have.
func (c Core) InvalidateHidden(ctx context.Context, refs []string) error {
	_, err := c.node.Publisher.Invalidate(ctx, refs, nil)
	return err
}

// MarkedAfter reports whether any of refs is known to have been invalidated after a moment.
func (c Core) MarkedAfter(refs []string, at clock.Time) bool {
	return c.node.State.Marks.MarkedAfter(refs, at)
}

// Owns reports whether s, which may be nil, is the scope of one of this client's loaders.
func (c Core) Owns(s *scope.Scope) bool { return s != nil && s.Node == c.node }

// Store returns the client's Redis, or nil if it has none.
func (c Core) Store() *store.Store { return c.node.Store() }

// Call runs fn on the client's Redis. It waits as long as a write may.
func (c Core) Call(ctx context.Context, fn func(context.Context, redis.UniversalClient) error) error {
	return c.node.Call(ctx, fn)
}

// Consult runs read, which uses Redis for a reader. It waits only as long as a Get
// would, and fails at once while the client keeps readers away from Redis.
func (c Core) Consult(ctx context.Context, read func(context.Context) error) error {
	return c.node.Breaker.Consult(ctx, read)
}

// Health is what Client.Stats leaves out because it holds errors.
type Health struct {
	MaxLag      time.Duration
	Outage      error          // why the last probe of Redis failed, or nil
	LastRefusal *breaker.Event // the last command that Redis refused, or nil
	LastReset   *breaker.Event // why all local entries were last dropped, or nil
}

// Health does no I/O.
func (c Core) Health() Health {
	n := c.node
	return Health{n.State.MaxLag(), n.Outage(), n.Breaker.LastRefusal.Load(), n.Follower.LastReset.Load()}
}

// CacheFacts are what reports need to know of a cache, beside its statistics.
type CacheFacts = node.CacheFacts

// Caches describes the client's caches, in the order of their names. It does no I/O.
func (c Core) Caches() []CacheFacts { return c.node.Caches() }

// Shared returns the client's one value for key, which create makes on first use.
// If first uses race, create runs for each and one result is kept.
func Shared[K comparable, T any](c Core, key K, create func() T) T {
	return node.Shared(c.node, key, create)
}
