package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial)) }

// borrowing returns a Store on a client with go-redis's retries and no timeouts.
func borrowing(t *testing.T, server *testserver.Redis, timeout time.Duration) (*Store, *testserver.Proxy) {
	proxy := testserver.StartProxy(t, server.Addr())
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	return New(Config{Primary: rdb, Namespace: "n", Timeout: timeout}), proxy
}

var reader = NewReader("1")

func at(key string) envelope.Place { return envelope.Place{Key: key, Version: "1"} }

func TestReadsThatArriveWhileThePipelinesAreBusyShareARoundTrip(t *testing.T) {
	server := testserver.StartRedis(t)
	s, proxy := borrowing(t, server, time.Minute)
	var readers sync.WaitGroup
	read := func(key string) {
		server.Client().HSet(t.Context(), key, "v1", "value of "+key)
		readers.Go(func() {
			op := reader.Read(key)
			if err := s.Do(context.Background(), time.Minute, Primary, []Op{op}); err != nil || string(op.Value()) != "value of "+key {
				t.Errorf("%s is %q, %v", key, op.Value(), err)
			}
		})
	}
	var gates []*testserver.Gate
	for pipeline := range maxPipelines {
		gates = append(gates, proxy.Hold(testserver.Contains("hget")))
		read(fmt.Sprint("pipeline", pipeline))
		<-gates[pipeline].Reached()
	}
	together := proxy.Hold(testserver.Contains("one", "two", "three"))
	together.Release()
	for _, key := range []string{"one", "two", "three"} {
		read(key)
	}
	testserver.Eventually(t, "the reads to queue", func() bool {
		s.primary.mu.Lock()
		defer s.primary.mu.Unlock()
		return len(s.primary.queue) == 1 && len(s.primary.queue[0].cmds) == 3
	})
	for _, gate := range gates {
		gate.Release()
	}
	readers.Wait()
	select {
	case <-together.Reached():
	default:
		t.Error("the three reads were not sent together")
	}
}

func TestASmallBatchWaitsForWakingCallersAndALargeOneDoesNot(t *testing.T) {
	s, _ := borrowing(t, testserver.StartRedis(t), time.Minute)
	b, earlier := s.primary, &batch{waiting: 1, ended: true}
	b.waking = 1 // earlier's caller has yet to run
	if err := s.Do(context.Background(), time.Minute, Primary, slices.Repeat([]Op{reader.Read("k")}, minBatch)); err != nil {
		t.Fatal(err)
	}

	done := make(chan error)
	go func() { done <- s.Do(context.Background(), time.Minute, Primary, []Op{reader.Read("k")}) }()
	testserver.Eventually(t, "the read to be held back", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.queue) == 1 && b.busy == 0
	})
	b.leave(earlier)
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestACallerThatGaveUpIsNotWaitedFor(t *testing.T) {
	s, proxy := borrowing(t, testserver.StartRedis(t), time.Minute)
	gate := proxy.Hold(testserver.Contains("slow"))
	if err := s.Do(context.Background(), time.Millisecond, Primary, []Op{reader.Read("slow")}); !errors.Is(err, errTimeout) {
		t.Fatalf("got %v, want a timeout", err)
	}
	gate.Release()
	testserver.Eventually(t, "the batcher to be idle", func() bool {
		s.primary.mu.Lock()
		defer s.primary.mu.Unlock()
		return s.primary.busy == 0 && s.primary.waking == 0
	})
}

func TestCallsThatNeverReturnDoNotKeepTheirPipelines(t *testing.T) {
	t.Parallel()
	s, proxy := borrowing(t, testserver.StartRedis(t), 200*time.Millisecond)
	for range maxPipelines {
		proxy.Hold(testserver.Contains("stuck"))
		if err := s.Do(context.Background(), time.Minute, Primary, []Op{reader.Read("stuck")}); !errors.Is(err, errTimeout) {
			t.Fatalf("got %v, want a timeout", err)
		}
	}
	testserver.Eventually(t, "a read to succeed", func() bool { return s.Do(context.Background(), time.Minute, Primary, []Op{reader.Read("k")}) == nil })
}

func TestAScriptWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	server := testserver.StartRedis(t)
	s, proxy := borrowing(t, server, time.Minute)
	for _, ops := range [][]Op{{s.Seize(at("k"), NewToken())}, {reader.Read("k"), s.Seize(at("k"), NewToken())}} {
		before := server.Calls()["evalsha"]
		proxy.DropReply(testserver.Contains("evalsha"))
		if err := s.Do(context.Background(), time.Minute, Primary, ops); err == nil || server.Calls()["evalsha"] != before+1 {
			t.Errorf("the script ran %d times and ended with %v", server.Calls()["evalsha"]-before, err)
		}
	}
}

func TestOnlyOneOfTheProcessesThatSawAnEpochBreakEndsIt(t *testing.T) {
	s, _ := borrowing(t, testserver.StartRedis(t), time.Minute)
	var epochs []uint64
	for range 2 {
		err := s.Rotate(context.Background(), Head{}, nil)
		head, headErr := s.Head(context.Background())
		if err := errors.Join(err, headErr); err != nil {
			t.Fatal(err)
		}
		epochs = append(epochs, head.Epoch)
	}
	if epochs[0] == 0 || epochs[0] != epochs[1] {
		t.Errorf("the epochs are %x", epochs)
	}
}

func TestKeysAreFoundForEveryClusterSlot(t *testing.T) {
	rdb := testserver.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", port(testserver.FreeAddr(t))).Client()
	for _, slot := range []int64{0, 1, 5461, SlotCount - 1} {
		if got, err := rdb.ClusterKeySlot(t.Context(), KeyInSlot(int(slot))).Result(); err != nil || got != slot {
			t.Errorf("the key for slot %d is in slot %d, %v", slot, got, err)
		}
	}
}

func port(addr string) string { return addr[len("127.0.0.1:"):] }

func FuzzARecordIsReadExactlyOrCoversEverything(f *testing.F) {
	refs := string(ref.AppendList(nil, []string{"product:42", "#tag"}))
	f.Add("17-0", "1", "ab", "16", "", refs)
	f.Add("17-0", "2", "ab", "16", "", refs)
	f.Add("17-0", "1", "ab", "16", "other", refs)
	f.Add("x", "1", "-1", "99999999999999999999", "", refs[:5])
	f.Fuzz(func(t *testing.T, id, format, epoch, prev, secret, list string) {
		r := parseRecord(redis.XMessage{ID: id, Values: map[string]any{"v": format, "e": epoch, "p": prev, "s": secret, "r": list}}, "")
		want, rest, err := ref.CutList([]byte(list))
		if err != nil || len(rest) > 0 || format != "1" || secret != "" && len(want) > 0 {
			want = []string{ref.Everything}
		}
		if !slices.Equal(r.Refs, want) || r.Pos < 0 || r.Prev < 0 {
			t.Errorf("got %+v, want the Refs %q", r, want)
		}
	})
}
