package envelope

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// windowSize bounds the history that an encoder keeps.
const windowSize = 256 << 10

// A compressor pools single-threaded zstd coders. They are made on first use,
// start no goroutines, and are left to the garbage collector once idle.
type compressor struct {
	encoders, decoders sync.Pool
}

func (c *compressor) compress(plain []byte) ([]byte, error) {
	enc, ok := c.encoders.Get().(*zstd.Encoder)
	if !ok {
		var err error
		enc, err = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(windowSize),
			zstd.WithLowerEncoderMem(true))
		if err != nil {
			return nil, fmt.Errorf("start zstd: %w", err)
		}
	}
	defer c.encoders.Put(enc)
	return enc.EncodeAll(plain, make([]byte, 0, len(plain)/2)), nil
}

func (c *compressor) decompress(packed []byte) ([]byte, error) {
	if len(packed) == 0 { // zstd would read this as an empty plaintext
		return nil, fmt.Errorf("%w: it is cut short", ErrCorrupt)
	}
	dec, ok := c.decoders.Get().(*zstd.Decoder)
	if !ok {
		var err error
		dec, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize))
		if err != nil {
			return nil, fmt.Errorf("start zstd: %w", err)
		}
	}
	defer c.decoders.Put(dec)
	plain, err := dec.DecodeAll(packed, nil)
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded), errors.Is(err, zstd.ErrWindowSizeExceeded):
		return nil, fmt.Errorf("%w once decompressed", ErrTooLarge)
	case err != nil:
		return nil, fmt.Errorf("%w: zstd: %w", ErrCorrupt, err)
	}
	return plain, nil
}
