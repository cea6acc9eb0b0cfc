package larder

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/load"
	"github.com/larder-cache/larder/internal/read/local"
)

// Cache reads values of one kind through the process and Redis. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	// Go compiles every method of Cache again for each pair of types, in the user's
	// package. So they only convert keys and values, and leave the work to the core.
	core *cacheCore
	cacheHandle
}

type cacheHandle = addon.CacheHandle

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
	core, err := newCacheCore(c, name, opts.settings(), cacheTypes{
		key: reflect.TypeFor[K](), value: reflect.TypeFor[V](), local: local.TypesOf[K, V](),
		user: userFuncs(load, opts.LoadMany, opts.Tags, opts.Clone),
	})
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{core, addon.NewCacheHandle(&core.addon, inlineReader{core})}, nil
}

// cacheTypes is all that a cacheCore knows of its types.
type cacheTypes struct {
	key, value reflect.Type
	local      local.Types
	user       load.Funcs
}

// userFuncs wraps those of the user's functions that are not nil.
func userFuncs[K comparable, V any](one func(context.Context, K) (V, error), many func(context.Context, []K) (map[K]V, error),
	tags func(K, V) []string, clone func(V) V,
) (f load.Funcs) {
	if one != nil {
		f.One = func(ctx context.Context, key entry.Key) (entry.Value, error) {
			value, err := one(ctx, entry.KeyAs[K](key))
			return entry.ValueOf(value), err
		}
	}
	if many != nil {
		f.Many = func(ctx context.Context, boxed []entry.Key) ([]load.Found, error) {
			keys := make([]K, len(boxed))
			for i, key := range boxed {
				keys[i] = entry.KeyAs[K](key)
			}
			values, err := many(ctx, keys)
			found := make([]load.Found, 0, len(values))
			for key, value := range values {
				found = append(found, load.Found{Key: entry.Key{Ptr: unsafe.Pointer(&key)}, Value: entry.ValueOf(value)})
			}
			return found, err
		}
	}
	if tags != nil {
		f.Tags = func(key entry.Key, value entry.Value) []string {
			return tags(entry.KeyAs[K](key), entry.ValueAs[V](value))
		}
	}
	if clone != nil {
		f.Clone = func(value entry.Value) entry.Value { return entry.ValueOf(clone(entry.ValueAs[V](value))) }
	}
	return f
}

// box returns a copy of key that shares no memory with the caller's, so that a load
// or a refresh can use it after the call has returned.
func (c *Cache[K, V]) box(key K) entry.Key {
	own := new(key)
	c.core.keys.CopyStrings(unsafe.Pointer(own))
	return entry.Key{Hash: local.Hash(*own), Ptr: unsafe.Pointer(own)}
}

// Ref returns the Ref of key, for Client.Invalidate, DependsOn or an outbox. It
// is the zero Ref if the key's MarshalText fails.
func (c *Cache[K, V]) Ref(key K) Ref { return c.core.refOf(c.box(key)) }
