package faultcheck_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A fault is one way to trouble a fleet. inject draws its target from rng, and
// returns the target's name and what ends the fault.
type fault struct {
	kind     string
	onServer bool
	budget   faultcheck.Budget
	inject   func(f *fleet, rng *rand.Rand) (target string, end func())
}

// The budgets. A refill after a new epoch may be made more than once, since a process stores
// for the old epoch until it has probed.
var (
	free      = faultcheck.Budget{}
	refill    = faultcheck.Budget{Refills: 3}
	oneCutOff = faultcheck.Budget{CutOff: 1}
	allCutOff = faultcheck.Budget{CutOff: workerCount}
	outage    = faultcheck.Budget{Refills: 3, CutOff: workerCount}
)

// faultsFor returns every fault that s allows.
func faultsFor(s servers) []fault {
	faults := slices.Concat(linkFaults, eventsFor(s), []fault{
		{kind: "paused process", budget: faultcheck.Budget{Refills: 1}, inject: pauseProcess},
		{kind: "killed process", budget: free, inject: killWorker},
		{kind: "dead relay", budget: free, inject: killRelay},
		{kind: "trimmed log", onServer: true, budget: oneCutOff, inject: trimLog},
		onPrimary("frozen Redis", allCutOff, func(_ *fleet, r *testserver.Redis, _ string) func() {
			r.Freeze()
			return r.Thaw
		}),
		onPrimary("Redis killed, back from an old snapshot", outage, func(f *fleet, r *testserver.Redis, _ string) func() {
			f.do(r, "save")
			return func() {
				r.Restart()
				f.heal()
			}
		}),
		onPrimary("FLUSHALL", refill, func(f *fleet, r *testserver.Redis, _ string) func() {
			f.do(r, "flushall")
			f.do(r, "script", "flush")
			return func() {}
		}),
		onPrimary("eviction", outage, limitMemory("allkeys-random")),
		onPrimary("full Redis", allCutOff, limitMemory("noeviction")),
		{kind: "lost log or metadata", onServer: true, budget: refill, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
			key := pick(rng, []string{logKey, metaKey})
			f.do(f.primaryFor(key), "del", key)
			return key, func() {}
		}},
	})
	if s.failover != nil {
		faults = append(faults,
			onPrimary("stalled replica", free, func(f *fleet, _ *testserver.Redis, key string) func() {
				f.stallReplication(key)
				return f.heal
			}),
			onPrimary("failover to a stalled replica", outage, failOverLosingWrites))
	}
	if s.moveSlot != nil {
		faults = append(faults, onPrimary("moved slot", free, func(f *fleet, _ *testserver.Redis, key string) func() {
			f.moveSlot(key)
			return f.heal
		}))
	}
	return faults
}

var linkFaults = []fault{
	onLinks("cut link", oneCutOff, (*testserver.Proxy).Cut),
	onLinks("silent link", oneCutOff, (*testserver.Proxy).Silence),
	onLinks("lost replies", oneCutOff, (*testserver.Proxy).DropReplies),
	onLinks("slow link", free, func(p *testserver.Proxy) { p.Delay(30 * time.Millisecond) }),
	onLinks("link slower than MaxLag", oneCutOff, func(p *testserver.Proxy) { p.Delay(maxLag * 3 / 2) }),
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

// onLinks breaks all of one process's links or, half the time, each with even odds.
func onLinks(kind string, budget faultcheck.Budget, harm func(*testserver.Proxy)) fault {
	return fault{kind: kind, budget: budget, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
		m := pick(rng, slices.DeleteFunc(f.members(), func(m *member) bool { return m.links == nil }))
		all := len(m.links) <= 2 || rng.IntN(2) == 0
		for _, link := range m.links {
			if all || rng.IntN(2) == 0 {
				harm(link)
			}
		}
		return m.part.Name, func() {
			for _, link := range m.links {
				link.Heal()
			}
		}
	}}
}

// A serverFault troubles the primary that holds key.
type serverFault func(f *fleet, primary *testserver.Redis, key string) (end func())

func failOverLosingWrites(f *fleet, _ *testserver.Redis, key string) func() {
	f.stallReplication(key)
	return func() {
		f.failover(key)
		f.heal()
	}
}

// onPrimary troubles the server that holds the log or, half the time, a hot entry.
func onPrimary(kind string, budget faultcheck.Budget, inject serverFault) fault {
	return fault{kind: kind, onServer: true, budget: budget, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
		key := pick(rng, []string{logKey, namespace + ":" + keyRef("remote", rng.IntN(8))})
		return "primary of " + key, inject(f, f.primaryFor(key), key)
	}}
}

func (f *fleet) do(r *testserver.Redis, args ...any) {
	f.t.Helper()
	must(f.t, r.Client().Do(f.t.Context(), args...).Err())
}

func pauseProcess(f *fleet, rng *rand.Rand) (string, func()) {
	m := pick(rng, f.members())
	m.process.Signal(syscall.SIGSTOP)
	return m.part.Name, func() { m.process.Signal(syscall.SIGCONT) }
}

// survivors are the processes that killWorker spares, so that their whole lives
// show whether anything grows. One opens its client and one borrows it.
var survivors = []string{"a1", "c1"}

func killWorker(f *fleet, rng *rand.Rand) (string, func()) {
	return f.kill(pick(rng, []*member{f.workers[1], f.workers[3]}), 0)
}

func killRelay(f *fleet, _ *rand.Rand) (string, func()) { return f.kill(f.relay, commitLag) }

// kill keeps m dead for longer than the fault lasts.
func (f *fleet) kill(m *member, longer time.Duration) (string, func()) {
	m.process.Kill()
	return m.part.Name, func() {
		time.Sleep(longer)
		f.start(m)
		m.process.WaitForLine(progressPrefix)
	}
}

// trimLog removes records that one worker has yet to read.
func trimLog(f *fleet, rng *rand.Rand) (string, func()) {
	m, keep := pick(rng, f.workers[2:]), rng.IntN(3)
	for _, link := range m.links {
		link.Cut()
	}
	return "behind " + m.part.Name, func() {
		f.do(f.primaryFor(logKey), "xtrim", logKey, "maxlen", keep)
		for _, link := range m.links {
			link.Heal()
		}
	}
}

// limitMemory leaves a server a little less than it is using.
func limitMemory(policy string) serverFault {
	return func(f *fleet, r *testserver.Redis, _ string) func() {
		info := r.Client().InfoMap(f.t.Context(), "memory")
		used, err := strconv.Atoi(info.Item("Memory", "used_memory"))
		must(f.t, err)
		uncounted, err := strconv.Atoi(info.Item("Memory", "mem_not_counted_for_evict"))
		must(f.t, err)
		f.do(r, "config", "set", "maxmemory-policy", policy, "maxmemory", used-uncounted-64<<10)
		return func() { f.do(r, "config", "set", "maxmemory", 0) }
	}
}
