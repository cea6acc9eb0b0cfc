package pgfollow

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/coherence/source"
)

func TestALongMessageCrossesSeveralNotifications(t *testing.T) {
	m := message{At: place{"term", 7}, News: news{Refs: slices.Repeat([]string{"@db/t1:x"}, 2000), Tables: []uint32{}}}
	var parts assembler
	payloads := m.payloads()
	for i, payload := range payloads {
		got, complete := parts.add(payload)
		if last := i == len(payloads)-1; complete != last || last && !reflect.DeepEqual(got, m) {
			t.Fatalf("after part %d of %d: %v", i+1, len(payloads), complete)
		}
	}
	if _, complete := parts.add(payloads[len(payloads)-1]); complete || len(payloads) < 3 {
		t.Errorf("the last of %d parts passed for a message", len(payloads))
	}
}

func TestTheLongestBeatFitsAnApplicationName(t *testing.T) {
	b := beat{Term: "larder_0123456789ab_abcdefgh", Members: 1 << 30, Watermark: 9_000_000_000_000}
	text := b.start() + " 9000000000001"
	if got, ok := parseBeat(text); len(text) > 63 || !ok || got.LeasesEnd != b.Watermark+1 {
		t.Errorf("%q has %d bytes, and reads as %+v", text, len(text), got)
	}
}

func TestMissedNewsIsMergedUnderItsLastPosition(t *testing.T) {
	var h history
	at := func(epoch uint64, pos int64) source.Position { return source.Position{Epoch: epoch, Pos: pos} }
	h.add(news{Refs: []string{"unlogged"}}, 1)
	h.add(news{Refs: []string{"old"}, Position: at(1, 5)}, 1)
	h.add(news{Refs: []string{"b", "a"}, Position: at(2, 6)}, 1)
	h.add(news{}, 1)
	h.add(news{Refs: []string{"a"}, Position: at(2, 9)}, 1)
	for seq, want := range map[uint64]struct {
		refs string
		at   source.Position
	}{5: {}, 3: {"a", at(2, 9)}, 2: {"a b", at(2, 9)}, 1: {refs: "a b old"}, 0: {refs: "a b old unlogged"}} {
		if got := h.after(seq); !h.has(seq) || strings.Join(got.Refs, " ") != want.refs || got.Position != want.at {
			t.Errorf("after %d: %+v", seq, got)
		}
	}
	h.add(news{Refs: make([]string, historyRefs)}, 1)
	if h.has(4) || !h.has(5) || h.has(7) {
		t.Error("it claims news that it has dropped, or never had")
	}
}

func TestXIDsArePlacedAcrossAWraparound(t *testing.T) {
	s := parseSnapshot("4294967295:4294967301:4294967295,4294967300")
	for xid, want := range map[uint32]bool{1<<32 - 2: true, 1<<32 - 1: false, 3: true, 4: false, 5: false, 6: false} {
		if got := s.sees(xid); got != want {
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
