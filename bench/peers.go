package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"golang.org/x/sync/singleflight"

	"github.com/larder-cache/larder"
)

func (l *lab) openRedis(s setup) *redis.Client {
	opts := &redis.Options{Addr: s.addr}
	if s.timeout > 0 { // retries would multiply it
		opts.DialTimeout, opts.ReadTimeout, opts.WriteTimeout = s.timeout, s.timeout, s.timeout
		opts.MaxRetries, opts.DialerRetries = -1, 1
	}
	rdb := redis.NewClient(opts)
	l.Cleanup(func() { rdb.Close() })
	return rdb
}

// plain is what teams write by hand: GET and SET under singleflight.
type plain struct {
	rdb     *redis.Client
	codec   larder.Codec
	load    loader
	flights singleflight.Group
}

func (c *plain) Get(ctx context.Context, id int64) (product, error) {
	key := keyOf(id)
	shared, err, _ := c.flights.Do(key, func() (any, error) {
		var p product
		data, err := c.rdb.Get(ctx, key).Bytes()
		if err == nil {
			err = c.codec.Unmarshal(data, &p)
			return &p, err
		}
		if p, err = c.load(ctx, id); err != nil {
			return nil, err
		}
		if data, err = c.codec.Marshal(&p); err == nil {
			c.rdb.Set(ctx, key, data, ttl) // the caller has its value even if this fails
		}
		return &p, err
	})
	if err != nil {
		return product{}, err
	}
	return *shared.(*product), nil
}

// GetMany is MGET and decoding. It leaves out what Redis lacks.
func (c *plain) GetMany(ctx context.Context, ids []int64) (int, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = keyOf(id)
	}
	values, err := c.rdb.MGet(ctx, keys...).Result()
	found := make(map[int64]product, len(ids))
	for i, value := range values {
		if text, ok := value.(string); ok {
			var p product
			if err := c.codec.Unmarshal([]byte(text), &p); err != nil {
				return 0, err
			}
			found[ids[i]] = p
		}
	}
	return len(found), err
}

func (c *plain) Invalidate(ctx context.Context, id int64) error {
	return c.rdb.Del(ctx, keyOf(id)).Err()
}

type sturdycInstance struct {
	cache *sturdyc.Client[product]
	rdb   *redis.Client
	load  loader
}

func (l *lab) openSturdyc(s setup) sturdycInstance {
	rdb := l.openRedis(s)
	capacity, shards, evictPercent := s.capacity(), 10, 10
	if s.redisOnly { // its local tier cannot be turned off, but a full one that never evicts stores nothing
		capacity, shards, evictPercent = 1, 1, 0
	}
	cache := sturdyc.New[product](capacity, shards, ttl, evictPercent,
		sturdyc.WithDistributedStorage(sturdycStorage{rdb}),
		sturdyc.WithNoContinuousEvictions()) // nothing expires, and that goroutine cannot be stopped
	return sturdycInstance{cache, rdb, s.load}
}

func (c sturdycInstance) Get(ctx context.Context, id int64) (product, error) {
	return c.cache.GetOrFetch(ctx, keyOf(id), func(ctx context.Context) (product, error) { return c.load(ctx, id) })
}

func (c sturdycInstance) GetMany(ctx context.Context, ids []int64) (int, error) {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.FormatInt(id, 10)
	}
	found, err := c.cache.GetOrFetchBatch(ctx, texts, func(id string) string { return keyPrefix + id },
		func(context.Context, []string) (map[string]product, error) { return nil, errNotAHit })
	return len(found), err
}

func (c sturdycInstance) Invalidate(ctx context.Context, id int64) error {
	defer c.cache.Delete(keyOf(id))
	return c.rdb.Del(ctx, keyOf(id)).Err()
}

// sturdycStorage is the Redis adapter that sturdyc leaves to its users.
type sturdycStorage struct{ rdb *redis.Client }

func (s sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.rdb.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s sturdycStorage) Set(ctx context.Context, key string, data []byte) {
	s.rdb.Set(ctx, key, data, ttl)
}

func (s sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, value := range s.rdb.MGet(ctx, keys...).Val() {
		if text, ok := value.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.rdb.Pipeline()
	for key, data := range records {
		pipe.Set(ctx, key, data, ttl)
	}
	_, _ = pipe.Exec(ctx) // the interface has no way to report a failure
}

type redisCacheInstance struct {
	cache *rediscache.Cache
	load  loader
}

func (l *lab) openRedisCache(s setup) redisCacheInstance {
	opts := &rediscache.Options{Redis: l.openRedis(s), Marshal: json.Marshal, Unmarshal: json.Unmarshal}
	if !s.redisOnly {
		opts.LocalCache = rediscache.NewTinyLFU(s.capacity(), time.Minute)
	}
	return redisCacheInstance{rediscache.New(opts), s.load}
}

func (c redisCacheInstance) Get(ctx context.Context, id int64) (product, error) {
	var p product
	err := c.cache.Once(&rediscache.Item{
		Ctx: ctx, Key: keyOf(id), Value: &p, TTL: ttl,
		Do: func(*rediscache.Item) (any, error) { return c.load(ctx, id) },
	})
	return p, err
}

func (c redisCacheInstance) Invalidate(ctx context.Context, id int64) error {
	return c.cache.Delete(ctx, keyOf(id))
}

type asideInstance struct {
	cache   rueidisaside.TypedCacheAsideClient[product]
	load    func(context.Context, string) (*product, error)
	timeout time.Duration
}

func (l *lab) openAside(s setup) asideInstance {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{s.addr}, DisableCache: s.redisOnly},
	})
	l.Check(err)
	l.Cleanup(client.Close)
	encode := func(p *product) (string, error) {
		data, err := json.Marshal(p)
		return rueidis.BinaryString(data), err
	}
	decode := func(text string) (*product, error) {
		p := new(product)
		return p, json.Unmarshal([]byte(text), p)
	}
	load := func(ctx context.Context, key string) (*product, error) {
		id, parseErr := strconv.ParseInt(strings.TrimPrefix(key, keyPrefix), 10, 64)
		p, err := s.load(ctx, id)
		return &p, errors.Join(parseErr, err)
	}
	return asideInstance{rueidisaside.NewTypedCacheAsideClient(client, encode, decode), load, s.timeout}
}

func (c asideInstance) Get(ctx context.Context, id int64) (product, error) {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	p, err := c.cache.Get(ctx, ttl, keyOf(id), c.load)
	if err != nil {
		return product{}, err
	}
	return *p, nil
}

func (c asideInstance) Invalidate(ctx context.Context, id int64) error {
	return c.cache.Del(ctx, keyOf(id))
}
