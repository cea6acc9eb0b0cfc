package keys

import (
	"errors"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/uuid"
)

const idText = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

var (
	someID   = uuid.MustParse(idText)
	errColor = errors.New("no such color")
)

// color is an integer that marshals through a pointer, and cannot unmarshal.
type color int

func (c *color) MarshalText() ([]byte, error) {
	if *c != 1 {
		return nil, errColor
	}
	return []byte("red"), nil
}

// lossy does not unmarshal to what it marshalled.
type lossy string

func (l lossy) MarshalText() ([]byte, error) { return []byte(l), nil }
func (l *lossy) UnmarshalText(text []byte) error {
	*l = lossy(strings.ToLower(string(text)))
	return nil
}

type taggedText struct {
	Lang string `larder:"variant"`
}

func (t taggedText) MarshalText() ([]byte, error) { return []byte(t.Lang), nil }

type (
	pair     struct{ A, B string }
	wrapped  struct{ uuid.UUID }
	promoted struct {
		uuid.UUID
		Page int
	}
	localized struct {
		ID   int
		Lang string `larder:"variant"`
	}
)

func mustNew[K comparable](tb testing.TB) *Encoder[K] {
	tb.Helper()
	e, err := New[K]()
	if err != nil {
		tb.Fatal(err)
	}
	return e
}

// wantText checks the text of key in both directions.
func wantText[K comparable](t *testing.T, key K, wantID, wantVariant string) {
	t.Helper()
	e := mustNew[K](t)
	if id, variant, err := e.Encode(key); id != wantID || variant != wantVariant || err != nil {
		t.Errorf("Encode(%#v) = %q, %q, %v; want %q, %q", key, id, variant, err, wantID, wantVariant)
	}
	if got, err := e.Decode(wantID, wantVariant); got != key || err != nil {
		t.Errorf("Decode(%q, %q) = %#v, %v; want %#v", wantID, wantVariant, got, err, key)
	}
}

func wantError(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want an error that mentions %q", err, mention)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestALonePartStandsUnescaped(t *testing.T) {
	for _, s := range []string{"", "a:b%3A", "\xff\x00", "{x}*#"} {
		wantText(t, s, s, "")
		wantText(t, struct{ S string }{s}, s, "")
	}
	wantText(t, -42, "-42", "")
	wantText(t, true, "true", "")
	wantText(t, netip.IPv6Loopback(), "::1", "")
	wantText(t, struct{}{}, "", "")
}

func TestIntegersOfEveryWidthAreDecimal(t *testing.T) {
	wantText(t, struct {
		A int8
		B int16
		C int32
		D int64
	}{math.MinInt8, math.MinInt16, math.MinInt32, math.MinInt64}, "-128:-32768:-2147483648:-9223372036854775808", "")
	wantText(t, struct {
		A uint8
		B uint16
		C uint32
		D uint64
		E uint
		F uintptr
	}{math.MaxUint8, math.MaxUint16, math.MaxUint32, math.MaxUint64, 7, 8}, "255:65535:4294967295:18446744073709551615:7:8", "")
}

func TestSeveralPartsAreEscapedAndJoined(t *testing.T) {
	wantText(t, pair{"a:b", "c"}, "a%3Ab:c", "")
	wantText(t, pair{"a", "b:c"}, "a:b%3Ac", "")
	wantText(t, pair{"%3A", ""}, "%253A:", "")
	wantText(t, pair{strings.Repeat(":", 500), "x"}, strings.Repeat("%3A", 500)+":x", "")
}

func TestEveryFieldButABlankOneCounts(t *testing.T) {
	type key struct {
		pair
		_     float64
		on    bool
		inner struct{ addr netip.Addr }
	}
	k := key{pair: pair{"a", "b"}, on: true}
	k.inner.addr = netip.IPv6Loopback()
	wantText(t, k, "a:b:true:%3A%3A1", "")
}

func TestAPromotedMarshalerDoesNotHideOtherFields(t *testing.T) {
	wantText(t, wrapped{someID}, idText, "")
	wantText(t, promoted{someID, 3}, idText+":3", "")
	wantText(t, struct{ promoted }{promoted{someID, 3}}, idText+":3", "")
}

func TestVariantPartsStayOutOfTheID(t *testing.T) {
	wantText(t, localized{42, "a:b"}, "42", "a:b")
	wantText(t, struct {
		View pair `larder:"variant"`
		ID   string
	}{pair{"de", "x:y"}, "a:b"}, "a:b", "de:x%3Ay")
	wantText(t, struct {
		uuid.UUID `larder:"variant"`
	}{someID}, "", idText)
	if !mustNew[localized](t).HasVariants() || mustNew[pair](t).HasVariants() {
		t.Error("HasVariants is wrong")
	}
}

func TestMarshalTextWinsOverTheKindAndItsErrorIsKept(t *testing.T) {
	e := mustNew[struct{ paint color }](t)
	if id, _, err := e.Encode(struct{ paint color }{1}); id != "red" {
		t.Errorf("got %q, %v", id, err)
	}
	if _, _, err := e.Encode(struct{ paint color }{2}); !errors.Is(err, errColor) {
		t.Errorf("got %v", err)
	}
	wantError(t, e.CanDecode(), "paint of type keys.color has MarshalText but no UnmarshalText")
	wantError(t, errOf(e.Decode("red", "")), "no UnmarshalText")
}

func TestNewNamesTheFieldItRefuses(t *testing.T) {
	wantError(t, errOf(New[float64]()), "key type float64")
	wantError(t, errOf(New[complex64]()), "key type complex64")
	wantError(t, errOf(New[*uuid.UUID]()), "key type *uuid.UUID")
	wantError(t, errOf(New[any]()), "key type interface {}")
	wantError(t, errOf(New[[2]int]()), "key type [2]int")
	wantError(t, errOf(New[struct{ A struct{ c chan int } }]()), "field A.c of type chan int")
	wantError(t, errOf(New[struct{ *big.Int }]()), "field Int of type *big.Int")
	wantError(t, errOf(New[struct {
		Lang string `larder:"varies"`
	}]()), "Lang of type string has the tag `larder:\"varies\"`")
	wantError(t, errOf(New[taggedText]()), "field Lang would have no effect")
}

func TestDecodeRefusesTextThatEncodeNeverWrites(t *testing.T) {
	wantError(t, errOf(mustNew[int](t).Decode("007", "")), "different text")
	wantError(t, errOf(mustNew[int8](t).Decode("128", "")), "out of range")
	wantError(t, errOf(mustNew[int](t).Decode("1", "de")), "no variant")
	wantError(t, errOf(mustNew[pair](t).Decode("a:b:c", "")), "2 parts in its id")
	wantError(t, errOf(mustNew[pair](t).Decode("a%:b", "")), "different text")
	wantError(t, errOf(mustNew[uuid.UUID](t).Decode("x", "")), "UnmarshalText")
	wantError(t, errOf(mustNew[lossy](t).Decode("A", "")), "different text")
	if _, err := mustNew[uint](t).Decode("private", ""); err == nil || strings.Contains(err.Error(), "private") {
		t.Errorf("got %v, want an error without the id", err)
	}
}

func TestShapeListsThePartsInOrder(t *testing.T) {
	type key struct {
		L     localized
		Owner uuid.UUID
	}
	if got, want := mustNew[key](t).Shape(), "L.ID int; L.Lang string variant; Owner text(UUID)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func wantAllocations[K comparable](t *testing.T, key K, want float64) {
	t.Helper()
	e := mustNew[K](t)
	if got := testing.AllocsPerRun(10, func() { _, _, _ = e.Encode(key) }); got > want {
		t.Errorf("Encode(%#v) allocates %v times, want at most %v", key, got, want)
	}
}

func TestEncodeAllocatesOnlyItsResults(t *testing.T) {
	wantAllocations(t, "text", 0)
	wantAllocations(t, 123456, 1)
	wantAllocations(t, pair{"a:b", "c"}, 1)
	wantAllocations(t, localized{123456, "de"}, 1)
}

// FuzzEncode uses its strings both as parts of keys and as text to decode.
func FuzzEncode(f *testing.F) {
	type key struct {
		A, b string
		N    int64
		V, W string `larder:"variant"`
	}
	e := mustNew[key](f)
	f.Add("a:b", "c", "a", "b:c", int64(0))
	f.Add("%3A", ":", "%25", "\xff", int64(-1))
	f.Add("a:b:1", "c:d", "", "", int64(1))
	f.Fuzz(func(t *testing.T, a, b, c, d string, n int64) {
		owners := map[[2]string]key{}
		for _, k := range []key{{a, b, n, c, d}, {c, d, n, a, b}, {a, b, n, a, b}, {a + ":" + b, "", n, c, d}, {a, b + ":", n, c, d}} {
			id, variant, _ := e.Encode(k)
			if other, taken := owners[[2]string{id, variant}]; taken && other != k {
				t.Errorf("%#v and %#v are both %q, %q", k, other, id, variant)
			}
			owners[[2]string{id, variant}] = k
			if got, err := e.Decode(id, variant); got != k || err != nil {
				t.Errorf("%#v came back as %#v, %v", k, got, err)
			}
		}
		if k, err := e.Decode(a, b); err == nil {
			wantText(t, k, a, b)
		}
	})
}
