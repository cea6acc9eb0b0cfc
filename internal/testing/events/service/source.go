package service

import (
	"fmt"
	"sync"
)

// The caches of a Service.
const (
	Item   = "item"   // has no dependency
	Tagged = "tagged" // each entry has a tag of its own
	Page   = "page"   // reads the item and the tagged entry of its id
)

// Key returns the Ref of an entry.
func Key(cache string, id int) string { return fmt.Sprintf("%s:%d", cache, id) }

// Tag returns the Ref of a tagged entry's tag.
func Tag(id int) string { return "#" + tagName(id) }

func tagName(id int) string { return fmt.Sprint("tag:", id) }

// Clear returns the Ref of a whole cache.
func Clear(cache string) string { return "*" + cache }

// A Source stands for a database with a version for each Ref. A value is the sum
// of the versions that it rests on. The zero Source has every version at 0.
type Source struct {
	mu       sync.Mutex // protects versions
	versions map[string]int
}

// Commit gives each of refs its next version.
func (s *Source) Commit(refs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.versions == nil {
		s.versions = map[string]int{}
	}
	for _, ref := range refs {
		s.versions[ref]++
	}
}

// Value returns what an entry would be if it were loaded now.
func (s *Source) Value(cache string, id int) int {
	if cache == Page {
		return s.own(Page, id) + s.own(Item, id) + s.own(Tagged, id)
	}
	return s.own(cache, id)
}

// own is Value without what nested reads add.
func (s *Source) own(cache string, id int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	value := s.versions[Key(cache, id)] + s.versions[Clear(cache)]
	if cache == Tagged {
		value += s.versions[Tag(id)]
	}
	return value
}
