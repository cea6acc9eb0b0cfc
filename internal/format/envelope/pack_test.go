package envelope

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestManyDependenciesArePackedAndComeBack(t *testing.T) {
	deps := []string{"", "#a", "#a", strings.Repeat("é", 200), strings.Repeat("é", 200) + "x"}
	for i := range 900 {
		deps = append(deps, fmt.Sprint("@shop+2/t16384.abcdefghijkl:", i))
	}
	sealer, err := NewSealer(nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	data, err := Encode(Header{Deps: deps}, nil, Place{}, sealer)
	if err != nil || len(data) > 5000 {
		t.Fatalf("%d bytes, %v", len(data), err)
	}
	got, err := Parse(data)
	if err != nil || !slices.Equal(got.Deps, slices.Sorted(slices.Values(deps))) {
		t.Errorf("got %.200q, %v", got.Deps, err)
	}
	for _, damaged := range [][]string{{""}, {"\x00ab", "\x03c"}} {
		if unpack(damaged) == nil {
			t.Errorf("%q was read", damaged)
		}
	}
}
