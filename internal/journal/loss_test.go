package journal

import "testing"

func TestALossIsToldFromALateReply(t *testing.T) {
	none, busy, flushed, next := observation{}, observation{10, 20, 1}, observation{10, 30, 0}, observation{40, 40, 1}
	for name, c := range map[string]struct {
		before, last, seen observation
		lost               bool
		latest             observation
	}{
		"flushed":                       {busy, busy, flushed, false, flushed},
		"gone":                          {busy, busy, none, true, none},
		"gone after its flush":          {flushed, flushed, none, false, none},
		"made anew":                     {busy, busy, next, true, next},
		"made anew during the call":     {none, busy, next, true, next},
		"gone back":                     {busy, busy, observation{10, 15, 0}, true, observation{10, 15, 0}},
		"late":                          {busy, flushed, busy, false, flushed},
		"late, from before it existed":  {none, busy, none, false, busy},
		"late, from one that has gone":  {none, next, busy, true, next},
		"stored without created":        {observation{0, 5, 1}, observation{0, 5, 1}, busy, false, busy},
		"late, from an idle one before": {none, next, flushed, false, next},
	} {
		d := lossDetector{last: c.last}
		if lost := d.add(c.before, c.seen); lost != c.lost || d.latest() != c.latest {
			t.Errorf("%s: lost is %v, and the latest is %v", name, lost, d.latest())
		}
	}
}
