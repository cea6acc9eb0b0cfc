package pgshape

import (
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
)

// Ranges are matched through buckets. An ordinal is written as a string of hexadecimal
// digits that sorts as it does, and each start of that string names a bucket:
//
//	1234 = 0x4d2, a number of three digits    buckets 5, 54, 54d and 54d2
//
// A changed row ends all of its value's buckets. A range depends on the fewest buckets
// that together cover it. So the two meet exactly if the value is in the range.
//
// The first digit gives the sign and the length, which keeps small numbers short. The
// leader could instead compare each change with the ranges themselves, but a range is often
// known only after its query has run, and then it is too late to tell the leader.

// lengths has the number of digits that follow each first digit. The first four are for negative numbers.
var lengths = [16]int{16, 10, 6, 3, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16}

const (
	firstPositive = 4
	digitBits     = 4
	maxDigits     = 16
)

// spell returns an ordinal's digits, at the top of code, and how many there are.
func spell(ordinal int64) (code uint64, digits int) {
	magnitude, first, step := uint64(ordinal), firstPositive, 1
	if ordinal < 0 {
		magnitude, first, step = ^magnitude, firstPositive-1, -1
	}
	for bits.Len64(magnitude) > digitBits*lengths[first] {
		first += step
	}
	length := lengths[first]
	if length == maxDigits { // there is room for 60 of its 63 bits
		magnitude, length = magnitude>>3, length-1
	}
	if ordinal < 0 {
		magnitude ^= 1<<(digitBits*length) - 1
	}
	return uint64(first)<<60 | magnitude<<(60-digitBits*length), 1 + length
}

// below returns the bits that follow the first so many digits.
func below(digits int) uint64 { return math.MaxUint64 >> (digitBits * digits) }

func bucket(code uint64, digits int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 9), code&^below(digits)), byte(digits))
}

// widest is the bucket of no digits. It holds every value, and NULL.
var widest = bucket(0, 0)

// bucketsOf yields those that hold an ordinal, the narrowest first.
func bucketsOf(ordinal int64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		code, digits := spell(ordinal)
		for digits >= 0 && yield(bucket(code, digits)) {
			digits--
		}
	}
}

// An Interval is the ordinals from Low to High, both included, and perhaps NULL.
type Interval struct {
	Low, High int64
	Null      bool
}

// Everything is the Interval that leaves nothing out.
var Everything = Interval{math.MinInt64, math.MaxInt64, true}

// Intersect returns what is in both.
func (i Interval) Intersect(other Interval) Interval {
	return Interval{max(i.Low, other.Low), min(i.High, other.High), i.Null && other.Null}
}

// Buckets returns at most limit, or else one, that cover i, and perhaps more than i. nil is that of NULL.
func (i Interval) Buckets(limit int) (buckets [][]byte) {
	for finest := maxDigits; finest > 0 && i != Everything; finest-- {
		buckets = buckets[:0]
		if i.Null {
			buckets = append(buckets, nil)
		}
		if i.Low <= i.High {
			low, lowDigits := spell(i.Low)
			high, highDigits := spell(i.High)
			buckets = appendCover(buckets, low&^below(min(lowDigits, finest)), high|below(min(highDigits, finest)))
		}
		if len(buckets) <= limit {
			return buckets
		}
	}
	return [][]byte{widest}
}

func appendCover(buckets [][]byte, low, high uint64) [][]byte {
	for {
		digits := 1
		for low&below(digits) != 0 || low|below(digits) > high {
			digits++
		}
		buckets = append(buckets, bucket(low, digits))
		if low|below(digits) == high {
			return buckets
		}
		low += below(digits) + 1
	}
}
