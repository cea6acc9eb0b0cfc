package pgfollow

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestAMessageThatDoesNotFollowOnFromADroppedOneEndsEveryEntry(t *testing.T) {
	const first, brief, next, stranger = 101, 102, 103, 999 // server processes
	type sent struct {
		pid uint32
		m   message
	}
	opening := sent{first, message{Term: "a", Seq: 1}}
	for name, test := range map[string]struct {
		sent  []sent // between a census that shows only first, and one that also shows next
		loads int64
	}{
		"a stranger between two messages": {[]sent{{stranger, message{Term: "a", Seq: 2}}, {first, message{Term: "a", Seq: 2}}}, 0},
		"a new leader that the last census lacks": {
			[]sent{{stranger, message{}}, {next, message{Term: "c", Seq: 1, After: messageID{"a", 1}}}}, 0,
		},
		"a leader that no census shows": {
			[]sent{{brief, message{Term: "b", Seq: 1, After: messageID{"a", 1}}}, {next, message{Term: "c", Seq: 1, After: messageID{"b", 1}}}}, rows,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := sharedWorld(t).synced(Config{})
			p.warm()
			l := &listener{follower: p.f, session: &session{follower: p.f}}
			l.judgeHeld([]uint32{first})
			for _, s := range append([]sent{opening}, test.sent...) {
				l.notified(nil, &pgconn.Notification{PID: s.pid, Payload: s.m.payloads()[0]})
			}
			l.judgeHeld([]uint32{first, next})
			if got, want := l.session.lastHeard(), test.sent[1].m; got != (messageID{want.Term, want.Seq}) {
				t.Errorf("last heard %v", got)
			}
			p.reloads(test.loads)
		})
	}
}
