package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	goccy "github.com/goccy/go-json"
	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder"
)

// The contenders.
const (
	larderName  = "larder"
	otterName   = "otter"
	sturdycName = "sturdyc"
	cacheName   = "go-redis/cache"
	asideName   = "rueidisaside"
	plainName   = "plain"
	reference   = "reference" // no cache at all: the loader, the database or Pub/Sub

	// In the growth table, Larder runs against itself.
	usual   = "usual"
	tenfold = "tenfold"
)

var (
	everyone  = []string{larderName, otterName, sturdycName, cacheName, asideName, plainName, reference}
	withRedis = []string{larderName, sturdycName, cacheName, asideName, plainName}
)

// ttl is long enough that nothing expires during a row.
const ttl = 10 * time.Minute

var (
	standardJSON = larder.Codec{Name: "std", Marshal: json.Marshal, Unmarshal: json.Unmarshal}
	goccyJSON    = larder.Codec{Name: "goccy", Marshal: goccy.Marshal, Unmarshal: goccy.Unmarshal}
)

// An instance is a contender in one copy of a service, with its own local tier
// and its own connections.
type instance interface {
	Get(ctx context.Context, id int64) (product, error)
	Invalidate(ctx context.Context, id int64) error
}

// A batchReader is an instance that reads many keys in one call.
type batchReader interface {
	// GetMany returns how many of the products it got.
	GetMany(ctx context.Context, ids []int64) (int, error)
}

// setup is what all contenders are told.
type setup struct {
	addr      string // of Redis
	load      loader
	keys      int // the local tier has room for twice as many; zero means 5,000
	redisOnly bool
	codec     larder.Codec  // only Larder and plain obey it; zero leaves their defaults
	timeout   time.Duration // for Redis; zero leaves each library's default

	cancellable bool // each measured call has a context that can end, as a request's does
}

func (s setup) newContext() (context.Context, context.CancelFunc) {
	if s.cancellable {
		return context.WithCancel(background)
	}
	return background, func() {}
}

func (s setup) capacity() int { return 2 * cmp.Or(s.keys, 5000) }

func (l *lab) open(who string, s setup) instance {
	switch who {
	case larderName:
		return l.openLarder(s)
	case otterName:
		return otterInstance{newOtter[int64](l, s), otter.LoaderFunc[int64, product](s.load)}
	case sturdycName:
		return l.openSturdyc(s)
	case cacheName:
		return l.openRedisCache(s)
	case asideName:
		return l.openAside(s)
	case plainName:
		if s.codec.Name == "" {
			s.codec = standardJSON
		}
		return &plain{rdb: l.openRedis(s), codec: s.codec, load: s.load}
	default:
		return uncached{s.load}
	}
}

type larderInstance struct {
	*larder.Cache[int64, product]
	client *larder.Client
}

func (l *lab) openLarder(s setup) larderInstance {
	client := l.openClient(s)
	return larderInstance{newLarder(l, client, s, s.load, larder.Options[int64, product]{}), client}
}

func (l *lab) openClient(s setup) *larder.Client {
	client, err := larder.Open("redis://"+s.addr, larder.Config{
		Namespace: "bench", Timeout: cmp.Or(s.timeout, l.options.timeout), Logger: slog.New(slog.DiscardHandler),
	})
	l.Check(err)
	l.Cleanup(func() { l.Check(client.Close(background)) })
	return client
}

func newLarder[K comparable](l *lab, client *larder.Client, s setup,
	load func(context.Context, K) (product, error), opts larder.Options[K, product],
) *larder.Cache[K, product] {
	opts.TTL, opts.Codec = ttl, s.codec
	if s.redisOnly {
		opts.Tier = larder.RedisOnly
	} else {
		opts.MaxEntries = s.capacity()
	}
	cache, err := larder.New(client, "product", load, opts)
	l.Check(err)
	return cache
}

func (c larderInstance) Invalidate(ctx context.Context, id int64) error {
	return c.Cache.Invalidate(ctx, id)
}

func (c larderInstance) GetMany(ctx context.Context, ids []int64) (int, error) {
	found, err := c.Cache.GetMany(ctx, ids)
	return len(found), err
}

type otterInstance struct {
	cache *otter.Cache[int64, product]
	load  otter.Loader[int64, product]
}

func newOtter[K comparable](l *lab, s setup) *otter.Cache[K, product] {
	cache, err := otter.New(&otter.Options[K, product]{
		MaximumSize: s.capacity(), ExpiryCalculator: otter.ExpiryWriting[K, product](ttl),
	})
	l.Check(err)
	l.Cleanup(func() { cache.StopAllGoroutines() })
	return cache
}

func (c otterInstance) Get(ctx context.Context, id int64) (product, error) {
	return c.cache.Get(ctx, id, c.load)
}

func (c otterInstance) Invalidate(_ context.Context, id int64) error {
	c.cache.Invalidate(id)
	return nil
}

type uncached struct{ load loader }

func (c uncached) Get(ctx context.Context, id int64) (product, error) { return c.load(ctx, id) }
func (uncached) Invalidate(context.Context, int64) error              { return nil }
