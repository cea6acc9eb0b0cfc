package pgfollow

import (
	"context"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// queuePages returns how many pages of the queue of notifications are in use, of 2^20.
func (w *world) queuePages() int64 {
	return w.number("SELECT (pg_notification_queue_usage() * 2 ^ 20)::int8")
}

// writeManyRefs makes the leader send about five pages of notifications.
func (w *world) writeManyRefs() {
	w.exec("INSERT INTO items (id) SELECT generate_series(max(id) + 1, max(id) + 1000) FROM items")
}

func TestAListenerIdleInATransactionDoesNotMakeLarderFillTheQueue(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for CommitLag and a new leader")
	}
	w := ownWorld(t)
	const allowed = 20
	_, p := w.pair(Config{QueueShare: allowed / float64(1<<20), CommitLag: time.Second})
	app, err := pgx.Connect(t.Context(), w.url)
	w.must(err)
	defer app.Close(t.Context())
	for _, sql := range []string{"LISTEN jobs", "BEGIN"} {
		_, err := app.Exec(t.Context(), sql)
		w.must(err)
	}
	for round := 0; !strings.Contains(p.f.Stats().Problem, "queue of notifications"); round++ {
		if used := w.queuePages(); used > allowed || round > 20_000 {
			t.Fatalf("%d pages are in use after %d rounds", used, round)
		}
		if round < 2*allowed {
			w.writeManyRefs()
		}
		w.exec("UPDATE items SET n = n + 1 WHERE id = 2")
		_ = p.syncWithin(100 * time.Millisecond) // fails once the leader has given up
	}
	p.get(1)
	p.rightAfterLag()

	_, err = app.Exec(t.Context(), "COMMIT")
	w.must(err)
	p.warm()
}

func TestRefsThatWouldNotFitInTheQueueEndEverything(t *testing.T) {
	w := ownWorld(t)
	_, p := w.pair(Config{QueueShare: 3 / float64(1<<20)})
	term := p.f.member.leaderStatus().term
	w.writeManyRefs()
	p.reloads(rows)
	if p.f.member.leaderStatus().term != term {
		t.Error("the leader gave up")
	}
}

// A freezable connection neither reads nor writes once frozen is set, until thawed is closed.
type freezable struct {
	net.Conn
	frozen *atomic.Bool
	thawed <-chan struct{}
}

func (c freezable) wait() {
	if c.frozen.Load() {
		<-c.thawed
	}
}

func (c freezable) Read(p []byte) (int, error) {
	c.wait()
	return c.Conn.Read(p)
}

func (c freezable) Write(p []byte) (int, error) {
	c.wait()
	return c.Conn.Write(p)
}

func TestAFrozenListenerOnAUnixSocketLetsGoOfTheQueue(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a session to time out")
	}
	sockets := testserver.ShortTempDir(t)
	if err := os.Chmod(sockets, 0o777); err != nil { // the server may run as another user
		t.Fatal(err)
	}
	w := ownWorld(t, "unix_socket_directories="+sockets)
	leader, _ := w.pair(Config{Patience: 4 * time.Second})

	config, err := pgx.ParseConfig(w.url)
	w.must(err)
	config.Host = sockets
	var frozen atomic.Bool
	thawed := make(chan struct{})
	defer close(thawed)
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return freezable{conn, &frozen, thawed}, err
	}
	w.synced(Config{Conn: config, Patience: time.Minute})
	frozen.Store(true)

	w.eventually("the listener's server process to be stuck", func() bool {
		w.exec("SELECT count(pg_notify($1, n || repeat('x', 7000))) FROM generate_series(1, 50) n", leader.f.group)
		return w.number("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND client_addr IS NULL") > 0
	})
	w.exec("SELECT count(pg_notify('jobs', n || repeat('x', 7000))) FROM generate_series(1, 50) n")
	w.eventually("the queue to empty", func() bool { return w.queuePages() <= 1 })
}
