package larderpg

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/clock"
)

// A server is one database on one run of PostgreSQL. A copy of the primary has its
// database's name and its system identifier, but did not start in the same microsecond.
type server struct {
	Database string
	Started  int64
	Standby  bool
}

const serverSQL = `json_build_object('Database', current_database(), 'Standby', pg_is_in_recovery(),
	'Started', (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::int8)`

// A primary finds out which server the Tracker's URL leads to, on a connection that it
// opens for the question alone. It asks in the background, so that callers with short
// deadlines get the answer in the end.
type primary struct {
	config  *pgx.ConnConfig
	running context.Context
	stop    context.CancelFunc

	mu       sync.Mutex // protects question
	question *question  // nil until it is needed
}

// A question is one attempt to ask the primary.
type question struct {
	waitUntil time.Time
	done      chan struct{} // closed once what follows is set

	server   server
	timeline uint64 // 0 if it would not say
	err      error
}

const (
	primaryWait    = 2 * time.Second  // how long queries wait for the answer
	primaryTimeout = 10 * time.Second // of one attempt
	primaryPause   = time.Second      // after one that failed
)

func newPrimary(config *pgx.ConnConfig) *primary {
	p := &primary{config: config}
	p.running, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *primary) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.question = nil
}

// identify returns the answered question.
func (p *primary) identify(ctx context.Context) (*question, error) {
	p.mu.Lock()
	if p.question == nil {
		p.question = &question{waitUntil: time.Now().Add(primaryWait), done: make(chan struct{})}
		go p.keepAsking(p.question)
	}
	q := p.question
	p.mu.Unlock()

	const unknown = refusal("the tracker cannot reach its primary, so it is not known whether that is the server that answered")
	select {
	case <-q.done:
	default:
		select {
		case <-q.done:
		case <-time.After(min(time.Until(q.waitUntil), timeToSpare(ctx))):
			return nil, unknown
		}
	}
	if q.err != nil {
		return nil, unknown
	}
	return q, nil
}

// keepAsking answers q. While that fails, it puts new questions in its place, for which no query waits.
func (p *primary) keepAsking(q *question) {
	for {
		q.err = p.ask(q)
		close(q.done)
		if q.err == nil || !clock.Sleep(p.running, primaryPause) {
			return
		}
		next := &question{done: make(chan struct{})}
		p.mu.Lock()
		current := p.question == q
		if current {
			p.question = next
		}
		p.mu.Unlock()
		if !current {
			return
		}
		q = next
	}
}

func (p *primary) ask(q *question) error {
	ctx, cancel := context.WithTimeout(p.running, primaryTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, p.config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var described, walFile string
	if err := conn.QueryRow(ctx, "SELECT "+serverSQL, pgx.QueryExecModeExec).Scan(&described); err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(described), &q.server); err != nil {
		return err
	}
	if q.server.Standby {
		return refusal("it is a standby")
	}
	// A WAL file's name begins with its timeline. Some managed servers have no such files.
	if conn.QueryRow(ctx, "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)", pgx.QueryExecModeExec).Scan(&walFile) == nil {
		q.timeline, _ = strconv.ParseUint(walFile, 16, 32)
	}
	return nil
}
