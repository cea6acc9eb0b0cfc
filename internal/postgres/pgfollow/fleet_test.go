package pgfollow

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// asReader returns a Config whose role may not replicate.
func (w *world) asReader(cfg Config) Config {
	var err error
	cfg.Conn, err = pgx.ParseConfig(w.url)
	w.must(err)
	cfg.Conn.User = "reader_" + cfg.Conn.Database
	w.exec("CREATE ROLE " + cfg.Conn.User + " LOGIN")
	return cfg
}

// rightAfterLag checks that item 1 is right once CommitLag has passed since a commit that nothing reports.
func (p *process) rightAfterLag() {
	p.Helper()
	p.exec("UPDATE items SET n = n + 1 WHERE id = 1")
	lag := p.f.cfg.CommitLag
	time.Sleep(lag)
	if got, want := p.get(1), p.number("SELECT n FROM items WHERE id = 1"); got != want {
		p.Fatalf("%v after a commit, got %d, want %d", lag, got, want)
	}
}

func TestARollingRestartReloadsOnlyWhatChanged(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	fleet := []*process{w.synced(Config{}), w.synced(Config{})}
	fleet[0].warm()
	for n := range 4 {
		next := w.synced(Config{})
		fleet[0].close()
		w.exec("UPDATE items SET n = n + 1 WHERE id = $1", n)
		fleet = append(fleet[1:], next)
		next.reloads(1)
	}
	for _, p := range fleet {
		p.close()
	}
	w.eventually("the slots to go", func() bool { return w.slots() == 0 })

	w.exec("UPDATE items SET n = n + 1")
	w.synced(Config{}).reloads(rows)
}

func TestAKilledLeaderCostsOnlyWhatChanged(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		leader, standby := w.pair(Config{})
		third := w.synced(Config{})
		leader.ownerLoads("SELECT") // a shape that only the leader has used
		w.exec("UPDATE items SET n = 1 WHERE id = 1")
		standby.reloads(1)

		leader.proxy.Cut()
		w.exec("UPDATE items SET n = 2 WHERE id IN (2, 3)")
		standby.reloads(2)
		third.ownerLoads("SELECT")
		third.ownerLoads("UPDATE items SET n = 3 WHERE id = 3")

		third.awaitStandby()
		third.warm()
		standby.proxy.Cut()
		w.exec("UPDATE items SET n = 4 WHERE id = 4")
		third.reloads(1)
		if stats := third.f.Stats(); !stats.Leading || stats.Gaps != 0 || stats.Shapes != 2 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestAChangeOfSchemaBetweenLeadersIsNotMissed(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t)
	leader, standby := w.pair(Config{})
	leader.proxy.Silence()
	w.exec("ALTER TABLE items ALTER n TYPE int USING 7")
	leader.proxy.Cut()
	standby.reloads(rows)
}

func TestAFrozenLeaderKeepsTheBoundAndLosesItsSlot(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	leader, standby := w.pair(Config{CommitLag: time.Second, Patience: 4 * time.Second})
	leader.warm()
	gaps := standby.f.Stats().Gaps
	leader.proxy.Silence()
	standby.rightAfterLag()
	leader.rightAfterLag()
	w.eventually("the standby to lead, on the only slot", func() bool { return standby.f.Stats().Leading && w.slots() == 1 })
	standby.warm()
	if got := standby.f.Stats().Gaps; got != gaps {
		t.Errorf("%d gaps", got-gaps)
	}
	leader.proxy.Heal()
	leader.awaitStandby()

	leader.proxy.Silence()
	standby.proxy.Silence()
	w.eventually("the slots of frozen processes to go", func() bool { return w.slots() == 0 })
}

func TestASilentStreamKeepsTheBoundAndIsReplaced(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t)
	leader, standby := w.pair(Config{CommitLag: time.Second, Patience: 4 * time.Second})
	gate := leader.proxy.HoldReply(testserver.Contains("d\x00\x00\x00\x26r")) // what follows a status update; the other connections go on
	<-gate.Reached()
	w.eventually("the standby to lead", func() bool {
		standby.rightAfterLag()
		return standby.f.Stats().Leading
	})
	leader.warm()
}

func TestARestartOfPostgreSQLEndsEveryEntry(t *testing.T) {
	w := ownWorld(t).withRedis()
	leader, standby := w.pair(Config{})
	leader.proxy.Cut()
	standby.proxy.Cut()
	w.server.Restart()
	w.pool.Reset()
	w.exec("UPDATE items SET n = 1 WHERE id = 1")

	late := w.start(Config{Conn: leader.f.cfg.Conn, CommitLag: time.Second}) // finds the database down
	time.Sleep(time.Second)
	if loads := late.readAll() + late.readAll(); loads != 2*rows {
		t.Errorf("%d loads while the database was down to the follower", loads)
	}
	leader.proxy.Heal()
	standby.proxy.Heal()
	standby.reloads(rows)
	standby.reloads(0)
	late.warm()
}

func TestAFailoverThatLosesACommitEndsEveryEntry(t *testing.T) {
	w := ownWorld(t).withRedis()
	replica := w.server.StartReplica(t)
	replica.Kill()
	leader, standby := w.pair(Config{})
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	standby.reloads(1)

	w.server.Kill()
	replica.Restart()
	w.connect(w.server.Through(replica.Addr(), w.url))
	leader.proxy.Retarget(replica.Addr())
	standby.proxy.Retarget(replica.Addr())
	w.eventually("the standby server to be named", func() bool { return strings.Contains(standby.f.Stats().Problem, "is a standby") })
	replica.Promote()
	standby.reloads(rows)
	if got := standby.get(1); got != 0 {
		t.Errorf("the lost commit is served: %d", got)
	}
}

func TestALongTransactionDelaysOnlyANewSlot(t *testing.T) {
	w := ownWorld(t)
	long := w.begin("UPDATE items SET n = 1 WHERE id = 1")
	p := w.start(Config{})
	w.eventually("the wait to be named", func() bool { return strings.Contains(p.f.Stats().Problem, "open transactions") })
	if loads := p.readAll() + p.readAll(); loads != 2*rows {
		t.Errorf("%d loads with no slot", loads)
	}
	p.close()
	w.eventually("the unfinished slot to go", func() bool { return w.slots() == 0 })
	w.must(long.Commit(t.Context()))

	leader, standby := w.pair(Config{})
	long = w.begin("UPDATE items SET n = 2 WHERE id = 1")
	w.exec("UPDATE items SET n = 2 WHERE id = 2")
	standby.reloads(1)
	leader.close()
	standby.reloads(0)
	w.must(long.Commit(t.Context()))
	standby.reloads(1)
}

// Roles belong to the whole server, so this test has its own.
func TestARoleThatMayNotReplicateReliesOnAnother(t *testing.T) {
	w := ownWorld(t).withRedis()
	p := w.start(w.asReader(Config{}))
	w.eventually("the remedy to be named", func() bool { return strings.Contains(p.f.Stats().Problem, "larder postgres follow") })
	if loads := p.readAll() + p.readAll(); loads != 2*rows {
		t.Errorf("%d loads with no leader", loads)
	}
	leader := w.synced(Config{})
	p.warm()
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	p.reloads(1)

	// The next leader has no copy, and knows no shapes.
	leader.close()
	w.exec("UPDATE items SET n = 2 WHERE id = 1")
	w.synced(Config{})
	p.reloads(rows)
	w.exec("UPDATE items SET n = 3 WHERE id = 1")
	p.reloads(1)
}

// Roles belong to the whole server, so this test has its own.
func TestAGapInTheLogForgetsShapesBeforeItsNotificationComes(t *testing.T) {
	w := ownWorld(t).withRedis()
	leader := w.synced(Config{})
	proxy, cfg := testserver.StartProxy(t, w.server.Addr()), w.asReader(Config{Patience: time.Minute})
	via, err := pgx.ParseConfig(w.server.Through(proxy.Addr(), w.url))
	w.must(err)
	via.User, cfg.Conn = cfg.Conn.User, via
	p := w.synced(cfg)
	defer proxy.Cut()
	p.warm()

	proxy.Silence()
	leader.close()
	next := w.synced(Config{})
	w.must(p.client.Sync(t.Context()))
	p.get(1) // under a shape that next has never heard of
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	next.sync()
	next.readAll()
}

func TestLocalEntriesOutliveRedis(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	t.Run("killed", func(t *testing.T) { outliveRedis(t, (*testserver.Redis).Kill) })
	t.Run("frozen", func(t *testing.T) { outliveRedis(t, (*testserver.Redis).Freeze) })
}

func outliveRedis(t *testing.T, fail func(*testserver.Redis)) {
	w := sharedWorld(t).withRedis()
	leader, p := w.pair(Config{})
	leader.warm()
	fail(w.redis)
	w.eventually("the last probe to be older than MaxLag", func() bool { return p.client.Stats().SyncAge > 2*time.Second })
	for id := range 5 {
		w.exec("UPDATE items SET n = n + 1 WHERE id = $1", id)
		p.reloads(1)
		leader.reloads(1)
	}

	w.redis.Restart()
	var fresh *process
	w.eventually("entries to be shared through Redis again", func() bool {
		w.exec("UPDATE items SET n = n + 1 WHERE id = 0")
		p.sync()
		p.get(0)
		if fresh == nil {
			fresh = w.start(Config{})
		}
		fresh.sync()
		before := fresh.loads.Load()
		fresh.get(0)
		return fresh.loads.Load() == before
	})
	if loads := p.readAll(); loads > 0 {
		t.Errorf("%d loads after Redis came back empty", loads)
	}
}

func TestRefsThatMissedRedisReachItBeforeItsWatermark(t *testing.T) {
	testserver.SkipIfShort(t)
	for _, leaderDies := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			w := sharedWorld(t).withRedis()
			proxy := testserver.StartProxy(t, w.redis.Addr())
			w.redisURL = proxy.URL()
			leader, standby := w.pair(Config{})
			proxy.Cut()
			w.exec("UPDATE items SET n = 1 WHERE id = 1")
			standby.sync()
			if leaderDies {
				leader.proxy.Cut()
				standby.sync()
			}
			w.redisURL = w.redis.URL()
			late := w.synced(Config{RequireRedis: true})
			if late.get(1) != 1 {
				t.Error("an entry in Redis was served, although its Ref has not reached the log")
			}
			proxy.Heal()
			w.eventually("the log to have caught up", func() bool { return !late.f.member.logIsBehind() })
			w.synced(Config{RequireRedis: true}).warm()
		})
	}
}

func TestALeaderWithAnotherRedisEndsItsEntries(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	old := w.synced(Config{})
	old.warm()
	old.close()
	first := w.redisURL
	leader := w.withRedis().synced(Config{})
	w.exec("UPDATE items SET n = 1")
	w.redisURL = first
	standby := w.synced(Config{})
	standby.awaitStandby()
	leader.close()
	standby.warm()
}

func TestRequireRedisServesNothingOldWithoutIt(t *testing.T) {
	w := sharedWorld(t).withRedis()
	_, p := w.pair(Config{RequireRedis: true})
	w.redis.Kill()
	var loads int64
	w.eventually("the items to be loaded again", func() bool {
		loads += p.readAll()
		return loads >= rows
	})
	if p.syncWithin(10*time.Second) == nil {
		t.Error("Sync succeeded")
	}
}

func TestAShapeThatNoOneAsksForExpires(t *testing.T) {
	w := sharedWorld(t)
	p := w.synced(Config{Patience: 4 * time.Second})
	p.warm()
	p.ownerLoads("SELECT")
	for range 26 {
		p.core().Simulator().Advance(time.Hour)
		p.sync()
		p.ownerLoads("UPDATE items SET n = n + 1 WHERE id = 0")
	}
	w.eventually("the unused shape to go", func() bool { return p.f.Stats().Shapes == 1 })
	p.reloads(rows)
	w.exec("UPDATE items SET n = 5 WHERE id = 1")
	p.reloads(1)
}

// Redis loses its data, and another process stores in the new epoch, while the leader cannot reach it.
func TestRefsFromAfterANewEpochBeganStillReachIt(t *testing.T) {
	w := sharedWorld(t).withRedis()
	proxy := testserver.StartProxy(t, w.redis.Addr())
	w.redisURL = proxy.URL()
	leader := w.synced(Config{})
	leader.warm()
	proxy.Cut()
	w.redis.Restart()
	w.redisURL = w.redis.URL()
	other := w.synced(Config{})
	other.get(1)
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	other.sync()
	proxy.Heal()
	w.synced(Config{RequireRedis: true}).readAll()
}

// The other leader knows none of this process's shapes, so it publishes nothing but watermarks.
func TestAWatermarkCountsOnlyUnderItsOwnIDSecret(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	w.synced(Config{})
	w.secret = []byte("sixteen bytes or more")
	p := w.synced(Config{CommitLag: time.Second})
	p.warm()
	p.proxy.Silence()
	p.rightAfterLag()
}

// An error drops every temporary slot of its session, here the standby's last copy.
func TestAStandbyRenewsItsCopyWithNoSlotToSpare(t *testing.T) {
	w := ownWorld(t, "max_replication_slots=2")
	leader, standby := w.pair(Config{Patience: 4 * time.Second})
	var first string
	var holder int64
	w.must(w.pool.QueryRow(t.Context(), "SELECT slot_name, active_pid FROM pg_replication_slots WHERE slot_name <> $1",
		standby.census().beat.Term).Scan(&first, &holder))
	w.eventually("another copy", func() bool {
		w.exec("UPDATE items SET views = views + 1")
		w.exec("CHECKPOINT")
		time.Sleep(100 * time.Millisecond)
		return w.number("SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1", first) == 2
	})
	if w.number("SELECT count(*) FROM pg_replication_slots WHERE active_pid = $1", holder) != 1 {
		t.Error("the standby gave up its place")
	}
	standby.awaitStandby()
	leader.proxy.Cut()
	standby.reloads(0)
}

// A fleet that starts at once must not take every sender from the server's own standbys.
func TestOnlyTheWinnerOfTheStandbysLockOpensASender(t *testing.T) {
	w := sharedWorld(t)
	leader := w.synced(Config{})
	holder := w.begin("SELECT pg_advisory_xact_lock(hashtextextended('" + leader.f.group + standbyLock + "', 0))")
	p := w.synced(Config{})
	sender := p.proxy.Hold(testserver.Contains("replication\x00database"))
	for range 2 {
		attempt := p.proxy.Hold(testserver.Contains("pg_try_advisory_lock"))
		select {
		case <-attempt.Reached():
			attempt.Release()
		case <-sender.Reached():
			t.Fatal("a sender was opened without the lock")
		}
	}
	sender.Release()
	w.must(holder.Rollback(t.Context()))
	p.awaitStandby()
}

func TestAnOpenTransactionCannotMakeSlotsHoldWALWithoutEnd(t *testing.T) {
	for _, limit := range []string{"max_wal_size=32MB", "max_slot_wal_keep_size=32MB"} {
		t.Run(limit, func(t *testing.T) {
			w := ownWorld(t, "min_wal_size=32MB", limit)
			_, standby := w.pair(Config{Patience: 4 * time.Second})
			open := w.begin("UPDATE items SET n = 1 WHERE id = 1")
			const end = "SELECT (pg_current_wal_insert_lsn() - '0/0')::int8"
			pinned := w.number(end)
			for w.number(end) < pinned+(walSizesHeld*32+16)<<20 {
				w.exec("UPDATE items SET views = views + 1 WHERE id = 0; SELECT pg_switch_wal()")
			}
			w.exec("CHECKPOINT")
			w.eventually("the WAL to be let go", func() bool {
				return w.number("SELECT count(*) FROM pg_replication_slots WHERE restart_lsn - '0/0' <= $1", pinned) == 0
			})
			w.must(open.Commit(t.Context()))
			standby.warm()
		})
	}
}

// A process that may not replicate has reported the lack of a leader, just before one has begun.
func TestAProblemOlderThanTheLeaderRefusesNoShape(t *testing.T) {
	w := sharedWorld(t)
	p := w.synced(Config{})
	p.f.problem.Store(new(errNoLeader.Error()))
	w.must(p.f.Register(t.Context(), pgshape.New(w.items, nil, nil, true)))
}

func (m *member) logIsBehind() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leader.Progress.Behind
}
