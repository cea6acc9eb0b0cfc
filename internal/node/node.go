// Package node is one process's place in a namespace. It follows the
// invalidation log, publishes to it, and knows at every moment how far local
// entries can be trusted and whether Redis should be used.
//
// Unless a function says otherwise, it takes Refs as HideRef returns them.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/marks"
	"github.com/larder-cache/larder/internal/ref"
	"github.com/larder-cache/larder/internal/seal"
	"github.com/larder-cache/larder/internal/store"
)

// ErrClosed is returned by a Node that has been closed.
var ErrClosed = errors.New("larder: the client is closed")

// Config describes a Node. Every field but Store and Hider is required.
type Config struct {
	Store              *store.Store // nil keeps everything in the process
	Namespace          string
	MaxLag, Timeout    time.Duration
	KeepAcrossFailover bool
	Marks, MaxPending  int // capacities
	Hider              *seal.Hider
	Sealer             *seal.Sealer
	Logger             *slog.Logger
}

// Node is safe for concurrent use.
type Node struct {
	Clock clock.Clock
	Marks *marks.Table
	view  atomic.Pointer[View]
	cfg   Config

	started clock.Time

	// Busy reports whether loads, refreshes or writes are under way. The Client sets it.
	Busy func() bool

	// mu is held to change Marks and view together, and protects pending and
	// nextProbe. There is no I/O and no logging under it.
	mu        sync.Mutex
	pending   pendingSet
	nextProbe *probeRound

	probeNow, retryNow chan struct{}
	ctx                context.Context // ends on Close
	stop               context.CancelFunc
	workers            sync.WaitGroup

	replicasBack atomic.Int64 // a clock.Time
	shared       sync.Map

	redisErrors, resets, delay atomic.Int64
	warnRefusal, warnSlow      rate.Sometimes
	warnForeign, warnIdentity  rate.Sometimes
	warnNoSecret               rate.Sometimes
}

// Start returns a running Node, once it has synced or failed to.
func Start(cfg Config) *Node {
	n := &Node{
		Marks: marks.New(cfg.Marks), cfg: cfg,
		nextProbe: newProbeRound(),
		probeNow:  make(chan struct{}, 1), retryNow: make(chan struct{}, 1),
	}
	for _, warn := range []*rate.Sometimes{&n.warnRefusal, &n.warnSlow, &n.warnForeign, &n.warnNoSecret} {
		warn.Interval = time.Minute
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.started = n.Clock.Now()
	n.view.Store(&View{changed: make(chan struct{})})
	if cfg.Store == nil {
		n.update(func(v *View) { v.SyncedAt = clock.Never })
		return n
	}
	n.workers.Go(n.probeForever)
	n.workers.Go(n.tailForever)
	n.workers.Go(n.retryForever)
	ctx, cancel := context.WithTimeout(n.ctx, 2*cfg.Store.Patience())
	defer cancel()
	_ = n.Sync(ctx) // a failure is logged, and the prober keeps trying
	return n
}

// Close makes a last attempt at pending invalidations, and stops the Node.
func (n *Node) Close(ctx context.Context) error {
	var errs []error
	if n.cfg.Store != nil {
		if err := n.retry(ctx); err != nil {
			errs = append(errs, fmt.Errorf("larder: closing with invalidations that never reached Redis: %w", err))
		}
	}
	n.stop()
	n.update(func(v *View) {
		v.closed = true
		n.Marks.Reset(v.Epoch, marks.Mark{At: n.tick(v)}, nil)
	})
	if n.cfg.Store == nil {
		return nil
	}
	errs = append(errs, n.cfg.Store.Close())
	stopped := make(chan struct{})
	go func() {
		n.workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
		errs = append(errs, ctx.Err())
	}
	return errors.Join(errs...)
}

// Store returns the Node's store, or nil if it has no Redis.
func (n *Node) Store() *store.Store { return n.cfg.Store }

// Redis returns the client of the primary, or nil if there is none.
func (n *Node) Redis() redis.UniversalClient {
	if n.cfg.Store == nil {
		return nil
	}
	return n.cfg.Store.Redis()
}

// Call runs fn on the Node's Redis, within the bounds of store.Call.
func (n *Node) Call(ctx context.Context, fn func(context.Context, redis.UniversalClient) error) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	_, err := store.Call(ctx, n.cfg.Store, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, fn(ctx, n.Redis())
	})
	return n.cfg.Store.Explain(err)
}

// Done is closed when the Node is.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Namespace returns the namespace.
func (n *Node) Namespace() string { return n.cfg.Namespace }

// MaxLag returns the bound on staleness.
func (n *Node) MaxLag() time.Duration { return n.cfg.MaxLag }

// Logger returns the logger.
func (n *Node) Logger() *slog.Logger { return n.cfg.Logger }

// Sealer returns what compresses and encrypts stored values.
func (n *Node) Sealer() *seal.Sealer { return n.cfg.Sealer }

// Hide returns the HMAC of a user's text if there is an id secret, else the text.
func (n *Node) Hide(text string) string { return n.cfg.Hider.Hide(text) }

// HideRef returns a Ref as it appears in Redis. It keeps its kind and its cache.
func (n *Node) HideRef(text string) string {
	if n.cfg.Hider == nil || ref.IsClear(text) {
		return text
	}
	if cache, _, ok := ref.SplitKey(text); ok {
		return ref.Key(cache, n.Hide(text))
	}
	return ref.Tag(n.Hide(text))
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

// Handle is embedded in larder.Client. It lets Larder's other packages reach the
// Node while users see nothing of it.
type Handle struct{ n *Node }

// NewHandle returns a Handle for n.
func NewHandle(n *Node) Handle { return Handle{n} }

func (h Handle) node() *Node { return h.n }

// Of returns the Node of a *larder.Client.
func Of(client interface{ node() *Node }) *Node { return client.node() }

// signal wakes the goroutine that waits on ch, which has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
