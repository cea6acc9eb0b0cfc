package pgfollow

import (
	"fmt"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// isolable starts a warm process that has a proxy before Redis too, if there is a Redis.
func (w *world) isolable() *process {
	var toRedis *testserver.Proxy
	if w.redis != nil {
		toRedis = testserver.StartProxy(w.TB, w.redis.Addr())
		defer func(url string) { w.redisURL = url }(w.redisURL)
		w.redisURL = toRedis.URL()
	}
	p := w.synced(Config{})
	p.toRedis = toRedis
	p.warm()
	return p
}

// onProxies does the same to all that the process talks through.
func (p *process) onProxies(do func(*testserver.Proxy)) {
	do(p.proxy)
	if p.toRedis != nil {
		do(p.toRedis)
	}
}

// write commits a new value of item 1 as an attached connection would, and checks that
// each reader has it at once.
func (p *process) write(readers ...*process) {
	p.Helper()
	n := p.number("UPDATE items SET n = n + 1 WHERE id = 1 RETURNING n")
	p.f.Wrote(false)
	for i, reader := range readers {
		if got := reader.get(1); got != n {
			p.Fatalf("reader %d got %d after the commit of %d had returned", i, got, n)
		}
	}
}

// waitsFor reports whether a writer would now have to wait for another process.
func (p *process) waitsFor(other *process) bool {
	c := p.f.leading.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	_, lacks := c.roster.confirm("", answer{}, c.history.seq+1, p.now()).lacking[other.f.member.id]
	return lacks
}

func (w *world) sessions() int64 {
	return w.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^larder'")
}

func TestACommitIsSeenByTheWholeFleetOnceItHasReturned(t *testing.T) {
	bothWays(t, func(t *testing.T, w *world) {
		leader, standby := w.pair(Config{})
		fleet := []*process{leader, standby, w.synced(Config{}), w.synced(Config{})}
		for n := range 40 {
			fleet[n%4].write(fleet...)
			w.exec(fmt.Sprintf("BEGIN; SET LOCAL synchronous_commit = off; UPDATE items SET n = %d WHERE id = 2; COMMIT", n))
			fleet[n%4].f.Wrote(false)
			if got := fleet[(n+1)%4].get(2); got != int64(n) {
				t.Fatalf("got %d after the unflushed commit of %d", got, n)
			}
		}
		w.exec("ALTER TABLE items ALTER n TYPE int USING 77")
		standby.f.Wrote(true)
		for _, p := range fleet {
			p.readAll()
		}
	})
}

func TestAProcessThatHearsNothingDelaysWritersOnceAndKeepsItsEntries(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		leader, writer := w.pair(Config{})
		deaf := w.isolable()
		if !leader.waitsFor(deaf) {
			t.Error("a process with a lease is not waited for")
		}
		deaf.onProxies((*testserver.Proxy).Silence)
		writer.write(deaf)
		writer.write(deaf) // whatever the last load left behind is not served either
		if leader.waitsFor(deaf) {
			t.Error("the process is waited for again")
		}

		deaf.onProxies((*testserver.Proxy).Cut)
		deaf.onProxies((*testserver.Proxy).Heal)
		deaf.sync()
		if loads := deaf.readAll(); loads > 1 {
			t.Errorf("%d loads once it had caught up", loads)
		}
	})
}

func TestAProcessThatMissedTooMuchDropsItsEntries(t *testing.T) {
	w := sharedWorld(t)
	leader, _ := w.pair(Config{})
	p := w.isolable()
	p.proxy.Cut()
	leader.write()
	c := leader.f.leading.Load()
	c.mu.Lock()
	c.history.items = nil
	c.mu.Unlock()
	p.proxy.Heal()
	p.reloads(rows)
}

func TestAProcessThatOnlySendsGetsNoMoreLeases(t *testing.T) {
	w := sharedWorld(t)
	leader, _ := w.pair(Config{})
	p := w.isolable()
	last, _ := p.f.member.nextRequest()
	p.proxy.Silence()
	w.eventually("its lease to end", func() bool {
		last.Sent = p.now()
		leader.f.leading.Load().receive(last, viaDatabase)
		return !leader.waitsFor(p)
	})
}

func TestAProcessThatClosesIsNotWaitedFor(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		leader, standby := w.pair(Config{Patience: time.Hour})
		p := w.synced(Config{})
		isSeated := func(at, p *process) bool {
			c := at.f.leading.Load()
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.roster[p.f.member.id] != nil
		}
		overtaken, _ := p.f.member.nextRequest()
		p.close()
		w.eventually("its seat to go", func() bool { return !isSeated(leader, p) })
		if leader.f.leading.Load().receive(overtaken, viaDatabase); isSeated(leader, p) {
			t.Error("a late request gave it a seat again")
		}
		leader.close()
		standby.sync()
		if isSeated(standby, leader) || isSeated(standby, p) {
			t.Error("the next leader waits for a process that has closed")
		}
	})
}

func TestWritersWaitOnceForAFrozenLeader(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		leader, p := w.pair(Config{})
		leader.warm()
		leader.proxy.Silence()
		p.write(p, leader)
		w.eventually("the database to show that all leases have ended", func() bool {
			now := time.Now()
			return p.f.leasesEnd(now).Before(now)
		})
		p.write(p, leader)
		if late := p.f.Stats().LateCommits; late != 2 {
			t.Errorf("%d late commits", late)
		}
		leader.proxy.Cut()
		p.reloads(1)
	})
}

// Roles belong to the whole server, so this test has its own.
func TestWritersDoNotWaitWhileNoProcessLeads(t *testing.T) {
	w := ownWorld(t).withRedis()
	p := w.start(w.asReader(Config{}))
	w.eventually("the database to show that there is no lease", func() bool {
		now := time.Now()
		return p.f.leasesEnd(now).Before(now)
	})
}

// The writer has no lease itself, so it asks the database. The reader's lease is still running.
func TestAWriterWithoutALeaseWaitsForThoseOfOthers(t *testing.T) {
	w := sharedWorld(t)
	leader, reader := w.pair(Config{})
	writer := w.synced(Config{})
	reader.sync()
	leader.proxy.Silence()
	writer.f.src.StartListening()
	writer.write(reader)
}

func TestANewLeaderHonoursTheLeasesOfTheLast(t *testing.T) {
	testserver.SkipIfShort(t)
	for name, hasLedger := range map[string]bool{"from its ledger": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			w := sharedWorld(t)
			leader, heir := w.synced(Config{}), w.synced(Config{CommitLag: 300 * time.Millisecond}) // it grants shorter leases
			heir.awaitStandby()
			deaf := w.isolable()
			if !hasLedger {
				gate := heir.proxy.Hold(testserver.Contains("marker"))
				go func() {
					<-gate.Reached()
					heir.f.member.forgetLedger()
					gate.Release()
				}()
			}
			deaf.proxy.Silence()
			leader.proxy.Cut()
			heir.write(deaf)
			heir.sync()
			if gaps := heir.f.Stats().Gaps; (gaps == 0) != hasLedger {
				t.Errorf("%d gaps", gaps)
			}
		})
	}
}

func TestATableComesIntoUseOnlyOnceEveryProcessKnows(t *testing.T) {
	testserver.SkipIfShort(t)
	bothWays(t, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE visits (id int PRIMARY KEY)")
		w.install()
		visits := w.oid("visits")
		leader, p := w.pair(Config{})
		deaf := w.isolable()
		for _, each := range []*process{leader, p, deaf} {
			w.eventually("only the cached table to be in use", func() bool {
				return !each.f.InUse([]uint32{visits}) && each.f.InUse([]uint32{visits, w.items})
			})
		}
		deaf.onProxies((*testserver.Proxy).Silence)
		w.must(p.f.Register(t.Context(), pgshape.New(visits, nil, nil, true)))
		for i, each := range []*process{leader, p, deaf} {
			if !each.f.InUse([]uint32{visits}) {
				t.Errorf("process %d would not wait after a write", i)
			}
		}
		deaf.onProxies((*testserver.Proxy).Cut)
	})
}

func TestWithRedisOnlyTheLeaderAndTheStandbyHaveConnections(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	leader, standby := w.pair(Config{})
	fleet := []*process{leader, standby}
	for range 6 {
		fleet = append(fleet, w.synced(Config{}))
	}
	w.eventually("six connections", func() bool { return w.sessions() == 6 })

	w.redis.Kill()
	for _, p := range fleet {
		p.warm()
	}
	fleet[5].write(fleet...)
	w.redis.Restart()
	w.eventually("six connections again", func() bool { return w.sessions() == 6 })
	fleet[5].write(fleet...)
}

func TestWhereRedisRefusesPubSubTheDatabaseCarriesTheNews(t *testing.T) {
	testserver.SkipIfShort(t)
	w := sharedWorld(t).withRedis()
	w.must(w.redis.Client().Do(t.Context(), "ACL", "SETUSER", "default", "resetchannels", "-publish", "-subscribe").Err())
	leader, standby := w.pair(Config{})
	p := w.synced(Config{})
	p.warm()
	for _, writer := range []*process{leader, standby, p} {
		writer.write(leader, standby, p)
	}
	p.reloads(0)
}

func TestWithoutRedisTheLastFifthOfTheConnectionsIsLeftFree(t *testing.T) {
	w := ownWorld(t, "max_connections=15")
	leader, _ := w.pair(Config{})
	var fleet []*process
	for range 8 {
		fleet = append(fleet, w.start(Config{}))
	}
	w.eventually("a fifth to be free", func() bool { return w.number("SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL") <= 12 })
	refused, writer := 0, leader
	for _, p := range fleet {
		p.get(1)
		if p.f.Stats().Problem == errNoRoom.Error() {
			refused, writer = refused+1, p
		}
	}
	if refused == 0 || refused == len(fleet) {
		t.Errorf("%d of %d processes found no room", refused, len(fleet))
	}
	leader.write(fleet...)
	w.eventually("a writer to get a connection all the same", func() bool {
		late := writer.f.Stats().LateCommits
		writer.write()
		return writer.f.Stats().LateCommits == late
	})
}
