package pgfollow

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/coherence/source"
)

// The sample has a request, a notification and a beat, as another release would send them.
func TestFormat1IsStillSpoken(t *testing.T) {
	sample, err := os.ReadFile("testdata/format-1.txt")
	if err != nil {
		t.Fatal(err)
	}
	shape := []byte(`{"v":1,"table":16384}`)
	r, _ := json.Marshal(request{ID: "ID", Look: true, Shapes: [][]byte{shape}, List: true})
	m := message{
		Term: "larder_0123456789ab_abcdefgh", Seq: 7, Refs: []string{"@db/schema"}, Logged: true, Position: source.Position{Epoch: 3, Pos: 9},
		Answers:  []answer{{ID: "ID", Refused: map[string]string{"t16384.x": "why"}}},
		progress: progress{Through: 4096, Catalog: -5, Behind: true}, Shapes: []listedShape{{shape, time.Second}}, AllShapes: true,
	}
	b := beat{m.Term, 7, 1_800_000_000_000_000}
	if got := strings.Join([]string{string(r), m.payloads()[0], b.String(), ""}, "\n"); got != string(sample) {
		t.Fatalf("got\n%s", got)
	}
	lines := strings.Split(string(sample), "\n")
	if got, _, err := new(assembler).add(lines[1]); err != nil || !reflect.DeepEqual(got, m) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, _ := parseBeat(lines[2]); got != b {
		t.Errorf("got %+v", got)
	}
}

func TestXIDsArePlacedAcrossAWraparound(t *testing.T) {
	const xmax = 1<<32 + 5
	for xid, want := range map[uint32]bool{1<<32 - 2: true, 1<<32 - 1: false, 3: true, 4: false, 5: false, 6: false} {
		if got := visible(xid, xmax, []int64{1<<32 - 1, 1<<32 + 4}); got != want {
			t.Errorf("xid %d: visible is %t", xid, got)
		}
	}
}

func TestWhichReleasesLoseDefaults(t *testing.T) {
	for version, want := range map[string]bool{
		"15.5 (Debian 15.5-1)": true, "15.6": false, "15.18": false, "16beta1": true, "16.1": true, "16.2": false, "17.0": false,
	} {
		if got := losesDefaults(version); got != want {
			t.Errorf("%s: got %t", version, got)
		}
	}
}
