package faultcheck_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var (
	soakFlag     = flag.Bool("soak", false, "run TestSoak")
	seedFlag     = flag.Uint64("seed", 0, "seed of the faults and the workload; 0 picks one")
	topologyFlag = flag.String("topology", "single,sentinel,cluster,postgres", "the topologies of TestSoak")
	forFlag      = flag.Duration("for", 0, "the least time that TestSoak spends on each topology")
	faultsFlag   = flag.String("faults", "", "inject only the faults whose names match this regular expression")
	stressFlag   = flag.Bool("stress", false, "use more writers and fewer keys, and stall workers at random; loads are not judged")
	scaleFlag    = flag.Float64("scale", 1, "multiplies the reads and faults of TestSoak")
)

// A step injects faults together, ends them after hold, and lets the fleet rest.
// A server's fault begins last and ends first, since the other may need that server.
type step struct {
	faults     []fault
	targets    uint64 // a seed
	hold, rest time.Duration
}

// deal returns steps that use each fault once. Some pair a fault of a server with
// one of a process. In the first round a fault that allows no load is never paired,
// so that even a short run judges it.
func deal(rng *rand.Rand, faults []fault, first bool) (steps []step) {
	deck := slices.Clone(faults)
	rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(rng.Int64N(int64(most-least)))
	}
	for len(deck) > 0 {
		n := 1
		if len(deck) > 1 && deck[0].onServer != deck[1].onServer && rng.IntN(3) > 0 &&
			(!first || deck[0].budget != free && deck[1].budget != free) {
			if n = 2; deck[0].onServer {
				deck[0], deck[1] = deck[1], deck[0]
			}
		}
		steps = append(steps, step{deck[:n], rng.Uint64(), between(maxLag/2, 3*maxLag), between(3*maxLag/2, 3*maxLag)})
		deck = deck[n:]
	}
	return steps
}

func (f *fleet) take(s step) []faultcheck.Fault {
	rng := rand.New(rand.NewPCG(s.targets, 0))
	done, ends := make([]faultcheck.Fault, len(s.faults)), make([]func(), len(s.faults))
	for i, fault := range s.faults {
		done[i] = faultcheck.Fault{Kind: fault.kind, Budget: fault.budget, From: now()}
		done[i].Target, ends[i] = fault.inject(f, rng)
	}
	time.Sleep(s.hold)
	for i, end := range slices.Backward(ends) {
		end()
		done[i].To = now()
	}
	for i := 0; *stressFlag && i < 3; i++ { // while the fleet recovers
		stalled := pick(rng, f.workers).process
		stalled.Signal(syscall.SIGSTOP)
		time.Sleep(time.Duration(rng.Int64N(int64(6 * maxLag))))
		stalled.Signal(syscall.SIGCONT)
	}
	time.Sleep(s.rest)
	f.requireAlive()
	f.settle(done[0].To)
	return done
}

// A trial is one run to be made.
type trial struct {
	topology string
	workers  role
	seed     uint64
	faults   []fault // nil means all that the topology allows

	// The trial uses every fault, and then goes on until it has least or has taken
	// patience. A slow machine therefore makes it longer, not weaker.
	least    faultcheck.Traffic
	patience time.Duration
	lasts    time.Duration // at least
}

func chooseSeed(t *testing.T) uint64 {
	seed := cmp.Or(*seedFlag, 1+rand.Uint64N(1e9))
	t.Log("seed", seed)
	return seed
}

func (tr trial) run(t *testing.T) (*faultcheck.Report, []faultcheck.Fault) {
	start := topologies[tr.topology]
	if start == nil {
		t.Fatalf("no topology %q; there are %q", tr.topology, slices.Sorted(maps.Keys(topologies)))
	}
	f := startFleet(t, start(t), tr.workers, tr.seed)
	if tr.faults == nil {
		tr.faults = faultsFor(f.servers)
	}
	wanted, err := regexp.Compile(*faultsFlag)
	must(t, err)
	if tr.faults = slices.DeleteFunc(slices.Clone(tr.faults), func(f fault) bool { return !wanted.MatchString(f.kind) }); len(tr.faults) == 0 {
		t.Fatalf("no fault of this topology matches %q", wanted)
	}
	run := faultcheck.Run{Seed: tr.seed, MaxLag: maxLag, CommitLag: commitLag, Began: now()}
	if f.db != nil {
		run.CommitLag = f.db.commitLag
	}
	if f.judgeLoads {
		run.QuietEntries = quietCount
	}
	elapsed := func() time.Duration { return time.Duration(now() - run.Began).Round(time.Second) }
	enough := func() bool {
		got, faults := f.recorded(), int64(len(run.Faults))
		return elapsed() >= tr.lasts && faults >= max(tr.least.Faults, int64(len(tr.faults))) && (now() > run.Began.Add(tr.patience) ||
			got.Reads >= tr.least.Reads && got.LocalHits >= tr.least.LocalHits && got.RedisHits >= tr.least.RedisHits && got.Changes >= tr.least.Changes)
	}
	rng := rand.New(rand.NewPCG(tr.seed, 0))
	for steps := []step(nil); !enough(); steps = steps[1:] {
		if len(steps) == 0 {
			steps = deal(rng, tr.faults, len(run.Faults) == 0)
			if so := f.recorded(); len(run.Faults) > 0 {
				so.Faults = int64(len(run.Faults))
				t.Logf("after %v: %s", elapsed(), describe(so))
			}
		}
		run.Faults = append(run.Faults, f.take(steps[0])...)
	}
	run.Faults = append(run.Faults, tr.repeatCostly(f, run, rng)...)
	f.stop()
	report, err := run.Check(faultcheck.Files(f.histories...))
	must(t, err)
	t.Logf("%s in %v; %d invalidations returned an error; %d violations",
		describe(report.Traffic), elapsed(), report.FailedChanges, report.Broken)
	for _, cost := range report.Costs {
		t.Log(cost)
	}
	return report, run.Faults
}

// repeatCostly injects again, alone, the kinds of fault that have seemed too costly.
// In a short run, a stall of the machine could otherwise decide.
func (tr trial) repeatCostly(f *fleet, run faultcheck.Run, rng *rand.Rand) (done []faultcheck.Fault) {
	report, err := run.Check(faultcheck.Files(f.histories...))
	must(f.t, err)
	for _, cost := range report.Costs {
		i := slices.IndexFunc(tr.faults, func(fault fault) bool { return fault.kind == cost.Kind })
		for n := 0; cost.Excessive() && n < 4; n++ {
			done = append(done, f.take(deal(rng, tr.faults[i:i+1], false)[0])...)
		}
	}
	return done
}

func describe(t faultcheck.Traffic) string {
	return fmt.Sprintf("%d reads, %d local hits, %d Redis hits, %d changes, %d faults", t.Reads, t.LocalHits, t.RedisHits, t.Changes, t.Faults)
}

func TestNoReadBreaksAPromiseUnderFaults(t *testing.T) {
	testserver.SkipIfShort(t)
	least := faultcheck.Traffic{Reads: 10_000, LocalHits: 5000, RedisHits: 200, Changes: 100, Faults: 17}
	report, _ := trial{topology: "sentinel", workers: larderRole, seed: chooseSeed(t), least: least, patience: 2 * time.Minute}.run(t)
	must(t, report.Err(least))
}

func TestNoTrackedReadBreaksAPromiseUnderFaults(t *testing.T) {
	testserver.SkipIfShort(t)
	least := faultcheck.Traffic{Reads: 10_000, LocalHits: 5000, RedisHits: 50, Changes: 100, Faults: 10}
	// The two ways to lose a leader silently take ten seconds each, so one is left to the soak.
	faults := slices.DeleteFunc(slices.Clone(trackedFaults), func(f fault) bool { return f.kind == "leader cut off silently" })
	report, _ := trial{topology: "single", workers: trackedRole, seed: chooseSeed(t), faults: faults, least: least, patience: 2 * time.Minute}.run(t)
	must(t, report.Err(least))
}

func TestCacheAsideWithPubSubIsCaught(t *testing.T) {
	testserver.SkipIfShort(t)
	least := faultcheck.Traffic{Reads: 10_000, LocalHits: 5000, Changes: 100, Faults: 4}
	report, _ := trial{topology: "single", workers: asideRole, seed: chooseSeed(t), faults: linkFaults[:2], least: least, patience: time.Minute}.run(t)
	if !slices.ContainsFunc(report.Violations, func(v faultcheck.Violation) bool { return v.Kind == faultcheck.StaleRead }) {
		t.Fatalf("no stale read was found: %v", report.Err(least))
	}
}

func TestASeedFixesTheScheduleAndEveryFaultIsInIt(t *testing.T) {
	faults := faultsFor(servers{})
	schedule := func(seed uint64) (text string) {
		for _, s := range deal(rand.New(rand.NewPCG(seed, 0)), faults, false) {
			for _, f := range s.faults {
				text += "<" + f.kind + ">"
			}
			text += fmt.Sprintln(s.targets, s.hold, s.rest)
		}
		return text
	}
	if first, again, other := schedule(1), schedule(1), schedule(2); first != again || first == other {
		t.Errorf("seed 1 gave\n%s\nand then\n%s\nand seed 2\n%s", first, again, other)
	}
	for _, f := range faults {
		if n := strings.Count(schedule(1), "<"+f.kind+">"); n != 1 {
			t.Errorf("%s is dealt %d times", f.kind, n)
		}
	}
}

func TestSoak(t *testing.T) {
	if !*soakFlag {
		t.Skip("takes minutes; run make soak")
	}
	seed, names := chooseSeed(t), strings.Split(*topologyFlag, ",")
	share := func(total float64) int64 { return int64(total**scaleFlag)/int64(len(names)) + 1 }
	least := faultcheck.Traffic{Reads: share(10e6), LocalHits: share(5e6), RedisHits: share(100e3), Changes: share(10e3), Faults: share(200)}
	var total faultcheck.Traffic
	kinds, broken := map[string]int{}, 0
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			tr := trial{
				topology: name, workers: larderRole, seed: seed,
				least: least, patience: time.Minute + time.Duration(*scaleFlag*float64(15*time.Minute)), lasts: *forFlag,
			}
			if name == "postgres" {
				tr.topology, tr.workers, tr.faults = "single", trackedRole, trackedFaults
			}
			report, faults := tr.run(t)
			total, broken = sum(total, report.Traffic), broken+report.Broken
			for _, f := range faults {
				kinds[f.Kind]++
			}
			growth := slices.DeleteFunc(report.Growth(), func(g faultcheck.Growth) bool { return !slices.Contains(survivors, g.Process) })
			if len(growth) == 0 && tr.workers != trackedRole { // there any worker may be killed as the leader
				t.Error("no process lived long enough to show growth; raise -scale")
			}
			for _, g := range growth {
				if t.Log(g); g.Leaks() {
					t.Errorf("%s has grown", g.Process)
				}
			}
			must(t, report.Err(least))
		})
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		t.Logf("%4d × %s", kinds[kind], kind)
	}
	t.Logf("seed %d: %s; %d violations", seed, describe(total), broken)
}
