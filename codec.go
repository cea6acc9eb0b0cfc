package larder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/seal"
	"github.com/larder-cache/larder/internal/shape"
)

// Codec turns values into bytes and back. Both functions are given a pointer to
// the value, as those of encoding/json are.
type Codec struct {
	// Name identifies the encoding. Entries written under another are not read.
	// The default is named "json".
	Name      string
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, v any) error
}

func (c Codec) withDefaults() (Codec, error) {
	switch {
	case c.Name == "" && c.Marshal == nil && c.Unmarshal == nil:
		return Codec{"json", json.Marshal, json.Unmarshal}, nil
	case c.Name == "" || c.Marshal == nil || c.Unmarshal == nil:
		return c, errors.New("larder: Options.Codec needs a Name, Marshal and Unmarshal")
	}
	return c, nil
}

// decode survives a codec that panics on bytes from Redis, since the flight that
// called it has to land.
func (c *Cache[K, V]) decode(payload []byte, into *V) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the codec panicked: %v", p)
		}
	}()
	return c.opts.Codec.Unmarshal(payload, into)
}

// encode returns the bytes for value, and sets into to what they decode to: the
// caller who loaded a value gets the same as one who reads it from Redis.
func (c *Cache[K, V]) encode(value V, into *V) ([]byte, error) {
	*into = value
	if c.opts.Tier == LocalOnly && c.opts.MaxBytes == 0 {
		return nil, nil
	}
	payload, err := c.opts.Codec.Marshal(&value)
	if err != nil || c.opts.Tier == LocalOnly {
		return payload, err
	}
	if len(payload) > seal.MaxSize {
		return nil, fmt.Errorf("a value of %d bytes is %w of %d", len(payload), ErrLimit, seal.MaxSize)
	}
	var decoded V
	if err := c.decode(payload, &decoded); err != nil {
		return nil, err
	}
	*into = decoded
	if c.loss.due() {
		if path, lost := shape.Difference(value, decoded); lost && !c.loss.reported.Swap(true) {
			c.log.Warn("larder: encoding changes this cache's values, in every tier", "field", cmp.Or(path, "the value itself"))
		}
	}
	return payload, nil
}

// lossCheck picks the values that are compared with their decoded form.
type lossCheck struct {
	seen     atomic.Int64
	reported atomic.Bool
}

func (l *lossCheck) due() bool {
	n := l.seen.Add(1)
	return (n <= 100 || n%100 == 0) && !l.reported.Load()
}
