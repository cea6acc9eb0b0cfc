package flight

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// A WaitGraph knows which loaders wait for which loads, so that a cycle fails at once
// instead of at LoadTimeout. It is safe for concurrent use, and its zero value is empty.
type WaitGraph struct {
	mu sync.Mutex // protects the waitsFor of every Waiter
}

// A Waiter is one running call of a loader.
type Waiter struct{ waitsFor []*WaitTarget }

// A WaitTarget is a key that a Waiter can wait for.
type WaitTarget struct {
	Name   string
	Waiter atomic.Pointer[Waiter] // set before its loader starts
}

// Add records that a loader is about to wait for t, unless t waits for it. Each
// edge is added by a running loader, so the last one of a cycle finds the rest.
func (g *WaitGraph) Add(from *Waiter, t *WaitTarget) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if path := pathTo(from, t, map[*Waiter]bool{}); path != nil {
		slices.Reverse(path)
		return fmt.Errorf("larder: loaders wait for each other in a cycle: %s", strings.Join(append(path, path[0]), " -> "))
	}
	from.waitsFor = append(from.waitsFor, t)
	return nil
}

// Remove undoes Add.
func (g *WaitGraph) Remove(from *Waiter, t *WaitTarget) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(from.waitsFor, t)
	from.waitsFor = slices.Delete(from.waitsFor, i, i+1)
}

// pathTo returns the names on a way from t to goal, last first.
func pathTo(goal *Waiter, t *WaitTarget, seen map[*Waiter]bool) []string {
	loader := t.Waiter.Load()
	if loader == goal {
		return []string{strconv.Quote(t.Name)}
	}
	if loader == nil || seen[loader] {
		return nil
	}
	seen[loader] = true
	for _, next := range loader.waitsFor {
		if path := pathTo(goal, next, seen); path != nil {
			return append(path, strconv.Quote(t.Name))
		}
	}
	return nil
}
