package larder

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// waitGraph knows which loaders wait for which flights, so that a cycle fails at
// once instead of at LoadTimeout.
type waitGraph struct {
	mu sync.Mutex // protects the waitsFor of every scope
}

// A vertex is a flight as the graph sees it.
type vertex struct {
	hidden string                // its Ref, as Redis and the marks know it
	loader atomic.Pointer[scope] // set before its loader starts
}

// add records that a loader is about to wait for v, unless v waits for it. Each
// edge is added by a running loader, so the last one of a cycle finds the rest.
func (g *waitGraph) add(from *scope, v *vertex) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if path := pathTo(from, v, map[*scope]bool{}); path != nil {
		slices.Reverse(path)
		return fmt.Errorf("larder: loaders wait for each other in a cycle: %s", strings.Join(append(path, path[0]), " -> "))
	}
	from.waitsFor = append(from.waitsFor, v)
	return nil
}

func (g *waitGraph) remove(from *scope, v *vertex) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(from.waitsFor, v)
	from.waitsFor = slices.Delete(from.waitsFor, i, i+1)
}

// pathTo returns the keys on a way from v to target, last first.
func pathTo(target *scope, v *vertex, seen map[*scope]bool) []string {
	loader := v.loader.Load()
	if loader == target {
		return []string{fmt.Sprintf("%q", v.hidden)}
	}
	if loader == nil || seen[loader] {
		return nil
	}
	seen[loader] = true
	for _, next := range loader.waitsFor {
		if path := pathTo(target, next, seen); path != nil {
			return append(path, fmt.Sprintf("%q", v.hidden))
		}
	}
	return nil
}
