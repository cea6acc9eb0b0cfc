package gotype

import (
	"database/sql"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

func of[T any]() string { return Of(reflect.TypeFor[T]()) }

type (
	day   time.Time
	money struct{ Cents int }
	price struct{ Cents int }
	node  struct {
		V    int
		Next *node
	}
)

func (money) MarshalText() ([]byte, error)  { return nil, nil }
func (*price) MarshalText() ([]byte, error) { return nil, nil }

// A change to this text makes every stored entry a miss.
func TestTheDescriptionIsStable(t *testing.T) {
	type value struct {
		ID   int64 `json:"id"`
		At   time.Time
		Cost money
		List *node
		Tags map[string][2]any
	}
	const want = `#1 = money(text) struct{Cents int}
#2 = struct{V int; Next @1}
@1 = *#2
#3 = [2]any
#4 = map[string]#3
#5 = struct{ID int64 "json:\"id\""; At time.Time; Cost #1; List @1; Tags #4}
#5`
	if got := of[value](); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAnyChangeAtAnyDepthChangesTheDescription(t *testing.T) {
	type (
		plain struct{ Cents int }
		loop  []loop
		tree  map[string]tree
	)
	seen := map[string]reflect.Type{}
	for _, value := range []any{
		struct{}{}, struct{ A int }{}, struct{ B int }{}, struct{ a int }{}, struct{ A int64 }{},
		struct{ A, B int }{}, struct{ B, A int }{}, struct{ A *int }{}, struct{ A any }{}, struct{ A error }{},
		struct {
			A int `json:"a"`
		}{},
		struct{ plain }{}, struct{ plain plain }{}, plain{}, money{}, price{},
		[]int{}, [1]int{}, [2]int{}, map[int]string{}, map[string]int{}, map[string]string{},
		time.Time{}, day{}, time.Second, int64(0), big.Int{}, sql.Null[int]{}, sql.Null[string]{},
		node{}, loop{}, tree{},
	} {
		inner := reflect.TypeOf(value)
		deep := reflect.StructOf([]reflect.StructField{{Name: "F", Type: reflect.SliceOf(reflect.PointerTo(inner))}})
		text := Of(reflect.MapOf(reflect.TypeFor[string](), deep))
		if other := seen[text]; other != nil {
			t.Errorf("%s and %s are both\n%s", inner, other, text)
		}
		seen[text] = inner
	}
}

func TestTheNamesOfPlainTypesDoNotCount(t *testing.T) {
	type (
		id   int
		x    struct{ N int }
		y    struct{ N id }
		link struct {
			V    id
			Next *link
		}
	)
	for _, texts := range [][2]string{
		{of[x](), of[y]()},
		{of[struct{ A, B x }](), of[struct {
			A x
			B y
		}]()},
		{of[sql.Null[x]](), of[sql.Null[y]]()},
		{of[node](), of[link]()},
	} {
		if texts[0] != texts[1] {
			t.Errorf("%s\ndiffers from\n%s", texts[0], texts[1])
		}
	}
}

func TestTheInternalsOfTheStandardLibraryDoNotCount(t *testing.T) {
	for got, want := range map[string]string{
		of[time.Time]():  "time.Time",
		of[big.Int]():    "math/big.Int",
		of[netip.Addr](): "net/netip.Addr",
		of[day]():        "#1 = struct{<time>}\n#1",
		of[sync.Mutex](): "#1 = sync.Mutex struct{<sync>}\n#1",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestASharedTypeIsDescribedOnce(t *testing.T) {
	// The types are declared, since the names that reflect makes up would double too.
	type (
		l0 struct{ A, B, C, D, E, F, G, H *int }
		l1 struct{ A, B, C, D, E, F, G, H *l0 }
		l2 struct{ A, B, C, D, E, F, G, H *l1 }
		l3 struct{ A, B, C, D, E, F, G, H *l2 }
		l4 struct{ A, B, C, D, E, F, G, H *l3 }
	)
	if text := of[l4](); strings.Count(text, "struct") != 5 {
		t.Error(text)
	}
}
