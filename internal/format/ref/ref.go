// Package ref defines the text that names what to invalidate.
//
//	product:42    one key of a cache, with all its variants
//	#category:7   a tag
//	*product      a whole cache
//
// Larder writes four more kinds, which Check refuses.
//
//	@shop+2/t16384  something that a tracked database's rows belong to
//	*@shop+2        all that rests on that database
//	*~0-5460        Cluster slots in which deletes may have been lost
//	*=maxlag:900    a term of an entry's bound; never invalidated
package ref

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	// MaxLen is the longest Ref, in bytes.
	MaxLen = 4096

	// Everything covers every cache of a namespace. Only Larder writes it, when
	// it has lost track of what exactly to invalidate; Check refuses it.
	Everything = "*"

	// TermPrefix starts the terms of a bound.
	TermPrefix = "*="

	// LossPrefix starts a list of slots that may have lost deletes.
	LossPrefix = "*~"

	maxNameLen = 64
)

// ErrLimit is wrapped by every error about a stated limit of size or depth.
var ErrLimit = errors.New("over the limit")

// Key returns the Ref of one key.
func Key(cache, id string) string { return cache + ":" + id }

// Tag returns the Ref of a tag.
func Tag(name string) string { return "#" + name }

const badTag = "\x00larder: invalid\x00"

// BadTagName returns a name for whose tag Check gives err's text.
func BadTagName(err error) string { return badTag + err.Error() }

// Clear returns the Ref of a whole cache.
func Clear(cache string) string { return "*" + cache }

// IsTag reports whether text names a tag.
func IsTag(text string) bool { return strings.HasPrefix(text, "#") }

// IsClear reports whether text names a whole cache, or is Everything.
func IsClear(text string) bool { return strings.HasPrefix(text, "*") }

// Tracked returns the name of a tracked source, which starts its Refs.
func Tracked(name string, format int) string { return "@" + name + "+" + strconv.Itoa(format) }

// All returns the Ref of all that rests on a tracked source.
func All(source string) string { return "*" + source }

// SourceOf is the reverse of All.
func SourceOf(text string) (source string, ok bool) {
	return strings.TrimPrefix(text, "*"), strings.HasPrefix(text, "*@")
}

// IsInternal reports whether text is of a kind that only Larder writes.
func IsInternal(text string) bool {
	return strings.HasPrefix(text, "@") || len(text) > 1 && text[0] == '*' && strings.ContainsRune("@~=", rune(text[1]))
}

// SplitKey returns the cache and id of a Ref that names a key.
func SplitKey(text string) (cache, id string, ok bool) {
	if IsTag(text) || IsClear(text) || IsInternal(text) {
		return "", "", false
	}
	return strings.Cut(text, ":")
}

// Check returns why text is not a Ref, or nil. The error does not quote ids or
// tags, which may be personal data.
func Check(text string) error {
	switch {
	case len(text) > MaxLen:
		return fmt.Errorf("a Ref of %d bytes is %w of %d", len(text), ErrLimit, MaxLen)
	case text == "":
		return errors.New("the Ref is empty")
	case text == "#":
		return errors.New("the tag has no name")
	case strings.HasPrefix(text, Tag(badTag)):
		return errors.New(text[len(Tag(badTag)):])
	case IsTag(text):
		return nil
	}
	cache, _, isKey := SplitKey(text)
	if IsClear(text) {
		cache = text[1:]
	} else if !isKey {
		return errors.New("not a Ref: write cache:id for a key, #name for a tag or *cache for a whole cache")
	}
	if err := CheckName(cache); err != nil {
		return fmt.Errorf("the cache name in the Ref %w", err)
	}
	return nil
}

// CheckName returns why name cannot name a cache or a namespace, or nil. The
// error completes a sentence whose subject is the name.
func CheckName(name string) error {
	if name == "" {
		return errors.New("is empty")
	}
	if len(name) > maxNameLen {
		return fmt.Errorf("is longer than %d bytes", maxNameLen)
	}
	for _, r := range name {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', strings.ContainsRune("_./-", r):
		default:
			return fmt.Errorf("contains %q; use letters, digits and _ . / -", r)
		}
	}
	return nil
}
