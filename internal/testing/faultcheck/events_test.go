package faultcheck_test

import (
	"math/rand/v2"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// eventsFor returns the faults that are part of running Redis, and must cost little or nothing.
func eventsFor(s servers) []fault {
	faults := []fault{
		onPrimary("backup", free, func(f *fleet, r *testserver.Redis, _ string) func() {
			// On a server without replicas, the backlog's end gives a new replication id too.
			f.do(r, "config", "set", "repl-backlog-ttl", 1)
			r.Backup()
			return func() {}
		}),
		{kind: "new process on a trimmed log", budget: free, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
			target, restart := killWorker(f, rng)
			return target, func() {
				f.do(f.primaryFor(logKey), "xtrim", logKey, "maxlen", 10)
				restart()
			}
		}},
		{kind: "burst of invalidations on a narrow link", budget: oneCutOff, inject: burst},
	}
	if s.failover == nil {
		faults = append(faults, onPrimary("first replica", free, func(_ *fleet, r *testserver.Redis, _ string) func() {
			return r.StartReplica().Kill
		}))
	}
	if s.addSlot != nil {
		// Two workers have no local tier for quiet entries, and the shard holds about a third.
		ownEntries := faultcheck.Budget{Refills: 1, CutOff: 1}
		faults = append(faults,
			fault{kind: "slots given to a new shard", onServer: true, budget: free, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
				key := namespace + ":" + keyRef(quiet, rng.IntN(quietCount))
				f.addSlot(key)
				return key, f.heal
			}},
			onOtherShard("dead shard without the log", ownEntries, func(f *fleet, r *testserver.Redis, _ string) func() {
				f.do(r, "save")
				r.Kill()
				return f.heal
			}),
			onOtherShard("failover of a shard without the log", ownEntries, failOverLosingWrites))
	}
	return faults
}

func onOtherShard(kind string, budget faultcheck.Budget, inject serverFault) fault {
	return fault{kind: kind, onServer: true, budget: budget, inject: func(f *fleet, rng *rand.Rand) (string, func()) {
		for {
			if key := namespace + ":" + keyRef("remote", rng.IntN(idCount)); f.primaryFor(key) != f.primaryFor(logKey) {
				return "primary of " + key, inject(f, f.primaryFor(key), key)
			}
		}
	}}
}

// burst puts half a second of unrelated Refs on one process's link. They are always
// the same, so that marks do not look like a leak.
func burst(f *fleet, rng *rand.Rand) (string, func()) {
	target, heal := onLinks("", free, func(p *testserver.Proxy) { p.Throttle(200_000) }).inject(f, rng)
	client, err := larder.Open(f.url, larder.Config{Namespace: namespace})
	must(f.t, err)
	refs := make([]larder.Ref, 2000)
	for i := range refs {
		refs[i] = larder.Tag(keyRef("a tag that no entry has, about 50 bytes long", i))
	}
	// Either may fail, if a fault of the server overlaps this one.
	_ = client.Invalidate(f.t.Context(), refs...)
	_ = client.Close(f.t.Context())
	return target, heal
}
