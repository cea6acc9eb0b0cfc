package pgshape

import (
	"reflect"
	"testing"
)

func TestTheStoredFormStillOpens(t *testing.T) {
	const sample = `{"v":1,"table":16384,"compared":["author_id"],"read":["created_at","title"]}`
	want := New(16384, []string{"author_id"}, []string{"title", "author_id", "created_at", "title"}, false)
	got, err := Parse(sample)
	if err != nil || !reflect.DeepEqual(got, want) || want.String() != sample {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
	if _, err := Parse(`{"v":2}`); err == nil {
		t.Error("an unknown format was read")
	}
}

func TestDifferentValuesHaveDifferentDetails(t *testing.T) {
	seen := map[string]bool{}
	for _, values := range [][][]byte{
		{}, {nil}, {{}}, {nil, nil}, {[]byte("ab"), []byte("c")}, {[]byte("a"), []byte("bc")},
	} {
		detail := Detail(values...)
		if seen[detail] {
			t.Errorf("%q shares its detail", values)
		}
		seen[detail] = true
	}
}

func TestCanonicalGivesTheOutputFormOrRefuses(t *testing.T) {
	for _, c := range []struct {
		kind        Kind
		input, want string
	}{
		{Integer, "+007", "7"}, {Integer, "0x10", ""}, {Boolean, "TRUE", "t"}, {Boolean, "yes", ""},
		{UUID, "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{Date, "2024-02-29", "2024-02-29"}, {Date, "today", ""}, {Bytes, `\xAB`, `\xab`}, {Bytes, "ab", ""},
		{Text, "é", "é"}, {Text, "\xff", ""}, {Incomparable, "1.0", ""},
	} {
		got, ok := c.kind.Canonical(c.input)
		if ok != (c.want != "") || ok && string(got) != c.want {
			t.Errorf("%q: got %q, %v; want %q", c.input, got, ok, c.want)
		}
	}
}
