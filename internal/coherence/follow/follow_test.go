package follow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial)) }

// A process probes only when it is asked to, and has no Tail until a test starts one.
type process struct {
	*Follower
	t       *testing.T
	rdb     *redis.Client
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func start(t *testing.T, keepAcrossFailover bool) *process {
	life, stop := context.WithCancel(t.Context())
	p := &process{t: t, rdb: testserver.StartRedis(t).Client(), stop: stop}
	state := view.New(life, time.Hour, 8, slog.New(slog.DiscardHandler))
	s := store.New(store.Config{Primary: p.rdb, Namespace: "n", Timeout: time.Minute})
	b := breaker.New(state, s, time.Minute)
	p.Follower = New(&EpochKeeper{State: state, Store: s, Breaker: b, KeepAcrossFailover: keepAcrossFailover}, b)
	p.workers.Go(p.Probe)
	t.Cleanup(p.workers.Wait)
	p.sync()
	return p
}

func (p *process) sync() *view.View {
	p.t.Helper()
	if err := p.Sync(p.t.Context()); err != nil {
		p.t.Fatal(err)
	}
	return p.state.View()
}

// publish appends a record, as another process would.
func (p *process) publish(refs ...string) store.Record {
	p.t.Helper()
	receipt, err := p.store.Publish(p.t.Context(), refs, nil, 0)
	if err != nil {
		p.t.Fatal(err)
	}
	return receipt.Record
}

// hold makes a local entry, and returns a function that reports whether it is still valid.
func (p *process) hold(key string) func() bool {
	p.t.Helper()
	link := new(marks.Link)
	if !p.state.Marks.Link(link, marks.Subject{Key: key, Clear: "*item"}, p.state.View().LastMark) {
		p.t.Fatal("the entry was refused")
	}
	return func() bool { return p.state.Marks.Alive(link) }
}

// snapshot returns a function that takes the log back to where it is now, as a failover can.
func (p *process) snapshot() (restore func()) {
	ctx, keys := p.t.Context(), []string{"n:{n}:log", "n:{n}:meta"}
	dumps := []string{p.rdb.Dump(ctx, keys[0]).Val(), p.rdb.Dump(ctx, keys[1]).Val()}
	return func() {
		for i, key := range keys {
			if err := p.rdb.RestoreReplace(ctx, key, 0, dumps[i]).Err(); err != nil {
				p.t.Fatal(err)
			}
		}
	}
}

func TestAProbeAppliesALogOfSeveralPages(t *testing.T) {
	p := start(t, false)
	named, other, before := p.hold("item:named"), p.hold("item:other"), p.state.View()
	for range 40 {
		p.publish("#" + strings.Repeat("x", 4000))
	}
	last := p.publish("item:named")
	if v := p.sync(); v.Pos != last.Pos || v.SyncedAt <= before.SyncedAt || named() || !other() {
		t.Errorf("at %d of %d, the named entry's validity is %t and the other's %t", v.Pos, last.Pos, named(), other())
	}
}

func TestTheTailMarksRecordsButProvesNothing(t *testing.T) {
	p := start(t, false)
	valid, before := p.hold("item:k"), p.state.View()
	p.workers.Go(p.Tail)
	p.publish("item:k")
	testserver.Eventually(t, "the mark", func() bool { return !valid() })
	if p.state.View().SyncedAt != before.SyncedAt {
		t.Error("SyncedAt moved without a probe")
	}
}

func TestRecordsAreAppliedOnlyInAnUnbrokenChain(t *testing.T) {
	p := start(t, false)
	valid := p.hold("item:third")
	first, _, third := p.publish("item:first"), p.publish("item:second"), p.publish("item:third")
	stray, chained := p.Apply([]store.Record{first, first, third})
	if chained || stray.Pos != third.Pos || p.state.View().Pos != first.Pos || !valid() {
		t.Errorf("it stopped at %+v, and is at %d", stray, p.state.View().Pos)
	}
}

func TestAGapDropsLocalEntriesAndOnlyLostDataEndsTheEpoch(t *testing.T) {
	for name, c := range map[string]struct {
		fault    func(*process)
		newEpoch bool
	}{
		"trimmed": {func(p *process) {
			p.publish("#missed")
			p.rdb.XTrimMinID(p.t.Context(), p.store.LogKey(), fmt.Sprint(p.publish("#kept").Pos))
		}, false},
		"flushed": {func(p *process) { p.rdb.FlushAll(p.t.Context()) }, true},
		"rolled back": {func(p *process) {
			defer p.snapshot()()
			p.publish("#lost")
			p.sync()
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, false)
			valid, before := p.hold("item:k"), p.state.View()
			c.fault(p)
			if newEpoch := p.sync().Epoch != before.Epoch; valid() || newEpoch != c.newEpoch || p.Resets.Load() != 1 {
				t.Errorf("valid is %t and newEpoch %t, after %d resets", valid(), newEpoch, p.Resets.Load())
			}
		})
	}
}

func TestKeepAcrossFailoverSendsLostRecordsAgain(t *testing.T) {
	p := start(t, true)
	valid, before, restore := p.hold("item:k"), p.state.View(), p.snapshot()
	p.publish("#applied")
	p.sync()
	p.publish("#unseen")
	p.ApplyAhead(p.publish("#own"))
	restore()

	if p.sync().Epoch != before.Epoch || !valid() {
		t.Error("the entries were dropped")
	}
	records, _, err := p.store.Page(t.Context(), before.Pos)
	var refs []string
	for _, r := range records {
		refs = append(refs, r.Refs...)
	}
	if !slices.Equal(refs, []string{"#applied", "#own"}) {
		t.Errorf("the log has %q, %v", refs, err)
	}
}

func TestSyncFailsOnceTheClientHasClosed(t *testing.T) {
	p := start(t, false)
	p.stop()
	if err := p.Sync(t.Context()); !errors.Is(err, view.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestALostRecordFromAFasterClockHidesNoLaterInvalidation(t *testing.T) {
	p := start(t, true)
	v := p.state.View()
	// The old primary acknowledged this, and the new one's clock is an hour behind.
	p.ApplyAhead(store.Record{Epoch: v.Epoch, Pos: v.Pos + time.Hour.Microseconds(), Refs: []string{"item:k"}})
	p.sync()

	valid := p.hold("item:k")
	p.publish("item:k")
	if p.sync(); valid() {
		t.Error("the entry outlived its invalidation")
	}
}

func TestOnlyRefsThatComeCloseTogetherCrowdTheLog(t *testing.T) {
	after := func(gap time.Duration, refs int) store.Record {
		return store.Record{Prev: 1, Pos: 1 + gap.Microseconds(), Refs: make([]string, refs)}
	}
	for name, tc := range map[string]struct {
		records []store.Record
		want    int
	}{
		"a steady stream of single calls": {[]store.Record{after(time.Millisecond, 1)}, 0},
		"one large call on a quiet log":   {[]store.Record{after(time.Second, 1000)}, 0},
		"calls that a writer gathered":    {[]store.Record{after(time.Millisecond, 8)}, 7},
		"calls of several writers":        {slices.Repeat([]store.Record{after(time.Millisecond, 1)}, 3), 2},
	} {
		if got := crowding(tc.records); got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}
