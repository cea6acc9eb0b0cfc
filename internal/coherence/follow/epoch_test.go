package follow

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestWhichSlotsMayHaveLostDeletes(t *testing.T) {
	type servers = []store.Server
	server := func(node, replID, run, received, in string) store.Server {
		return store.Server{Node: node, ReplID: replID, Run: run, Received: received, Slots: store.ParseSlots(in)}
	}
	a, b := server("a", "a1", "a1", "0", "0-9"), server("b", "b1", "b1", "0", "10-19")
	head := store.Head{Servers: servers{a, b}}
	for name, c := range map[string]struct {
		head        store.Head
		now, record servers // record is nil if it is the same as now
		lost        string
	}{
		"no change":             {head: head, now: servers{a, b}},
		"a first replica":       {head: head, now: servers{a, server("b", "b2", "b1", "0", "10-19")}},
		"a restart":             {head: head, now: servers{a, server("b", "b2", "b2", "0", "10-19")}, lost: "10-19"},
		"a failover":            {head: head, now: servers{a, server("c", "c1", "c1", "7", "10-19")}, lost: "10-19"},
		"no answer":             {head: head, now: servers{a, server("b", "", "", "", "10-19")}, record: servers{a, b}},
		"a new shard":           {head: head, now: servers{a, b, server("c", "c1", "c1", "0", "20-29")}},
		"a new shard, promoted": {head: head, now: servers{a, b, server("c", "c1", "c1", "7", "20-29")}, lost: "20-29"},
		"none was recorded":     {now: servers{a, b}, lost: "0-9+10-19"},
		"none says who it is":   {now: servers{server("a", "", "", "", "0-9")}, record: servers{}},
	} {
		if c.record == nil {
			c.record = c.now
		}
		record, lost := CompareServers(c.head, c.now)
		if lost.String() != c.lost || !slices.EqualFunc(record, c.record, func(a, b store.Server) bool { return a.ReplID == b.ReplID }) {
			t.Errorf("%s: lost %q, and recorded %v", name, lost, record)
		}
	}
}

func newKeeper(t *testing.T, server *testserver.Redis) *EpochKeeper {
	state := view.New(t.Context(), time.Hour, 8, slog.New(slog.DiscardHandler))
	s := store.New(store.Config{Primary: server.Client(), Namespace: "n", Timeout: time.Minute})
	return &EpochKeeper{State: state, Store: s, Breaker: breaker.New(state, s, time.Minute)}
}

func readHead(t *testing.T, k *EpochKeeper) store.Head {
	t.Helper()
	head, err := k.Store.Head(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return head
}

// begin starts the first epoch, and returns its head.
func begin(t *testing.T, k *EpochKeeper) store.Head {
	t.Helper()
	cause, ok := errors.AsType[Broken](k.Check(new(view.View), readHead(t, k)))
	if !ok {
		t.Fatal("a missing log needs no epoch")
	}
	if err := k.Rotate(store.Head{}, cause); err != nil {
		t.Fatal(err)
	}
	return readHead(t, k)
}

func TestProcessesThatFindTheSameFaultStartOneEpoch(t *testing.T) {
	server := testserver.StartRedis(t)
	first, second := newKeeper(t, server), newKeeper(t, server)
	head := begin(t, first)
	if err := second.Rotate(store.Head{}, ErrLostRecords); err != nil || readHead(t, second).Epoch != head.Epoch {
		t.Errorf("the second started another, or failed: %v", err)
	}
	if err := second.Check(new(view.View), head); err != nil {
		t.Error(err)
	}
}

func TestALogThatIsBehindTheProcessEndsTheEpoch(t *testing.T) {
	k := newKeeper(t, testserver.StartRedis(t))
	head := begin(t, k)
	for name, c := range map[string]struct {
		before view.View
		want   error
	}{
		"level":            {view.View{Epoch: head.Epoch, Pos: head.Pos}, nil},
		"behind":           {view.View{Epoch: head.Epoch, Pos: head.Pos + 1}, ErrLostRecords},
		"in another epoch": {view.View{Epoch: head.Epoch + 1, Pos: head.Pos + 1}, nil},
	} {
		if err := k.Check(&c.before, head); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestARestartWithAllItsDataEndsTheEpochUnlessItIsKept(t *testing.T) {
	server := testserver.StartRedis(t)
	k := newKeeper(t, server)
	head := begin(t, k)
	server.Client().Save(t.Context())
	server.Restart()
	before := &view.View{Epoch: head.Epoch, Pos: head.Pos}
	if err := k.Check(before, head); !errors.Is(err, errRestarted) {
		t.Errorf("got %v", err)
	}
	k.KeepAcrossFailover = true
	if err := k.Check(before, head); err != nil {
		t.Errorf("with KeepAcrossFailover, got %v", err)
	}
	k.KeepAcrossFailover = false
	if err := k.Check(before, readHead(t, k)); err != nil {
		t.Errorf("the new server was not recorded: %v", err)
	}
}
