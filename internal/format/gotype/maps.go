package gotype

import (
	"hash/maphash"
	"math"
	"reflect"
)

// hashDepth is how many levels of a key go into its hash. Keys can be cyclic.
const hashDepth = 6

var hashSeed = maphash.MakeSeed()

type entry struct{ key, value reflect.Value }

// compareEntries compares two maps of the same length.
//
// Keys such as times, pointers and NaN can be equal here although == says they
// are not. Those that a lookup misses are paired through a hash of their own.
func (c *comparer) compareEntries(a, b reflect.Value) {
	var unpaired []entry
	for key, value := range a.Seq2() {
		if other := b.MapIndex(key); other.IsValid() {
			c.compareAt("[]", value, other)
		} else {
			unpaired = append(unpaired, entry{key, value})
		}
	}
	if len(unpaired) == 0 {
		return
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
		candidates[h] = c.pair(e, candidates[h])
	}
}

// pair returns candidates without one that equals e. If there is none, it notes
// how e differs from one with the same key, or else that its key is missing.
func (c *comparer) pair(e entry, candidates []entry) []entry {
	var sameKey reflect.Value
	for i, other := range candidates {
		if same, _ := c.trial(func() { c.compare(e.key, other.key) }); !same {
			continue
		}
		if same, _ := c.trial(func() { c.compare(e.value, other.value) }); same {
			candidates[i] = candidates[0]
			return candidates[1:]
		}
		sameKey = other.value
	}
	if sameKey.IsValid() {
		c.compareAt("[]", e.value, sameKey)
	} else {
		c.noteAt("[]")
	}
	return candidates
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
