package ref_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/format/ref"
)

func TestCheckNamesWhatIsWrongWithoutQuotingTheID(t *testing.T) {
	for text, want := range map[string]string{
		"product:42": "", "product:": "", "product:a:b c": "", "#category:7": "", "*shop/v2.product": "",
		"": "empty", "#": "no name", "*": "is empty", "secret": "cache:id", ":secret": "is empty",
		"pro duct:secret": "' '", "*product:secret": "':'", "\ufeffproduct:secret": `\ufeff`,
		strings.Repeat("n", 65) + ":secret": "64 bytes", "#" + strings.Repeat("t", 4096): "limit of 4096",
	} {
		got := ""
		if err := ref.Check(text); err != nil {
			got = err.Error()
		}
		if (got == "") != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("Check(%.30q) = %q, want %q", text, got, want)
		}
	}
}

func FuzzARefIsOfExactlyOneKind(f *testing.F) {
	for _, seed := range []string{"product:42", "product:#1", "#a:b", "*product", "*", "#", ":", "\xff:\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if ref.Check(text) != nil {
			return
		}
		var rebuilt []string
		if cache, id, ok := ref.SplitKey(text); ok {
			rebuilt = append(rebuilt, ref.Key(cache, id))
		}
		if ref.IsTag(text) {
			rebuilt = append(rebuilt, ref.Tag(text[1:]))
		}
		if ref.IsClear(text) {
			rebuilt = append(rebuilt, ref.Clear(text[1:]))
		}
		if !slices.Equal(rebuilt, []string{text}) || text == ref.Everything {
			t.Errorf("%q was accepted, and reads as %q", text, rebuilt)
		}
	})
}

func FuzzAListSurvivesARoundTrip(f *testing.F) {
	f.Add(ref.AppendList(nil, []string{"product:42", "", "#tag"}))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add([]byte("\x02\x05ab"))
	f.Fuzz(func(t *testing.T, data []byte) {
		refs, rest, err := ref.CutList(data)
		if err != nil {
			return
		}
		again, restAgain, err := ref.CutList(append(ref.AppendList(nil, refs), rest...))
		if err != nil || !slices.Equal(again, refs) || !slices.Equal(restAgain, rest) {
			t.Errorf("%q came back as %q, %v", refs, again, err)
		}
	})
}
