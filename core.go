package larder

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/local"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A cacheCore is a Cache without its types. It is compiled once, whatever they are.
type cacheCore struct {
	// A local hit reads only these, and nothing writes them often.
	state     *view.State
	quickHits bool         // there is a local tier, and a hit needs no Clone
	auditAt   atomic.Int64 // the clock.Time from which a hit is audited
	hits      *stripedCounter
	local     local.Tier

	client   *Client
	node     *node.Node
	name     string
	clearRef string
	version  atomic.Pointer[version]
	inRedis  bool
	hasLocal bool
	opts     settings
	addon    addon.CacheSettings
	keys     *keys.Layout

	flights   flight.Table
	redis     load.RedisTier
	loader    load.Loader
	refreshes refreshQueue
	counts    counters

	leasesInARow atomic.Int32 // see noteLease
	inlineMisses atomic.Int32 // see noteInlineMiss
}

func newCacheCore(client *Client, name string, opts settings, types cacheTypes) (*cacheCore, error) {
	if client == nil {
		return nil, errors.New("larder: the client is nil")
	}
	if err := ref.CheckName(name); err != nil {
		return nil, fmt.Errorf("larder: the cache name %w", err)
	}
	opts, err := opts.withDefaults(client.cfg.MaxLag, types.value)
	if err != nil {
		return nil, err
	}
	layout, err := keys.LayoutOf(types.key)
	if err != nil {
		return nil, fmt.Errorf("larder: cache %s: %w", name, err)
	}
	n := client.node
	c := &cacheCore{
		state: n.State, hits: new(stripedCounter), client: client, node: n, name: name, clearRef: ref.Clear(name), opts: opts, keys: layout,
		inRedis:   n.Store() != nil && opts.Tier != LocalOnly,
		loader:    opts.loader(client, name, layout, types),
		refreshes: newRefreshQueue(client.turns),
	}
	c.redis.Node, c.redis.Loader = n, &c.loader
	if opts.AuditEvery == 0 {
		c.auditAt.Store(int64(clock.Never))
	}
	c.hasLocal = opts.Tier != RedisOnly || !c.inRedis
	if c.hasLocal {
		c.quickHits = types.user.Clone == nil
		if err := c.local.Open(types.local, opts.MaxEntries, opts.MaxBytes, c.state.Marks); err != nil {
			return nil, fmt.Errorf("larder: cache %s: %w", name, err)
		}
	}
	if err := client.register(c); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *cacheCore) now() clock.Time { return c.state.Clock.Now() }

// A version names the fields that a cache uses in an entry's hash.
type version struct {
	tracking, text string
	reader         store.Reader
}

// versionIn digests all that must be the same for two processes to share an entry.
// That includes the tracked databases: an entry loaded without one lacks dependencies.
func (c *cacheCore) versionIn(v *view.View) *version {
	if known := c.version.Load(); known != nil && known.tracking == v.Tracking {
		return known
	}
	parts := []string{
		c.opts.Version, c.opts.Codec.Name, c.keys.Shape(), gotype.Of(c.loader.Codec.Type),
		fmt.Sprint(envelope.Format, c.node.Sealer().Encrypts()),
	}
	sum := sha256.Sum256(ref.AppendList(nil, append(parts, strings.Fields(v.Tracking)...)))
	text := base64.RawURLEncoding.EncodeToString(sum[:6])
	known := &version{v.Tracking, text, store.NewReader(text)}
	c.version.Store(known)
	return known
}

func (c *cacheCore) refOf(key entry.Key) Ref {
	id, _, err := c.keys.Encode(key.Ptr)
	if err != nil {
		return Ref{}
	}
	return Ref{ref.Key(c.name, id)}
}

func (c *cacheCore) addressOf(key entry.Key) (entry.Address, error) {
	id, variant, err := c.keys.Encode(key.Ptr)
	if err != nil {
		return entry.Address{}, fmt.Errorf("larder: cache %s: encoding a key: %w", c.name, err)
	}
	text := ref.Key(c.name, id)
	if size := len(text) + len(variant); size > ref.MaxLen {
		return entry.Address{}, fmt.Errorf("larder: cache %s: a key of %d bytes is %w of %d", c.name, size, ErrLimit, ref.MaxLen)
	}
	a := entry.Address{
		Ref: text, Variant: variant, View: c.state.View(),
		Subject: marks.Subject{Key: c.node.Hider.HideRef(text), Clear: c.clearRef, SharedKey: c.keys.HasVariants()},
	}
	if !c.inRedis {
		return a, nil
	}
	version := c.versionIn(a.View)
	a.Place.Version, a.Reader = version.text, version.reader
	if c.keys.HasVariants() {
		a.Place.Key = c.node.Store().VariantKey(a.Subject.Key, c.node.Hider.Hide(variant))
	} else {
		a.Place.Key = c.node.Store().EntryKey(a.Subject.Key)
	}
	return a, nil
}

// install puts in the local tier the entry that f has got.
func (c *cacheCore) install(f *flight.Flight, e *entry.Entry) {
	c.counts.addEntry(e.Bound)
	c.local.Install(f.Key, e, f.At.With(e.Deps), f.At.View.LastMark)
}

func (c *cacheCore) sweep() { c.local.Sweep(c.now()) }
