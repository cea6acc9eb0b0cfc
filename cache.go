package larder

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/local"
	"github.com/larder-cache/larder/internal/read/remote"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Cache reads values of one kind through the process and Redis. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	// A local hit reads only these, and nothing writes them often.
	node    *node.Node
	plain   bool         // there is a local tier, and a hit needs no Clone
	auditAt atomic.Int64 // the clock.Time from which a hit is audited
	hits    *stripedCounter
	local   local.Tier[K, V]

	client   *Client
	name     string
	clearRef string
	version  atomic.Pointer[version]
	inRedis  bool
	hasLocal bool
	opts     Options[K, V]
	keys     *keys.Encoder[K]

	flights   flight.Table[K, V]
	remote    remote.Tier[K, V]
	loader    load.Loader[K, V]
	refreshes refreshQueue[K, V]
	counts    counters

	leasesInARow atomic.Int32 // see noteLease
}

// New returns a cache that reads through load.
//
// The name starts the cache's Refs, as in product:42. It is up to 64 letters,
// digits and _ . / -, and unique in the Client.
//
// K is an integer, a string, a bool, a byte array, a UUID, an encoding.TextMarshaler,
// a nullable type such as sql.NullString, or a struct of those.
// A field tagged `larder:"variant"` separates entries but
// is left out of the Ref, so that one invalidation covers every variant.
//
// load must read committed, current data. Its context has the values of the read
// that started it, but ends only at Options.LoadTimeout, since other callers
// share the load. It may be nil if there is an Options.LoadMany, or if every
// read is a GetWith.
func New[K comparable, V any](c *Client, name string,
	load func(context.Context, K) (V, error), opts Options[K, V],
) (*Cache[K, V], error) {
	if c == nil {
		return nil, errors.New("larder: the client is nil")
	}
	if err := ref.CheckName(name); err != nil {
		return nil, fmt.Errorf("larder: the cache name %w", err)
	}
	opts, err := opts.withDefaults(c.cfg.MaxLag)
	if err != nil {
		return nil, err
	}
	encoder, err := keys.New[K]()
	if err != nil {
		return nil, fmt.Errorf("larder: cache %s: %w", name, err)
	}
	cache := &Cache[K, V]{
		node: c.node, hits: new(stripedCounter), client: c, name: name, clearRef: ref.Clear(name), opts: opts, keys: encoder,
		inRedis:   c.node.Store() != nil && opts.Tier != LocalOnly,
		loader:    opts.loader(c, name, encoder, load),
		refreshes: refreshQueue[K, V]{quota: c.turns.NewQuota(), due: map[K]struct{}{}, gathering: map[context.Context][]aging[K]{}, warn: rate.Sometimes{Interval: time.Minute}},
	}
	cache.remote.Node, cache.remote.Loader = c.node, &cache.loader
	if opts.AuditEvery == 0 {
		cache.auditAt.Store(int64(clock.Never))
	}
	if cache.hasLocal = opts.Tier != RedisOnly || !cache.inRedis; cache.hasLocal {
		cache.plain = opts.Clone == nil
		if err := cache.local.Open(opts.MaxEntries, opts.MaxBytes, c.node.Marks); err != nil {
			return nil, fmt.Errorf("larder: cache %s: %w", name, err)
		}
	}
	if err := c.register(name, encoder.Parts(), cache); err != nil {
		return nil, err
	}
	return cache, nil
}

// A version names the fields that a cache uses in an entry's hash.
type version struct {
	tracking, text string
	reader         store.Reader
}

// versionIn digests all that must be the same for two processes to share an entry.
// That includes the tracked databases: an entry loaded without one lacks dependencies.
func (c *Cache[K, V]) versionIn(v *view.View) *version {
	if known := c.version.Load(); known != nil && known.tracking == v.Tracking {
		return known
	}
	parts := []string{c.opts.Version, c.opts.Codec.Name, c.keys.Shape(), gotype.Of(reflect.TypeFor[V]()), fmt.Sprint(c.node.Sealer().Encrypts())}
	sum := sha256.Sum256(ref.AppendList(nil, append(parts, strings.Fields(v.Tracking)...)))
	text := base64.RawURLEncoding.EncodeToString(sum[:6])
	known := &version{v.Tracking, text, store.NewReader(text)}
	c.version.Store(known)
	return known
}

// Ref returns the Ref of key, for Client.Invalidate, DependsOn or an outbox. It
// is the zero Ref if the key's MarshalText fails.
func (c *Cache[K, V]) Ref(key K) Ref {
	id, _, err := c.keys.Encode(key)
	if err != nil {
		return Ref{}
	}
	return Ref{ref.Key(c.name, id)}
}

func (c *Cache[K, V]) addressOf(key K) (entry.Address, error) {
	id, variant, err := c.keys.Encode(key)
	if err != nil {
		return entry.Address{}, fmt.Errorf("larder: cache %s: encoding a key: %w", c.name, err)
	}
	text := ref.Key(c.name, id)
	if size := len(text) + len(variant); size > ref.MaxLen {
		return entry.Address{}, fmt.Errorf("larder: cache %s: a key of %d bytes is %w of %d", c.name, size, ErrLimit, ref.MaxLen)
	}
	a := entry.Address{Ref: text, View: c.node.View(), Subject: marks.Subject{Key: c.node.HideRef(text), Clear: c.clearRef, SharedKey: c.keys.HasVariants()}}
	if !c.inRedis {
		return a, nil
	}
	version := c.versionIn(a.View)
	if a.Place.Version, a.Reader = version.text, version.reader; c.keys.HasVariants() {
		a.Place.Key = c.node.Store().VariantKey(a.Subject.Key, c.node.Hide(variant))
	} else {
		a.Place.Key = c.node.Store().EntryKey(a.Subject.Key)
	}
	return a, nil
}

func (c *Cache[K, V]) sweep() { c.local.Sweep(c.node.Clock.Now()) }
