// Package pgfollow turns a PostgreSQL database's commits into Refs and watermarks
// for every process that tracks it.
//
// The processes of a namespace that track one database are a group. All their
// coordination goes through PostgreSQL, so it works without Redis:
//
//   - Every process has a session. In it, it listens for the leader's messages and reads its
//     beat (listen.go, census.go), and sends it requests (ask.go, register.go).
//   - One is the standby: a candidate that holds the standby's advisory lock, and a copy of
//     the leader's temporary slot. Only it may take the leader's lock (elect.go, slot.go).
//   - During its term the leader runs a stream, which reads the slot (stream.go, decode.go),
//     a watcher, which follows the catalogs and the end of the WAL (watch.go), and a publisher,
//     which sends out what they put in the inbox (inbox.go, lead.go, backlog.go, notify.go).
//     It also keeps the installation up to date (upkeep.go).
//
// All of it serves one invariant: a process's watermark passes a commit only once the process
// has applied the commit's Refs for every registered shape. Whatever fails, the watermark stops,
// and entries stop being served CommitLag later. A leader that cannot go on exactly where the
// last one stopped ends every entry. That is a gap.
package pgfollow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
)

// Config describes a Follower. Conn, Name and CommitLag are required.
type Config struct {
	Conn      *pgx.ConnConfig
	Name      string
	CommitLag time.Duration

	NoWriteWait  bool // Wrote does nothing
	RequireRedis bool // only the log's watermark counts

	// Patience is how long a connection may be silent, in either direction. Zero is 10 s.
	Patience time.Duration

	// QueueShare is how full the server's queue of notifications may be for Larder to add to it. Zero is a quarter.
	QueueShare float64
}

const (
	// openWait limits each of Open's waits: for a connection, and for the first watermark.
	openWait = 5 * time.Second

	// handoverWait limits each of Close's waits: for a standby, and for it to lead.
	handoverWait = time.Second

	reconnectPause = 500 * time.Millisecond
)

// ErrClosed is returned by a Follower that has been closed.
var ErrClosed = errors.New("the tracker is closed")

// A Follower is one process's place in a group. It is safe for concurrent use.
type Follower struct {
	cfg       Config
	core      addon.Core
	src       *source.Source
	log       *slog.Logger
	group     string // names the channel, the locks, the slots and the sessions
	schemaRef string // no entry depends on it; it says that the schema has changed
	opened    clock.Time

	session atomic.Pointer[session] // nil while disconnected
	known   atomic.Pointer[registrations]
	schemas atomic.Uint64

	heard, gaveUp  atomic.Int64 // clock.Times: the leader's watermark; when an own write's wait last ran out
	lastLateCommit atomic.Int64 // a clock.Time
	server         atomic.Uint64
	problem        atomic.Pointer[string]
	leading        atomic.Bool

	changes, gaps, lateCommits atomic.Int64

	placed     context.Context // ends once this process has its first role, or has failed to get one
	markPlaced context.CancelFunc
	electing   context.Context // ends when this process leaves the election
	resign     context.CancelFunc
	running    context.Context
	stop       context.CancelFunc
	stopped    chan struct{}
	closing    sync.Once
}

// Open joins the group. It fails if the database is set up wrongly, and goes on if it is down.
func Open(ctx context.Context, core addon.Core, cfg Config) (*Follower, error) {
	cfg.Patience = cmp.Or(cfg.Patience, 10*time.Second)
	cfg.QueueShare = cmp.Or(cfg.QueueShare, 0.25)
	f := &Follower{cfg: cfg, core: core, log: core.Logger().With("tracker", cfg.Name), opened: core.Now(), stopped: make(chan struct{})}
	// Processes that differ in their secret or in having Redis cannot use each other's Refs.
	sum := sha256.Sum256(fmt.Append(nil, format, []string{core.Namespace(), cfg.Name, core.Hider().Hide("group")}, core.Store() != nil))
	f.group = fmt.Sprintf("larder_%x", sum[:6])

	down := f.firstCheck(ctx)
	if isSetupError(down) {
		return nil, down
	}
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return nil, err
	}
	src, err := core.Sources().Track(cfg.Name, cfg.CommitLag)
	if err != nil {
		return nil, err
	}
	f.src = src
	f.schemaRef = f.src.Ref("schema", "")
	f.forget()
	f.src.OnRefs(f.forgetIfNeeded)
	f.placed, f.markPlaced = context.WithCancel(context.Background())
	f.running, f.stop = context.WithCancel(context.Background())
	f.electing, f.resign = context.WithCancel(f.running)
	go f.run()
	core.OnClose(f.Close)
	if down == nil {
		f.awaitStart(ctx)
	}
	return f, nil
}

func (f *Follower) firstCheck(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	conn, err := f.connect(ctx, "check", nil, nil)
	if err != nil {
		return err
	}
	defer conn.close()
	return f.check(ctx, conn)
}

// awaitStart waits until the first load can be stored, unless that is known to take long.
func (f *Follower) awaitStart(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	select {
	case <-f.placed.Done():
	case <-ctx.Done():
	}
	s := f.session.Load()
	if s == nil {
		return
	}
	if c := s.census(); f.leading.Load() || c.led() || c.waiting && f.problem.Load() == nil {
		_ = f.Sync(ctx) // whatever went wrong is logged
	}
}

// run keeps a session open until the Follower is closed.
func (f *Follower) run() {
	defer close(f.stopped)
	for {
		err := f.attend(f.running)
		f.markPlaced()
		if f.running.Err() != nil {
			return
		}
		f.report(err)
		if !clock.Sleep(f.running, reconnectPause) {
			return
		}
	}
}

// tick is the time between the leader's watermarks, and between readings of them.
func (f *Follower) tick() time.Duration { return min(f.cfg.CommitLag/8, 125*time.Millisecond) }

// lag is the age of the leader's watermark as this process last read it.
func (f *Follower) lag() time.Duration {
	return f.core.Now().Sub(max(clock.Time(f.heard.Load()), f.opened))
}

// stallLimit is the lag past which the leader is not waited for.
func (f *Follower) stallLimit() time.Duration { return f.cfg.CommitLag + registerWait }

// report records why changes are not arriving. It logs the first reason of an outage.
func (f *Follower) report(err error) {
	text := err.Error()
	last := f.problem.Swap(&text)
	if last == nil || *last != text && isSetupError(err) {
		f.log.Warn("larder: PostgreSQL's changes are not being followed, so tracked results are not cached", "error", err)
	}
}

// forgetIfNeeded runs before Refs take effect here. Otherwise:
//
//	new leader: knows no shapes, ends every entry    here: applies that, starts a load, finds its shape registered
func (f *Follower) forgetIfNeeded(refs []string) {
	if slices.Contains(refs, f.schemaRef) || slices.Contains(refs, f.src.All()) {
		f.forget()
	}
}

// Source returns the source that tracked entries rest on.
func (f *Follower) Source() *source.Source { return f.src }

// Database returns the name of the database.
func (f *Follower) Database() string { return cmp.Or(f.cfg.Conn.Database, f.cfg.Conn.User) }

// Stats is a snapshot. Counts run from Open.
type Stats struct {
	Leading bool
	Standby bool          // this process has a copy of the leader's slot
	Lag     time.Duration // the age of the watermark, or of the Follower while it has none
	Problem string        // why changes are not arriving, or ""

	Shapes      int   // registered in the group, as far as this process has heard
	Changes     int64 // rows decoded here
	Gaps        int64 // times that a leader ended every entry
	LateCommits int64 // own writes that were not applied within the wait
}

// Stats does no I/O.
func (f *Follower) Stats() Stats {
	stats := Stats{
		Leading: f.leading.Load(), Lag: f.core.Now().Sub(max(f.src.Watermark(), f.opened)),
		Changes: f.changes.Load(), Gaps: f.gaps.Load(), LateCommits: f.lateCommits.Load(),
	}
	if problem := f.problem.Load(); problem != nil {
		stats.Problem = *problem
	}
	if s := f.session.Load(); s != nil {
		s.mu.Lock()
		stats.Shapes = len(s.ledger.shapes)
		s.mu.Unlock()
		stats.Standby = s.hasCopy.Load()
	}
	return stats
}

// Close hands over the lead if another process can take it, and leaves the group.
// The source's entries are no longer served here.
func (f *Follower) Close(ctx context.Context) error {
	f.closing.Do(func() {
		if s := f.session.Load(); s != nil && f.leading.Load() {
			term := s.census().beat.Term
			ready := s.await(ctx, func(c census) bool { return c.standby || c.members <= 1 }).standby
			f.resign()
			// Until the standby leads, it would not know to wait in its own Close.
			s.await(ctx, func(c census) bool { return !ready && !c.streaming || c.beat.Term != term && (c.led() || !c.standby) })
		}
		f.stop()
		f.src.Close()
	})
	select {
	case <-f.stopped:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
