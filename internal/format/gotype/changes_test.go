package gotype

import (
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

func wantChanges[V any](t *testing.T, value V, want ...Change) {
	t.Helper()
	if got := Changes(value, roundTrip(t, value)); !slices.Equal(got, want) {
		t.Errorf("%T: got %v, want %v", value, got, want)
	}
}

func TestEveryChangedFieldIsNamedOnce(t *testing.T) {
	type row struct {
		Price   decimal.Decimal
		Dropped string `json:"-"`
		Name    string
		Items   []item
		ID, Qty any
		ByName  map[string]int
	}
	wantChanges(t, row{
		Price: decimal.RequireFromString("1.50"), Dropped: "x", Name: "caf\xe9", Items: []item{{1}, {2}},
		ID: int64(1<<53 + 1), Qty: 3, ByName: map[string]int{"\xe9": 1},
	}, Change{"ByName[]", true}, Change{"Dropped", true}, Change{"ID", true}, Change{"Items[].Price", true}, Change{"Name", true}, Change{"Qty", false})
}

// cents is equal to itself in several spellings, and has Cmp alone.
type cents struct{ text string }

func (c cents) number() int       { n, _ := strconv.Atoi(c.text); return n }
func (c *cents) Cmp(d *cents) int { return c.number() - d.number() }
func (c cents) MarshalText() ([]byte, error) {
	return strconv.AppendInt(nil, int64(c.number()), 10), nil
}
func (c *cents) UnmarshalText(text []byte) error { c.text = string(text); return nil }

func TestEqualValuesRaiseNoAlarm(t *testing.T) {
	type row struct {
		mu      sync.Mutex
		Prices  []decimal.Decimal
		Maybe   decimal.NullDecimal
		Big     big.Int
		Numeric pgtype.Numeric
		Text    pgtype.Text
		Cents   cents
		At      time.Time
	}
	value := &row{
		Prices: []decimal.Decimal{{}, decimal.RequireFromString("1.50"), decimal.New(1, 3)}, Maybe: decimal.NewNullDecimal(decimal.New(10, -1)),
		Numeric: pgtype.Numeric{Int: big.NewInt(100), Valid: true}, Text: pgtype.Text{String: "left over"}, Cents: cents{"007"}, At: time.Now(),
	}
	value.Big.Sub(big.NewInt(5), big.NewInt(5))
	value.mu.Lock()
	defer value.mu.Unlock()
	wantChanges(t, value)
	wantPath(t, decimal.New(1, 0), decimal.New(2, 0), "")
	wantChanges(t, pgtype.Text{String: "\xe9", Valid: true}, Change{"", true})
}

func TestProtobufCachesAreNotData(t *testing.T) {
	message, decoded := structpb.NewStringValue("a"), new(structpb.Value)
	data, err := proto.Marshal(message)
	if err == nil {
		err = proto.Unmarshal(data, decoded)
	}
	if got := Changes(message, decoded); err != nil || len(got) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
	wantPath(t, message, structpb.NewStringValue("b"), "Kind.StringValue")
}

type account struct {
	ID       int
	Password string `json:"-"`
}

func (a account) Equal(b account) bool { return a.ID == b.ID }

func TestAnEqualThatComparesIDsHidesNoField(t *testing.T) {
	wantChanges(t, account{1, "secret"}, Change{"Password", true})
}

func TestAnotherFormOfTheSameDataIsNoLoss(t *testing.T) {
	for _, v := range []any{1, int64(1 << 53), []string{"a"}, []byte("\xe9"), time.Now(), account{ID: 1}, []int(nil), []map[string]any{{"n": 1}}} {
		wantChanges(t, v, Change{"", false})
	}
	for _, v := range []any{uint64(1<<53 + 1), []string{"\xe9"}, account{1, "secret"}, []map[string]any{{"n": 1<<53 + 1}}} {
		wantChanges(t, v, Change{"", true})
	}
	now := time.Now()
	if got := Changes(now.In(time.FixedZone("", 3600)), now.UTC()); !slices.Equal(got, []Change{{"", false}}) {
		t.Errorf("got %v", got)
	}
}

func TestPastTheLimitALossIsStillListed(t *testing.T) {
	var fields []reflect.StructField
	for i := range MaxChanges + 1 {
		fields = append(fields, reflect.StructField{Name: "F" + strconv.Itoa(i), Type: reflect.TypeFor[any]()})
	}
	a, b := reflect.New(reflect.StructOf(fields)), reflect.New(reflect.StructOf(fields))
	for i := range fields {
		a.Elem().Field(i).Set(reflect.ValueOf(i / MaxChanges))
		b.Elem().Field(i).Set(reflect.ValueOf(0.0))
	}
	if got := Changes(a.Interface(), b.Interface()); len(got) != MaxChanges || !slices.Contains(got, Change{"F64", true}) {
		t.Errorf("got %v", got)
	}
}

// BenchmarkChanges sets the check beside the round trip that it follows.
func BenchmarkChanges(b *testing.B) {
	type line struct {
		ID    int64
		Title string
		Price float64
		Tags  []string
		At    *time.Time
	}
	value := make([]line, 20)
	for i := range value {
		value[i] = line{int64(i), "A title of some length", 9.99, []string{"new", "sale"}, new(time.Now())}
	}
	var decoded []line
	b.Run("json", func(b *testing.B) {
		for b.Loop() {
			data, _ := json.Marshal(value)
			decoded = nil
			_ = json.Unmarshal(data, &decoded)
		}
	})
	b.Run("changes", func(b *testing.B) {
		for b.Loop() {
			Changes(value, decoded)
		}
	})
}
