package larder

import "github.com/larder-cache/larder/internal/coherence/node"

// NodeOf returns the inside of a Client.
func NodeOf(c *Client) *node.Node { return c.node }

// WithCapacities returns cfg with room for few marks and pending invalidations.
// Zero keeps the default.
func WithCapacities(cfg Config, marks, pending int) Config {
	cfg.marks, cfg.maxPending = marks, pending
	return cfg
}

// Sweep frees outdated local entries now.
func (c *Cache[K, V]) Sweep() { c.core.sweep() }
