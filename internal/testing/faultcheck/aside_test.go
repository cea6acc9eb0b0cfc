package faultcheck_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

// cacheAside is the usual hand-written design: a map, GET and SET, and on a change
// DEL and PUBLISH. The checker has to find fault with it.
type cacheAside struct {
	rdb redis.UniversalClient
	src source

	mu    sync.Mutex // protects local
	local map[string]faultcheck.Value

	localHits, redisHits atomic.Int64
}

func cacheAsideSubject(rdb redis.UniversalClient, src source) subject {
	c := &cacheAside{rdb: rdb, src: src, local: map[string]faultcheck.Value{}}
	subscription := rdb.Subscribe(context.Background(), namespace)
	var listener sync.WaitGroup
	listener.Go(func() {
		for message := range subscription.Channel() {
			c.forget(message.Payload)
		}
	})
	return subject{
		shelves:    []shelf{{cache: "item", keys: keysOf("item", ""), get: c.get}},
		invalidate: c.invalidate,
		hits:       func() (local, redis int64) { return c.localHits.Load(), c.redisHits.Load() },
		close: func() {
			_ = subscription.Close() // the link may be broken
			listener.Wait()
		},
	}
}

func (c *cacheAside) get(ctx context.Context, id int) (faultcheck.Value, error) {
	key := keyRef("item", id)
	c.mu.Lock()
	value, ok := c.local[key]
	c.mu.Unlock()
	if ok {
		c.localHits.Add(1)
		return value, nil
	}
	if data, err := c.rdb.Get(ctx, key).Bytes(); err == nil {
		c.redisHits.Add(1)
		check(json.Unmarshal(data, &value))
	} else {
		if value, err = c.src.build(ctx, key, key); err != nil {
			return value, err
		}
		data, err = json.Marshal(value)
		check(err)
		c.rdb.Set(ctx, key, data, time.Hour)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.local[key] = value
	return value, nil
}

func (c *cacheAside) invalidate(ctx context.Context, ref string) error {
	if !strings.HasPrefix(ref, "item:") {
		return nil // its values are built from no other row
	}
	defer c.forget(ref)
	if err := c.rdb.Del(ctx, ref).Err(); err != nil {
		return err
	}
	return c.rdb.Publish(ctx, namespace, ref).Err()
}

func (c *cacheAside) forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.local, key)
}
