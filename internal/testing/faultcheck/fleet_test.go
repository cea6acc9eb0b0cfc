package faultcheck_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A fleet is the child processes of one run, with their servers.
type fleet struct {
	servers
	t   *testing.T
	dir string
	rng *rand.Rand

	workers []*member
	relay   *member   // nil if the workers are tracked
	db      *database // nil unless they are

	judgeLoads bool // every worker reads the quiet cache

	started   []*testserver.Process // the dead ones too
	histories []string
}

// A member is a place in the fleet, which a new process takes after a kill.
type member struct {
	part    part
	lives   int
	process *testserver.Process
	links   []*testserver.Proxy // one to each server; none if it connects directly
}

// startFleet starts four workers and, unless they are tracked, a relay. The first two use
// larder.Open and the others borrow a client. Untracked, the second of each pair has
// no local tier for quiet entries.
//
// Sentinel and Cluster tell clients where to connect, so there only a borrowed
// client, with its own dialer, can be led through proxies.
func startFleet(t *testing.T, s servers, workers role, seed uint64) *fleet {
	f := &fleet{servers: s, t: t, dir: t.TempDir(), rng: rand.New(rand.NewPCG(seed, 1))}
	database, replicated := "", s.failover != nil
	if workers == trackedRole {
		f.histories = []string{filepath.Join(f.dir, "faults")}
		f.db = startDatabase(t, f.histories[0])
	} else {
		database = createSource(t)
	}
	add := func(name string, r role, open bool) *member {
		m := &member{part: part{Role: r, Name: name, Database: database, Addrs: s.addrs, MasterName: s.masterName}}
		if open && replicated {
			m.part.URL = s.url
			return m
		}
		m.part.Proxies = map[string]string{}
		for _, node := range s.nodes {
			link := testserver.StartProxy(t, node.Addr())
			m.links, m.part.Proxies[node.Addr()] = append(m.links, link), link.Addr()
		}
		if open {
			m.part.URL = m.links[0].URL()
		}
		return m
	}
	for i, name := range []string{"a", "b", "c", "d"} {
		m := add(name, workers, i < 2 && workers != asideRole)
		if f.db != nil {
			m.part.Database, m.part.Stream = f.db.admit(name)
			m.part.CommitLag, m.part.WriteWait = f.db.commitLag, i%2 == 1
		} else if i%2 == 1 {
			m.part.QuietTier = larder.RedisOnly
		}
		m.part.Stress = *stressFlag
		f.workers = append(f.workers, m)
	}
	f.workers[1].part.ReadReplicas = replicated
	if f.db == nil {
		f.relay = add("relay", relayRole, true)
	}

	t.Cleanup(f.showLogsIfFailed)
	for _, m := range f.members() {
		f.start(m)
	}
	for _, m := range f.members() {
		m.process.WaitForLine(progressPrefix)
	}
	f.judgeLoads = workers != asideRole && !*stressFlag
	f.settle(now())
	return f
}

func (f *fleet) members() []*member {
	return slices.DeleteFunc(append([]*member{f.relay}, f.workers...), func(m *member) bool { return m == nil })
}

func (f *fleet) start(m *member) {
	m.lives++
	p := m.part
	p.Name, p.Seed = fmt.Sprint(p.Name, m.lives), f.rng.Uint64()
	p.History = filepath.Join(f.dir, p.Name)
	text, err := json.Marshal(p)
	must(f.t, err)
	m.process = testserver.StartSelf(f.t, []string{partVariable + "=" + string(text)})
	f.started = append(f.started, m.process)
	if p.Role != relayRole {
		f.histories = append(f.histories, p.History)
	}
}

func (f *fleet) showLogsIfFailed() {
	for _, m := range f.members() {
		if f.t.Failed() && m.process != nil {
			lines := strings.SplitAfter(m.process.Stderr(), "\n")
			f.t.Logf("the log of %s%d ends:\n%s", m.part.Name, m.lives, strings.Join(lines[max(len(lines)-20, 0):], ""))
		}
	}
}

// requireAlive fails the test if a process has crashed.
func (f *fleet) requireAlive() {
	for _, m := range f.members() {
		select {
		case <-m.process.Exited():
			f.t.Fatalf("%s has crashed:\n%s", m.part.Name, m.process.Stderr())
		default:
		}
	}
}

// recorded returns a lower bound on what the histories hold.
func (f *fleet) recorded() (total faultcheck.Traffic) {
	for _, process := range f.started {
		var t faultcheck.Traffic
		scanLast(f, process, progressPrefix, &t.Reads, &t.LocalHits, &t.RedisHits, &t.Changes)
		total = sum(total, t)
	}
	return total
}

func sum(a, b faultcheck.Traffic) faultcheck.Traffic {
	return faultcheck.Traffic{
		Reads: a.Reads + b.Reads, LocalHits: a.LocalHits + b.LocalHits, RedisHits: a.RedisHits + b.RedisHits,
		Changes: a.Changes + b.Changes, Faults: a.Faults + b.Faults,
	}
}

// stop ends the processes. Each must get back to Redis, close cleanly and leave
// no goroutine or slot.
func (f *fleet) stop() {
	f.requireAlive()
	if f.db != nil {
		f.db.awaitRelease()
		defer f.db.requireNoSlot()
	}
	for _, m := range f.members() {
		m.process.Signal(syscall.SIGTERM)
	}
	for _, m := range f.members() {
		if code := m.process.Wait(); code != 0 {
			f.t.Errorf("%s exited with %d:\n%s", m.part.Name, code, m.process.Stderr())
		}
	}
}
