package envelope

import (
	"fmt"
	"strings"
)

// The first byte has the format version in its high four bits, and flags below.
const (
	version1       = 0x10
	flagCompressed = 0x01
	flagEncrypted  = 0x02

	maxKeyIDLen = 32
	gcmOverhead = 12 + 16 // nonce and tag
)

// A frame is a sealed payload taken apart.
type frame struct {
	header     []byte // all that comes before body
	keyID      []byte // nil if not encrypted
	body       []byte
	compressed bool
}

func appendHeader(dst []byte, keyID string, compressed bool) []byte {
	first := byte(version1)
	if compressed {
		first |= flagCompressed
	}
	if keyID == "" {
		return append(dst, first)
	}
	return append(append(dst, first|flagEncrypted, byte(len(keyID))), keyID...)
}

func parse(sealed []byte) (frame, error) {
	if len(sealed) == 0 {
		return frame{}, fmt.Errorf("%w: it is empty", ErrCorrupt)
	}
	first := sealed[0]
	if first&^(flagCompressed|flagEncrypted) != version1 {
		return frame{}, fmt.Errorf("%w: unknown format 0x%02x", ErrCorrupt, first)
	}
	f := frame{compressed: first&flagCompressed != 0}
	end, overhead := 1, 0
	if first&flagEncrypted != 0 {
		if len(sealed) < 2 || len(sealed) < 2+int(sealed[1])+gcmOverhead {
			return frame{}, fmt.Errorf("%w: it is cut short", ErrCorrupt)
		}
		end, overhead = 2+int(sealed[1]), gcmOverhead
		if f.keyID = sealed[2:end]; !validKeyID(string(f.keyID)) {
			return frame{}, fmt.Errorf("%w: its key id is not valid", ErrCorrupt)
		}
	}
	f.header, f.body = sealed[:end], sealed[end:len(sealed):len(sealed)]
	if size := len(f.body) - overhead; size > MaxSize {
		return frame{}, tooLarge(size)
	}
	return f, nil
}

func validKeyID(id string) bool {
	for _, r := range id {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', strings.ContainsRune("_.-", r):
		default:
			return false
		}
	}
	return id != "" && len(id) <= maxKeyIDLen
}

// Describe reads the header of a payload, without verifying it. The key id is
// empty if the payload is not encrypted, and always safe to print.
func Describe(sealed []byte) (keyID string, compressed bool, err error) {
	f, err := parse(sealed)
	return string(f.keyID), f.compressed, err
}
