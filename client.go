package larder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/redis/connect"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/work"
)

// sweepInterval is how often expired and invalidated local entries are freed.
const sweepInterval = 30 * time.Second

// Client is a process's connection to one namespace. Make one, build caches on
// it with New, and Close it at shutdown. It is safe for concurrent use.
type Client struct {
	addonHandle
	node *node.Node
	cfg  Config

	turns *flight.TurnPool
	work  *work.Group
	waits flight.WaitGraph

	mu     sync.Mutex // protects caches
	caches map[string]*cacheCore

	applied       *appliedQueue // nil without a Hooks.Applied
	invalidations atomic.Int64
	swept         chan struct{} // closed when the sweeper has stopped
	closeOnce     sync.Once
}

type addonHandle = addon.ClientHandle

// Open returns a Client for the Redis at url, or one that keeps everything in
// the process if url is "". It waits up to two seconds for Redis and succeeds
// without it: reads then go to the loaders until Redis answers.
//
//	redis://user:password@host:6379/0     one server; rediss:// for TLS
//	redis://host:6379?cluster=true        Cluster
//	redis://host:26379?master_name=main   Sentinel
func Open(url string, cfg Config) (*Client, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if url == "" {
		return start(cfg, nil)
	}
	target, err := connect.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("larder: %w", err)
	}
	if cfg.ReadReplicas && !target.HasReplicas() {
		return nil, errors.New("larder: Config.ReadReplicas needs a Sentinel or Cluster URL")
	}
	return start(cfg, func() store.Config {
		settings := connect.Settings{TLS: cfg.TLS, Credentials: cfg.Credentials, Timeout: max(cfg.Timeout, time.Second), Traffic: new(connect.Traffic)}
		clients := store.Config{Primary: target.Open(settings), Owned: true, Traffic: settings.Traffic}
		if settings.ReadReplicas = cfg.ReadReplicas; cfg.ReadReplicas {
			clients.Replicas = target.Open(settings)
		}
		return clients
	})
}

// NewClient is Open for a go-redis client that the caller owns and closes. The
// Client keeps one of its connections busy, to follow the log. It refuses a
// redis.Ring, a pool of one, and a client that reads from replicas.
func NewClient(rdb redis.UniversalClient, cfg Config) (*Client, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if cfg.TLS != nil || cfg.Credentials != nil || cfg.ReadReplicas {
		return nil, errors.New("larder: Config.TLS, Credentials and ReadReplicas are for Open; NewClient uses the client as it is")
	}
	if err := store.CheckClient(rdb); err != nil {
		return nil, fmt.Errorf("larder: %w", err)
	}
	return start(cfg, func() store.Config { return store.Config{Primary: rdb} })
}

// start calls connect, unless it is nil, once nothing else can fail.
func start(cfg Config, connect func() store.Config) (*Client, error) {
	settings, err := cfg.forNode()
	if err != nil {
		return nil, err
	}
	if connect != nil {
		s := connect()
		s.Namespace, s.Timeout, s.Secret = cfg.Namespace, cfg.Timeout, settings.Hider.Fingerprint()
		settings.Store = store.New(s)
	}
	n := node.Start(settings)
	c := &Client{
		addonHandle: addon.NewClientHandle(n), node: n, cfg: cfg,
		turns: flight.NewTurnPool(n.State.Life, cfg.MaxLoads), work: work.NewGroup(),
		caches: map[string]*cacheCore{}, swept: make(chan struct{}),
	}
	n.Busy, n.Caches = c.work.Busy, c.cacheFacts
	if slices.ContainsFunc(cfg.Hooks, func(h Hooks) bool { return h.Applied != nil }) {
		c.applied = startApplied(n.State, cfg.Hooks)
	}
	go c.sweepForever()
	return c, nil
}

// Sync returns once this process has seen every invalidation that was
// acknowledged, to any process, before the call. Use it when a request must see
// a write that another instance has just made.
func (c *Client) Sync(ctx context.Context) error {
	err := c.node.Follower.Sync(ctx)
	if err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("larder: sync: %w", err)
	}
	return err
}

// Close waits until loads, refreshes and writes have ended or ctx has, makes a
// last attempt at pending invalidations, stops the Client, and waits for the calls
// of Hooks.Applied that are still due. Later calls do nothing, and later reads
// return ErrClosed.
func (c *Client) Close(ctx context.Context) (err error) {
	c.closeOnce.Do(func() {
		err = errors.Join(c.node.BeginClose(ctx), c.work.Drain(ctx), c.node.Close(ctx), c.applied.close(ctx))
		<-c.swept
	})
	return err
}

func (c *Client) register(cache *cacheCore) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.caches[cache.name] != nil {
		return fmt.Errorf("larder: the client already has a cache named %q", cache.name)
	}
	c.caches[cache.name] = cache
	if s := c.node.Store(); s != nil {
		s.NoteCache(cache.name, cache.keys.Parts())
	}
	return nil
}

// allCaches returns the caches in the order of their names.
func (c *Client) allCaches() []*cacheCore {
	c.mu.Lock()
	defer c.mu.Unlock()
	var caches []*cacheCore
	for _, name := range slices.Sorted(maps.Keys(c.caches)) {
		caches = append(caches, c.caches[name])
	}
	return caches
}

func (c *Client) sweepForever() {
	defer close(c.swept)
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.node.Done():
			return
		case <-ticker.C:
			for _, cache := range c.allCaches() {
				cache.sweep()
			}
		}
	}
}
