package larder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Tier says where a cache keeps its entries. On a Client without Redis, every
// cache keeps them in the process.
type Tier int

const (
	// Both keeps entries in the process and in Redis.
	Both Tier = iota
	// LocalOnly keeps them in the process, unencoded. Invalidations from other
	// processes still apply, but each process loads for itself.
	LocalOnly
	// RedisOnly keeps them in Redis, so every read takes a round trip.
	RedisOnly
)

// Options configure a Cache. The zero Options work.
type Options[K comparable, V any] struct {
	// TTL is how long an entry is fresh. A key that is read shortly before the end
	// is refreshed in the background. Zero means 5 minutes.
	TTL time.Duration

	// Jitter is the fraction by which each TTL varies, either way, so that entries
	// do not expire together. Zero means 0.1; a negative number means none.
	Jitter float64

	// Stale is how much longer an entry is served while one refresh runs. An
	// invalidated entry never is.
	Stale time.Duration

	// NotFoundTTL is how long ErrNotFound is cached. Zero means not at all.
	NotFoundTTL time.Duration

	// LoadTimeout ends a load, even if the loader ignores its context. It also
	// limits the waits for a turn and for another process's load. Zero means 10s.
	LoadTimeout time.Duration

	// StaleIfError is how much longer, after Stale, an entry answers when the
	// loader fails. It gives up the bound: while Redis is gone as well, it serves
	// entries whose invalidation this process has not heard of.
	StaleIfError time.Duration

	// SoftTimeout makes a read that has waited this long answer as StaleIfError
	// would, while the load goes on. It needs StaleIfError.
	SoftTimeout time.Duration

	// MaxLag gives this cache a longer bound than Config.MaxLag, so that its local
	// entries ride out that much of a Redis outage. An entry built on others gets
	// the tightest bound among them. Zero means Config.MaxLag.
	MaxLag time.Duration

	// CommitLag makes the bound count from the database commit, even while no
	// outbox relay runs: without a relay, entries last CommitLag and Redis is not
	// used. It is at least Config.MaxLag. It also holds for what a loader reads.
	CommitLag time.Duration

	// Outbox names the outbox that CommitLag counts on, where a namespace has several.
	// It is that relay's outbox.RelayConfig.Name.
	Outbox string

	// SourceLag is how far the database that the loader reads may be behind. What
	// is loaded that soon after an invalidation lasts only until it has caught up.
	SourceLag time.Duration

	// OutliveRedis keeps serving local entries that rest on tracked SQL alone while
	// Redis is down; PostgreSQL then keeps them right. Set it only if nothing calls
	// Invalidate, Clear or Write for this cache: a process without Redis does not hear those.
	OutliveRedis bool

	// Version keeps entries apart from those of other releases. Change it when the
	// meaning of a value changes; a change of its type is noticed without it.
	Version string

	// Tier says where entries are kept.
	Tier Tier

	// MaxEntries bounds the local tier. Zero means 10,000, unless MaxBytes is set.
	MaxEntries int

	// MaxBytes bounds the local tier by the encoded size of its values instead.
	MaxBytes int64

	// Tags returns the names of an entry's tags, as Tag takes them: without a #.
	Tags func(K, V) []string

	// LoadMany loads the keys of a GetMany, and the refreshes that one request sets
	// off, in one call. A key absent from the result is not found. An error fails all.
	LoadMany func(context.Context, []K) (map[K]V, error)

	// Clone gives each caller a copy of its own. Without it, callers share values
	// and must not change what their maps, slices and pointers refer to.
	Clone func(V) V

	// Codec encodes values. The zero Codec is JSON. A value that it does not bring back
	// exactly, such as one with an unexported field, is kept in the process only.
	Codec Codec

	// AuditEvery turns the auditor on. At most this often it loads a key that was
	// just served from the cache and reports it if it is stale; see MismatchEvent.
	AuditEvery time.Duration
}

// settings are the Options that do not depend on a cache's types.
type settings struct {
	TTL, Stale, NotFoundTTL, LoadTimeout, StaleIfError, SoftTimeout time.Duration
	MaxLag, CommitLag, SourceLag, AuditEvery                        time.Duration

	Jitter          float64
	Outbox, Version string
	OutliveRedis    bool
	Tier            Tier
	MaxEntries      int
	MaxBytes        int64
	Codec           Codec
}

func (o Options[K, V]) settings() settings {
	return settings{
		o.TTL, o.Stale, o.NotFoundTTL, o.LoadTimeout, o.StaleIfError, o.SoftTimeout,
		o.MaxLag, o.CommitLag, o.SourceLag, o.AuditEvery,
		o.Jitter, o.Outbox, o.Version, o.OutliveRedis, o.Tier, o.MaxEntries, o.MaxBytes, o.Codec,
	}
}

func (o settings) withDefaults(maxLag time.Duration, value reflect.Type) (settings, error) {
	o.TTL = cmp.Or(o.TTL, 5*time.Minute)
	o.MaxLag = cmp.Or(o.MaxLag, maxLag)
	o.Jitter = max(cmp.Or(o.Jitter, 0.1), 0)
	o.LoadTimeout = cmp.Or(o.LoadTimeout, 10*time.Second)

	// A bare number is taken for nanoseconds, so less than a millisecond is a slip.
	for _, d := range []struct {
		name  string
		value time.Duration
	}{
		{"TTL", o.TTL}, {"Stale", o.Stale}, {"NotFoundTTL", o.NotFoundTTL}, {"LoadTimeout", o.LoadTimeout},
		{"StaleIfError", o.StaleIfError}, {"SoftTimeout", o.SoftTimeout}, {"CommitLag", o.CommitLag},
		{"SourceLag", o.SourceLag}, {"MaxLag", o.MaxLag}, {"AuditEvery", o.AuditEvery},
	} {
		if err := checkDuration("Options."+d.name, d.value, time.Millisecond); d.value != 0 && err != nil {
			return o, err
		}
	}
	if problem := o.contradiction(maxLag); problem != "" {
		return o, errors.New("larder: Options." + problem)
	}
	if o.MaxBytes == 0 {
		o.MaxEntries = cmp.Or(o.MaxEntries, 10_000)
	}
	var err error
	o.Codec, err = o.Codec.withDefaults(value)
	return o, err
}

func (o settings) contradiction(maxLag time.Duration) string {
	switch {
	case !(o.Jitter < 1):
		return "Jitter must be below 1"
	case o.Tier < Both || o.Tier > RedisOnly:
		return "Tier must be Both, LocalOnly or RedisOnly"
	case o.MaxEntries < 0:
		return "MaxEntries is negative"
	case o.MaxBytes < 0:
		return "MaxBytes is negative"
	case o.MaxEntries > 0 && o.MaxBytes > 0:
		return "MaxEntries and MaxBytes are both set; choose one"
	case o.Tier == RedisOnly && (o.MaxEntries > 0 || o.MaxBytes > 0):
		return "MaxEntries and MaxBytes bound the local tier, which RedisOnly does not have"
	case o.SoftTimeout > 0 && o.StaleIfError == 0:
		return "SoftTimeout needs StaleIfError, which says how old its answer may be"
	case o.SoftTimeout >= o.LoadTimeout:
		return "SoftTimeout must be shorter than LoadTimeout"
	case o.MaxLag < maxLag:
		return fmt.Sprintf("MaxLag must be at least Config.MaxLag (%v)", maxLag)
	case o.Outbox != "" && o.CommitLag == 0:
		return "Outbox needs CommitLag"
	case o.Outbox != "" && ref.CheckName(o.Outbox) != nil:
		return "Outbox " + ref.CheckName(o.Outbox).Error()
	case o.CommitLag > 0 && o.CommitLag < maxLag:
		return fmt.Sprintf("CommitLag must be at least Config.MaxLag (%v)", maxLag)
	}
	return ""
}

func checkDuration(field string, d, least time.Duration) error {
	if d < least || d > clock.MaxDuration {
		return fmt.Errorf("larder: %s is %v; it must be from %v to 10 years", field, d, least)
	}
	return nil
}

// loader returns what runs the user's code for a cache with these options.
func (o settings) loader(c *Client, name string, layout *keys.Layout, types cacheTypes) load.Loader {
	codec := load.Codec{Type: types.value, Marshal: o.Codec.Marshal, Unmarshal: o.Codec.Unmarshal}
	if o.Tier == LocalOnly {
		codec.Unmarshal = nil
		if o.MaxBytes == 0 {
			codec.Marshal = nil
		}
	}
	bound := c.node.State.NewBound(o.MaxLag, o.CommitLag, store.OutboxSource(o.Outbox))
	if !o.OutliveRedis {
		bound = c.node.State.Manual(bound)
	}
	return load.Loader{
		Node: c.node, Name: name, Log: c.cfg.Logger.With("cache", name), User: types.user, Codec: codec, Keys: layout, Bound: bound,
		Timeout: o.LoadTimeout, TTL: o.TTL, Jitter: o.Jitter, Stale: o.Stale, StaleIfError: o.StaleIfError,
		NotFoundTTL: o.NotFoundTTL, SourceLag: o.SourceLag, BySize: o.MaxBytes > 0,
	}
}
