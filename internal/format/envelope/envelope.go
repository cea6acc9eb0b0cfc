// Package envelope is the format of a cached value in Redis.
//
// Format 2, with integers big-endian and times in the log server's microseconds:
//
//	1  format
//	1  flags: 1 = NotFound, 2 = Scoped, 4 = Deps are packed
//	8  Epoch
//	8  Born
//	8  Stamp
//	8  KeyStamp
//	8  Fresh
//	8  Stale
//	8  Keep
//	4  Took, in microseconds
//	   Deps, as ref.AppendList writes them; see pack
//	   the payload, as a Sealer writes it
//
// A sealed payload is one of
//
//	format  body
//	format  len(key id)  key id  nonce  AES-GCM(body)  tag
//
// where the format byte holds the version and two flags, and the body is the
// plaintext or a zstd frame of it. The tag also covers everything before the
// nonce, and the caller's additional data. Nonces are 96 random bits, so a key
// should be rotated before it has encrypted 2³² payloads.
//
// A Hider keeps ids out of the names that Redis sees.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/larder-cache/larder/internal/format/ref"
)

// Format is the version of entries. One of any other version is a miss.
const Format = 2

const (
	flagNotFound = 1
	flagScoped   = 2
	flagPacked   = 4
	fixedSize    = 2 + 7*8 + 4
)

// Header is what an entry says about its value.
type Header struct {
	Epoch uint64

	// The value reflects every invalidation up to log position Stamp, and every
	// invalidation of its own key up to KeyStamp. They differ only for a value
	// that was written through, which must survive the writer's own invalidation.
	Stamp, KeyStamp int64

	Born  int64 // when the load began
	Fresh int64 // served as it is until then
	Stale int64 // served while a refresh runs until then
	Keep  int64 // kept in case the loader fails until then

	Took     time.Duration // how long the load ran
	NotFound bool
	Scoped   bool     // its loader said more about it than its value does
	Deps     []string // in any order
}

// Place is where an entry is stored. Encryption binds a value to its Place and
// its Header.
type Place struct{ Key, Version string }

// Encode returns the entry for a value.
func Encode(h Header, payload []byte, at Place, sealer *Sealer) ([]byte, error) {
	data := make([]byte, 2, fixedSize+64+len(payload))
	data[0] = Format
	if h.NotFound {
		data[1] |= flagNotFound
	}
	if h.Scoped {
		data[1] |= flagScoped
	}
	data = binary.BigEndian.AppendUint64(data, h.Epoch)
	for _, n := range [...]int64{h.Born, h.Stamp, h.KeyStamp, h.Fresh, h.Stale, h.Keep} {
		data = binary.BigEndian.AppendUint64(data, uint64(n))
	}
	data = binary.BigEndian.AppendUint32(data, uint32(min(max(h.Took.Microseconds(), 0), math.MaxUint32)))
	data = appendDeps(data, h.Deps)
	return sealer.Seal(data, payload, binding(at, data, sealer))
}

// Entry is a parsed entry whose payload is still sealed.
type Entry struct {
	Header
	Sealed []byte
	header []byte
}

// Parse reads an entry's header. The Entry shares memory with data.
func Parse(data []byte) (Entry, error) {
	if len(data) < fixedSize {
		return Entry{}, errors.New("the entry is cut short")
	}
	if data[0] != Format || data[1]&^(flagNotFound|flagScoped|flagPacked) != 0 {
		return Entry{}, fmt.Errorf("the entry has the unknown format %d.%d", data[0], data[1])
	}
	deps, sealed, err := ref.CutList(data[fixedSize:])
	if err == nil && data[1]&flagPacked != 0 {
		err = unpack(deps)
	}
	if err != nil {
		return Entry{}, err
	}
	word := func(i int) int64 { return int64(binary.BigEndian.Uint64(data[2+8*i:])) }
	return Entry{
		Header: Header{
			Epoch: uint64(word(0)), Born: word(1), Stamp: word(2), KeyStamp: word(3),
			Fresh: word(4), Stale: word(5), Keep: word(6),
			Took:     time.Duration(binary.BigEndian.Uint32(data[fixedSize-4:])) * time.Microsecond,
			NotFound: data[1]&flagNotFound != 0,
			Scoped:   data[1]&flagScoped != 0,
			Deps:     deps,
		},
		Sealed: sealed,
		header: data[:len(data)-len(sealed)],
	}, nil
}

// Payload returns the encoded value of an entry that was read from at.
func (e *Entry) Payload(at Place, sealer *Sealer) ([]byte, error) {
	return sealer.Open(e.Sealed, binding(at, e.header, sealer))
}

func binding(at Place, header []byte, sealer *Sealer) []byte {
	if !sealer.Encrypts() {
		return nil
	}
	return append(ref.AppendList(nil, []string{at.Key, at.Version}), header...)
}
