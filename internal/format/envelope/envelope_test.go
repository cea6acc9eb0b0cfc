package envelope_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/format/envelope"
)

var (
	place  = envelope.Place{Key: "shop:product:42", Version: "v"}
	header = envelope.Header{
		Epoch: 1<<63 + 1, Stamp: 2, KeyStamp: 3, Born: 4, Fresh: 5, Stale: 6, Keep: 7,
		Took: 8 * time.Microsecond, NotFound: true, Scoped: true, Deps: []string{"#category:7", "*stock"},
	}
)

func encode(tb testing.TB, h envelope.Header, payload []byte, keys ...envelope.Key) ([]byte, *envelope.Sealer) {
	tb.Helper()
	sealer, err := envelope.NewSealer(keys, 0)
	if err != nil {
		tb.Fatal(err)
	}
	data, err := envelope.Encode(h, payload, place, sealer)
	if err != nil {
		tb.Fatal(err)
	}
	return data, sealer
}

func TestAnEncryptedEntryOpensOnlyUnchangedAndInItsPlace(t *testing.T) {
	data, sealer := encode(t, header, []byte("value"), envelope.Key{ID: "k", Secret: make([]byte, 16)})
	opens := func(data []byte, at envelope.Place) bool {
		entry, err := envelope.Parse(data)
		if err != nil {
			return false
		}
		payload, err := entry.Payload(at, sealer)
		if err == nil && (string(payload) != "value" || !reflect.DeepEqual(entry.Header, header)) {
			t.Errorf("it opened as %+v, %q", entry.Header, payload)
		}
		return err == nil
	}
	if !opens(data, place) {
		t.Fatal("it does not open")
	}
	if opens(data, envelope.Place{Key: "shop:product:4", Version: "2v"}) {
		t.Error("it opens in another place")
	}
	for i := range data {
		changed := bytes.Clone(data)
		if changed[i] ^= 1; opens(changed, place) || opens(data[:i], place) {
			t.Errorf("it opens when changed or cut at byte %d", i)
		}
	}
}

func FuzzAHeaderSurvivesARoundTrip(f *testing.F) {
	data, sealer := encode(f, header, []byte("value"))
	f.Add(data)
	f.Add(data[:63])
	f.Add([]byte("another program's value"))
	f.Fuzz(func(t *testing.T, data []byte) {
		entry, err := envelope.Parse(data)
		if err != nil {
			return
		}
		payload, _ := entry.Payload(place, sealer)
		slices.Sort(entry.Deps)
		data, _ = encode(t, entry.Header, payload)
		if again, err := envelope.Parse(data); err != nil || !reflect.DeepEqual(again.Header, entry.Header) {
			t.Errorf("%+v came back as %+v, %v", entry.Header, again.Header, err)
		}
	})
}
