package pgfollow

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestAStandbyThatHasReplayedTheKnownLSNHasWhatWasApplied(t *testing.T) {
	w := ownWorld(t, "synchronous_commit=off", "wal_writer_delay=10s")
	leader, p := w.pair(Config{})
	standby, err := pgx.Connect(t.Context(), w.server.Through(w.server.StartReplica(t).Addr(), w.url))
	w.must(err)
	defer standby.Close(t.Context())
	ask := func(sql string, args ...any) (n int64) {
		w.must(standby.QueryRow(t.Context(), sql, args...).Scan(&n))
		return n
	}
	if got := uint64(ask("SELECT system_identifier FROM pg_control_system()")); got != p.f.Server() {
		t.Errorf("the standby is %d, and the primary %d", got, p.f.Server())
	}

	for n, applied := range []func(){
		p.sync,
		func() { // an own write that is neither flushed nor published
			leader.proxy.Silence()
			p.f.Wrote(false)
		},
	} {
		ask("SELECT count(pg_wal_replay_pause())")
		w.eventually("replay to pause", func() bool { return ask("SELECT (pg_get_wal_replay_pause_state() = 'paused')::int") == 1 })
		w.exec("UPDATE items SET n = $1 WHERE id = 1", n+1)
		applied()
		known, err := p.f.KnownLSN(t.Context())
		w.must(err)
		replayed := func() bool {
			return ask("SELECT (pg_last_wal_replay_lsn() >= $1::text::pg_lsn)::int", known.String()) == 1
		}
		if replayed() {
			t.Errorf("write %d: a standby that lacks it counts as new enough", n+1)
		}
		ask("SELECT count(pg_wal_replay_resume())")
		w.exec("SELECT pg_switch_wal()")
		w.eventually("the standby to catch up", replayed)
		if got := ask("SELECT n FROM items WHERE id = 1"); got != int64(n+1) {
			t.Errorf("got %d, want %d", got, n+1)
		}
	}
}
