package store

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// SlotCount is the number of slots into which Redis Cluster divides the keys.
const SlotCount = 16384

// SlotOf returns the slot of a key.
func SlotOf(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var sum uint16 // the XMODEM checksum
	for i := range len(key) {
		sum ^= uint16(key[i]) << 8
		for range 8 {
			sum = sum<<1 ^ sum>>15*0x1021
		}
	}
	return int(sum % SlotCount)
}

var keyNumbers = sync.OnceValue(func() *[SlotCount]int32 {
	var numbers [SlotCount]int32
	for n, left := 1, SlotCount; left > 0; n++ {
		if slot := SlotOf(strconv.Itoa(n)); numbers[slot] == 0 {
			numbers[slot], left = int32(n), left-1
		}
	}
	return &numbers
})

// KeyInSlot returns a key of a slot.
func KeyInSlot(slot int) string { return strconv.Itoa(int(keyNumbers()[slot%SlotCount])) }

// A SlotRange is the slots from First to Last.
type SlotRange struct{ First, Last int }

// A SlotSet is SlotRanges, in any order.
type SlotSet []SlotRange

// Has reports whether slot is in s.
func (s SlotSet) Has(slot int) bool {
	return slices.ContainsFunc(s, func(r SlotRange) bool { return r.First <= slot && slot <= r.Last })
}

// String writes s as in "0-5460+7000-7000".
func (s SlotSet) String() string {
	texts := make([]string, len(s))
	for i, r := range s {
		texts[i] = fmt.Sprintf("%d-%d", r.First, r.Last)
	}
	return strings.Join(texts, "+")
}

// ParseSlots is the reverse of String. What it cannot read stands for every slot.
func ParseSlots(text string) (s SlotSet) {
	for part := range strings.SplitSeq(text, "+") {
		var r SlotRange
		if _, err := fmt.Sscanf(part, "%d-%d", &r.First, &r.Last); err != nil {
			return SlotSet{{0, SlotCount - 1}}
		}
		s = append(s, r)
	}
	return s
}
