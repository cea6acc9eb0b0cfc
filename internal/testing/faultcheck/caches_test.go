package faultcheck_test

import (
	"context"
	"strconv"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

// A subject is the caching under test.
type subject struct {
	shelves    []shelf
	invalidate func(ctx context.Context, ref string) error
	sync       func(context.Context) error // may be nil
	hits       func() (local, redis int64)
	close      func()

	readQuiet func(context.Context, *faultcheck.Recorder) // may be nil
}

// A shelf is one cache, or one variant of it, as the workload uses it.
type shelf struct {
	cache  string
	keys   []string // by id, the Key of its Value
	remote bool     // most of its reads go to Redis

	get     func(context.Context, int) (faultcheck.Value, error)
	getMany func(context.Context, []int) (map[int]faultcheck.Value, error) // may be nil
	write   func(ctx context.Context, id int, commit func()) error         // may be nil
}

func keysOf(cache, variant string) []string {
	keys := make([]string, idCount)
	for id := range keys {
		keys[id] = keyRef(cache, id) + variant
	}
	return keys
}

type (
	options   = larder.Options[int, faultcheck.Value]
	loader    = func(context.Context, int) (faultcheck.Value, error)
	localized struct {
		ID       int
		Language string `larder:"variant"`
	}
)

// larderSubject has a cache for each way in which an entry is kept or invalidated.
// Entries outlive the run, so that no TTL hides a lost invalidation, except in
// the cache that is there to be refreshed.
func larderSubject(client *larder.Client, src source) subject {
	s := subject{
		sync: client.Sync,
		invalidate: func(ctx context.Context, text string) error {
			ref, err := larder.ParseRef(text)
			check(err)
			return client.Invalidate(ctx, ref)
		},
		hits: func() (local, redis int64) {
			for _, cache := range client.Stats().Caches {
				local, redis = local+cache.LocalHits, redis+cache.RedisHits
			}
			return local, redis
		},
	}
	add := func(name string, load loader, opts options) *larder.Cache[int, faultcheck.Value] {
		if opts.TTL == 0 {
			opts.TTL = time.Hour
		}
		opts.LoadTimeout = loadTimeout
		// Tracked workers invalidate nothing by hand, so their entries may outlive Redis.
		// "small" and the variants keep the default, so that both settings are checked.
		opts.OutliveRedis = src.tracked && name != "small"
		cache, err := larder.New(client, name, load, opts)
		check(err)
		sh := shelf{cache: name, keys: keysOf(name, ""), remote: opts.Tier == larder.RedisOnly || opts.MaxEntries > 0, get: cache.Get, getMany: cache.GetMany}
		if name != "page" { // what a commit returns has no nested reads to depend on
			sh.write = func(ctx context.Context, id int, commit func()) error {
				_, err := cache.Write(ctx, id, func(ctx context.Context) (faultcheck.Value, error) {
					commit()
					return load(ctx, id)
				})
				return err
			}
		}
		s.shelves = append(s.shelves, sh)
		return cache
	}
	plain := func(name string) loader {
		return func(ctx context.Context, id int) (faultcheck.Value, error) {
			return src.build(ctx, keyRef(name, id), keyRef(name, id), clearRef(name))
		}
	}
	tagged := func(name string) loader {
		return func(ctx context.Context, id int) (faultcheck.Value, error) {
			return src.build(ctx, keyRef(name, id), keyRef(name, id), clearRef(name), groupRef(id))
		}
	}
	tags := func(id int, _ faultcheck.Value) []string { return []string{groupTag(id)} }
	if src.tracked {
		tags = nil // an entry with a tag is not served while Redis is gone
	}

	item := add("item", plain("item"), options{})
	grouped := add("tagged", tagged("tagged"), options{Tags: tags, LoadMany: oneByOne(tagged("tagged"))})
	add("local", tagged("local"), options{Tags: tags, Tier: larder.LocalOnly})
	remote := add("remote", plain("remote"), options{Tier: larder.RedisOnly})
	add("small", tagged("small"), options{Tags: tags, MaxEntries: idCount / 4})
	add("brief", plain("brief"), options{TTL: 5 * maxLag, Stale: time.Hour})
	if src.tracked {
		s.shelves = append(s.shelves, src.handleShelves()...)
		add("stacked", nestedOnHandles(plain("stacked"), src.handleShelves()), options{})
	} else {
		add(ledger, plain(ledger), options{CommitLag: commitLag})
	}
	add("page", nested(plain("page"), item, grouped, remote), options{})
	s.shelves = append(s.shelves, variantShelves(client, src)...)
	return s
}

func oneByOne(load loader) func(context.Context, []int) (map[int]faultcheck.Value, error) {
	return func(ctx context.Context, ids []int) (values map[int]faultcheck.Value, err error) {
		values = map[int]faultcheck.Value{}
		for _, id := range ids {
			if values[id], err = load(ctx, id); err != nil {
				return nil, err
			}
		}
		return values, nil
	}
}

// nested adds to own the rows of the same id in other caches.
func nested(own loader, inner ...*larder.Cache[int, faultcheck.Value]) loader {
	return func(ctx context.Context, id int) (faultcheck.Value, error) {
		var rows []faultcheck.Row
		for _, cache := range inner {
			part, err := cache.Get(ctx, id)
			if err != nil {
				return part, err
			}
			rows = append(rows, part.Rows...)
		}
		value, err := own(ctx, id)
		value.Rows = append(value.Rows, rows...)
		return value, err
	}
}

func variantShelves(client *larder.Client, src source) (shelves []shelf) {
	const name = "variant"
	cache, err := larder.New(client, name, func(ctx context.Context, key localized) (faultcheck.Value, error) {
		return src.build(ctx, name+":"+strconv.Itoa(key.ID)+key.Language, keyRef(name, key.ID), clearRef(name))
	}, larder.Options[localized, faultcheck.Value]{TTL: time.Hour, LoadTimeout: loadTimeout})
	check(err)
	for _, language := range []string{"/de", "/fr"} {
		shelves = append(shelves, shelf{
			cache: name, keys: keysOf(name, language),
			get: func(ctx context.Context, id int) (faultcheck.Value, error) {
				return cache.Get(ctx, localized{id, language})
			},
		})
	}
	return shelves
}
