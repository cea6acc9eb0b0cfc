package larderpg

import "sync"

// A memo is a map of bounded weight. When its newer half is full, what has not
// been used since the last time is forgotten.
type memo[K comparable, V any] struct {
	limit int
	weigh func(K, V) int

	mu           sync.RWMutex // protects all below
	newer, older map[K]V
	weight       int // of newer
}

func (m *memo[K, V]) get(key K) (V, bool) {
	m.mu.RLock()
	value, isNew := m.newer[key]
	isOld := false
	if !isNew {
		value, isOld = m.older[key]
	}
	m.mu.RUnlock()
	if isOld {
		m.set(key, value)
	}
	return value, isNew || isOld
}

// getOrMake calls create with the memo locked.
func (m *memo[K, V]) getOrMake(key K, create func() V) V {
	if value, ok := m.get(key); ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.newer[key]
	if !ok {
		value = create()
		m.add(key, value, m.weigh(key, value))
	}
	return value
}

func (m *memo[K, V]) set(key K, value V) {
	weight := m.weigh(key, value)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(key, value, weight)
}

func (m *memo[K, V]) add(key K, value V, weight int) {
	if m.weight += weight; m.newer == nil || m.weight > m.limit/2 {
		m.newer, m.older, m.weight = map[K]V{}, m.newer, weight
	}
	m.newer[key] = value
}
