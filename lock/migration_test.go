package lock_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

// Each script names a key that does not exist, so Redis refuses them from the start of a migration to its end.
func TestLockAndUnlockWaitOutASlotMigration(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{})
	locker := redisLocker(t, cluster.URL(), longTTL)
	first := cycle(t, locker, "job")

	// duringMigration runs call, and ends the migration once Redis has refused far more requests than any client resends.
	duringMigration := func(call func() error) {
		t.Helper()
		from, to := cluster.PrimaryFor(jobKey), cluster.Nodes()[0]
		if to == from {
			to = cluster.Nodes()[1]
		}
		source, target := from.Client(), to.Client()
		slot := source.ClusterKeySlot(t.Context(), jobKey).Val()
		check(t, source.ConfigResetStat(t.Context()).Err())
		check(t, target.Do(t.Context(), "cluster", "setslot", slot, "importing", source.ClusterMyID(t.Context()).Val()).Err())
		check(t, source.Do(t.Context(), "cluster", "setslot", slot, "migrating", target.ClusterMyID(t.Context()).Val()).Err())
		done := make(chan error, 1)
		go func() { done <- call() }()
		testserver.Eventually(t, "many refusals", func() bool {
			counted := source.InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_TRYAGAIN")
			refusals, _ := strconv.Atoi(strings.TrimPrefix(counted, "count="))
			return refusals > 30 || len(done) > 0
		})
		if len(done) > 0 {
			t.Fatalf("the call ended during the migration with %v", <-done)
		}
		cluster.MoveSlots(to, jobKey)
		check(t, receive(t, "the call to end", done))
	}

	var held *lock.Lock
	duringMigration(func() (err error) {
		held, err = locker.TryLock(t.Context(), "job")
		return err
	})
	wantAbove(t, held.Fence(), first)
	duringMigration(func() error { return held.Unlock(t.Context()) })
	wantAbove(t, cycle(t, locker, "job"), held.Fence())
}
