package larder_test

import (
	"context"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for a machine without zones

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// An account hides its data, encodes only its id, and is Equal to any with that id.
type account struct {
	id   int
	hash string
}

func (a account) MarshalJSON() ([]byte, error)     { return json.Marshal(a.id) }
func (a *account) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &a.id) }
func (a account) Equal(b account) bool             { return a.id == b.id }

type profile struct {
	Name    string
	Secret  string `json:"-"`
	hidden  int
	Raw     json.RawMessage
	Labels  []string `json:",omitempty"`
	Extra   any
	At      time.Time
	Score   float64
	Account account
}

func TestGetReturnsWhatTheLoaderReturned(t *testing.T) {
	t.Parallel()
	york, err := time.LoadLocation("America/New_York")
	must(t, err)
	changes := map[string]func(*profile){
		"":             func(*profile) {},
		"Secret":       func(p *profile) { p.Secret = "token" },
		"hidden":       func(p *profile) { p.hidden = 1 },
		"Name":         func(p *profile) { p.Name = "caf\xe9" },
		"Raw nil":      func(p *profile) { p.Raw = nil },
		"Raw escaped":  func(p *profile) { p.Raw = []byte(`"A & B"`) },
		"Raw spaced":   func(p *profile) { p.Raw = []byte(`{"a": 1}`) },
		"Labels":       func(p *profile) { p.Labels = []string{} },
		"Extra":        func(p *profile) { p.Extra = 1 },
		"At":           func(p *profile) { p.At = p.At.In(york) },
		"Account":      func(p *profile) { p.Account.hash = "bcrypt" },
		"Inf in Score": func(p *profile) { p.Score = math.Inf(1) },
	}
	server := testserver.StartRedis(t)
	for name, change := range changes {
		want := profile{Name: "Ann \ufffd <b>", Raw: []byte("{}"), Extra: "text", At: time.Unix(1e9, 5).UTC(), Account: account{id: 7}}
		change(&want)
		book, cfg := new(logBook), calm
		cfg.Logger = book.logger()
		load := func(context.Context, string) (profile, error) { return want, nil }
		a := newCache(t, open(t, server.URL(), cfg), "profile", load, larder.Options[string, profile]{})
		b := newCache(t, open(t, server.URL(), cfg), "profile", load, larder.Options[string, profile]{})
		elsewhere := larder.FromLoader
		if name == "" {
			elsewhere = larder.FromRedis
		}
		for i, source := range []larder.Source{larder.FromLoader, larder.FromLocal, elsewhere} {
			got, info, err := []*larder.Cache[string, profile]{a, a, b}[i].GetInfo(t.Context(), name)
			if err != nil || info.Source != source || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v from %s and %v; want %+v from %s", name, got, info.Source, err, want, source)
			}
		}
		field, _, _ := strings.Cut(name, " ")
		if said := book.count("this process only") == 2 && book.count(field) >= 2; said != (name != "") {
			t.Errorf("%s: the log has:\n%s", name, book)
		}
		wantEqual(t, "values in the log", book.count("token")+book.count("bcrypt"), 0)
	}
}

func TestEveryValueIsComparedAndNotASample(t *testing.T) {
	t.Parallel()
	cache := newCache(t, open(t, "", calm), "item", func(_ context.Context, key string) (string, error) { return key, nil }, larder.Options[string, string]{})
	for n := range 1100 {
		key := strings.Repeat("a", n)
		if n > 1050 {
			key += "\xe9"
		}
		wantGet(t, cache, key, key)
	}
}

// A keeper holds on to the text that it is given, which encoding/json lets it get away with.
type keeper struct{ text []byte }

func (k keeper) MarshalText() ([]byte, error)     { return k.text, nil }
func (k *keeper) UnmarshalText(text []byte) error { k.text = text; return nil }

func TestATypeThatKeepsItsTextNeverGetsAnotherKeys(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	load := func(_ context.Context, key string) (keeper, error) { return keeper{[]byte(key)}, nil }
	for range 2 { // the first loads, and the second reads Redis
		cache := newCache(t, open(t, server.URL(), calm), "user", load, larder.Options[string, keeper]{})
		for _, key := range []string{"bob", "ann", "eve", "bob", "ann", "eve"} {
			got, err := cache.Get(t.Context(), key)
			wantEqual(t, key, outcome[string]{string(got.text), err}, outcome[string]{value: key})
		}
		wantEqual(t, "values kept out of Redis", cache.Stats().Unstorable, 0)
	}
}
