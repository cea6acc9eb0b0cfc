package larder_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testserver.Redial))
}

// patient is a Timeout or MaxLag that a busy machine does not run into.
const patient = 5 * time.Second

// open returns a client that is closed when the test ends. Unless cfg says
// otherwise it is patient with Redis, and logs to the test.
func open(t testing.TB, url string, cfg larder.Config) *larder.Client {
	t.Helper()
	if cfg.Timeout == 0 {
		cfg.Timeout = patient
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	client, err := larder.Open(url, cfg)
	must(t, err)
	closeAtEnd(t, client)
	return client
}

func closeAtEnd(t testing.TB, client *larder.Client) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patient)
		defer cancel()
		_ = client.Close(ctx) // a test may end with Redis gone
	})
}

func newCache[K comparable, V any](t testing.TB, client *larder.Client, name string,
	load func(context.Context, K) (V, error), opts larder.Options[K, V],
) *larder.Cache[K, V] {
	t.Helper()
	cache, err := larder.New(client, name, load, opts)
	must(t, err)
	return cache
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantGet fails the test unless a Get of key returns want.
func wantGet[K, V comparable](t testing.TB, cache *larder.Cache[K, V], key K, want V) {
	t.Helper()
	if got, err := cache.Get(t.Context(), key); err != nil || got != want {
		t.Fatalf("Get(%v) = %v, %v; want %v", key, got, err, want)
	}
}

// wantFrom is wantGet for an answer from one source.
func wantFrom[K, V comparable](t testing.TB, cache *larder.Cache[K, V], key K, want V, source larder.Source) {
	t.Helper()
	if got, info, err := cache.GetInfo(t.Context(), key); err != nil || got != want || info.Source != source {
		t.Fatalf("GetInfo(%v) = %v from %s, %v; want %v from %s", key, got, info.Source, err, want, source)
	}
}

// An outcome is what a Get returned.
type outcome[V any] struct {
	value V
	err   error
}

// goGet starts a Get.
func goGet[K comparable, V any](ctx context.Context, cache *larder.Cache[K, V], key K) <-chan outcome[V] {
	done := make(chan outcome[V], 1)
	go func() {
		value, err := cache.Get(ctx, key)
		done <- outcome[V]{value, err}
	}()
	return done
}

// receive fails the test if ch stays silent.
func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case value := <-ch:
		return value
	case <-time.After(30 * time.Second):
		t.Fatal("timed out waiting on a channel")
		panic("unreachable")
	}
}

// options are those of a cache over a source.
type options = larder.Options[string, int]

// A source stands for a database table of numbers.
type source struct {
	mu    sync.Mutex
	rows  map[string]int
	reads map[string]int
	stall *stall
	err   error
}

// A stall holds one load after it has read its row.
type stall struct {
	reached chan struct{}
	release func()
	opened  chan struct{}
}

func newSource(rows map[string]int) *source { return &source{rows: rows, reads: map[string]int{}} }

// cache returns a cache named "item" that reads s.
func (s *source) cache(t testing.TB, client *larder.Client, opts options) *larder.Cache[string, int] {
	t.Helper()
	return newCache(t, client, "item", s.load, opts)
}

func (s *source) load(_ context.Context, key string) (int, error) {
	s.mu.Lock()
	value, found := s.rows[key]
	stall, err := s.stall, s.err
	s.reads[key]++
	s.stall = nil
	s.mu.Unlock()
	if stall != nil {
		close(stall.reached)
		<-stall.opened
	}
	if err == nil && !found {
		err = larder.ErrNotFound
	}
	return value, err
}

func (s *source) set(key string, value int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rows[key] = value
}

// failWith makes loads fail, or with nil work again.
func (s *source) failWith(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

// loads returns how often key has been loaded.
func (s *source) loads(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reads[key]
}

// stallNext holds the next load until release is called or the test ends.
func (s *source) stallNext(t testing.TB) *stall {
	st := &stall{reached: make(chan struct{}), opened: make(chan struct{})}
	st.release = sync.OnceFunc(func() { close(st.opened) })
	t.Cleanup(st.release)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stall = st
	return st
}

// A logBook records what a client logs.
type logBook struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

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

func (b *logBook) count(text string) int { return strings.Count(b.String(), text) }

// inProcess runs a test on a client without Redis, in simulated time.
func inProcess(t *testing.T, cfg larder.Config, test func(t *testing.T, client *larder.Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, open(t, "", cfg)) })
}

// pass lets simulated time go by, and what it sets off come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// wantError fails the test unless err mentions every one of texts.
func wantError(t testing.TB, err error, texts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one that mentions %q", texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("the error does not mention %q: %v", text, err)
		}
	}
}

func wantIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// errorOf drops a value.
func errorOf[V any](_ V, err error) error { return err }

// calm is the Config of a client that probes only when it is asked to.
var calm = larder.Config{MaxLag: time.Hour, Timeout: time.Minute}

// openLagging returns a client that hears of other clients' invalidations only
// when it syncs, and the proxy that it talks through.
func openLagging(t testing.TB, server *testserver.Redis, cfg larder.Config) (*larder.Client, *testserver.Proxy) {
	t.Helper()
	proxy := testserver.StartProxy(t, server.Addr())
	tail := proxy.Hold(testserver.Contains("xread"))
	client := open(t, proxy.URL(), cfg)
	receive(t, tail.Reached())
	return client, proxy
}
