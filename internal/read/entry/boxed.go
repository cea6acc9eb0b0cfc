package entry

import "unsafe"

// The read path is compiled once, not for each type of key and value, so it holds
// both behind pointers. Only a cache's typed layer puts them in and takes them out,
// always with the cache's own two types. An interface would check that, but would make
// every local entry 32 bytes larger.

// A Key points to a cache's key, which nothing changes or shares with a caller.
type Key struct {
	Hash uint64 // by which the local tier knows it
	Ptr  unsafe.Pointer
}

// A Value points to a cache's value. The zero Value is none.
type Value struct{ Ptr unsafe.Pointer }

// KeyAs returns the key that k points to.
func KeyAs[K comparable](k Key) K { return *(*K)(k.Ptr) }

// ValueOf returns a Value that points to a copy of v.
func ValueOf[V any](v V) Value { return Value{unsafe.Pointer(&v)} }

// ValueAs returns the value that v points to, or the zero V if there is none.
func ValueAs[V any](v Value) (value V) {
	if v.Ptr == nil {
		return value
	}
	return *(*V)(v.Ptr)
}
