package load

import (
	"encoding/json"
	"log/slog"
	"reflect"
	"testing"
	"time"
	"unsafe"

	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func startTier(t *testing.T) *RedisTier {
	sealer, err := envelope.NewSealer(nil, -1)
	if err != nil {
		t.Fatal(err)
	}
	layout, err := keys.LayoutOf(reflect.TypeFor[int]())
	if err != nil {
		t.Fatal(err)
	}
	st := store.New(store.Config{Primary: testserver.StartRedis(t).Client(), Namespace: "n", Timeout: time.Minute, Owned: true})
	n := node.Start(node.Config{
		Store: st, Namespace: "n", MaxLag: time.Hour, Timeout: time.Minute, Marks: 64, MaxPending: 8, Sealer: sealer, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { _ = n.Close(t.Context()) })
	return &RedisTier{Node: n, Loader: &Loader{
		Node: n, Name: "item", Keys: layout, Bound: n.State.NewBound(time.Hour, 0, ""),
		Codec: Codec{reflect.TypeFor[string](), json.Marshal, json.Unmarshal},
	}}
}

func TestWhichEntriesInRedisAreStillValid(t *testing.T) {
	// The position of the one invalidation, and that of the stamp of an entry from before it.
	const before, marked = 1 << 55, 1<<55 + 10
	for name, c := range map[string]struct {
		ref        string // what is invalidated
		change     func(*envelope.Header)
		payload    string
		valid      bool
		unreadable int64
	}{
		"another key was invalidated": {ref: "item:2", valid: true},
		"its key was":                 {ref: "item:1"},
		"its tag was":                 {ref: "#tag"},
		"its cache was":               {ref: "*item"},
		"it was loaded since":         {ref: "#tag", change: func(h *envelope.Header) { h.Stamp, h.KeyStamp = marked, marked }, valid: true},
		"it is of another epoch":      {ref: "item:2", change: func(h *envelope.Header) { h.Epoch++ }},
		"it rests on a closed source": {ref: "item:2", change: func(h *envelope.Header) { h.Deps = []string{"*@db"} }},
		"it does not decode":          {ref: "item:2", payload: "{", unreadable: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tier := startTier(t)
			state := tier.Node.State
			h := envelope.Header{Epoch: state.View().Epoch, Stamp: before, KeyStamp: before, Deps: []string{"#tag"}}
			if c.change != nil {
				c.change(&h)
			}
			if c.payload == "" {
				c.payload = `"value"`
			}
			at := entry.Address{Ref: "item:1", Subject: marks.Subject{Key: "item:1", Clear: "*item"}}
			data, err := envelope.Encode(h, []byte(c.payload), at.Place, tier.Node.Sealer())
			if err != nil {
				t.Fatal(err)
			}
			state.Update(func(v *view.View) { state.Mark(v, []string{c.ref}, marked) })

			session, found := tier.Node.Breaker.Session(), make([]*entry.Entry, 1)
			f := flight.New(entry.Key{Ptr: unsafe.Pointer(new(1))}, at, tier.Loader.Bound, state.Clock.Now())
			tier.Open(&session, []*flight.Flight{f}, store.Primary, func(int) []byte { return data }, found)
			if e := found[0]; (e != nil) != c.valid || e != nil && entry.ValueAs[string](e.Value) != "value" {
				t.Errorf("got %+v, and valid is %v", e, c.valid)
			}
			if got := tier.Unreadable.Load(); got != c.unreadable {
				t.Errorf("%d were unreadable, want %d", got, c.unreadable)
			}
		})
	}
}
