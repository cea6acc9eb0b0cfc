package ref

import (
	"encoding/binary"
	"errors"
)

var errTruncated = errors.New("the list of Refs is cut short")

// AppendList appends refs as entries and log records store them: their number,
// then each one's length and bytes, with numbers as uvarints.
func AppendList(dst []byte, refs []string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(refs)))
	for _, text := range refs {
		dst = binary.AppendUvarint(dst, uint64(len(text)))
		dst = append(dst, text...)
	}
	return dst
}

// CutList reads what AppendList wrote, and returns the bytes after it. The Refs
// share no memory with data.
func CutList(data []byte) (refs []string, rest []byte, err error) {
	count, data, err := cutLength(data)
	if err != nil || count == 0 {
		return nil, data, err
	}
	refs = make([]string, 0, min(count, 1024))
	for range count {
		var size int
		if size, data, err = cutLength(data); err != nil {
			return nil, nil, err
		}
		refs, data = append(refs, string(data[:size])), data[size:]
	}
	return refs, data, nil
}

// cutLength reads a number that cannot exceed the number of bytes after it.
func cutLength(data []byte) (int, []byte, error) {
	value, n := binary.Uvarint(data)
	if n <= 0 || value > uint64(len(data)-n) {
		return 0, nil, errTruncated
	}
	return int(value), data[n:], nil
}
