package envelope

import (
	"errors"
	"math"
	"slices"

	"github.com/larder-cache/larder/internal/format/ref"
)

// packFrom is the number of dependencies from which they are packed.
const packFrom = 16

// pack sorts refs, and replaces the start that each shares with the one before by
// a byte with its length. The Refs of one table's rows differ only in their ends.
func pack(refs []string) []string {
	packed, last := slices.Sorted(slices.Values(refs)), ""
	for i, text := range packed {
		shared := 0
		for shared < min(len(last), len(text), math.MaxUint8) && last[shared] == text[shared] {
			shared++
		}
		packed[i], last = string([]byte{byte(shared)})+text[shared:], text
	}
	return packed
}

// unpack undoes pack, in place.
func unpack(packed []string) error {
	last := ""
	for i, text := range packed {
		if text == "" || int(text[0]) > len(last) {
			return errors.New("the entry's dependencies are damaged")
		}
		last = last[:text[0]] + text[1:]
		packed[i] = last
	}
	return nil
}

func appendDeps(data []byte, deps []string) []byte {
	if len(deps) >= packFrom {
		data[1] |= flagPacked
		deps = pack(deps)
	}
	return ref.AppendList(data, deps)
}
