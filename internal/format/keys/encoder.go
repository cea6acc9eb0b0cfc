package keys

import (
	"reflect"
	"unsafe"
)

// An Encoder is a Layout for callers that know the type of their keys.
type Encoder[K comparable] struct{ layout *Layout }

// New returns the Encoder for K, or the error of LayoutOf.
func New[K comparable]() (*Encoder[K], error) {
	layout, err := LayoutOf(reflect.TypeFor[K]())
	if err != nil {
		return nil, err
	}
	return &Encoder[K]{layout}, nil
}

// HasVariants is Layout.HasVariants.
func (e *Encoder[K]) HasVariants() bool { return e.layout.HasVariants() }

// Shape is Layout.Shape.
func (e *Encoder[K]) Shape() string { return e.layout.Shape() }

// Alias is Layout.Alias.
func (e *Encoder[K]) Alias(key K) (id string, ok bool) { return e.layout.Alias(unsafe.Pointer(&key)) }

// Encode is Layout.Encode.
func (e *Encoder[K]) Encode(key K) (id, variant string, err error) {
	// What a method is called on escapes to the heap. Giving MarshalText a copy
	// keeps key itself on the stack, so other key types do not pay for that.
	var heap unsafe.Pointer
	if e.layout.hasText {
		heap = unsafe.Pointer(new(key))
	}
	return e.layout.encode(unsafe.Pointer(&key), heap)
}
