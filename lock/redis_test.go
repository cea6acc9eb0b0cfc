package lock_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
)

// The keys of the lock "job" in the default namespace.
const (
	jobKey     = "larder:{lock:5e}:held:job"
	counterKey = "larder:{lock:5e}:fence"
)

// farFence is a fence from a clock that is decades ahead.
const farFence int64 = 4_000_000_000_000_001

var (
	isAcquire = testserver.Contains(jobKey, counterKey)
	isRelease = func(request []byte) bool {
		return testserver.Contains(jobKey, ":receipt:")(request) && !isAcquire(request)
	}
	isRenew = func(request []byte) bool {
		return testserver.Contains(jobKey)(request) && !testserver.Contains(":receipt:")(request)
	}
)

// proxied starts a Redis behind a proxy. The acquire and release scripts are
// already loaded, so that a gate catches the request that does the work.
func proxied(t *testing.T) (*testserver.Redis, *testserver.Proxy) {
	server := testserver.StartRedis(t)
	cycle(t, redisLocker(t, server.URL(), longTTL), "job")
	return server, testserver.StartProxy(t, server.Addr())
}

// deliver lets a held script through, and waits until Redis has run its first GET.
func deliver(t *testing.T, server *testserver.Redis, gate *testserver.Gate) {
	t.Helper()
	before := server.Calls()["get"]
	gate.Release()
	testserver.Eventually(t, "the held request to run", func() bool { return server.Calls()["get"] > before })
}

func TestRenewalKeepsALockBeyondItsTTL(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartRedis(t)
	held := take(t, redisLocker(t, server.URL(), shortTTL), "job")
	firstExpiry := server.Client().PExpireTime(t.Context(), jobKey).Val()
	testserver.Eventually(t, "the first expiry to pass", func() bool {
		return server.Client().Time(t.Context()).Val().UnixMilli() > firstExpiry.Milliseconds()
	})
	wantHeld(t, redisLocker(t, server.URL(), shortTTL), "job")
	check(t, held.Unlock(t.Context()))
}

func TestACutOffHolderIsCancelledBeforeAnotherGetsTheLock(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, proxy := proxied(t)
	held := take(t, newLocker(t, borrowClient(t, proxy.Addr()), shortTTL), "job")
	proxy.Silence()
	defer proxy.Cut()
	wantAbove(t, cycle(t, redisLocker(t, server.URL(), longTTL), "job"), held.Fence())
	wantError(t, held.Context().Err(), context.Canceled)
	wantError(t, context.Cause(held.Context()), lock.ErrLost)
}

func TestAFormerHolderCanNeitherRenewNorFreeTheNextOnesLock(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	former := take(t, redisLocker(t, server.URL(), shortTTL), "job")
	check(t, server.Client().FlushAll(t.Context()).Err())
	next := take(t, redisLocker(t, server.URL(), longTTL), "job")
	wantAbove(t, next.Fence(), former.Fence())

	awaitLoss(t, former)
	wantError(t, former.Unlock(t.Context()), lock.ErrLost)
	if left := server.Client().PTTL(t.Context(), jobKey).Val(); left <= shortTTL {
		t.Errorf("the next holder's lock has %v left", left)
	}
	check(t, next.Unlock(t.Context()))
}

func TestDoReportsALossThatOnlyUnlockingFinds(t *testing.T) {
	server := testserver.StartRedis(t)
	err := redisLocker(t, server.URL(), longTTL).Do(t.Context(), "job", func(ctx context.Context, _ int64) error {
		return server.Client().Del(ctx, jobKey).Err()
	})
	wantError(t, err, lock.ErrLost)
}

func TestLostRepliesChangeNothing(t *testing.T) {
	server, proxy := proxied(t)
	for kind, client := range map[string]*larder.Client{
		"own client":      openClient(t, proxy.URL(), larder.Config{}),
		"borrowed client": borrowClient(t, proxy.Addr()),
	} {
		t.Run(kind, func(t *testing.T) {
			acquireReply, releaseReply := proxy.DropReply(isAcquire), proxy.DropReply(isRelease)
			held := take(t, newLocker(t, client, longTTL), "job")
			receive(t, "the acquire's reply to be dropped", acquireReply.Reached())
			if stored := server.Client().Get(t.Context(), jobKey).Val(); !strings.HasSuffix(stored, fmt.Sprint(" ", held.Fence())) {
				t.Errorf("the holder has fence %d, and Redis %q", held.Fence(), stored)
			}
			check(t, held.Unlock(t.Context()))
			receive(t, "the release's reply to be dropped", releaseReply.Reached())
		})
	}
}

func TestACancelledAttemptLeavesNoLock(t *testing.T) {
	server, proxy := proxied(t)
	locker, other := redisLocker(t, proxy.URL(), longTTL), redisLocker(t, server.URL(), longTTL)
	cancelAt := func(t *testing.T, gate *testserver.Gate) {
		ctx, cancel := context.WithCancel(t.Context())
		done := background(ctx, locker.Lock)
		receive(t, "the gate", gate.Reached())
		cancel()
		wantError(t, receive(t, "Lock to return", done).err, context.Canceled)
	}
	t.Run("when Redis has granted it", func(t *testing.T) {
		cancelAt(t, proxy.HoldReply(isAcquire))
		take(t, other, "job")
	})
	t.Run("when the request arrives after the caller has left", func(t *testing.T) {
		gate := proxy.Hold(isAcquire)
		cancelAt(t, gate)
		deliver(t, server, gate)
		take(t, other, "job")
	})
}

func TestARequestThatArrivesAfterUnlockDoesNotBringTheLockBack(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for kind, match := range map[string]func([]byte) bool{"acquire": isAcquire, "renewal": isRenew} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server, proxy := proxied(t)
			gate := proxy.Hold(match)
			held := take(t, redisLocker(t, proxy.URL(), 2*shortTTL), "job")
			receive(t, "the request", gate.Reached())
			testserver.Eventually(t, "a renewal", func() bool { return server.Calls()["pexpire"] > 0 })
			check(t, held.Unlock(t.Context()))
			deliver(t, server, gate)
			take(t, redisLocker(t, server.URL(), longTTL), "job")
		})
	}
}

func TestFencesRiseWhenTheClockIsBehind(t *testing.T) {
	server := testserver.StartRedis(t)
	check(t, server.Client().Set(t.Context(), counterKey, fmt.Sprint("1 ", farFence), 0).Err())
	holder, waiter := redisLocker(t, server.URL(), longTTL), redisLocker(t, server.URL(), longTTL)
	if got := cycle(t, redisLocker(t, server.URL(), longTTL), "job"); got != farFence+1 {
		t.Fatalf("the fence is %d, want %d", got, farFence+1)
	}
	held := take(t, holder, "job")
	wantAbove(t, held.Fence(), farFence+1)

	// With the counter gone as well, only what the waiter has seen is left.
	wantHeld(t, waiter, "job")
	check(t, server.Client().FlushAll(t.Context()).Err())
	wantAbove(t, cycle(t, waiter, "job"), held.Fence())
}

func TestAFailoverThatLosesALockCancelsItsHolderAndFencesRise(t *testing.T) {
	t.Parallel()
	failOver := func(t *testing.T, url string, stall, kill func()) {
		cycle(t, redisLocker(t, url, longTTL), "job")
		stall()
		former := take(t, redisLocker(t, url, shortTTL), "job")
		kill()
		wantAbove(t, take(t, redisLocker(t, url, longTTL), "job").Fence(), former.Fence())
		awaitLoss(t, former)
	}
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		s := testserver.StartSentinel(t, testserver.SentinelOptions{})
		failOver(t, s.URL(), s.StallReplication, s.Failover)
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		c := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: 1})
		failOver(t, c.URL(), func() { c.StallReplication(jobKey) }, func() { c.Failover(jobKey) })
	})
}

func TestAReplicatedLockAndItsWaiterSurviveAFailover(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t, testserver.SentinelOptions{})
	held := take(t, redisLocker(t, s.URL(), longTTL), "job")
	waiter := background(t.Context(), redisLocker(t, s.URL(), longTTL).Lock)
	testserver.Eventually(t, "the waiter to poll", func() bool { return s.Primary().Calls()["pttl"] > 3 })
	s.AwaitReplication()
	s.Failover()
	testserver.Eventually(t, "the waiter to poll the new primary", func() bool { return s.Primary().Calls()["pttl"] > 3 })

	check(t, held.Unlock(t.Context()))
	next := receive(t, "the waiter", waiter)
	check(t, next.err)
	wantAbove(t, next.held.Fence(), held.Fence())
	check(t, next.held.Unlock(t.Context()))
}

func TestALockMovesWithItsClusterSlot(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{})
	locker := redisLocker(t, c.URL(), longTTL)
	held := take(t, locker, "job")
	c.MoveSlot(jobKey)
	wantHeld(t, locker, "job")
	check(t, held.Unlock(t.Context()))
	wantAbove(t, cycle(t, locker, "job"), held.Fence())
}

func TestManyNamesLeaveABoundedNumberOfKeys(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := testserver.StartRedis(t)
	locker := redisLocker(t, server.URL(), longTTL)
	for i := range 1000 {
		cycle(t, locker, strconv.Itoa(i))
	}
	testserver.Eventually(t, "only the counters to be left", func() bool {
		keys, err := server.Client().Keys(t.Context(), "larder:{lock:*").Result()
		return err == nil && len(keys) <= 256
	})
}

func TestAFullRedisRefusesNewLocksButRenewsAndFreesOldOnes(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "--maxmemory-policy", "noeviction")
	locker := redisLocker(t, server.URL(), shortTTL)
	held := take(t, locker, "job")
	check(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())

	if _, err := locker.Lock(t.Context(), "another"); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("Lock returned %v", err)
	}
	before := server.Calls()["pexpire"]
	testserver.Eventually(t, "a renewal", func() bool { return server.Calls()["pexpire"] > before })
	check(t, held.Unlock(t.Context()))
}

func TestAnIDSecretKeepsNamesOutOfRedis(t *testing.T) {
	const name = "account:ada@example.com"
	server, cfg := testserver.StartRedis(t), larder.Config{IDSecret: []byte(strings.Repeat("s", 32))}
	take(t, newLocker(t, openClient(t, server.URL(), cfg), longTTL), name)
	wantHeld(t, newLocker(t, openClient(t, server.URL(), cfg), longTTL), name)
	if keys := server.Client().Keys(t.Context(), "*:held:*").Val(); len(keys) != 1 || strings.Contains(keys[0], "example.com") {
		t.Errorf("the keys are %q", keys)
	}
}

func TestNoServerMeansNoLock(t *testing.T) {
	addr := testserver.FreeAddr(t)
	for _, locker := range []*lock.Locker{
		redisLocker(t, "redis://:hunter2@"+addr, longTTL),
		postgresLocker(t, "postgres://app:hunter2@"+addr+"/shop", longTTL),
	} {
		_, err := locker.Lock(t.Context(), "job")
		if err == nil || errors.Is(err, lock.ErrHeld) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Lock returned %v", err)
		}
	}
}

func TestKeysThatThisVersionDidNotWriteAreNeverOverwritten(t *testing.T) {
	server := testserver.StartRedis(t)
	locker := redisLocker(t, server.URL(), longTTL)
	for _, c := range []struct {
		key, want string
		ttl       time.Duration
	}{
		{jobKey, lock.ErrHeld.Error(), time.Hour},
		{jobKey, "no expiry", 0},
		{counterKey, "unknown format", 0},
	} {
		check(t, server.Client().Set(t.Context(), c.key, "2 later format", c.ttl).Err())
		if _, err := locker.TryLock(t.Context(), "job"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("TryLock returned %v, want %q", err, c.want)
		}
		if got := server.Client().GetDel(t.Context(), c.key).Val(); got != "2 later format" {
			t.Errorf("%s became %q", c.key, got)
		}
	}
}
