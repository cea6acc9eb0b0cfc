// Package node assembles one process's place in a namespace: its view, and the
// parts that follow the log, publish to it and decide whether Redis may be used.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/coherence/publish"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

// ErrClosed is returned by a Node that has been closed.
var ErrClosed = view.ErrClosed

// Config describes a Node. Every field but Store and Hider is required.
type Config struct {
	Store              *store.Store // nil keeps everything in the process
	Namespace          string
	MaxLag, Timeout    time.Duration
	KeepAcrossFailover bool
	Marks, MaxPending  int // capacities
	Hider              *envelope.Hider
	Sealer             *envelope.Sealer
	Logger             *slog.Logger
}

// Node is safe for concurrent use.
type Node struct {
	State     *view.State
	Breaker   *breaker.Breaker
	Follower  *follow.Follower
	Hider     *envelope.Hider
	Publisher *publish.Publisher
	Witnesses *WitnessWriter
	Wakes     *WakeListener
	Sources   *source.Set

	// Busy reports whether loads, refreshes or writes are under way. The Client sets it.
	Busy func() bool

	// Caches describes the Client's caches, in the order of their names. The Client sets it.
	Caches func() []CacheFacts

	cfg     Config
	started clock.Time
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	shared  sync.Map

	mu      sync.Mutex // protects closers
	closers []func(context.Context) error
}

// CacheFacts are what reports need to know of a cache, beside its statistics.
type CacheFacts struct {
	Name          string
	Inline        bool // it is a cached handle's, whose queries have accounts of their own
	OutlivesRedis bool // it has had entries that are served while Redis is down
	TimeSaved     time.Duration
}

// Start returns a running Node, once it has synced or failed to.
func Start(cfg Config) *Node {
	life, stop := context.WithCancelCause(context.Background())
	n := &Node{State: view.New(life, cfg.MaxLag, cfg.Marks, cfg.Logger), Hider: cfg.Hider, cfg: cfg, stop: stop}
	n.Breaker, n.started = breaker.New(n.State, cfg.Store, cfg.Timeout), n.State.Clock.Now()
	n.Follower = follow.New(&follow.EpochKeeper{State: n.State, Store: cfg.Store, Breaker: n.Breaker, KeepAcrossFailover: cfg.KeepAcrossFailover}, n.Breaker)
	n.Publisher = publish.New(n.State, cfg.Store, n.Breaker, n.Follower, cfg.MaxPending)
	n.Witnesses, n.Wakes = newWitnessWriter(n.State, cfg.Store), newWakeListener(n.State, cfg.Store)
	n.Sources = &source.Set{State: n.State, Store: cfg.Store, Follower: n.Follower, Publisher: n.Publisher, Hider: cfg.Hider}
	if cfg.Store == nil {
		n.State.Update(func(v *view.View) { v.SyncedAt = clock.Never })
		return n
	}
	ctx, cancel := context.WithTimeout(life, 2*cfg.Store.Patience())
	defer cancel()
	cfg.Store.Discover(ctx)
	n.workers.Go(n.Follower.Probe)
	n.workers.Go(n.Follower.Tail)
	n.workers.Go(n.Witnesses.Run)
	n.workers.Go(n.Wakes.Run)
	n.workers.Go(n.Publisher.RetryForever)
	_ = n.Follower.Sync(ctx) // a failure is logged, and Probe keeps trying
	return n
}

// OnClose has fn run when the client begins to close, while all of it still works.
func (n *Node) OnClose(fn func(context.Context) error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closers = append(n.closers, fn)
}

// BeginClose runs what OnClose was given, last first.
func (n *Node) BeginClose(ctx context.Context) (err error) {
	n.mu.Lock()
	closers := n.closers
	n.mu.Unlock()
	for _, fn := range slices.Backward(closers) {
		err = errors.Join(err, fn(ctx))
	}
	return err
}

// Close makes a last attempt at pending invalidations, and stops the Node.
func (n *Node) Close(ctx context.Context) (err error) {
	if err = n.Publisher.Retry(ctx); err != nil {
		err = fmt.Errorf("larder: closing with invalidations that never reached Redis: %w", err)
	}
	n.Witnesses.Flush(ctx)
	n.stop(ErrClosed)
	n.State.Update(func(v *view.View) {
		v.Closed = true
		n.State.Drop(v, ref.Everything)
	})
	if n.cfg.Store == nil {
		return nil
	}
	err = errors.Join(err, n.cfg.Store.Close())
	stopped := make(chan struct{})
	go func() {
		n.workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
		return err
	case <-ctx.Done():
		return errors.Join(err, ctx.Err())
	}
}

// Store returns the Node's store, or nil if it has no Redis.
func (n *Node) Store() *store.Store { return n.cfg.Store }

// Call runs fn on the Node's Redis, within the bounds of store.Call.
func (n *Node) Call(ctx context.Context, fn func(context.Context, redis.UniversalClient) error) error {
	if n.State.Life.Err() != nil {
		return ErrClosed
	}
	_, err := store.Call(ctx, n.cfg.Store, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, fn(ctx, n.cfg.Store.Redis())
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, redis.Nil) {
		n.Breaker.Count(err)
	}
	return n.cfg.Store.Explain(err)
}

// Done is closed when the Node is.
func (n *Node) Done() <-chan struct{} { return n.State.Life.Done() }

// Namespace returns the namespace.
func (n *Node) Namespace() string { return n.cfg.Namespace }

// Sealer returns what compresses and encrypts stored values.
func (n *Node) Sealer() *envelope.Sealer { return n.cfg.Sealer }

// SyncAge returns the time since the last sync, or since the Node started.
func (n *Node) SyncAge() time.Duration {
	return max(n.State.Clock.Now().Sub(max(n.State.View().SyncedAt, n.started)), 0)
}

// Outage returns why the last probe failed, or nil.
func (n *Node) Outage() error { return n.State.View().Failure }

// BeginOutage makes a Node without Redis behave as one whose Redis has gone.
func (n *Node) BeginOutage() {
	n.State.Update(func(v *view.View) {
		v.SyncedAt, v.Failure = min(v.SyncedAt, n.State.Clock.Now()), errors.New("simulated Redis outage")
	})
}

// EndOutage undoes BeginOutage.
func (n *Node) EndOutage() {
	n.State.Update(func(v *view.View) { v.SyncedAt, v.Failure = clock.Never, nil })
	_ = n.Publisher.Retry(n.State.Life) // cannot fail without Redis
}

// Shared returns the Node's one value for key, which create makes on first use.
// If first uses race, create runs for each and one result is kept.
func Shared[K comparable, T any](n *Node, key K, create func() T) T {
	value, ok := n.shared.Load(key)
	if !ok {
		value, _ = n.shared.LoadOrStore(key, create())
	}
	return value.(T)
}
