package load

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"pgregory.net/rapid"
)

type (
	Base struct {
		ID   int64
		Name string `json:"name,omitempty"`
	}
	Other    struct{ ID, Count uint8 }
	hidden   struct{ Shown []string }
	Embedder struct {
		Base
		*Other
		hidden
		Name string
	}
	Tree struct {
		Left     *Tree
		Children []Tree `json:",omitzero"`
		ByName   map[string]*Tree
	}
	// Shouted has a text form, and is a map's key too.
	Shouted string
	// Kept holds on to the bytes that it is given, against the rule for an Unmarshaler.
	Kept struct{ Data []byte }
	// Stamped has the methods of its time.
	Stamped struct{ time.Time }
	Bytes   []byte
	// KeptText is Kept for a text form.
	KeptText struct{ Data []byte }
)

func (s Shouted) MarshalText() ([]byte, error) { return []byte(s + "!"), nil }
func (s *Shouted) UnmarshalText(text []byte) error {
	*s = Shouted(strings.TrimSuffix(string(text), "!"))
	return nil
}
func (k Kept) MarshalJSON() ([]byte, error)     { return json.Marshal(k.Data) }
func (k *Kept) UnmarshalJSON(data []byte) error { k.Data = data; return nil }

func (k KeptText) MarshalText() ([]byte, error)     { return k.Data, nil }
func (k *KeptText) UnmarshalText(data []byte) error { k.Data = data; return nil }

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	keyTypes  = typesOf("", 0, int8(0), uint64(0), Shouted(""), uuid.UUID{})
	leafTypes = slices.Concat(keyTypes, []reflect.Type{reflect.TypeFor[any]()}, typesOf(
		false, int64(0), uint16(0), float32(0), 0.0, []byte{}, Bytes{}, time.Time{}, time.Duration(0), json.RawMessage{}, json.Number(""),
		Embedder{}, Tree{}, Kept{}, KeptText{}, Stamped{}, sql.NullString{}, sql.NullTime{}, big.Int{}, netip.Addr{}, decimal.Decimal{}, pgtype.Text{}, struct{}{}))
)

func drawType(t *rapid.T, depth int) reflect.Type {
	kind := 0
	if depth > 0 {
		kind = rapid.IntRange(0, 6).Draw(t, "kind")
	}
	switch kind {
	case 0:
		return rapid.SampledFrom(leafTypes).Draw(t, "leaf")
	case 1:
		return reflect.PointerTo(drawType(t, depth-1))
	case 2:
		return reflect.SliceOf(drawType(t, depth-1))
	case 3:
		return reflect.ArrayOf(rapid.IntRange(0, 2).Draw(t, "length"), drawType(t, depth-1))
	case 4:
		return reflect.MapOf(rapid.SampledFrom(keyTypes).Draw(t, "key"), drawType(t, depth-1))
	}
	var fields []reflect.StructField
	names := rapid.Permutation([]string{"ID", "Id", "Name", "NAME", "A", "Élan", "K", "X1", "X2", "X3", "X4", "X5", "X6", "X7", "X8", "X9", "X10", "X11"}).Draw(t, "names")
	for _, name := range names[:rapid.SampledFrom([]int{1, 2, 3, 9, 18}).Draw(t, "fields")] {
		tag := rapid.SampledFrom([]string{"", "", "id", "name", "k", "a<b", "naïve", "-"}).Draw(t, "name") +
			rapid.SampledFrom(append(slices.Repeat([]string{"", "", ",omitempty", ",omitzero"}, 8), ",string")).Draw(t, "option")
		fields = append(fields, reflect.StructField{Name: name, Type: drawType(t, (depth-1)/(1+len(fields)/3)), Tag: reflect.StructTag(fmt.Sprintf("json:%q", tag))})
	}
	return reflect.StructOf(fields)
}

func drawText(t *rapid.T) string {
	return rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"null", "\"\\/<\u2028\x00", "\xe9", "😀", strings.Repeat("long\n", 20)})).Draw(t, "text")
}

// fill gives v a random value.
func fill(t *rapid.T, v reflect.Value, depth int) {
	if depth == 0 || rapid.IntRange(0, 7).Draw(t, "zero") == 7 {
		return
	}
	number := func() int64 { return rapid.Int64().Draw(t, "number") }
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.Unix(number()%1e10, number()%1e9).In(time.FixedZone("", int(number()%12)*1800))
	case *json.RawMessage:
		*p = []byte(rapid.SampledFrom([]string{"null", `{"a": [1, "\u00e9"]}`, "1e400"}).Draw(t, "raw"))
	case *json.Number:
		*p = json.Number(fmt.Sprint(number()))
	case *big.Int:
		p.Lsh(big.NewInt(number()), 70)
	case *decimal.Decimal:
		*p = decimal.New(number(), -3)
	case *netip.Addr:
		*p = netip.AddrFrom4([4]byte{10, 0, 0, byte(number())})
	case *float32:
		*p = rapid.Float32().Draw(t, "float")
	case *float64:
		*p = rapid.Float64().Draw(t, "float")
	case *any:
		held := reflect.New(drawType(t, 1)).Elem()
		fill(t, held, depth-1)
		*p = held.Interface()
	default:
		fillByKind(t, v, depth)
	}
}

func fillByKind(t *rapid.T, v reflect.Value, depth int) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(drawText(t))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem(), depth-1)
	case reflect.Slice, reflect.Array:
		if n := rapid.IntRange(0, 3).Draw(t, "length"); v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			fill(t, v.Index(i), depth-1)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range rapid.IntRange(0, 2).Draw(t, "length") {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(t, key, 2)
			fill(t, value, depth-1)
			v.SetMapIndex(key, value)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if f := v.Field(i); f.CanSet() {
				fill(t, f, depth-1)
			} else if v.Type().Field(i).Anonymous {
				fillByKind(t, f, depth)
			}
		}
	default:
		v.Set(reflect.ValueOf(rapid.Int64().Draw(t, "number")).Convert(v.Type()))
	}
}

// sameAsTheStandardLibrary decodes data both ways. Another value is decoded before
// they are compared, which would overwrite a buffer that the first still used.
func sameAsTheStandardLibrary(t rapid.TB, typ reflect.Type, data []byte) {
	want, got := reflect.New(typ).Interface(), reflect.New(typ).Interface()
	wantErr, err := json.Unmarshal(slices.Clone(data), want), JSONDecoder(typ)(slices.Clone(data), got)
	_ = JSONDecoder(reflect.TypeFor[string]())([]byte(`"`+strings.Repeat("x", max(len(data)-2, 0))+`"`), new(string))
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Fatalf("%v from %s:\ngot  %+v, %v\nwant %+v, %v", typ, data, reflect.ValueOf(got).Elem(), err, reflect.ValueOf(want).Elem(), wantErr)
	}
}

func TestTheDefaultCodecGivesTheValuesOfTheStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 5 {
			value := reflect.New(drawType(t, 3))
			fill(t, value.Elem(), 6)
			if data, err := json.Marshal(value.Interface()); err == nil {
				sameAsTheStandardLibrary(t, value.Type().Elem(), data)
			}
		}
	})
}

func TestTheDefaultCodecOnTypesThatDecodersDisagreeAbout(t *testing.T) {
	sameAsTheStandardLibrary(t, reflect.TypeFor[map[string][]*float32](), []byte(`{"a":[3.4028235e+38,7.038531e-26]}`))
	sameAsTheStandardLibrary(t, reflect.TypeFor[struct {
		S Shouted `json:",string"`
	}](), []byte(`{"S":"hello!"}`))
	sameAsTheStandardLibrary(t, reflect.TypeFor[[]KeptText](), []byte(`["bob"]`))
}

// Earlier versions of goccy crashed on these, or on the call after them.
func TestTheDefaultDecoderRefusesCutOffEscapes(t *testing.T) {
	var value struct {
		ID   string
		Meta map[string][]string
		Data json.RawMessage
	}
	for range 10 {
		for _, text := range []string{`[{"x":1},{"y":`, `{"\`, `{"\29\`} {
			if JSONDecoder(reflect.TypeOf(value))([]byte(text), &value) == nil {
				t.Errorf("%s was accepted", text)
			}
		}
	}
}

// Bytes in Redis may have been damaged.
func FuzzTheDefaultDecoderSurvivesAnyBytes(f *testing.F) {
	f.Add([]byte(`{"E":{"ID":1,"name":"\ud83d\ude00","Shown":["a"]},"T":{"Children":[{}]},"A":[1.5,{"a":null}],"B":"AQ==","At":"2026-01-02T03:04:05Z"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var value struct {
			E  Embedder
			T  *Tree
			A  any
			B  []byte
			At time.Time
		}
		if JSONDecoder(reflect.TypeOf(value))(data, &value) == nil && !json.Valid(data) {
			t.Errorf("%q was accepted", data)
		}
	})
}
