package pgfollow

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/lardertest"
)

func TestNewsCountsOnlyFromASpeakerAndWithoutAGap(t *testing.T) {
	const first, brief, next, stranger = 101, 102, 103, 999 // server processes
	type sent struct {
		pid uint32
		m   message
	}
	for name, test := range map[string]struct {
		sent    []sent // between a census that shows only first, and one that also shows next
		applied place
		missing bool
	}{
		"a stranger between two messages": {
			sent:    []sent{{stranger, message{At: place{"a", 3}, From: 1}}, {first, message{At: place{"a", 2}, From: 1}}},
			applied: place{"a", 2},
		},
		"a lost message": {sent: []sent{{first, message{At: place{"a", 3}, From: 2}}}, applied: place{"a", 1}, missing: true},
		"a new leader that the last census lacks": {
			sent:    []sent{{next, message{At: place{"c", 1}, After: place{"a", 1}}}},
			applied: place{"c", 1},
		},
		"a new leader that goes on from later news": {
			sent:    []sent{{next, message{At: place{"c", 1}, After: place{"a", 2}}}},
			applied: place{"a", 1}, missing: true,
		},
		"a leader that no census shows": {
			sent:    []sent{{brief, message{At: place{"b", 1}, After: place{"a", 1}}}, {next, message{At: place{"c", 1}, After: place{"b", 1}}}},
			applied: place{"a", 1}, missing: true,
		},
		"a deposed leader": {
			sent:    []sent{{next, message{At: place{"c", 1}, After: place{"a", 1}, Began: 1}}, {next, message{At: place{"a", 9}, Welcome: true}}},
			applied: place{"c", 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := unconnected(t)
			l := &listener{follower: f}
			l.judgeHeld([]uint32{first})
			for _, s := range append([]sent{{first, message{At: place{"a", 1}, Welcome: true}}}, test.sent...) {
				s.m.Lease, s.m.Grants = time.Hour, map[memberID]clock.Time{f.member.id: f.core.Now()}
				l.notified(nil, &pgconn.Notification{PID: s.pid, Payload: s.m.payloads()[0]})
			}
			l.judgeHeld([]uint32{first, next})
			if m := f.member; m.applied != test.applied || m.missing != test.missing || f.src.Leased() == test.missing {
				t.Errorf("applied %v; missing: %t; leased: %t", m.applied, m.missing, f.src.Leased())
			}
		})
	}
}

// unconnected returns a Follower that hears only what the test tells it.
func unconnected(t *testing.T) *Follower {
	f := &Follower{core: addon.Of(lardertest.New(t, larder.Config{}).Client), lease: time.Hour}
	f.member = &member{follower: f, id: "me"}
	var err error
	if f.src, err = f.core.Sources().Track(source.Tracking{Name: "db", CommitLag: time.Hour}); err != nil {
		t.Fatal(err)
	}
	return f
}
