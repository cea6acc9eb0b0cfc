package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// merging returns a Store with a log, whose merger has made its check.
func merging(t *testing.T, rdb *redis.Client) *Store {
	s := New(Config{Primary: rdb, Namespace: "n", Timeout: time.Minute})
	t.Cleanup(func() { s.Close() })
	if err := s.Rotate(t.Context(), Head{}, nil); err != nil {
		t.Fatal(err)
	}
	wantStored(t, s, "first", 2)
	return s
}

func do(t *testing.T, s *Store, ops ...Op) []Op {
	t.Helper()
	if err := s.Do(context.Background(), time.Minute, Primary, ops); err != nil {
		t.Fatal(err)
	}
	return ops
}

// wantStored leases n new entries in one call, fills them in another, and reads them.
func wantStored(t *testing.T, s *Store, name string, n int) {
	t.Helper()
	var leases, fills, reads []Op
	for i := range n {
		key, token := fmt.Sprint("n:", name, ":", i), NewToken()
		leases, fills, reads = append(leases, s.LeaseNew(at(key), token)), append(fills, Fill(at(key), token, []byte(key), time.Hour)), append(reads, reader.Read(key))
	}
	do(t, s, leases...)
	do(t, s, fills...)
	for i, read := range do(t, s, reads...) {
		if leases[i].Grant() != Granted || string(read.Value()) != read.key {
			t.Fatalf("%s holds %q; its lease ended with %v, and its fill with %v", read.key, read.Value(), leases[i].Err(), fills[i].Err())
		}
	}
}

func TestAMergedScriptHasUpTo64KeysAnd16KiB(t *testing.T) {
	server := testserver.StartRedis(t)
	s := merging(t, server.Client())
	for keys, want := range map[int]int64{1: 2, 64: 2, 65: 4, 130: 6} {
		before := server.Calls()["evalsha"]
		if wantStored(t, s, fmt.Sprint(keys), keys); server.Calls()["evalsha"]-before != want {
			t.Errorf("%d keys took %d scripts, want %d", keys, server.Calls()["evalsha"]-before, want)
		}
	}
	for size, want := range map[int]int64{7 << 10: 2, 1 << 20: 4} {
		var fills []Op
		for range 4 {
			fills = append(fills, Fill(at("n:k"), NewToken(), make([]byte, size), time.Hour))
		}
		before := server.Calls()["evalsha"]
		if do(t, s, fills...); server.Calls()["evalsha"]-before != want {
			t.Errorf("four values of %d bytes took %d scripts, want %d", size, server.Calls()["evalsha"]-before, want)
		}
	}
}

func TestAReleaseDoesNotOvertakeItsLease(t *testing.T) {
	server, token := testserver.StartRedis(t), NewToken()
	s := merging(t, server.Client())
	do(t, s, Release(at("n:a"), token)) // or Redis would not know the script, which would then come last anyway
	do(t, s, s.LeaseNew(at("n:a"), token), s.LeaseNew(at("n:b"), token), Release(at("n:a"), token))
	if server.Client().Exists(t.Context(), "n:a").Val() != 0 {
		t.Error("the lease is still held")
	}
}

func TestMergedLeasesAndFillsGiveWhatTheyWouldOneByOne(t *testing.T) {
	server, random := testserver.StartRedis(t), rand.New(rand.NewPCG(1, 2))
	s, rdb, tokens := merging(t, server.Client()), server.Client(), []string{NewToken(), NewToken()}
	s.cfg.Timeout = time.Hour // no lease runs out
	for round := range 300 {
		if key := fmt.Sprint(random.IntN(4)); round%20 == 0 {
			rdb.MSet(t.Context(), "n:merged:"+key, "no hash", "n:single:"+key, "no hash")
		} else if round%2 == 0 {
			rdb.Del(t.Context(), "n:merged:"+key, "n:single:"+key)
		} else if round%15 == 0 {
			do(t, s, s.Seize(at("n:merged:"+key), tokens[0]), s.Seize(at("n:single:"+key), tokens[0]))
		}
		if round%100 == 99 {
			rdb.ScriptFlush(t.Context())
		}
		var merged, single []Op
		filling := round%3 == 0
		for range 2 + random.IntN(6) { // often one key twice
			key, version, token := fmt.Sprint(random.IntN(4)), fmt.Sprint(random.IntN(2)), tokens[random.IntN(2)]
			for prefix, ops := range map[string]*[]Op{"n:merged:": &merged, "n:single:": &single} {
				if place := (envelope.Place{Key: prefix + key, Version: version}); filling {
					*ops = append(*ops, Fill(place, token, fmt.Append(nil, round), time.Hour))
				} else {
					*ops = append(*ops, s.LeaseNew(place, token))
				}
			}
		}
		for i, op := range do(t, s, merged...) {
			if op.Grant() == AskAlone {
				do(t, s, op)
			}
			if want := do(t, s, single[i])[0]; op.Err() != nil || op.number() != want.number() || string(op.Value()) != string(want.Value()) {
				t.Fatalf("round %d: got %v, want %v", round, op.cmd, want.cmd)
			}
		}
	}
}

// byFirstKey is a proxy that sends each command to the shard of its first key, and checks no other.
type byFirstKey [2]*redis.Client

func (byFirstKey) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p byFirstKey) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		key := cmd.Args()[1]
		if strings.HasPrefix(cmd.Name(), "eval") {
			key = cmd.Args()[3]
		}
		return p[SlotOf(key.(string))%len(p)].Process(ctx, cmd)
	}
}

func (p byFirstKey) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			cmd.SetErr(p.ProcessHook(nil)(ctx, cmd))
		}
		return nil
	}
}

func TestNothingIsMergedBehindAnAddressThatHidesShards(t *testing.T) {
	t.Parallel()
	t.Run("it refuses keys of several slots", func(t *testing.T) {
		node := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 1}).Nodes()[0]
		wantStored(t, merging(t, node.Client()), "many", 50)
	})
	t.Run("it goes by the first key", func(t *testing.T) {
		first, second := testserver.StartRedis(t), testserver.StartRedis(t)
		rdb := redis.NewClient(&redis.Options{Addr: first.Addr()})
		t.Cleanup(func() { rdb.Close() })
		rdb.AddHook(byFirstKey{first.Client(), second.Client()})
		wantStored(t, merging(t, rdb), "many", 50)
	})
}

func TestAValueThatAMergedFillPutOnTheWrongShardIsNeverReturned(t *testing.T) {
	first, second := testserver.StartRedis(t), testserver.StartRedis(t)
	rdb := redis.NewClient(&redis.Options{Addr: first.Addr()})
	t.Cleanup(func() { rdb.Close() })
	rdb.AddHook(byFirstKey{first.Client(), second.Client()})
	s, token := merging(t, rdb), NewToken()
	s.primary.merger.oneServer.Store(true) // as if the check had missed the second shard
	here, there := at(KeyInSlot(0)), at(KeyInSlot(1))
	do(t, s, s.LeaseNew(here, token), s.LeaseNew(there, token))
	do(t, s, Fill(here, token, []byte("old"), time.Hour), Fill(there, token, []byte("old"), time.Hour))
	if rdb.Del(t.Context(), there.Key); first.Client().Exists(t.Context(), there.Key).Val() != 1 {
		t.Fatal("the value did not escape its delete")
	}
	for _, op := range do(t, s, s.LeaseNew(here, token), s.LeaseNew(there, token), s.Lease(there, token, nil), reader.Read(there.Key)) {
		if len(op.Value()) > 0 {
			t.Errorf("got %v", op.cmd)
		}
	}
}

func TestMergingStopsAtARefusalAndResumesAfterTheNextCheck(t *testing.T) {
	t.Parallel()
	server := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 1}).Nodes()[0]
	s := merging(t, server.Client())
	s.primary.merger.oneServer.Store(true) // as if it had had no shards at the check
	for _, op := range do(t, s, s.LeaseNew(at("n:a"), NewToken()), s.LeaseNew(at("n:b"), NewToken())) {
		if op.Grant() == Granted || !redis.HasErrorPrefix(op.Err(), "CROSSSLOT") {
			t.Errorf("a refused lease gave %v", op.cmd)
		}
	}
	wantStored(t, s, "many", 50)

	s = merging(t, testserver.StartRedis(t).Client())
	s.primary.merger.oneServer.Store(false)
	s.primary.merger.check.Interval = time.Nanosecond
	if wantStored(t, s, "many", 50); !s.primary.merger.oneServer.Load() {
		t.Error("a later check did not turn merging on")
	}
}
