package flight

import (
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var place = envelope.Place{Key: "n:item:k", Version: "1"}

const wakeKey = "n:{n}:wake"

type fleet struct {
	*node.Node
	rdb *redis.Client
}

func start(t *testing.T) fleet {
	rdb := testserver.StartRedis(t).Client()
	n := node.Start(node.Config{
		Store:  store.New(store.Config{Primary: rdb, Namespace: "n", Timeout: time.Minute}),
		MaxLag: time.Hour, Timeout: time.Minute, Marks: 8, MaxPending: 8, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { n.Close(t.Context()) })
	return fleet{n, rdb}
}

func (f fleet) request(l *Lease) *Lease {
	s := f.Breaker.Session()
	l.At = place
	RequestLeases(f.Store(), &s, []*Lease{l})
	return l
}

func (f fleet) fill(l *Lease, value string) {
	s := f.Breaker.Session()
	f.Breaker.BestEffort(EndLeases(f.Store(), &s, []*Lease{l}, func(_ int, token string) store.Op { return store.Fill(place, token, []byte(value), time.Hour) })...)
}

// await fails the test, by its timeout, unless a wake comes.
func (f fleet) await(l *Lease, asked clock.Time) { f.Wakes.Wait(l.Holder(), asked, time.Hour) }

func (f fleet) awaitListener(t *testing.T) {
	testserver.Eventually(t, "the log and the wakes to be listened to", func() bool {
		return f.rdb.InfoMap(t.Context(), "clients").Item("Clients", "blocked_clients") == "2"
	})
}

func TestEachOfSeveralLeasesFindsItsOwnValue(t *testing.T) {
	f := start(t)
	f.fill(f.request(new(Lease)), "value")
	for round := range 2 { // the first is not merged
		filled, empty, s := &Lease{At: place}, &Lease{At: place}, f.Breaker.Session()
		empty.At.Key += strconv.Itoa(round)
		RequestLeases(f.Store(), &s, []*Lease{empty, filled})
		if !empty.Held || filled.Held || filled.Outcome != FoundValue || string(filled.Seen) != "value" {
			t.Errorf("round %d: got %+v and %+v", round, empty, filled)
		}
	}
}

func TestAWaiterIsWokenHoweverTheLeaseEnds(t *testing.T) {
	for name, meanwhile := range map[string]func(fleet, *Lease){
		"filled":  func(fleet, *Lease) {},
		"renewed": func(f fleet, l *Lease) { RenewLeases(f.Store(), new(f.Breaker.Session()), []*Lease{l}) },
		"revoked": func(f fleet, _ *Lease) { f.rdb.Del(t.Context(), place.Key) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			asked, holder, other := f.State.Clock.Now(), f.request(new(Lease)), f.request(new(Lease))
			var waiting sync.WaitGroup
			waiting.Go(func() { f.await(other, asked) })
			f.awaitListener(t)
			meanwhile(f, holder)
			f.fill(holder, "value")
			waiting.Wait()
			if f.request(other).Outcome == WaitForHolder {
				t.Error("it was woken before the lease had ended")
			}
		})
	}
}

func TestAWakeThatComesBeforeTheWaitIsNotLost(t *testing.T) {
	f := start(t)
	asked, holder, first, second := f.State.Clock.Now(), f.request(new(Lease)), f.request(new(Lease)), f.request(new(Lease))
	f.fill(holder, "value")
	f.await(first, asked) // the listener starts late

	f.rdb.Del(t.Context(), wakeKey)
	f.await(second, asked) // the listener has read it already
	if f.request(second).Outcome != FoundValue {
		t.Errorf("got %+v", second)
	}
}

func TestALeaseThatNobodyAwaitsSendsNoWake(t *testing.T) {
	f := start(t)
	if f.fill(f.request(new(Lease)), "value"); f.rdb.Exists(t.Context(), wakeKey).Val() != 0 {
		t.Error("a wake was sent")
	}
}

func TestOthersWaitForTheHolderAndThenFindItsValue(t *testing.T) {
	f := start(t)
	holder, other := f.request(new(Lease)), f.request(new(Lease))
	if !holder.Held || other.Held || other.Outcome != WaitForHolder {
		t.Fatalf("got %+v and %+v", holder, other)
	}
	f.fill(holder, "value")
	if f.request(other); other.Outcome != FoundValue || string(other.Seen) != "value" {
		t.Fatalf("got %+v", other)
	}
	if !f.request(other).Held {
		t.Error("a value that it has seen kept it from the lease")
	}
}

func TestARevokedLeaseStoresNothing(t *testing.T) {
	f := start(t)
	l := f.request(new(Lease))
	f.rdb.Del(t.Context(), place.Key)
	if f.fill(l, "old"); f.rdb.Exists(t.Context(), place.Key).Val() != 0 {
		t.Error("the value was stored")
	}
}

func TestAWaiterGivesUpOnALeaseThatKeepsChangingHands(t *testing.T) {
	f, waiter := start(t), new(Lease)
	for _, want := range []LeaseOutcome{WaitForHolder, WaitForHolder, LoadNow} {
		f.rdb.Del(t.Context(), place.Key)
		f.request(new(Lease))
		if f.request(waiter); waiter.Outcome != want || waiter.Held {
			t.Fatalf("got %+v, want the outcome %d", waiter, want)
		}
	}
}

func TestAKeyKeepsAFewVersionsForAsLongAsAnyNeeds(t *testing.T) {
	f := start(t)
	fill := func(version int, keep time.Duration) (versions int64, ttl time.Duration) {
		s, l := f.Breaker.Session(), &Lease{At: envelope.Place{Key: place.Key, Version: strconv.Itoa(version)}}
		RequestLeases(f.Store(), &s, []*Lease{l})
		EndLeases(f.Store(), &s, []*Lease{l}, func(_ int, token string) store.Op { return store.Fill(l.At, token, []byte("value"), keep) })
		return f.rdb.HLen(t.Context(), place.Key).Val(), f.rdb.TTL(t.Context(), place.Key).Val().Round(time.Hour)
	}
	for version, keep := range []time.Duration{time.Hour, 3 * time.Hour, 1, 1, 1, 1, 1, 1, time.Hour} {
		if versions, ttl := fill(version, keep); versions != int64(version+1) || ttl != min(time.Duration(2*version+1), 3)*time.Hour {
			t.Errorf("after version %d: %d versions for %v", version, versions, ttl)
		}
	}
	if versions, ttl := fill(9, time.Hour); versions != 1 || ttl != time.Hour {
		t.Errorf("after the tenth: %d versions for %v", versions, ttl)
	}
}
