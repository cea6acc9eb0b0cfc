package addon

import "github.com/larder-cache/larder/internal/coherence/node"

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
}

// A CacheHandle is embedded in larder.Cache, as a ClientHandle is in larder.Client.
type CacheHandle struct{ s *CacheSettings }

// NewCacheHandle returns the handle of the Cache that obeys s.
func NewCacheHandle(s *CacheSettings) CacheHandle { return CacheHandle{s} }

func (h CacheHandle) settings() *CacheSettings { return h.s }

// KeepInForeground sets CacheSettings.Foreground on a *larder.Cache, before its first read.
func KeepInForeground(cache interface{ settings() *CacheSettings }) {
	cache.settings().Foreground = true
}
