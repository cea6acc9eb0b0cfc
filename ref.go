package larder

import (
	"fmt"

	"github.com/larder-cache/larder/internal/ref"
)

// A Ref names what to invalidate. Its text is what SQL and the larder command
// write:
//
//	product:42    one key of a cache, with all its variants
//	#category:7   a tag
//	*product      a whole cache
//
// Refs are comparable. The zero Ref names nothing, and is refused.
type Ref struct{ text string }

// Tag returns the Ref of every entry, in any cache, that carries the tag.
func Tag(name string) Ref { return Ref{ref.Tag(name)} }

// ParseRef reads the text of a Ref, of at most 4096 bytes. Spaces count.
func ParseRef(text string) (Ref, error) {
	if err := ref.Check(text); err != nil {
		return Ref{}, fmt.Errorf("larder: %w", err)
	}
	return Ref{text}, nil
}

// String returns the text of the Ref.
func (r Ref) String() string { return r.text }

// MarshalText returns the text of the Ref, for JSON and structured logs.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.text), nil }

// UnmarshalText is ParseRef.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRef(string(text))
	return err
}
