package larder

import (
	"context"
	"fmt"
)

// GetMany is Get for up to 10,000 keys. It reads those that the process lacks
// from Redis in one round trip for each 500, and loads the rest with one call of
// Options.LoadMany, or else in parallel on a quarter of Config.MaxLoads.
//
// Keys that are not found are absent from the result. If some keys fail, it
// returns the others together with a *BatchError.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if len(keys) > maxBatchKeys {
		return nil, fmt.Errorf("larder: cache %s: a batch of %d keys is %w of %d", c.name, len(keys), ErrLimit, maxBatchKeys)
	}
	r := c.newRequest(ctx)
	r.many = true
	values := make(map[K]V, len(keys))
	var failures BatchError[K]
	c.readMany(&r, keys, func(key K, a answer[V]) {
		switch value, err := c.deliver(&r, key, a); {
		case err == nil:
			values[key] = value
		case a.entry != nil: // not found
		case failures.first == nil:
			failures = BatchError[K]{Errors: map[K]error{key: err}, first: err}
		default:
			failures.Errors[key] = err
		}
	})
	if failures.first != nil {
		return values, &failures
	}
	return values, nil
}

// readMany is read for many keys. It calls answered once for each element.
func (c *Cache[K, V]) readMany(r *request[V], keys []K, answered func(K, answer[V])) {
	defer r.resume()
	var missing []K
	for i, key := range keys {
		if e := c.local.get(key); c.servable(r, e) {
			answered(key, answer[V]{entry: e, source: FromLocal})
			continue
		}
		if missing == nil {
			missing = make([]K, 0, len(keys)-i)
		}
		missing = append(missing, key)
	}
	for len(missing) > 0 {
		seats, answers := c.boardMany(r, missing)
		var again []K
		for i, key := range missing {
			a, ok := answers[i], true
			if seats[i].flight != nil {
				a, ok = c.await(r, seats[i])
			}
			if ok {
				answered(key, a)
			} else {
				again = append(again, key)
			}
		}
		missing = again
	}
}

// boardMany boards each key. The flights it opens take off even if a key's
// MarshalText panics, because other reads may have joined them.
func (c *Cache[K, V]) boardMany(r *request[V], keys []K) ([]seat[K, V], []answer[V]) {
	seats, answers := make([]seat[K, V], len(keys)), make([]answer[V], len(keys))
	opened := make([]*flight[K, V], 0, len(keys))
	defer func() {
		if len(opened) > 0 {
			c.takeOff(r, opened)
		}
	}()
	for i, key := range keys {
		if seats[i], answers[i] = c.board(r, key); seats[i].opened {
			opened = append(opened, seats[i].flight)
		}
	}
	return seats, answers
}
