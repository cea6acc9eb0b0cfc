package larder

import (
	"fmt"
	"strings"

	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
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

// TagName returns the name of the tag for some values, as an outbox trigger writes
// it for its columns: "category:7", or "stock:eu%3Awest:7" with several. Give it to
// Tag, or return it from Options.Tags.
//
// A value has a type that a key may have, or is a pointer to one; nil is NULL. For
// any other, the name is one that is refused wherever it is used, with the cause.
func TagName(name string, values ...any) string {
	if len(values) == 0 {
		return name
	}
	text, err := keys.Join(values)
	if err != nil {
		return ref.BadTagName(fmt.Errorf("in TagName, %w", err))
	}
	return name + ":" + text
}

// ParseRef reads the text of a Ref, of at most 4096 bytes. Spaces count.
func ParseRef(text string) (Ref, error) {
	if err := ref.Check(text); err != nil {
		return Ref{}, fmt.Errorf("larder: %w", err)
	}
	return Ref{strings.Clone(text)}, nil // text may point into a buffer that its caller reuses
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
