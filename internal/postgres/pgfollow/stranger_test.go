package pgfollow

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// A stranger is a session of a role that can connect, and has no other right. Roles
// belong to the whole server, so tests that make one start their own.
type stranger struct {
	w    *world
	conn *pgx.Conn
}

func (w *world) stranger() stranger {
	conn, err := pgx.ConnectConfig(w.Context(), w.asReader(Config{}).Conn)
	w.must(err)
	w.Cleanup(func() { _ = conn.Close(context.Background()) })
	return stranger{w, conn}
}

func (s stranger) exec(sql string, args ...any) {
	s.w.Helper()
	_, err := s.conn.Exec(s.w.Context(), sql, args...)
	s.w.must(err)
}

func (s stranger) show(name string) { s.exec("SELECT set_config('application_name', $1, false)", name) }

// census returns one that began after the call, once the process has acted on it.
func (p *process) census() census {
	c, err := p.f.link.census(p.Context())
	p.must(err)
	return c
}

func TestAStrangersNotificationsAreIgnored(t *testing.T) {
	w := ownWorld(t)
	leader, p := w.pair(Config{})
	forger, beat, gaps := w.stranger(), p.census().beat, p.f.Stats().Gaps
	forger.show(beat.start() + " 1")
	endAll := message{At: place{beat.Term, 1 << 40}, Welcome: true, News: news{Refs: []string{p.f.src.All()}}, Handover: &handover{AllShapes: true}}
	for _, payload := range []string{endAll.payloads()[0], "0 not JSON", "", "1 the first of two parts"} {
		forger.exec("SELECT pg_notify($1, $2)", p.f.group, payload)
		p.census()
		w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
		p.reloads(1)
	}
	leader.proxy.Cut()
	w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
	p.reloads(1)
	if got := p.f.Stats().Gaps; got != gaps {
		t.Errorf("%d gaps", got-gaps)
	}
}

func TestAStrangersBeatSaysNothingOfLeases(t *testing.T) {
	w := ownWorld(t)
	_, p := w.pair(Config{})
	forged := p.census().beat
	forged.Members = 77
	w.stranger().show(forged.start() + " 9000000000000")
	groups, err := ReadGroups(t.Context(), w.pool)
	w.must(err)
	if got := p.census().beat; got.Members != 2 || groups[0].Members != 2 {
		t.Errorf("the beat is read as %+v, and the group as %+v", got, groups[0])
	}
}

func TestAStrangerWhoPosesAsTheStandbyStopsNoElection(t *testing.T) {
	w := ownWorld(t)
	leader := w.synced(Config{})
	forger := w.stranger()
	forger.show(leader.f.group + " " + roleStandby)
	forger.exec("SELECT pg_logical_emit_message(true, $1, $2::bytea)", leader.f.group, encode(request{Role: roleStandby}))
	w.synced(Config{}).awaitStandby()
}

func TestAStrangersRequestsStopNoLeader(t *testing.T) {
	w := ownWorld(t)
	w.exec(`CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
	w.url = "postgres://postgres@" + w.server.Addr() + "/latin?sslmode=disable&client_encoding=UTF8"
	w.connect(w.url)
	w.createItems()
	leader, p := w.pair(Config{})
	forger := w.stranger()
	term := p.census().beat.Term
	large := encode(request{Questions: []question{{ID: strings.Repeat("A", 1<<20)}}})
	badShape := encode(request{Questions: []question{{ID: "A", Look: true, Shapes: [][]byte{[]byte("{")}}}})
	for _, text := range []string{`{"questions":[{"id":"\u20ac"}],"id":"\u20ac"}`, "{", string(large), string(badShape)} {
		forger.exec("SELECT pg_logical_emit_message(true, $1, $2::text)", p.f.group, text)
		forger.exec("SELECT pg_logical_emit_message(true, $1, $2::text)", p.f.group+shapesSuffix, text)
		w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
		w.must(p.syncWithin(20 * time.Second))
		p.reloads(1)
	}
	if now := p.census().beat.Term; now != term || !leader.f.Stats().Leading {
		t.Error("the leader gave up")
	}
}

func TestAStrangerWhoHoldsTheLocksStopsCachingAndIsNamed(t *testing.T) {
	if testing.Short() {
		t.Skip("waits until the lack of a leader counts as a stall")
	}
	w := ownWorld(t)
	forger := w.stranger()
	first := w.synced(Config{})
	first.close()
	for _, lock := range []string{leaderLock, standbyLock} {
		forger.exec("SELECT pg_advisory_lock(hashtextextended($1, 0))", first.f.group+lock)
		p := w.open(Config{CommitLag: time.Second}, time.Second)
		holder := fmt.Sprint("server process ", forger.conn.PgConn().PID())
		w.eventually("the holder to be named", func() bool { return strings.Contains(p.f.Stats().Problem, holder) })
		p.get(1)
		p.rightAfterLag()
		forger.exec("SELECT pg_advisory_unlock_all()")
		p.warm()
		p.close()
	}
}
