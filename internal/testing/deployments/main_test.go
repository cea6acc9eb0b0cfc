package deployments

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	namespace = "shop"
	logKey    = "shop:{shop}:log"

	// patient is a Timeout that a busy machine does not run into.
	patient = 5 * time.Second
)

// calm is the Config of a client that probes only when it has a reason to.
var calm = larder.Config{MaxLag: time.Hour}

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every dial to a server that a test killed
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial))
}

// A connector makes a client of one deployment.
type connector func(larder.Config) (*larder.Client, error)

func at(url string) connector {
	return func(cfg larder.Config) (*larder.Client, error) { return larder.Open(url, cfg) }
}

// A source stands for a table of numbers, in which every row begins as 0.
type source struct {
	mu    sync.Mutex // protects what follows
	rows  map[string]int
	loads int
	after func() // runs in the next load, once it has read its row
}

func newSource() *source { return &source{rows: map[string]int{}} }

func (s *source) load(_ context.Context, key string) (int, error) {
	s.mu.Lock()
	value, after := s.rows[key], s.after
	s.loads, s.after = s.loads+1, nil
	s.mu.Unlock()
	if after != nil {
		after()
	}
	if value < 0 {
		return 0, larder.ErrNotFound
	}
	return value, nil
}

func (s *source) set(key string, value int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rows[key] = value
}

func (s *source) duringNextLoad(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after = fn
}

func (s *source) loadCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loads
}

// An instance is what one process of a service has.
type instance struct {
	t      *testing.T
	src    *source
	client *larder.Client
	log    *logBook

	items  *larder.Cache[string, int] // in both tiers, with no dependencies
	tagged *larder.Cache[string, int] // every entry has the tag "all"
}

// start returns an instance that is closed when the test ends.
func (s *source) start(t *testing.T, connect connector, cfg larder.Config) *instance {
	t.Helper()
	in := &instance{t: t, src: s, log: new(logBook)}
	cfg.Namespace, cfg.Timeout = namespace, cmp.Or(cfg.Timeout, patient)
	cfg.Logger = slog.New(slog.NewTextHandler(in.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	in.client, err = connect(cfg)
	must(t, err)
	t.Cleanup(func() {
		if in.close(); t.Failed() {
			t.Logf("log of an instance:\n%s", in.log)
		}
	})
	in.items, err = larder.New(in.client, "item", s.load, larder.Options[string, int]{})
	must(t, err)
	in.tagged, err = larder.New(in.client, "tagged", s.load, larder.Options[string, int]{
		Tags: func(string, int) []string { return []string{"all"} },
	})
	must(t, err)
	return in
}

func (in *instance) close() {
	ctx, cancel := context.WithTimeout(context.Background(), patient)
	defer cancel()
	_ = in.client.Close(ctx) // a test may end with Redis gone
}

// change commits and invalidates an item.
func (in *instance) change(key string, value int) {
	in.t.Helper()
	in.src.set(key, value)
	must(in.t, in.items.Invalidate(in.t.Context(), key))
}

// want fails the test unless an item has the value and, if any are given, comes
// from one of the sources.
func (in *instance) want(key string, value int, from ...larder.Source) {
	in.t.Helper()
	wantIn(in.t, in.items, key, value, from...)
}

// recover waits until the instance has synced and is using Redis.
func (in *instance) recover() {
	in.t.Helper()
	testserver.Eventually(in.t, "the client to use Redis", func() bool {
		return in.client.Sync(in.t.Context()) == nil && !in.client.Stats().BreakerOpen
	})
}

func entryKey(key string) string { return namespace + ":item:" + key }

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	return keys
}

type logBook struct {
	mu    sync.Mutex // protects lines
	lines bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.Write(p)
}

func (b *logBook) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.String()
}

func do(t *testing.T, server *testserver.Redis, command string) {
	t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	must(t, server.Client().Do(t.Context(), args...).Err())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantMention(t *testing.T, said any, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(said), text) {
		t.Fatalf("%q is not mentioned in: %v", text, said)
	}
}

func wantIn(t *testing.T, cache *larder.Cache[string, int], key string, value int, from ...larder.Source) {
	t.Helper()
	got, info, err := cache.GetInfo(t.Context(), key)
	if err != nil || got != value || len(from) > 0 && !slices.Contains(from, info.Source) {
		t.Fatalf("Get(%q) = %d from %s, %v; want %d from %v", key, got, info.Source, err, value, from)
	}
}
