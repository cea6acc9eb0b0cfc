package source

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAClosedSourceIsNotToldOfItsSuccessorsRefs(t *testing.T) {
	set := &Set{State: view.New(t.Context(), time.Second, 8, slog.New(slog.DiscardHandler))}
	var told []string
	open := func(as string) *Source {
		s, err := set.Track(Tracking{Name: "shop", CommitLag: time.Second})
		if err != nil {
			t.Fatal(err)
		}
		s.OnRefs(func([]string) { told = append(told, as) })
		return s
	}
	open("closed").Close()
	s := open("open")
	if s.Hear([]string{s.Ref("orders", "")}, Position{}); !slices.Equal(told, []string{"open"}) {
		t.Errorf("told %q", told)
	}
}

func TestATrackedSourceLeavesASilentRedisAloneUntilItAnswers(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	set := &Set{
		State: view.New(t.Context(), time.Second, 8, slog.New(slog.DiscardHandler)),
		Store: store.New(store.Config{Primary: rdb, Namespace: "n", Timeout: time.Millisecond}),
	}
	set.State.Update(func(v *view.View) { v.Failure = nil })
	s, err := set.Track(Tracking{Name: "shop", CommitLag: time.Second, Patience: 100 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}

	proxy.Silence()
	if err := s.SetWatermark(t.Context(), 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the first call: %v", err)
	}
	proxy.Heal()
	if _, err := s.Publish(t.Context(), []string{s.All()}); !errors.Is(err, errSilent) {
		t.Fatalf("the next call: %v", err)
	}
	testserver.Eventually(t, "Redis to be used again", func() bool {
		now, err := s.Now(t.Context())
		return err == nil && s.SetWatermark(t.Context(), now) == nil
	})
}
