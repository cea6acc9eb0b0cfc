package scope

import "sync/atomic"

// Tally counts the keys that one request read, by whether a cache tier answered.
type Tally struct{ Hits, Misses atomic.Int64 }
