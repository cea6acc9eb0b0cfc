package publish

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial)) }

// A process has no Tail, and probes and retries only when it is asked to.
type process struct {
	*Publisher
	t     *testing.T
	rdb   *redis.Client // goes round the proxy
	proxy *testserver.Proxy
}

func start(t *testing.T) process {
	server := testserver.StartRedis(t)
	proxy := testserver.StartProxy(t, server.Addr())
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	state := view.New(t.Context(), time.Hour, 64, slog.New(slog.DiscardHandler))
	s := store.New(store.Config{Primary: rdb, Namespace: "n", Timeout: time.Minute})
	b := breaker.New(state, s, time.Minute)
	f := follow.New(&follow.EpochKeeper{State: state, Store: s, Breaker: b}, b)
	var probing sync.WaitGroup
	probing.Go(f.Probe)
	t.Cleanup(probing.Wait)
	p := process{New(state, s, b, f, 4), t, server.Client(), proxy}
	p.must(p.invalidate("#first")) // starts the epoch, and loads the scripts
	return p
}

func (p process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p process) invalidate(refs ...string) error {
	_, err := p.Invalidate(p.t.Context(), refs, nil)
	return err
}

// hold makes a local entry, and returns a function that reports whether it is still valid.
func (p process) hold(s marks.Subject) func() bool {
	p.t.Helper()
	link := new(marks.Link)
	if !p.state.Marks.Link(link, s, p.state.View().LastMark) {
		p.t.Fatal("the entry was refused")
	}
	return func() bool { return p.state.Marks.Alive(link) }
}

// postponed invalidates refs while Redis is known to be failing.
func (p process) postponed(refs ...string) {
	p.t.Helper()
	p.state.Update(func(v *view.View) { v.Failure = errors.New("down") })
	if err := p.invalidate(refs...); !errors.Is(err, ErrPending) {
		p.t.Fatalf("got %v", err)
	}
}

var item = marks.Subject{Key: "item:k", Clear: "*item"}

func TestAnInvalidationOutlivesItsContextAndHoldsAtOnce(t *testing.T) {
	p := start(t)
	valid := p.hold(item)
	p.rdb.HSet(t.Context(), "n:item:k", "v1", "old")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.Invalidate(ended, []string{item.Key}, nil); err != nil || valid() || p.rdb.Exists(t.Context(), "n:item:k").Val() != 0 {
		t.Errorf("an entry is left: %v", err)
	}
}

func TestAFailedInvalidationHoldsInItsProcessAndIsRetried(t *testing.T) {
	p := start(t)
	valid := p.hold(item)
	p.rdb.HSet(t.Context(), "n:item:k", "v1", "old")
	if p.postponed(item.Key); valid() || !p.state.View().Pending || p.Waiting.Load() != 1 {
		t.Fatal("it had no effect in the process")
	}
	if p.must(p.Retry(t.Context())); p.state.View().Pending || p.rdb.Exists(t.Context(), "n:item:k").Val() != 0 {
		t.Error("it is still pending, or the entry is still in Redis")
	}
}

func TestARefThatFailsAgainDuringItsRetryStaysPending(t *testing.T) {
	p := start(t)
	p.postponed("#again", "#once")
	gate, retried := p.proxy.HoldReply(testserver.Contains("#again")), make(chan error)
	go func() { retried <- p.Retry(t.Context()) }()
	<-gate.Reached()
	p.postponed("#again")
	gate.Release()
	if p.must(<-retried); !p.state.View().Pending || len(p.pending) != 1 || p.pending["#again"] == 0 {
		t.Errorf("pending: %v", p.pending)
	}
}

func TestTooManyPendingRefsBecomeClears(t *testing.T) {
	for name, c := range map[string]struct{ refs, want []string }{
		"few caches":  {[]string{"a:1", "a:2", "a:3", "b:1", "*b"}, []string{"*a", "*b"}},
		"many caches": {[]string{"a:1", "a:2", "a:3", "b:1", "c:1"}, []string{"*"}},
		"a tag":       {[]string{"a:1", "a:2", "a:3", "a:4", "#tag"}, []string{"*"}},
	} {
		state := view.New(t.Context(), time.Hour, 8, slog.New(slog.DiscardHandler))
		p := process{Publisher: New(state, nil, nil, nil, 4), t: t}
		if p.postponed(c.refs...); !slices.Equal(slices.Sorted(maps.Keys(p.pending)), c.want) {
			t.Errorf("%s: pending: %v", name, p.pending)
		}
	}
}

func TestEachGatheredCallGetsTheOutcomeOfTheRecordThatHeldItsRefs(t *testing.T) {
	var (
		g        gatherer
		calls    sync.WaitGroup
		outcomes sync.Map
	)
	busy, release := make(chan struct{}), make(chan struct{})
	calls.Go(func() {
		_ = g.do([]string{"slow"}, func([]string) error { close(busy); <-release; return nil })
	})
	<-busy
	defer calls.Wait()
	defer close(release) // the others must not wait for it

	var others sync.WaitGroup
	for _, text := range []string{"a", "b", "c", "d", "e", "f"} {
		others.Go(func() {
			err := g.do([]string{text}, func(refs []string) error {
				outcome := errors.New("failed")
				for _, sent := range refs {
					if _, twice := outcomes.Swap(sent, outcome); twice {
						t.Errorf("%s was sent twice", sent)
					}
				}
				return outcome
			})
			if want, sent := outcomes.Load(text); !sent || !errors.Is(err, want.(error)) {
				t.Errorf("%s was not sent, or got another's outcome", text)
			}
		})
	}
	others.Wait()
}

func TestAnInvalidationWhoseEpochEndsBeforeItsReplyStillHoldsInItsProcess(t *testing.T) {
	p, tracked := start(t), item
	tracked.Tracked = true // so it outlives an epoch
	valid := p.hold(tracked)
	gate, invalidated := p.proxy.HoldReply(testserver.Contains("*item")), make(chan error)
	go func() { invalidated <- p.invalidate("*item") }()
	<-gate.Reached()
	p.rdb.FlushAll(t.Context())
	p.must(p.follower.Sync(t.Context()))
	gate.Release()
	if p.must(<-invalidated); valid() {
		t.Error("the entry outlived its invalidation")
	}
}
