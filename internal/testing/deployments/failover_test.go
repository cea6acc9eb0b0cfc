package deployments

import (
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var (
	replicaReader = larder.Config{MaxLag: time.Hour, ReadReplicas: true}
	keeper        = larder.Config{MaxLag: time.Hour, KeepAcrossFailover: true}
	prompt        = larder.Config{MaxLag: 200 * time.Millisecond}
)

// A shard is a primary and its replica, which hold the item named key.
type shard struct {
	connect          connector
	key              string
	holdsLog         bool
	primary, replica func() *testserver.Redis

	await, stall, failover func()
}

func sentinelShard(t *testing.T) shard {
	s := testserver.StartSentinel(t, testserver.SentinelOptions{})
	return shard{at(s.URL()), "k", true, s.Primary, s.Replica, s.AwaitReplication, s.StallReplication, s.Failover}
}

func clusterShard(t *testing.T, holdsLog bool) shard {
	c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2, Replicas: 1})
	key := keyWhere(func(key string) bool { return (c.PrimaryFor(entryKey(key)) == c.PrimaryFor(logKey)) == holdsLog })
	entry := entryKey(key)
	return shard{
		connect: at(c.URL()), key: key, holdsLog: holdsLog,
		primary: func() *testserver.Redis { return c.PrimaryFor(entry) },
		replica: func() *testserver.Redis { return c.ReplicaFor(entry) },
		await:   func() { c.AwaitReplication(entry) }, stall: func() { c.StallReplication(entry) }, failover: func() { c.Failover(entry) },
	}
}

func keyWhere(suits func(key string) bool) string {
	keys := numbered(100)
	return keys[slices.IndexFunc(keys, suits)]
}

func onEachShard(t *testing.T, test func(t *testing.T, s shard, src *source)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) shard{
		"Sentinel":         sentinelShard,
		"the log's shard":  func(t *testing.T) shard { return clusterShard(t, true) },
		"an entry's shard": func(t *testing.T) shard { return clusterShard(t, false) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t), newSource())
		})
	}
}

// loseInvalidation has writer change the item from 0 to 1 on a primary whose
// replica does not hear of it.
func (s shard) loseInvalidation(writer *instance) {
	writer.want(s.key, 0)
	s.stall()
	writer.change(s.key, 1)
}

// promote fails over to a replica that must still have the entry.
func (s shard) promote(t *testing.T) {
	t.Helper()
	s.failover()
	wantEqual(t, "old entries on the new primary", s.primary().Client().Exists(t.Context(), entryKey(s.key)).Val(), 1)
}

func TestAPromotedReplicaDoesNotBringAnOldValueBackToRunningInstances(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		writer, other := src.start(t, s.connect, calm), src.start(t, s.connect, prompt)
		other.want(s.key, 0)
		s.loseInvalidation(writer)
		due := time.Now().Add(prompt.MaxLag)
		s.promote(t)

		writer.want(s.key, 1)
		time.Sleep(time.Until(due))
		other.want(s.key, 1)

		// Both go back to sharing entries and invalidations.
		writer.recover()
		other.recover()
		writer.change(s.key, 2)
		writer.want(s.key, 2, larder.FromLoader)
		testserver.Eventually(t, "the new entry to be shared", func() bool {
			value, err := other.items.Peek(t.Context(), s.key)
			return err == nil && value == 2
		})
	})
}

// Nothing but the new primary's identity shows that anything was lost.
func TestAPromotedReplicaDoesNotBringAnOldValueBackWhenNoInstanceRemembers(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		s.loseWithoutTrace(t, src, calm)
		late := src.start(t, s.connect, calm)
		late.recover()
		late.want(s.key, 1, larder.FromLoader)
	})
}

func (s shard) loseWithoutTrace(t *testing.T, src *source, cfg larder.Config) {
	writer := src.start(t, s.connect, cfg)
	s.loseInvalidation(writer)
	if !s.holdsLog {
		writer.outgrowLog()
	}
	writer.close()
	s.promote(t)
}

func TestKeepAcrossFailoverKeepsEntriesWhenNothingWasLost(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		in := src.start(t, s.connect, keeper)
		in.want(s.key, 0, larder.FromLoader)
		s.await()
		s.promote(t)
		in.recover()
		in.want(s.key, 0, larder.FromLocal)
		late := src.start(t, s.connect, keeper)
		late.recover()
		late.want(s.key, 0, larder.FromRedis)
	})
}

func TestKeepAcrossFailoverHonoursALostInvalidationThatAnInstanceRemembers(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		writer := src.start(t, s.connect, keeper)
		s.loseInvalidation(writer)
		s.failover() // the writer may delete the old entry before promote could see it
		writer.recover()
		late := src.start(t, s.connect, keeper)
		late.recover()
		late.want(s.key, 1, larder.FromLoader)
		writer.want(s.key, 1)
	})
}

func TestKeepAcrossFailoverGivesUpAnInvalidationOnlyIfItsRecordWasLost(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		s.loseWithoutTrace(t, src, keeper)
		late := src.start(t, s.connect, keeper)
		late.recover()
		if s.holdsLog {
			late.want(s.key, 0, larder.FromRedis)
		} else {
			late.want(s.key, 1, larder.FromLoader)
		}
	})
}

func TestReadReplicasSparesThePrimaryAndIgnoresWhatAStalledReplicaMissed(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		writer := src.start(t, s.connect, calm)
		writer.want(s.key, 0)
		s.await()
		reader := src.start(t, s.connect, replicaReader)
		onPrimary, onReplica := s.primary().Calls()["hget"], s.replica().Calls()["hget"]
		reader.want(s.key, 0, larder.FromRedis)
		wantEqual(t, "reads of the primary", s.primary().Calls()["hget"], onPrimary)
		wantEqual(t, "reads of the replica", s.replica().Calls()["hget"], onReplica+1)

		s.loseInvalidation(writer)
		reader.recover()
		reader.want(s.key, 1, larder.FromLoader)
		src.start(t, s.connect, replicaReader).want(s.key, 1, larder.FromRedis)

		// With the record trimmed, nothing shows that the replica's copy is current.
		writer.outgrowLog()
		src.start(t, s.connect, replicaReader).want(s.key, 1, larder.FromRedis)
	})
}

func TestReadReplicasFallsBackOnThePrimaryWhenTheReplicaIsDead(t *testing.T) {
	onEachShard(t, func(t *testing.T, s shard, src *source) {
		src.start(t, s.connect, calm).want(s.key, 0)
		reader := src.start(t, s.connect, replicaReader)
		s.replica().Kill()
		reader.want(s.key, 0, larder.FromRedis)
	})
}

// A managed service fails over by pointing one name at another server, and
// connections that are open stay with the old one.
func TestADemotedPrimaryBehindOneAddressIsLeftForTheNewOne(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T, *testserver.Proxy) connector{
		"Open": func(_ *testing.T, p *testserver.Proxy) connector { return at(p.URL()) },
		"NewClient": func(t *testing.T, p *testserver.Proxy) connector {
			return borrowing(t, redis.NewClient(&redis.Options{Addr: p.Addr()}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			old, next, src := testserver.StartRedis(t), testserver.StartRedis(t), newSource()
			address := testserver.StartProxy(t, old.Addr())
			in := src.start(t, connect(t, address), calm)
			_, err := in.items.GetMany(t.Context(), numbered(50)) // fills the pool
			must(t, err)

			host, port, err := net.SplitHostPort(next.Addr())
			must(t, err)
			do(t, old, "replicaof "+host+" "+port)
			address.Retarget(next.Addr())

			src.set("1", 1)
			if err := in.items.Invalidate(t.Context(), "1"); err != nil && !errors.Is(err, larder.ErrPending) {
				t.Fatal(err)
			}
			in.want("1", 1)
			in.recover()
			in.want("2", 0, larder.FromLoader)
			other := src.start(t, at(next.URL()), calm)
			other.change("2", 1)
			in.recover()
			in.want("2", 1)
			testserver.Eventually(t, "entries to reach the new primary", func() bool {
				_ = in.items.Invalidate(t.Context(), "3") // may still draw a connection to the old one
				in.want("3", 0)
				return next.Client().Exists(t.Context(), entryKey("3")).Val() == 1
			})
		})
	}
}
