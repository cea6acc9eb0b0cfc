package breaker

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const timeout, maxLag = time.Hour, 24 * time.Hour

var read = store.NewReader("1").Read

// synced returns a Breaker whose process has just probed.
func synced(t *testing.T, primary, replicas redis.UniversalClient) *Breaker {
	state := view.New(t.Context(), maxLag, 8, slog.New(slog.DiscardHandler))
	b := New(state, store.New(store.Config{Primary: primary, Replicas: replicas, Namespace: "n", Timeout: timeout}), timeout)
	state.Update(b.answered)
	return b
}

// answered is what a probe that succeeds does.
func (b *Breaker) answered(v *view.View) { v.SyncedAt, v.Tripped = b.state.Clock.Now(), 0 }

func (b *Breaker) opens() bool { return new(b.Session()).Open() }

// unreachable returns a client of an address where nothing listens.
func unreachable(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: testserver.FreeAddr(t), MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestAfterAPauseASessionWaitsForTheProbeThatDecides(t *testing.T) {
	for _, failure := range []error{nil, errors.New("down")} {
		b, opened := synced(t, unreachable(t), nil), make(chan bool)
		b.state.Clock.Advance(2 * maxLag)
		go func() { opened <- b.opens() }()
		<-b.ProbeNow
		b.state.Update(func(v *view.View) {
			if v.Failure = failure; failure == nil {
				b.answered(v)
			}
		})
		if open := <-opened; open != (failure == nil) {
			t.Errorf("open is %t after a probe that returned %v", open, failure)
		}
	}
}

func TestASessionDoesNotWaitWhereNoProbeWouldHelp(t *testing.T) {
	for name, change := range map[string]func(*view.View){
		"failing": func(v *view.View) { v.Failure = errors.New("down") },
		"pending": func(v *view.View) { v.Pending = true },
		"closed":  func(v *view.View) { v.Closed = true },
	} {
		b := synced(t, unreachable(t), nil)
		if b.state.Update(change); b.opens() || len(b.ProbeNow) > 0 {
			t.Errorf("%s: it opened, or asked for a probe", name)
		}
	}
}

func TestOneFailureKeepsEveryReaderAwayUntilAProbe(t *testing.T) {
	b := synced(t, unreachable(t), nil)
	first, queued := b.Session(), b.Session()
	if first.Do(read("k")) || queued.Do(read("k")) || b.Errors.Load() != 1 || len(b.ProbeNow) != 1 {
		t.Fatalf("%d calls failed, and %d probes were asked for", b.Errors.Load(), len(b.ProbeNow))
	}
	if b.state.Clock.Advance(timeout); b.opens() { // the one wait that all callers share is over
		t.Error("a Session opened before the probe")
	}
	if b.state.Update(b.answered); !b.opens() || first.Open() {
		t.Error("the probe should let new Sessions through, and not the one that failed")
	}
}

func TestARefusalFailsOnlyItsOwnCommand(t *testing.T) {
	rdb := testserver.StartRedis(t).Client()
	rdb.Do(t.Context(), "acl", "setuser", "default", "resetkeys", "~k")
	b := synced(t, rdb, nil)
	s := b.Session()
	if s.DoOne(read("forbidden")) || b.LastRefusal.Load() == nil {
		t.Error("the refusal was not reported")
	}
	if !s.DoOne(read("k")) {
		t.Error("the refusal ended the Session")
	}
}

func TestAFailedReplicaIsRestedWhileThePrimaryIsAsked(t *testing.T) {
	b := synced(t, testserver.StartRedis(t).Client(), unreachable(t))
	s := b.Session()
	if s.DoOnReplicas(read("k")) || s.DoOnReplicas(read("next")) || b.Errors.Load() != 1 {
		t.Errorf("the replica failed %d times, want 1", b.Errors.Load())
	}
	if !s.Do(read("k")) {
		t.Error("the primary was not asked")
	}
	if b.state.Clock.Advance(replicaRest); s.DoOnReplicas(read("k")) || b.Errors.Load() != 2 {
		t.Error("the replica was not tried again")
	}
}

func TestARepeatedWarningIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	b := New(view.New(t.Context(), maxLag, 8, slog.New(slog.NewTextHandler(&log, nil))), nil, timeout)
	for _, message := range []string{"first", "second", "first"} {
		b.Warn(message)
	}
	if strings.Count(log.String(), "first") != 1 || strings.Count(log.String(), "second") != 1 {
		t.Errorf("logged:\n%s", &log)
	}
}
