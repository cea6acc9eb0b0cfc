package larder

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/envelope"
	"github.com/larder-cache/larder/internal/keys"
	"github.com/larder-cache/larder/internal/marks"
	"github.com/larder-cache/larder/internal/node"
	"github.com/larder-cache/larder/internal/ref"
	"github.com/larder-cache/larder/internal/shape"
	"github.com/larder-cache/larder/internal/store"
)

// Cache reads values of one kind through the process and Redis. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	// A local hit reads only these, and nothing writes them often.
	node    *node.Node
	plain   bool         // there is a local tier, and a hit needs no Clone and no CommitLag
	auditAt atomic.Int64 // the clock.Time from which a hit is audited
	hits    *stripedCounter
	local   localTier[K, V]

	client   *Client
	name     string
	clearRef string
	version  string // names the fields that this cache uses in an entry's hash
	reader   store.Reader
	inRedis  bool
	opts     Options[K, V]
	load     loader[K, V]
	keys     *keys.Encoder[K]
	log      *slog.Logger

	flights   flightTable[K, V]
	refreshes refreshQueue[K, V]
	counts    counters
	loss      lossCheck

	// scoped is set once a loader has said more about an entry than its value
	// does, through DependsOn, SetTTL, DoNotStore or a nested read. Entries carry
	// it to the processes that read them.
	scoped atomic.Bool

	warnUnstorable, warnRefresh rate.Sometimes
}

type loader[K comparable, V any] = func(context.Context, K) (V, error)

// New returns a cache that reads through load.
//
// The name starts the cache's Refs, as in product:42. It is up to 64 letters,
// digits and _ . / -, and unique in the Client.
//
// K is an integer, a string, a bool, an encoding.TextMarshaler such as a UUID,
// or a struct of those. A field tagged `larder:"variant"` separates entries but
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
		node: c.node, hits: new(stripedCounter),
		client: c, name: name, clearRef: ref.Clear(name), opts: opts, load: load, keys: encoder,
		version: versionOf(opts, encoder, c.node.Sealer().Encrypts()),
		inRedis: c.node.Store() != nil && opts.Tier != LocalOnly,
		log:     c.cfg.Logger.With("cache", name),
	}
	cache.reader = store.NewReader(cache.version)
	cache.flights.open = map[K]*flight[K, V]{}
	cache.refreshes.due, cache.refreshes.share = map[K]struct{}{}, c.newShare()
	cache.warnUnstorable.Interval, cache.warnRefresh.Interval = time.Minute, time.Minute
	if opts.AuditEvery == 0 {
		cache.auditAt.Store(int64(clock.Never))
	}
	if opts.Tier != RedisOnly || !cache.inRedis {
		cache.plain = opts.Clone == nil && opts.CommitLag == 0
		if err := cache.local.open(opts, c.node.Marks, &cache.counts.evictions); err != nil {
			return nil, fmt.Errorf("larder: cache %s: %w", name, err)
		}
	}
	if err := c.register(name, cache); err != nil {
		return nil, err
	}
	return cache, nil
}

// versionOf digests all that must be the same for two processes to share an entry.
func versionOf[K comparable, V any](opts Options[K, V], encoder *keys.Encoder[K], encrypted bool) string {
	parts := []string{opts.Version, opts.Codec.Name, encoder.Shape(), shape.Of(reflect.TypeFor[V]()), fmt.Sprint(encrypted)}
	sum := sha256.Sum256(ref.AppendList(nil, parts))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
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

// An address is a key in the forms that the tiers know it by.
type address struct {
	ref    Ref
	hidden string         // the Ref as Redis and the marks know it
	place  envelope.Place // set if the cache is in Redis
}

func (c *Cache[K, V]) addressOf(key K) (address, error) {
	id, variant, err := c.keys.Encode(key)
	if err != nil {
		return address{}, fmt.Errorf("larder: cache %s: encoding a key: %w", c.name, err)
	}
	text := ref.Key(c.name, id)
	if size := len(text) + len(variant); size > ref.MaxLen {
		return address{}, fmt.Errorf("larder: cache %s: a key of %d bytes is %w of %d", c.name, size, ErrLimit, ref.MaxLen)
	}
	a := address{ref: Ref{text}, hidden: c.node.HideRef(text)}
	switch {
	case !c.inRedis:
	case c.keys.HasVariants():
		a.place = envelope.Place{Key: c.node.Store().VariantKey(a.hidden, c.node.Hide(variant)), Version: c.version}
	default:
		a.place = envelope.Place{Key: c.node.Store().EntryKey(a.hidden), Version: c.version}
	}
	return a, nil
}

// subject returns all that can invalidate an entry.
func (c *Cache[K, V]) subject(hidden string, deps []string) marks.Subject {
	return marks.Subject{Key: hidden, Clear: c.clearRef, Deps: deps, SharedKey: c.keys.HasVariants()}
}
