package faultcheck_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// statusUpdate begins the message by which a follower confirms a position, and so
// picks out the connection of the stream.
const statusUpdate = "d\x00\x00\x00\x26r"

// trackedFaults are the faults of a fleet of tracked workers. Those of Redis are
// free here, since the quiet cache has OutliveRedis.
var trackedFaults = []fault{
	onDatabase("PostgreSQL restart", outage, func(f *fleet) func() {
		return func() { f.db.replace(func() { f.db.primary.Restart() }) }
	}),
	onDatabase("PostgreSQL failover that loses commits", outage, func(f *fleet) func() {
		replica := f.db.primary.StartReplica(f.t)
		replica.Psql(f.t, replica.URL(), "ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()")
		return func() {
			f.db.replace(func() {
				f.db.primary.Kill()
				replica.Promote()
				f.db.primary = replica
			})
		}
	}),
	onLeader("killed leader", free, func(f *fleet, m *member) func() {
		_, restart := f.kill(m, 0)
		return restart
	}),
	onLeader("frozen leader", allCutOff, func(f *fleet, m *member) func() {
		m.process.Signal(syscall.SIGSTOP)
		return func() {
			f.db.awaitDismissal(m)
			m.process.Signal(syscall.SIGCONT)
		}
	}),
	onLeader("leader cut off silently", allCutOff, func(f *fleet, m *member) func() {
		f.db.streams[m.part.Name].Silence()
		return func() {
			f.db.awaitDismissal(m)
			f.db.streams[m.part.Name].Heal()
		}
	}),
	onLeader("silent stream", allCutOff, func(f *fleet, m *member) func() {
		gate := f.db.streams[m.part.Name].HoldReply(testserver.Contains(statusUpdate))
		testserver.Eventually(f.t, "the stream to reach the gate", func() bool {
			select {
			case <-gate.Reached():
				return true
			default:
				return false
			}
		})
		return func() {
			time.Sleep(f.db.commitLag * 3 / 2)
			gate.Release()
		}
	}),
	onDatabase("long transaction", free, func(f *fleet) func() {
		f.db.exec("BEGIN")
		rows := f.db.update(1, "ref = '*variant'")
		return func() {
			time.Sleep(2 * f.db.commitLag)
			f.db.exec("COMMIT")
			f.db.committed(rows)
		}
	}),
	// Its decoding holds the watermark back, for longer than CommitLag at full size.
	onDatabase("large UPDATE", allCutOff, func(f *fleet) func() {
		f.db.committed(f.db.update(1, "NOT is_read OR ref LIKE 'item:%'"))
		return f.db.awaitRelease
	}),
	onPrimary("Redis dead, and back empty", free, func(f *fleet, r *testserver.Redis, _ string) func() {
		r.Kill()
		return func() {
			time.Sleep(f.db.commitLag * 3 / 2)
			r.Restart()
		}
	}),
	onLeader("leader's link to Redis silent", free, func(f *fleet, m *member) func() {
		m.links[0].Silence()
		return func() {
			time.Sleep(f.db.commitLag * 3 / 2)
			m.links[0].Heal()
		}
	}),
	onLinks("cut link", free, (*testserver.Proxy).Cut),
}

func onDatabase(kind string, budget faultcheck.Budget, inject func(*fleet) (end func())) fault {
	return onLeader(kind, budget, func(f *fleet, _ *member) func() { return inject(f) })
}

// onLeader makes a fault that has ended once a worker leads again.
func onLeader(kind string, budget faultcheck.Budget, inject func(f *fleet, leader *member) (end func())) fault {
	return fault{kind: kind, onServer: true, budget: budget, inject: func(f *fleet, _ *rand.Rand) (string, func()) {
		name := f.db.leader("")
		end := inject(f, f.workers[slices.IndexFunc(f.workers, func(m *member) bool { return m.part.Name == name })])
		return "led by " + name, func() {
			end()
			f.db.leader("")
			f.db.noteHeld()
		}
	}}
}

// replace runs fn, which leaves a new server as the primary, with the workers kept
// away. Every row then changes where no stream sees it, and by so much that the
// versions of lost commits count as old.
func (d *database) replace(fn func()) {
	links := append(slices.Collect(maps.Values(d.streams)), d.queries)
	for _, link := range links {
		link.Cut()
	}
	fn()
	d.connect()
	d.committed(d.update(1_000_000, "is_read"))
	for _, link := range links {
		link.Retarget(d.primary.Addr())
		link.Heal()
	}
}

// awaitDismissal fails the test unless a worker that has stopped answering soon holds no WAL, and another leads.
func (d *database) awaitDismissal(m *member) {
	testserver.Eventually(d.t, "the slots of "+m.part.Name+" to go", func() bool {
		d.noteHeld()
		return scalar[int](d, "SELECT count(*) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid WHERE usename = $1", m.part.Name) == 0
	})
	d.leader(m.part.Name)
}
