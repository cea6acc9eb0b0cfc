package addon

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/read/entry"
)

// A ClientHandle is embedded in larder.Client. Its one method is unexported, so Of can
// reach the core while users see nothing of it.
type ClientHandle struct{ n *node.Node }

// NewClientHandle returns the handle of the Client that owns n.
func NewClientHandle(n *node.Node) ClientHandle { return ClientHandle{n} }

func (h ClientHandle) core() Core { return Core{h.n} }

// Of returns the Core of a *larder.Client.
func Of(client interface{ core() Core }) Core { return client.core() }

// CacheSettings are what an add-on may set on a cache that it has made, beside its Options.
type CacheSettings struct {
	// Foreground says that the loader needs its caller's live request, so the cache
	// starts no refresh and no audit.
	Foreground bool

	// Inline says that the cache is read through its InlineReader.
	Inline atomic.Bool
}

// A CacheHandle is embedded in larder.Cache, as a ClientHandle is in larder.Client.
type CacheHandle struct {
	s      *CacheSettings
	inline InlineReader
}

// NewCacheHandle returns the handle of the Cache that obeys s.
func NewCacheHandle(s *CacheSettings, inline InlineReader) CacheHandle { return CacheHandle{s, inline} }

func (h CacheHandle) handle() CacheHandle { return h }

type cache interface{ handle() CacheHandle }

// KeepInForeground sets CacheSettings.Foreground on a *larder.Cache, before its first read.
func KeepInForeground(c cache) { c.handle().s.Foreground = true }

// Inline returns the InlineReader of a *larder.Cache, and keeps that in the foreground.
func Inline(c cache) InlineReader {
	KeepInForeground(c)
	c.handle().s.Inline.Store(true)
	return c.handle().inline
}

// An InlineLoader runs on its caller's goroutine, under its caller's context.
type InlineLoader = func(context.Context) (entry.Value, error)

// An InlineReader reads a cache whose loads use what their caller owns, such as its
// connection. A load never outlives that caller, and its error goes to no other.
type InlineReader interface {
	// Local returns the key's entry if the process has one that may be served.
	Local(ctx context.Context, key entry.Key) *entry.Entry

	// Fetch gets an entry from Redis, from another caller's load, or by calling load. It returns
	// nil if it has no answer within patience, and may if it has called load.
	Fetch(ctx context.Context, key entry.Key, patience time.Duration, load InlineLoader) *entry.Entry

	// Holds reports whether the process still has e, or a copy of it, as the key's valid entry.
	Holds(key entry.Key, e *entry.Entry) bool

	// EncryptWith sets the key for values in Redis, unless the Client has keys of its own.
	EncryptWith(secret [32]byte)
}
