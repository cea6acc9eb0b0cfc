package envelope

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/larder-cache/larder/internal/format/ref"
)

// MaxSize is the largest plaintext, in bytes, that is sealed or opened.
const MaxSize = 8 << 20

var (
	// ErrUnknownKey means that the payload names a key the Sealer does not have.
	ErrUnknownKey = errors.New("the payload is encrypted with an unknown key")

	// ErrCorrupt means that the payload is malformed or fails authentication.
	ErrCorrupt = errors.New("the payload is corrupt")

	// ErrNotEncrypted means that a Sealer with keys met a payload without one.
	ErrNotEncrypted = errors.New("the payload is not encrypted")

	// ErrTooLarge means that the plaintext is longer than MaxSize.
	ErrTooLarge = fmt.Errorf("the payload is %w of %d MiB", ref.ErrLimit, MaxSize>>20)
)

func tooLarge(size int) error { return fmt.Errorf("%w: it has %d bytes", ErrTooLarge, size) }

// A Key is an AES key and the name that payloads know it by.
type Key struct {
	ID     string // 1 to 32 letters, digits and _ . -
	Secret []byte // 16, 24 or 32 bytes
}

// A Sealer seals and opens payloads. It is safe for concurrent use, and runs no
// goroutines.
type Sealer struct {
	keyID         string // of the key that encrypts; "" if there is none
	ciphers       map[string]cipher.AEAD
	compressAbove int
	zstd          compressor
}

// NewSealer returns a Sealer that encrypts with the first key, if there is one, and
// decrypts with all. It compresses plaintexts longer than compressAbove bytes;
// zero or less means never. It keeps no reference to the secrets.
func NewSealer(keys []Key, compressAbove int) (*Sealer, error) {
	s := &Sealer{ciphers: map[string]cipher.AEAD{}, compressAbove: compressAbove}
	// Errors give the index and not the ID, in case a secret was put there.
	for i, key := range keys {
		if !validKeyID(key.ID) {
			return nil, fmt.Errorf("key %d: ID must be 1 to %d letters, digits and _ . -", i, maxKeyIDLen)
		}
		if s.ciphers[key.ID] != nil {
			return nil, fmt.Errorf("key %d: an earlier key has the same ID", i)
		}
		block, err := aes.NewCipher(key.Secret)
		if err != nil {
			return nil, fmt.Errorf("key %d: Secret has %d bytes, but must have 16, 24 or 32; decode hex or base64 first", i, len(key.Secret))
		}
		if s.ciphers[key.ID], err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, fmt.Errorf("key %d: %w", i, err)
		}
	}
	if len(keys) > 0 {
		s.keyID = keys[0].ID
	}
	return s, nil
}

// Encrypts reports whether s has keys.
func (s *Sealer) Encrypts() bool { return s.keyID != "" }

// Seal appends the sealed form of plain to dst. An encrypted payload opens only
// with the same aad, which may overlap dst. The spare capacity of dst must not
// overlap plain.
func (s *Sealer) Seal(dst, plain, aad []byte) ([]byte, error) {
	if len(plain) > MaxSize {
		return nil, tooLarge(len(plain))
	}
	body, compressed := plain, false
	if s.compressAbove > 0 && len(plain) > s.compressAbove {
		packed, err := s.zstd.compress(plain)
		if err != nil {
			return nil, err
		}
		if len(packed) < len(plain) {
			body, compressed = packed, true
		}
	}
	if !s.Encrypts() {
		return append(appendHeader(slices.Grow(dst, 1+len(body)), "", compressed), body...), nil
	}
	// GCM forbids additional data that overlaps its output, so aad is copied
	// before anything is written to dst.
	bound := scratch.Get().(*[]byte)
	defer scratch.Put(bound)
	*bound = append(appendHeader((*bound)[:0], s.keyID, compressed), aad...)
	header := (*bound)[:len(*bound)-len(aad)]
	dst = append(slices.Grow(dst, len(header)+len(body)+gcmOverhead), header...)
	return s.ciphers[s.keyID].Seal(dst, nil, body, *bound), nil
}

// scratch holds buffers for a header followed by the caller's additional data.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Open returns the plaintext of sealed, which it does not modify but may return
// a part of. If s has keys it refuses a payload that is not encrypted, since
// anyone who can write to Redis could have made it.
func (s *Sealer) Open(sealed, aad []byte) ([]byte, error) {
	return s.open(sealed, aad, s.Encrypts())
}

// OpenAny is Open for records that may date from before encryption was turned
// on: it accepts those that are not encrypted.
func (s *Sealer) OpenAny(sealed, aad []byte) ([]byte, error) {
	return s.open(sealed, aad, false)
}

func (s *Sealer) open(sealed, aad []byte, mustBeEncrypted bool) ([]byte, error) {
	f, err := parse(sealed)
	if err != nil {
		return nil, err
	}
	body := f.body
	if f.keyID != nil {
		if body, err = s.decrypt(f, aad); err != nil {
			return nil, err
		}
	} else if mustBeEncrypted {
		return nil, ErrNotEncrypted
	}
	if f.compressed {
		return s.zstd.decompress(body)
	}
	return body, nil
}

func (s *Sealer) decrypt(f frame, aad []byte) ([]byte, error) {
	aead := s.ciphers[string(f.keyID)]
	if aead == nil {
		return nil, fmt.Errorf("%w, %q", ErrUnknownKey, f.keyID)
	}
	bound := scratch.Get().(*[]byte)
	defer scratch.Put(bound)
	*bound = append(append((*bound)[:0], f.header...), aad...)
	body, err := aead.Open(nil, nil, f.body, *bound)
	if err != nil {
		return nil, fmt.Errorf("%w: it was altered or moved, or key %q had another secret", ErrCorrupt, f.keyID)
	}
	return body, nil
}
