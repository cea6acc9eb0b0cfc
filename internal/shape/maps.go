package shape

import (
	"hash/maphash"
	"math"
	"reflect"
)

// hashDepth is how many levels of a key go into its hash. Keys can be cyclic.
const hashDepth = 6

var hashSeed = maphash.MakeSeed()

type entry struct{ key, value reflect.Value }

// equalEntries compares two maps of the same length.
//
// Keys such as times, pointers and NaN can be equal here although == says they
// are not. Those that a lookup misses are paired through a hash of their own.
func (c *comparer) equalEntries(a, b reflect.Value) bool {
	var unpaired []entry
	for key, value := range a.Seq2() {
		if other := b.MapIndex(key); !other.IsValid() {
			unpaired = append(unpaired, entry{key, value})
		} else if !c.equal(value, other) {
			return false
		}
	}
	if len(unpaired) == 0 {
		return true
	}
	candidates := map[uint64][]entry{}
	for key, value := range b.Seq2() {
		if !a.MapIndex(key).IsValid() {
			h := hash(key, hashDepth)
			candidates[h] = append(candidates[h], entry{key, value})
		}
	}
	for _, e := range unpaired {
		h := hash(e.key, hashDepth)
		rest, ok := c.pair(e, candidates[h])
		if !ok {
			return false
		}
		candidates[h] = rest
	}
	return true
}

// pair returns candidates without one that equals e. If there is none, the path
// is that of the last attempt.
func (c *comparer) pair(e entry, candidates []entry) (rest []entry, ok bool) {
	visits, postponed := len(c.visits), len(c.postponed)
	for i, other := range candidates {
		c.steps = nil
		if !c.equal(e.key, other.key) {
			c.steps = nil // a path leads through values only
		} else if c.equal(e.value, other.value) {
			candidates[i] = candidates[0]
			return candidates[1:], true
		}
		// The attempt took pairs for equal that may not be.
		for _, v := range c.visits[visits:] {
			delete(c.seen, v)
		}
		c.visits, c.postponed = c.visits[:visits], c.postponed[:postponed]
	}
	return nil, false
}

// hash returns the same number for values that the comparer finds equal.
func hash(v reflect.Value, depth int) uint64 {
	if !v.IsValid() || depth == 0 {
		return 0
	}
	if text, ok := standardText(v); ok {
		return maphash.Bytes(hashSeed, text)
	}
	var sum uint64
	mix := func(part reflect.Value) {
		sum = maphash.Comparable(hashSeed, [2]uint64{sum, hash(part, depth-1)})
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.CanFloat() && !math.IsNaN(v.Float()):
		return maphash.Comparable(hashSeed, v.Float())
	case kind == reflect.String:
		return maphash.String(hashSeed, v.String())
	case kind == reflect.Pointer, kind == reflect.Interface:
		mix(v.Elem())
	case kind == reflect.Array:
		for i := range v.Len() {
			mix(v.Index(i))
		}
	case kind == reflect.Struct:
		v = addressable(v)
		for i := range v.NumField() {
			mix(field(v, i))
		}
	}
	return sum
}
