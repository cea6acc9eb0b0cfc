package local

import (
	"hash/maphash"
	"unsafe"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/read/entry"
)

// This file has all of the Tier that is compiled for each type of key and value. Its
// functions must be called with the types that the Tier was opened with.

// A typedResident keeps the key and the value in one allocation with the rest, so that
// a hit follows no further pointer.
type typedResident[K comparable, V any] struct {
	resident resident // first, so that the two have one address
	key      K
	value    V
}

func typed[K comparable, V any](r *resident) *typedResident[K, V] {
	return (*typedResident[K, V])(unsafe.Pointer(r))
}

// Types are the operations of a Tier that depend on its types.
type Types struct {
	newResident func(entry.Key, *entry.Entry) *resident
	hasKey      func(*resident, entry.Key) bool
}

// TypesOf returns the Types of a Tier that maps K to V.
func TypesOf[K comparable, V any]() Types {
	return Types{
		newResident: func(key entry.Key, e *entry.Entry) *resident {
			t := &typedResident[K, V]{key: entry.KeyAs[K](key), value: entry.ValueAs[V](e.Value)}
			t.resident.entry = *e
			t.resident.entry.Value = entry.Value{Ptr: unsafe.Pointer(&t.value)}
			return &t.resident
		},
		hasKey: func(r *resident, key entry.Key) bool { return typed[K, V](r).key == entry.KeyAs[K](key) },
	}
}

var seed = maphash.MakeSeed()

// Hash returns the entry.Key.Hash of a key.
func Hash[K comparable](key K) uint64 { return maphash.Comparable(seed, key) }

// Hit returns key's value if it may answer a read that started at now, and nothing
// more is to be done about it. If it returns nil, Get may still find an entry.
func Hit[K comparable, V any](l *Tier, key K, now clock.Time) *V {
	if t := typed[K, V](l.hit(maphash.Comparable(seed, key), now)); t != nil && t.key == key {
		return &t.value
	}
	return nil
}

// Get returns key's entry, which may have expired, or nil if there is none or it
// has been invalidated.
func Get[K comparable, V any](l *Tier, key K) *entry.Entry {
	if t := typed[K, V](l.get(maphash.Comparable(seed, key))); t != nil && t.key == key {
		return &t.resident.entry
	}
	return nil
}
