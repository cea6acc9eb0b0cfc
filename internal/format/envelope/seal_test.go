package envelope

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/format/ref"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The samples in testdata were sealed from text, with entry and oldKey.
var (
	text   = []byte(strings.Repeat(`{"name":"plum jam"}`, 20))
	entry  = []byte("product:42")
	oldKey = Key{"k1", []byte("0123456789abcdef0123456789abcdef")}
	newKey = Key{"k2", []byte("fedcba9876543210")}

	samples = []struct {
		file, keyID string
		compressed  bool
	}{
		{"plain-v1.bin", "", false},
		{"compressed-v1.bin", "", true},
		{"encrypted-v1.bin", "k1", false},
		{"compressed-encrypted-v1.bin", "k1", true},
	}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func sealer(compressAbove int, keys ...Key) *Sealer { return must(NewSealer(keys, compressAbove)) }

func sample(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", name))) }

func noise(n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func wantOpens(t *testing.T, open func(sealed, aad []byte) ([]byte, error), sealed, want []byte) {
	t.Helper()
	before := bytes.Clone(sealed)
	if got, err := open(sealed, entry); err != nil || !bytes.Equal(got, want) {
		t.Errorf("opened %d bytes, %v; want the %d that were sealed", len(got), err, len(want))
	}
	if !bytes.Equal(sealed, before) {
		t.Error("opening changed the payload")
	}
}

func wantRefused(t *testing.T, s *Sealer, sealed []byte, want error) {
	t.Helper()
	if got, err := s.Open(sealed, entry); !errors.Is(err, want) || got != nil {
		t.Errorf("opened %d bytes, %v; want %v", len(got), err, want)
	}
}

func TestTheSamplesOfVersion1Open(t *testing.T) {
	for _, c := range samples {
		sealed := sample(c.file)
		wantOpens(t, sealer(0, newKey, oldKey).OpenAny, sealed, text)
		if id, compressed, err := Describe(sealed); id != c.keyID || compressed != c.compressed || err != nil {
			t.Errorf("%s is described as %q, %v, %v", c.file, id, compressed, err)
		}
	}
}

func TestEverySettingOpensWhatItSealedUpToTheLimit(t *testing.T) {
	for _, s := range []*Sealer{sealer(0), sealer(1), sealer(0, oldKey), sealer(1, newKey)} {
		for _, plain := range [][]byte{nil, {0}, text, noise(5000), make([]byte, MaxSize)} {
			wantOpens(t, s.Open, must(s.Seal(nil, plain, entry)), plain)
		}
		if _, err := s.Seal(nil, make([]byte, MaxSize+1), entry); !errors.Is(err, ErrTooLarge) || !errors.Is(err, ref.ErrLimit) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCompressionIsUsedAboveTheThresholdAndOnlyIfItHelps(t *testing.T) {
	for _, c := range []struct {
		above int
		plain []byte
		want  bool
	}{{len(text) - 1, text, true}, {len(text), text, false}, {0, text, false}, {-1, text, false}, {1, noise(5000), false}} {
		if _, got, _ := Describe(must(sealer(c.above).Seal(nil, c.plain, nil))); got != c.want {
			t.Errorf("%d bytes with a threshold of %d: compressed is %v", len(c.plain), c.above, got)
		}
	}
}

func TestAPlainPayloadOpensWithoutACopy(t *testing.T) {
	sealed := sample("plain-v1.bin")
	if got := must(sealer(0).Open(sealed, nil)); &got[0] != &sealed[1] {
		t.Error("the payload was copied")
	}
}

func TestEncryptionHidesTheTextAndNeverRepeats(t *testing.T) {
	s := sealer(0, oldKey)
	a, b := must(s.Seal(nil, text, entry)), must(s.Seal(nil, text, entry))
	if bytes.Equal(a, b) || bytes.Contains(a, []byte("plum jam")) {
		t.Errorf("%q\n%q", a, b)
	}
}

func TestTheFirstKeyEncryptsAndAllDecrypt(t *testing.T) {
	sealed := must(sealer(0, newKey, oldKey).Seal(nil, text, entry))
	wantOpens(t, sealer(0, oldKey, newKey).Open, sealed, text)
	wantRefused(t, sealer(0, oldKey), sealed, ErrUnknownKey)
	wantRefused(t, sealer(0), sealed, ErrUnknownKey)
	wantRefused(t, sealer(0, Key{newKey.ID, oldKey.Secret}), sealed, ErrCorrupt)
}

func TestASealerWithKeysRefusesAnUnencryptedPayload(t *testing.T) {
	wantRefused(t, sealer(0, oldKey), sample("plain-v1.bin"), ErrNotEncrypted)
	wantRefused(t, sealer(0, oldKey), sample("compressed-v1.bin"), ErrNotEncrypted)
}

func TestAnAlteredOrMovedPayloadIsRefused(t *testing.T) {
	// k0 is one bit from k1 and has its secret, so only the tag tells them apart.
	s := sealer(0, oldKey, Key{"k0", oldKey.Secret})
	sealed := sample("compressed-encrypted-v1.bin")
	for bit := range 8 * len(sealed) {
		altered := bytes.Clone(sealed)
		altered[bit/8] ^= 1 << (bit % 8)
		if _, err := s.Open(altered, entry); err == nil {
			t.Errorf("it opened with bit %d flipped", bit)
		}
	}
	wantRefused(t, s, must(s.Seal(nil, text, []byte("product:43"))), ErrCorrupt)
}

func TestATruncatedOrForeignPayloadIsCorrupt(t *testing.T) {
	for file, s := range map[string]*Sealer{"compressed-v1.bin": sealer(0), "encrypted-v1.bin": sealer(0, oldKey)} {
		sealed := sample(file)
		for n := range sealed {
			wantRefused(t, s, sealed[:n], ErrCorrupt)
		}
	}
	wantRefused(t, sealer(0), text, ErrCorrupt)
	wantRefused(t, sealer(0), append([]byte("\x12\x02\x1b["), text...), ErrCorrupt)
}

func TestTheAdditionalDataMayShareMemoryWithTheOutput(t *testing.T) {
	s := sealer(0, oldKey)
	for _, keep := range []int{len(entry), 3, 0} {
		buf := append(make([]byte, 0, 1000), entry...)
		out := must(s.Seal(buf[:keep], text, buf))
		if !bytes.HasPrefix(out, entry[:keep]) {
			t.Errorf("dst became %q", out[:keep])
		}
		wantOpens(t, s.Open, out[keep:], text)
	}
}

func TestADecompressionBombIsRefusedWithBoundedMemory(t *testing.T) {
	zeros := make([]byte, MaxSize)
	enc := must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	var streamed bytes.Buffer
	enc.Reset(&streamed)
	for range 16 {
		must(enc.Write(zeros))
	}
	if err := enc.Close(); err != nil {
		t.Fatal(err)
	}
	for name, bomb := range map[string][]byte{
		"a stated size":  enc.EncodeAll(make([]byte, MaxSize+1), nil),
		"no stated size": streamed.Bytes(),
		"many frames":    bytes.Repeat(enc.EncodeAll(zeros, nil), 16),
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			wantRefused(t, sealer(0), append([]byte{version1 | flagCompressed}, bomb...), ErrTooLarge)
			runtime.ReadMemStats(&after)
			// Growing a slice to MaxSize allocates about five times that in all.
			if total := after.TotalAlloc - before.TotalAlloc; total > 15*MaxSize {
				t.Errorf("allocated %d MiB", total>>20)
			}
		})
	}
	wantRefused(t, sealer(0), append([]byte{version1, 0}, zeros...), ErrTooLarge)
}

func TestNewNamesTheBadKeyAndNeverItsSecret(t *testing.T) {
	const secret = "hunter2-hunter2-hunter2"
	for want, key := range map[string]Key{
		"key 1: Secret has 23 bytes": {"k", []byte(secret)},
		"key 1: Secret has 2 bytes":  {secret, []byte("k2")},
		"key 1: ID":                  {secret + "=", newKey.Secret},
		"ID must be 1":               {"", newKey.Secret},
		"to 32":                      {strings.Repeat("k", 33), newKey.Secret},
		"same ID":                    oldKey,
	} {
		if _, err := NewSealer([]Key{oldKey, key}, 0); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheCallerMayWipeItsSecrets(t *testing.T) {
	secret := bytes.Clone(oldKey.Secret)
	s, h := sealer(0, Key{oldKey.ID, secret}), must(NewHider(secret))
	clear(secret)
	wantOpens(t, s.Open, sample("encrypted-v1.bin"), text)
	if h.Hide("42") != must(NewHider(oldKey.Secret)).Hide("42") {
		t.Error("the Hider changed")
	}
}

func TestGoroutinesShareASealerAndAHider(t *testing.T) {
	s, h := sealer(1, oldKey), must(NewHider(oldKey.Secret))
	var wg sync.WaitGroup
	for i := range 8 {
		plain := text[i:]
		hidden := h.Hide(string(plain))
		wg.Go(func() {
			for range 10 {
				wantOpens(t, s.Open, must(s.Seal(nil, plain, entry)), plain)
				if got := h.Hide(string(plain)); got != hidden {
					t.Errorf("got %s, want %s", got, hidden)
				}
			}
		})
	}
	wg.Wait()
}

// FuzzOpen uses its input both as a payload and as a plaintext.
func FuzzOpen(f *testing.F) {
	for _, c := range samples {
		f.Add(sample(c.file))
	}
	s := sealer(16, newKey, oldKey)
	f.Fuzz(func(t *testing.T, data []byte) {
		plain, err := s.OpenAny(data, entry)
		known := errors.Is(err, ErrCorrupt) || errors.Is(err, ErrUnknownKey) || errors.Is(err, ErrTooLarge)
		if err != nil && !known || len(plain) > MaxSize {
			t.Errorf("opened %d bytes, %v", len(plain), err)
		}
		if plain, err := s.Open(data, entry); err == nil && !bytes.Equal(plain, text) {
			t.Errorf("a payload that nobody sealed opened as %q", plain)
		}
		wantOpens(t, s.Open, must(s.Seal(nil, data, entry)), data)
	})
}
