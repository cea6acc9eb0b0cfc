package gotype

import (
	"encoding/json"
	"math"
	"math/big"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for a machine without zones
	"unsafe"

	"pgregory.net/rapid"
)

func difference[V any](a, b V) (path string, differs bool) {
	return Difference(reflect.TypeFor[V](), unsafe.Pointer(&a), unsafe.Pointer(&b))
}

func wantEqual[V any](t *testing.T, a, b V) {
	t.Helper()
	if path, differs := difference(a, b); differs || path != "" {
		t.Errorf("values of type %T differ at %q", a, path)
	}
}

func wantPath[V any](t *testing.T, a, b V, want string) {
	t.Helper()
	for range 2 {
		if path, differs := difference(a, b); !differs || path != want {
			t.Errorf("%T: got %q, %v; want %q", a, path, differs, want)
		}
		a, b = b, a
	}
}

func roundTrip[V any](t *testing.T, v V) (back V) {
	t.Helper()
	data, err := json.Marshal(v)
	if err == nil {
		err = json.Unmarshal(data, &back)
	}
	if err != nil {
		t.Fatal(err)
	}
	return back
}

type (
	owner struct{ secret string }
	item  struct {
		Price int `json:"-"`
	}
	order struct {
		Owner *owner
		Items []item `json:",omitempty"`
		Attrs map[string]any
		At    time.Time
		Total *big.Int
		Raw   json.RawMessage
		IP    net.IP
		Seen  map[time.Time]int
	}
)

func TestWhatJSONLosesIsNamed(t *testing.T) {
	for want, v := range map[string]order{
		"Owner.secret":  {Owner: &owner{"s"}},
		"Items[].Price": {Items: []item{{0}, {5}}},
		"Attrs[]":       {Attrs: map[string]any{"private": 1}},
	} {
		wantPath(t, v, roundTrip(t, v), want)
	}
}

func TestWhatJSONKeepsIsEqual(t *testing.T) {
	v := order{
		Attrs: map[string]any{"a": []any{1.5, nil, "x"}},
		At:    time.Now(),
		Total: big.NewInt(0),
		Raw:   json.RawMessage(`{"a":"b"}`),
		IP:    net.IP{127, 0, 0, 1},
		Seen:  map[time.Time]int{time.Now(): 1, time.Now().Add(time.Hour): 2},
	}
	wantEqual(t, v, roundTrip(t, v))
}

func TestThePathEndsWhereTheValuesPart(t *testing.T) {
	wantPath(t, 1, 2, "")
	wantPath[any](t, nil, 0, "")
	wantPath[any](t, 1, 1.0, "")
	wantPath(t, []byte("a"), []byte("b"), "[]")
	wantPath(t, []byte("a"), nil, "")
	wantPath(t, [1]item{{1}}, [1]item{{2}}, "[].Price")
	wantPath(t, order{Owner: &owner{}}, order{}, "Owner")
	wantPath(t, order{Items: []item{{}}}, order{}, "Items")
	wantPath(t, order{Total: big.NewInt(1)}, order{Total: big.NewInt(2)}, "Total")
	wantPath(t, map[string]int{"a": 1}, map[string]int{"b": 1}, "[]")
	wantPath(t, map[string]any{"a": owner{"x"}}, map[string]any{"a": owner{"y"}}, "[].secret")
}

func TestNilDiffersFromEmptyAndNaNEqualsNaN(t *testing.T) {
	nan := math.NaN()
	wantPath(t, []int{}, nil, "")
	wantPath(t, map[int]int{}, nil, "")
	wantEqual[any](t, nil, nil)
	wantEqual(t, nan, nan)
	wantEqual(t, complex(nan, 1), complex(nan, 1))
	wantPath(t, nan, 0, "")
}

func TestTimesCompareByInstantAndZone(t *testing.T) {
	type private struct{ at map[int]any }
	hide := func(v any) private { return private{map[int]any{0: v}} }
	now := time.Now()
	east, alias := now.In(time.FixedZone("A", 3600)), now.In(time.FixedZone("A", 3600))
	wantEqual(t, now, now.Round(0))
	wantEqual(t, hide(east), hide(alias))
	wantEqual(t, day(east), day(alias))
	wantPath(t, hide(east), hide(now.UTC()), "at[]")
	wantPath(t, east, now.In(time.FixedZone("B", 3600)), "")
	london, err := time.LoadLocation("Europe/London")
	if err != nil {
		t.Fatal(err)
	}
	winter := time.Date(2026, 1, 1, 0, 0, 0, 0, london)
	wantPath(t, winter, winter.In(time.FixedZone("GMT", 0)), "")
	wantPath(t, now, now.Add(1), "")
	wantPath(t, time.FixedZone("A", 0), time.UTC, "")
}

func TestMapKeysCompareAsValuesDo(t *testing.T) {
	nan := math.NaN()
	wantEqual(t, map[float64]int{nan: 1, math.NaN(): 2}, map[float64]int{nan: 2, math.NaN(): 1})
	wantEqual(t, map[*node]int{{V: 1}: 1, {V: 2}: 2}, map[*node]int{{V: 2}: 2, {V: 1}: 1})
	wantPath(t, map[*node]item{{V: 1}: {1}}, map[*node]item{{V: 1}: {2}}, "[].Price")

	// A failed attempt to pair two entries must not leave their values marked as equal.
	one, two := &item{1}, &item{2}
	wantPath(t, map[float64]*item{nan: one, math.NaN(): one}, map[float64]*item{nan: two, math.NaN(): two}, "[].Price")
}

func TestCyclesEnd(t *testing.T) {
	ring := func(v int) *node {
		n := &node{Next: &node{V: v}}
		n.Next.Next = n
		return n
	}
	knot := func() map[any]any {
		m, s := map[any]any{}, []any{nil}
		s[0], m["s"], m["m"], m[&m] = s, s, m, ring(1)
		return m
	}
	wantEqual(t, ring(1), ring(1))
	wantPath(t, ring(1), ring(2), "Next.V")
	wantEqual(t, knot(), knot())
}

func TestSharedPartsAreComparedOnce(t *testing.T) {
	diamonds := func() (v []any) {
		for range 100 {
			v = []any{v, v}
		}
		return v
	}
	wantEqual(t, diamonds(), diamonds())
}

func TestALongListGivesAShortPath(t *testing.T) {
	list := func(length, last int) *node {
		n := &node{V: last}
		for range length {
			n = &node{Next: n}
		}
		return n
	}
	for _, length := range []int{100, 2*maxDepth + 100} {
		wantEqual(t, list(length, 1), list(length, 1))
		wantPath(t, list(length, 1), list(length, 2), "..."+strings.Repeat("Next.", maxSteps-1)+"V")
	}
}

func TestValuesThatNoCodecTakesStillCompare(t *testing.T) {
	type odd struct {
		f func() time.Time
		c chan int
		v reflect.Value
		r json.RawMessage
	}
	c := make(chan int)
	wantEqual(t, odd{f: time.Now, c: c, r: []byte("{")}, odd{f: time.Now, c: c, r: []byte("{")})
	wantEqual(t, odd{v: reflect.ValueOf(1)}, odd{v: reflect.ValueOf(1)})
	wantPath(t, odd{f: time.Now}, odd{}, "f")
	wantPath(t, odd{c: c}, odd{}, "c")
	wantPath(t, odd{r: []byte("{")}, odd{r: []byte("[")}, "r[]")
}

func TestPlainDataDiffersExactlyWhenItsJSONDoes(t *testing.T) {
	type data struct {
		On   *bool            `json:",omitempty"`
		List []bool           `json:",omitempty"`
		Map  map[uint8][1]int `json:",omitempty"`
	}
	gen := rapid.Custom(func(t *rapid.T) data {
		values := rapid.SampledFrom([][1]int{{0}, {1}})
		return data{
			rapid.Ptr(rapid.Bool(), true).Draw(t, "on"),
			rapid.SliceOfN(rapid.Bool(), 0, 1).Draw(t, "list"),
			rapid.MapOfN(rapid.Uint8Max(1), values, 0, 1).Draw(t, "map"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := gen.Draw(t, "a"), gen.Draw(t, "b")
		x, _ := json.Marshal(a)
		y, _ := json.Marshal(b)
		if _, differs := difference(a, b); differs != (string(x) != string(y)) {
			t.Fatalf("%s and %s: differs is %v", x, y, differs)
		}
	})
}
