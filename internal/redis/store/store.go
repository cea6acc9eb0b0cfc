// Package store is everything Larder's caches say to Redis: entries and their
// leases, the invalidation log, and the limits on how long each call may take.
//
//	<namespace>:<cache>:<id>        hash: v<version> value, l<version> lease
//	<namespace>:{<namespace>}:log   stream of invalidations
//	<namespace>:{<namespace>}:meta  hash: epoch, head, servers, watermarks, Clears, id secrets
//	<namespace>:{<namespace>}:w:<Ref> hash: a witness
//	<namespace>:{<namespace>}:wake  stream of awaited leases that have just ended
//	<namespace>:{<namespace>}:accounts hash: each process's accounts of its queries
package store

import (
	"context"
	"embed"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/connect"
	"github.com/larder-cache/larder/internal/work"
)

//go:embed lua
var sources embed.FS

func lua(name string) *Script { return NewScript(sources, "", "lua/"+name+".lua") }

var (
	leaseScript, renewScript, releaseScript         = lua("lease"), lua("renew"), lua("release")
	fillScript, seizeScript, writtenScript          = lua("fill"), lua("seize"), lua("written")
	serversScript, headScript, rotateScript         = lua("servers"), lua("head"), lua("rotate")
	watermarkScript, witnessScript, witnessedScript = lua("watermark"), lua("witness"), lua("witnessed")
	wakeScript                                      = lua("wake")

	appendScript = NewScript(sources, "#!lua flags=allow-oom\n", "lua/recent.lua", "lua/append.lua")
	pageScript   = NewScript(sources, "#!lua flags=no-writes\n", "lua/recent.lua", "lua/page.lua")
)

// Config describes a Store.
type Config struct {
	Primary  redis.UniversalClient
	Replicas redis.UniversalClient // nil if entries are read from the primary

	// Owned says that the clients came from redisurl: they obey deadlines, and
	// Close closes them.
	Owned   bool
	Traffic *connect.Traffic // of owned clients; may be nil

	Namespace string
	Secret    string        // the fingerprint of the id secret
	Timeout   time.Duration // for calls that a reader waits for
}

// Store is one namespace in one Redis deployment.
type Store struct {
	cfg               Config
	logKeys           []string // the log and its metadata
	primary, replicas *batcher
	senders           work.Pool
	witnessPrefix     string
	wakeKey           string
	topology          atomic.Pointer[Topology]

	mu        sync.Mutex // protects what follows
	hasCaches bool
	newCaches []any // pairs for head.lua
}

// New returns a Store. It opens no connection.
func New(cfg Config) *Store {
	slot := cfg.Namespace + ":{" + cfg.Namespace + "}:"
	s := &Store{cfg: cfg, logKeys: []string{slot + "log", slot + "meta"}, witnessPrefix: slot + "w:", wakeKey: slot + "wake"}
	s.topology.Store(&Topology{Shards: []ShardAt{{Shard: new(Shard), Slots: SlotSet{{Last: SlotCount - 1}}, HoldsLog: true, Client: cfg.Primary}}})
	s.primary = s.newBatcher(cfg.Primary, cfg.Timeout)
	if cfg.Replicas != nil {
		// A replica gets half the time, which leaves the other half for the primary.
		s.replicas = s.newBatcher(cfg.Replicas, cfg.Timeout/2)
	}
	return s
}

// Redis returns the client of the primary.
func (s *Store) Redis() redis.UniversalClient { return s.cfg.Primary }

// Timeout returns how long a reader waits for Redis.
func (s *Store) Timeout() time.Duration { return s.cfg.Timeout }

// HasSecret reports whether this process hides ids.
func (s *Store) HasSecret() bool { return s.cfg.Secret != "" }

// HasReplicas reports whether entries may be read from replicas.
func (s *Store) HasReplicas() bool { return s.replicas != nil }

// Close closes the clients if they are owned.
func (s *Store) Close() error {
	if s.senders.Close(); !s.cfg.Owned {
		return nil
	}
	err := s.cfg.Primary.Close()
	if s.cfg.Replicas != nil {
		err = errors.Join(err, s.cfg.Replicas.Close())
	}
	return err
}

var keyEscaper = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D")

// EscapeKey keeps text from choosing the Cluster slot of a key it is part of.
func EscapeKey(text string) string { return keyEscaper.Replace(text) }

// EntryKey returns the Redis key for the Ref of a cache key.
func (s *Store) EntryKey(keyRef string) string { return s.cfg.Namespace + ":" + EscapeKey(keyRef) }

// VariantKey returns the Redis key for one variant of a cache key. EscapeKey
// never writes %v.
func (s *Store) VariantKey(keyRef, variant string) string {
	return s.EntryKey(keyRef) + "%v" + EscapeKey(variant)
}

func isKey(text string) bool { return !ref.IsTag(text) && !ref.IsClear(text) && !ref.IsInternal(text) }

// Patience is how long a call may take when no reader waits for it.
func (s *Store) Patience() time.Duration { return max(s.cfg.Timeout, time.Second) }

// Call runs fn, and returns once it has, ctx ends or Patience runs out. A
// borrowed client may ignore both, so fn can outlast the call. On an owned one,
// Patience counts from the last byte of a reply that is arriving.
func Call[T any](ctx context.Context, s *Store, fn func(context.Context) (T, error)) (T, error) {
	caller := ctx
	ctx, cancel := context.WithTimeout(redis.WithoutCache(ctx), s.Patience())
	defer cancel()
	if s.cfg.Owned && caller.Done() == nil {
		return fn(ctx)
	}
	if s.cfg.Traffic == nil {
		caller = ctx
	}
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := fn(ctx)
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-caller.Done():
		var zero T
		return zero, caller.Err()
	}
}
