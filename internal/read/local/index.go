package local

import (
	"hash/maphash"
	"math/bits"
	"sync"
	"sync/atomic"
)

// An Item is what an Index holds. Its Key must not change meanwhile.
type Item[K comparable, V any] struct {
	Key   K
	Value V
}

const (
	slots = 7 // with their tags, one cache line

	// maxLoad is the mean number of items in a bucket at which the table doubles.
	// About one item in a hundred then finds its bucket full.
	maxLoad = 3
)

type bucket[K comparable, V any] struct {
	tags  atomic.Uint64 // for each slot, a byte of its key's hash; 0 if it is free
	items [slots]atomic.Pointer[Item[K, V]]
}

// An Index finds an item by its key with one likely cache miss, that of the item
// itself. It is a shortcut, not a map: it may leave out an item that it was given, so
// whoever uses it keeps the items somewhere else too. It is safe for concurrent use,
// and Find takes no lock.
type Index[K comparable, V any] struct {
	seed  maphash.Seed
	table atomic.Pointer[[]bucket[K, V]]
	_     [48]byte // writers stay off the line that readers use

	mu   sync.Mutex // held to change the table
	size int
}

// newIndex returns an empty Index.
func newIndex[K comparable, V any]() *Index[K, V] {
	x := &Index[K, V]{seed: maphash.MakeSeed()}
	x.table.Store(new(make([]bucket[K, V], 1)))
	return x
}

func (x *Index[K, V]) locate(table []bucket[K, V], key K) (b *bucket[K, V], tag uint64) {
	h := maphash.Comparable(x.seed, key)
	return &table[h&uint64(len(table)-1)], h>>56 | 0x80
}

// Find returns an item with key, or nil.
func (x *Index[K, V]) Find(key K) *Item[K, V] {
	b, tag := x.locate(*x.table.Load(), key)

	// A byte of differences is zero where the tag matches. All are compared at once,
	// since a loop over them would end at a branch that cannot be predicted.
	const ones = 0x01010101010101
	differences := b.tags.Load() ^ tag*ones
	for matches := (differences - ones) &^ differences & (ones << 7); matches != 0; matches &= matches - 1 {
		if item := b.items[bits.TrailingZeros64(matches)/8].Load(); item != nil && item.Key == key {
			return item
		}
	}
	return nil
}

// Add adds item, if there is room where it belongs.
func (x *Index[K, V]) Add(item *Item[K, V]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	table := *x.table.Load()
	if x.size >= maxLoad*len(table) {
		table = x.doubled(table)
		x.table.Store(new(table))
	}
	if x.place(table, item) {
		x.size++
	}
}

func (x *Index[K, V]) doubled(table []bucket[K, V]) []bucket[K, V] {
	larger := make([]bucket[K, V], 2*len(table))
	for i := range table {
		for slot := range slots {
			if item := table[i].items[slot].Load(); item != nil {
				x.place(larger, item) // a bucket splits in two, so there is room
			}
		}
	}
	return larger
}

func (x *Index[K, V]) place(table []bucket[K, V], item *Item[K, V]) bool {
	b, tag := x.locate(table, item.Key)
	for slot := range slots {
		if b.items[slot].Load() == nil {
			b.items[slot].Store(item)
			b.tags.Or(tag << (8 * slot))
			return true
		}
	}
	return false
}

// Remove removes item, and leaves any other with the same key.
func (x *Index[K, V]) Remove(item *Item[K, V]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	b, _ := x.locate(*x.table.Load(), item.Key)
	for slot := range slots {
		if b.items[slot].Load() == item {
			b.tags.And(^(uint64(0xff) << (8 * slot)))
			b.items[slot].Store(nil)
			x.size--
		}
	}
}
