package local

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	slots = 7 // with their tags, one cache line

	// maxLoad is the mean number of residents in a bucket at which the table doubles.
	// About one in a hundred then finds its bucket full.
	maxLoad = 3
)

type bucket struct {
	tags      atomic.Uint64 // for each slot, a byte of its key's hash; 0 if it is free
	residents [slots]atomic.Pointer[resident]
}

// An index finds a resident by its key's hash with one likely cache miss, that of the
// resident itself. It is a shortcut, not a map: it may leave out a resident that it was
// given, or return that of another key. It is safe for concurrent use, and find takes
// no lock.
type index struct {
	table atomic.Pointer[[]bucket]
	_     [56]byte // writers stay off the line that readers use

	mu   sync.Mutex // held to change the table
	size int
}

func newIndex() *index {
	x := new(index)
	x.table.Store(new(make([]bucket, 1)))
	return x
}

func bucketOf(table []bucket, hash uint32) *bucket { return &table[hash&uint32(len(table)-1)] }

func tagOf(hash uint32) uint64 { return uint64(hash>>24 | 0x80) }

// find returns a resident with this hash, or nil.
func (x *index) find(hash uint32) *resident {
	b := bucketOf(*x.table.Load(), hash)

	// A byte of differences is zero where the tag matches. All are compared at once,
	// since a loop over them would end at a branch that cannot be predicted.
	const ones = 0x01010101010101
	differences := b.tags.Load() ^ tagOf(hash)*ones
	for matches := (differences - ones) &^ differences & (ones << 7); matches != 0; matches &= matches - 1 {
		if r := b.residents[bits.TrailingZeros64(matches)/8].Load(); r != nil && r.hash == hash {
			return r
		}
	}
	return nil
}

// add adds r, if there is room where it belongs.
func (x *index) add(r *resident) {
	x.mu.Lock()
	defer x.mu.Unlock()
	table := *x.table.Load()
	if x.size >= maxLoad*len(table) {
		table = doubled(table)
		x.table.Store(new(table))
	}
	if place(table, r) {
		x.size++
	}
}

func doubled(table []bucket) []bucket {
	larger := make([]bucket, 2*len(table))
	for i := range table {
		for slot := range slots {
			if r := table[i].residents[slot].Load(); r != nil {
				place(larger, r) // a bucket splits in two, so there is room
			}
		}
	}
	return larger
}

func place(table []bucket, r *resident) bool {
	b := bucketOf(table, r.hash)
	for slot := range slots {
		if b.residents[slot].Load() == nil {
			b.residents[slot].Store(r)
			b.tags.Or(tagOf(r.hash) << (8 * slot))
			return true
		}
	}
	return false
}

// remove removes r, and leaves any other with the same hash.
func (x *index) remove(r *resident) {
	x.mu.Lock()
	defer x.mu.Unlock()
	b := bucketOf(*x.table.Load(), r.hash)
	for slot := range slots {
		if b.residents[slot].Load() == r {
			b.tags.And(^(uint64(0xff) << (8 * slot)))
			b.residents[slot].Store(nil)
			x.size--
		}
	}
}
