package larder

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/scope"
)

// Invalidate outdates what refs name, up to 100,000 of them. Call it after the
// commit. Once it has returned nil, no Get that starts later returns an older
// value in this process, nor in any other from Config.MaxLag on.
//
// It goes on even if ctx is cancelled. If Redis fails, it returns an error that
// wraps ErrPending, within a few seconds. If a Ref is not valid, it still
// invalidates the others. Inside a BeginTx scope, it takes effect when that ends.
func (c *Client) Invalidate(ctx context.Context, refs ...Ref) error {
	if tx := scope.Of(ctx).Tx; tx != nil {
		hidden, invalid := c.hideAll(refs)
		held := slices.DeleteFunc(slices.Clone(refs), func(r Ref) bool { return ref.Check(r.text) != nil })
		if len(hidden) == 0 || tx.Hold(func(ctx context.Context) error {
			return c.invalidate(ctx, held)
		}) {
			return invalid
		}
	}
	return c.invalidate(ctx, refs)
}

// Invalidate is Client.Invalidate for keys of this cache, with all their variants.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	boxed := make([]entry.Key, len(keys))
	for i, key := range keys {
		boxed[i] = c.box(key)
	}
	return c.core.invalidate(ctx, boxed)
}

func (c *cacheCore) invalidate(ctx context.Context, keys []entry.Key) error {
	refs := make([]Ref, len(keys))
	var aliases []Ref
	for i, key := range keys {
		refs[i], aliases = c.refOf(key), c.appendAlias(aliases, key)
	}
	if len(keys) > maxRefsPerCall || aliases == nil {
		return c.client.Invalidate(ctx, refs...)
	}
	return joinErrors(c.client.Invalidate(ctx, refs...), c.client.Invalidate(ctx, aliases...))
}

// appendAlias appends the Ref that all spellings of key share, unless that is its own.
func (c *cacheCore) appendAlias(refs []Ref, key entry.Key) []Ref {
	if alias, ok := c.keys.Alias(key.Ptr); ok {
		return append(refs, Ref{ref.Key(c.name, alias)})
	}
	return refs
}

// Clear is Client.Invalidate for every entry of this cache, and those built from
// them. It costs the same however many there are; Redis frees them by their TTL.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.core.client.Invalidate(ctx, Ref{c.core.clearRef})
}

// hideAll returns the valid refs as Redis knows them, and what is wrong with the others.
func (c *Client) hideAll(refs []Ref) (hidden []string, invalid error) {
	if len(refs) > maxRefsPerCall {
		return nil, fmt.Errorf("larder: %d Refs in one call are %w of %d", len(refs), ErrLimit, maxRefsPerCall)
	}
	hidden = make([]string, 0, len(refs))
	for i, r := range refs {
		if err := ref.Check(r.text); err == nil {
			hidden = append(hidden, c.node.Hider.HideRef(r.text))
		} else if invalid == nil {
			invalid = fmt.Errorf("larder: Ref %d of %d: %w", i+1, len(refs), err)
		}
	}
	return hidden, invalid
}

func (c *Client) invalidate(ctx context.Context, refs []Ref) error {
	hidden, invalid := c.hideAll(refs)
	if len(hidden) == 0 {
		return invalid
	}
	began := time.Now()
	_, err := c.node.Publisher.Invalidate(ctx, hidden, nil)
	err = joinErrors(invalid, err)
	c.invalidated(ctx, refs, began, err)
	return err
}
