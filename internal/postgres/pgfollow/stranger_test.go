package pgfollow

import (
	"context"
	"encoding/json"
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

// awaitPoll returns once the process has acted on a census that began after the call.
func (p *process) awaitPoll() {
	s := p.f.session.Load()
	for range 2 {
		last := s.census().at
		p.eventually("a census", func() bool { return s.census().at > last })
	}
}

func TestAStrangersNotificationsAreIgnored(t *testing.T) {
	w := ownWorld(t)
	leader, p := w.pair(Config{})
	session, forger := p.f.session.Load(), w.stranger()
	beat := session.census().beat
	forger.show(beat.String())
	endAll := message{Term: beat.Term, Seq: beat.Seq + 1000, Refs: []string{p.f.src.All()}, AllShapes: true}
	for _, payload := range []string{endAll.payloads()[0], "0 not JSON", "", "1 the first of two parts"} {
		forger.exec("SELECT pg_notify($1, $2)", p.f.group, payload)
		p.awaitPoll()
		w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
		p.reloads(1)
		if p.f.session.Load() != session {
			t.Fatalf("%q ended the session", payload)
		}
	}
	leader.proxy.Cut()
	w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
	p.reloads(1)
}

func TestAStrangersBeatMovesNoWatermark(t *testing.T) {
	w := ownWorld(t)
	leader, p := w.pair(Config{Patience: time.Minute})
	forger := w.stranger()
	p.awaitPoll()
	forged := p.f.session.Load().census().beat
	leader.proxy.Silence()
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	committed := p.now()
	p.awaitPoll()
	forged.Stamp = w.number("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8")
	forger.show(forged.String())
	p.awaitPoll()
	if p.f.Source().Watermark() > committed {
		t.Error("the watermark passed a commit that was not published")
	}
	groups, err := ReadGroups(t.Context(), w.pool)
	w.must(err)
	if sinceForged := w.number("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8") - forged.Stamp; groups[0].Lag.Microseconds() <= sinceForged {
		t.Errorf("the group's lag is shown as %v", groups[0].Lag)
	}
}

func TestAStrangerWhoPosesAsTheStandbyStopsNoElection(t *testing.T) {
	w := ownWorld(t)
	leader := w.synced(Config{})
	w.stranger().show(leader.f.group + " " + roleStandby)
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
	term := p.f.session.Load().census().beat.Term
	large, _ := json.Marshal(request{ID: strings.Repeat("A", 1<<20)})
	badShape, _ := json.Marshal(request{ID: "A", Look: true, Shapes: [][]byte{[]byte("{")}})
	for _, text := range []string{`{"id":"\u20ac"}`, "{", string(large), string(badShape)} {
		forger.exec("SELECT pg_logical_emit_message(true, $1, $2::text)", p.f.group, text)
		w.exec("UPDATE items SET n = n + 1 WHERE id = 1")
		w.must(p.syncWithin(20 * time.Second))
		p.reloads(1)
	}
	if now := p.f.session.Load().census().beat.Term; now != term || !leader.f.Stats().Leading {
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
