package load

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/format/ref"
)

// A cache's first values are all compared with what they decode to, and then a sample.
// The step is prime, so that it does not keep to one place in batches of a round size.
const alwaysCompared, compareEvery = 1000, 17

// A Codec applies a cache's codec. Values stay as they are if Unmarshal is nil,
// and are not even measured if Marshal is.
type Codec[V any] struct {
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, v any) error

	encoded atomic.Uint64

	mu       sync.Mutex // protects reported
	reported map[gotype.Change]bool
}

// catch turns a panic of the user's code into an error that names it.
func catch(what string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s panicked: %v", what, p)
	}
}

// Decode survives a codec that panics on bytes from Redis, since the flight that
// called it has to finish.
func (c *Codec[V]) Decode(payload []byte, into *V) (err error) {
	defer catch("the codec", &err)
	return c.Unmarshal(payload, into)
}

// encode returns the bytes for value, and sets it to what they decode to: the
// caller who loaded a value gets the same as one who reads it from Redis.
func (c *Codec[V]) encode(value *V, log *slog.Logger) (payload []byte, err error) {
	if c.Marshal == nil {
		return nil, nil
	}
	defer catch("the codec", &err)
	if payload, err = c.Marshal(value); err != nil || c.Unmarshal == nil {
		return payload, err
	}
	if len(payload) > envelope.MaxSize {
		return nil, fmt.Errorf("a value of %d bytes is %w of %d", len(payload), ref.ErrLimit, envelope.MaxSize)
	}
	var decoded V
	if err := c.Decode(payload, &decoded); err != nil {
		return nil, err
	}
	if n := c.encoded.Add(1); n <= alwaysCompared || n%compareEvery == 0 {
		c.reportChanges(*value, decoded, log)
	}
	*value = decoded
	return payload, nil
}

func (c *Codec[V]) reportChanges(value, decoded V, log *slog.Logger) {
	for _, change := range gotype.Changes(value, decoded) {
		if c.firstReport(change) {
			log.Warn("larder: encoding changes this cache's values, in every tier", "field", cmp.Or(change.Path, "the value itself"), "data_lost", change.Lost)
		}
	}
}

func (c *Codec[V]) firstReport(change gotype.Change) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reported[change] || len(c.reported) == gotype.MaxChanges {
		return false
	}
	if c.reported == nil {
		c.reported = map[gotype.Change]bool{}
	}
	c.reported[change] = true
	return true
}
