// Package pgfollow turns a PostgreSQL database's commits into Refs for every process
// that tracks it, and lets a writer wait until all of them have its commit.
//
// The processes of a namespace that track one database are a group:
//
//   - Every process is a member (member.go). It serves tracked entries only under a lease from
//     the leader, and asks the leader questions (ask.go, register.go). They talk through Redis
//     (redis.go) or, where that fails, through the database (link.go, listen.go, census.go).
//   - One is the standby: a candidate that holds the standby's advisory lock, and a copy of
//     the leader's temporary slot. Only it may take the leader's lock (elect.go, slot.go, ledger.go).
//   - During its term (lead.go) the leader runs a stream, which reads the slot (stream.go,
//     decode.go), and a watcher, which follows the catalogs and the end of the WAL (watch.go).
//     A publisher takes what they put in the inbox to the log (inbox.go, publish.go, backlog.go),
//     and a coordinator to the members (coordinate.go, roster.go, history.go, send.go).
//     It also keeps the installation up to date (upkeep.go).
//
// All of it serves one invariant: a member gets a lease from some moment only once it has applied
// the Refs of every commit before that moment, for every registered shape. Whatever fails, leases
// stop coming, and entries stop being served. A leader that cannot go on exactly where the last
// one stopped ends every entry. That is a gap.
package pgfollow

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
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
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Config describes a Follower. Conn, Name and CommitLag are required.
type Config struct {
	Conn      *pgx.ConnConfig
	Name      string
	CommitLag time.Duration

	NoWriteWait  bool // Wrote does nothing
	RequireRedis bool // no entry outlives Redis

	// OnActivity, unless it is nil, is told which columns change. It must not block.
	OnActivity func(pgshape.Activity)

	// Patience is how long a connection may be silent, in either direction. Zero is 10 s.
	Patience time.Duration

	// QueueShare is how full the server's queue of notifications may be for Larder to add to it. Zero is a quarter.
	QueueShare float64
}

// MaxLease limits a lease, and so a writer's wait for a process that has died. Processes
// may differ in CommitLag, so it is all that is known of a lease that another has granted.
// Only the fault checker changes it, in all its processes before they open a Follower.
var MaxLease = time.Second

const (
	// openWait limits each of Open's waits: for a connection, and for the first lease.
	openWait = 5 * time.Second

	// handoverWait limits each of Close's waits: for a standby, and for it to lead.
	handoverWait = time.Second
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
	lease     time.Duration // the longest that this process serves by, or grants
	linkDelay time.Duration // how long after Open it waits to hear a leader through Redis

	member  *member
	link    *link
	redis   *redisRoute                 // nil without Redis
	leading atomic.Pointer[coordinator] // nil unless this process leads

	candidatePID atomic.Uint32 // of the session that holds this process's locks, or 0
	mayLead      atomic.Bool   // false while the server refuses it replication
	warnCopy     sync.Once

	known   atomic.Pointer[registrations]
	schemas atomic.Uint64

	lastWrite, lastLateCommit atomic.Int64 // each a clock.Time
	server                    atomic.Uint64
	problem                   atomic.Pointer[string]

	changes, gaps, waits, lateCommits atomic.Int64

	resign  context.CancelFunc // takes this process out of the election
	running context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	closing sync.Once
}

// Open joins the group. It fails if the database is set up wrongly, and goes on if it is down.
func Open(ctx context.Context, core addon.Core, cfg Config) (*Follower, error) {
	cfg.Patience = cmp.Or(cfg.Patience, 10*time.Second)
	cfg.QueueShare = cmp.Or(cfg.QueueShare, 0.25)
	f := &Follower{cfg: cfg, core: core, log: core.Logger().With("tracker", cfg.Name), lease: min(cfg.CommitLag, MaxLease), stopped: make(chan struct{})}
	// Processes that differ in their secret or in having Redis cannot use each other's Refs.
	sum := sha256.Sum256(fmt.Append(nil, format, []string{core.Namespace(), cfg.Name, core.Hider().Hide("group")}, core.Store() != nil))
	f.group = fmt.Sprintf("larder_%x", sum[:6])

	found, down := f.firstCheck(ctx)
	if isSetupError(down) {
		return nil, down
	}
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return nil, err
	}
	src, err := core.Sources().Track(source.Tracking{
		Name: cfg.Name, Format: format, CommitLag: cfg.CommitLag, Patience: f.lease / 4, NeedsLog: cfg.RequireRedis,
	})
	if err != nil {
		return nil, err
	}
	f.src, f.schemaRef, f.opened = src, src.Ref("schema", ""), core.Now()
	if found.led() && core.Store() != nil {
		f.linkDelay = f.longestSilence()
	}
	f.forget()
	f.src.OnRefs(f.forgetIfNeeded)
	f.start()
	core.OnClose(f.Close)
	if down == nil {
		f.awaitStart(ctx)
	}
	return f, nil
}

func (f *Follower) firstCheck(ctx context.Context) (census, error) {
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	conn, err := f.connect(ctx, "check", nil, nil)
	if err != nil {
		return census{}, err
	}
	defer conn.close()
	if err := f.check(ctx, conn); err != nil {
		return census{}, err
	}
	return f.takeCensus(ctx, conn, census{})
}

// start starts the goroutines that run until Close.
func (f *Follower) start() {
	secret := rand.Text()
	f.member = &member{follower: f, secret: secret, id: idOf(secret), toSend: make(chan struct{}, 1), unanswered: map[string]*exchange{}}
	f.link = &link{follower: f, needed: make(chan struct{}, 1)}
	f.mayLead.Store(true)
	f.running, f.stop = context.WithCancel(context.Background())
	var electing context.Context
	electing, f.resign = context.WithCancel(f.running)

	var workers sync.WaitGroup
	if st := f.core.Store(); st != nil {
		f.redis = &redisRoute{follower: f, store: st, unposted: make(chan store.Post, maxUnposted)}
		workers.Go(func() { f.redis.run(f.running) })
		workers.Go(func() {
			f.redis.listen(f.running, func() { signal(f.member.toSend) }, func(payload []byte) {
				var m message
				if json.Unmarshal(payload, &m) == nil {
					f.member.receive(m, viaRedis)
				}
			}, toMembers, string(f.member.id))
		})
	}
	workers.Go(func() { f.member.run(f.running) })
	workers.Go(func() { f.link.run(f.running) })
	workers.Go(func() { f.elect(electing) })
	go func() {
		workers.Wait()
		close(f.stopped)
	}()
}

// awaitStart waits until the first load can be stored, unless that is known to take long. It
// also gives the group time to get a standby, since a rolling restart stops the leader next.
func (f *Follower) awaitStart(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	if !await(ctx, func() bool { return f.src.Leased() || f.problem.Load() != nil }) || !f.src.Leased() || f.Sync(ctx) != nil {
		return // whatever went wrong is logged
	}
	ctx, cancel = context.WithTimeout(ctx, handoverWait)
	defer cancel()
	await(ctx, func() bool {
		return f.leading.Load() != nil || !f.mayLead.Load() || f.member.currentRole() == roleStandby || f.member.leaderStatus().standby == roleStandby
	})
}

// await reports whether done became true before ctx ended.
func await(ctx context.Context, done func() bool) bool {
	for !done() {
		if !clock.Sleep(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}

// tick is the time between a member's requests for a lease, and between the leader's grants.
// A request may wait one tick for its grant, which must last one more until the next.
func (f *Follower) tick() time.Duration { return f.lease / 5 }

// longestSilence is how long a leader that can be heard goes without a message.
func (f *Follower) longestSilence() time.Duration { return f.tick() * 9 / 4 }

// stallLimit is the age of the last lease past which the leader is not waited for.
func (f *Follower) stallLimit() time.Duration { return f.lease + registerWait }

// report records why this process has no lease. It logs the first reason of an outage.
func (f *Follower) report(err error) {
	if f.src.Leased() {
		return
	}
	text := inPlainWords(err)
	last := f.problem.Swap(&text)
	if last == nil || *last != text && isSetupError(err) {
		f.log.Warn("larder: PostgreSQL's changes are not being followed, so tracked results are not cached", "error", err)
	}
}

// checkHealth reports a leader that gives no leases, and the end of any problem.
func (f *Follower) checkHealth() {
	leader := f.member.leaderStatus()
	switch {
	case f.src.Leased():
		if f.problem.Swap(nil) != nil {
			f.log.Info("larder: PostgreSQL's changes are being followed again")
		}
	case leader.leaseAge > f.stallLimit() && (leader.silence < f.longestSilence() || f.link.lastCensus().led()):
		f.report(errNotKeepingUp)
	}
}

// forgetIfNeeded runs before Refs take effect here. Otherwise:
//
//	new leader: knows no shapes, ends every entry    here: applies that, starts a load, finds its shape registered
func (f *Follower) forgetIfNeeded(refs []string) {
	if slices.Contains(refs, f.schemaRef) || slices.Contains(refs, f.src.All()) {
		f.forget()
	} else {
		f.forgetDropped(refs)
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
	Lag     time.Duration // the age of the latest lease, or of the Follower while it has none
	Problem string        // why changes are not arriving, in plain words, or ""

	Shapes      int   // registered in the group; only the leader and the standby know
	Changes     int64 // rows decoded here
	Gaps        int64 // times that changes were missed, by a leader or here
	Waits       int64 // own writes that waited for the fleet
	LateCommits int64 // own writes that the leader did not confirm, so that they waited for leases to end
}

// Stats does no I/O.
func (f *Follower) Stats() Stats {
	stats := Stats{
		Leading: f.leading.Load() != nil, Standby: f.member.currentRole() == roleStandby, Shapes: f.member.knownShapes(),
		Lag:     f.member.leaderStatus().leaseAge,
		Changes: f.changes.Load(), Gaps: f.gaps.Load(), Waits: f.waits.Load(), LateCommits: f.lateCommits.Load(),
	}
	if problem := f.problem.Load(); problem != nil {
		stats.Problem = *problem
	}
	return stats
}

// Close hands over the lead if another process can take it, and leaves the group.
// The source's entries are no longer served here.
func (f *Follower) Close(ctx context.Context) error {
	f.closing.Do(func() {
		// Stopping ends any statement that a silent server holds up.
		ctx, cancel := context.WithTimeout(ctx, 2*handoverWait+f.tick())
		defer cancel()
		defer context.AfterFunc(ctx, f.stop)()
		f.sendLast(ctx, f.member.leave())
		if c := f.leading.Load(); c != nil {
			f.handOver(ctx, c)
		}
		f.stop()
	})
	select {
	case <-f.stopped:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// handOver ends this process's term once a standby is ready, and waits until that leads.
// Before then, the standby would not know to hand over in its own Close.
func (f *Follower) handOver(ctx context.Context, c *coordinator) {
	waiting, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	var others int
	var standby string
	await(waiting, func() bool {
		others, standby = c.others()
		return others == 0 || standby == roleStandby || f.leading.Load() == nil
	})
	f.resign()
	if standby != roleStandby {
		return
	}
	waiting, cancel = context.WithTimeout(ctx, handoverWait)
	defer cancel()
	await(waiting, func() bool {
		now, err := f.link.census(waiting)
		return err != nil || now.beat.Term != c.term.slot && (now.led() || !now.standby)
	})
}
