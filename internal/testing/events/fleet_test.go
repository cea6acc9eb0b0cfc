package events

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// patient has timeouts that a busy machine does not run into.
var patient = larder.Config{MaxLag: 20 * time.Second, Timeout: 5 * time.Second}

var (
	allCaches  = []string{service.Item, service.Tagged, service.Page}
	items      = []string{service.Item}
	namespaces atomic.Int64
)

// A fleet is the members of one namespace, and their source.
type fleet struct {
	tb        testing.TB
	url       string
	namespace string
	source    service.Source
	ids       []int // those that each cache holds

	cfg          larder.Config // of the next member
	localEntries int           // for each cache of the next member
}

func newFleet(tb testing.TB, url string, ids int) *fleet {
	f := &fleet{tb: tb, url: url, namespace: fmt.Sprint("shop", namespaces.Add(1)), cfg: patient, localEntries: 2 * ids}
	for id := range ids {
		f.ids = append(f.ids, id)
	}
	return f
}

func (f *fleet) logKey() string { return fmt.Sprintf("%s:{%[1]s}:log", f.namespace) }

func (f *fleet) entryKey(cache string, id int) string {
	return f.namespace + ":" + service.Key(cache, id)
}

// A member is a Client that stands for one process of a fleet.
type member struct {
	tb     testing.TB
	fleet  *fleet
	client *larder.Client
	caches map[string]*larder.Cache[int, int]
	log    *logBook
}

// open starts a member, whether or not it can use Redis.
func (f *fleet) open(url string) *member {
	log, cfg := new(logBook), f.cfg
	cfg.Namespace, cfg.Logger = f.namespace, slog.New(slog.NewTextHandler(log, nil))
	client, err := larder.Open(url, cfg)
	must(f.tb, err)
	s, err := service.New(client, &f.source, f.localEntries)
	must(f.tb, err)
	m := &member{tb: f.tb, fleet: f, client: client, caches: s.Caches, log: log}
	f.tb.Cleanup(m.close)
	return m
}

// join starts a member, and waits until it uses Redis.
func (f *fleet) join() *member {
	f.tb.Helper()
	m := f.open(f.url)
	m.sync()
	return m
}

func (m *member) close() {
	ctx, cancel := context.WithTimeout(context.Background(), patient.Timeout)
	defer cancel()
	_ = m.client.Close(ctx) // a test may end with Redis gone
	if lines := m.log.take(); m.tb.Failed() && len(lines) > 0 {
		m.tb.Logf("a member's log begins:\n%s", strings.Join(lines[:min(len(lines), 5)], ""))
	}
}

// sync waits until m has applied the log and uses Redis.
func (m *member) sync() {
	m.tb.Helper()
	testserver.Eventually(m.tb, "a member to use Redis", func() bool {
		return m.client.Sync(m.tb.Context()) == nil && !m.client.Stats().BreakerOpen
	})
}

func (m *member) loads() (n int) {
	for _, cache := range m.caches {
		n += int(cache.Stats().Loads)
	}
	return n
}

// read fails the test unless each cache has the current value of each id. It
// returns the number of loads that took.
func (m *member) read(ids []int, caches ...string) (loads int) {
	m.tb.Helper()
	before := m.loads()
	for _, cache := range caches {
		for batch := range slices.Chunk(ids, 100) {
			values, err := m.caches[cache].GetMany(m.tb.Context(), batch)
			must(m.tb, err)
			for _, id := range batch {
				want := m.fleet.source.Value(cache, id)
				if got, ok := values[id]; !ok || got != want {
					m.tb.Fatalf("%s is %d (found: %t); want %d", service.Key(cache, id), got, ok, want)
				}
			}
		}
	}
	return m.loads() - before
}

// readAll syncs each member in turn and has it read everything in caches.
func readAll(caches []string, members ...*member) (loads int) {
	for _, m := range members {
		m.tb.Helper()
		m.sync()
		loads += m.read(m.fleet.ids, caches...)
	}
	return loads
}

// change commits and invalidates refs.
func (m *member) change(refs ...string) {
	m.tb.Helper()
	m.fleet.source.Commit(refs...)
	m.invalidate(refs)
}

func (m *member) invalidate(texts []string) {
	m.tb.Helper()
	refs := make([]larder.Ref, len(texts))
	for i, text := range texts {
		must(m.tb, refs[i].UnmarshalText([]byte(text)))
	}
	must(m.tb, m.client.Invalidate(m.tb.Context(), refs...))
}

var unrelatedRefs atomic.Int64

// unrelatedBytes is the length of the Refs that flood sends, as with a UUID for an id.
const unrelatedBytes = 42

// flood invalidates n keys and tags that no entry has, 1,000 in each record.
func (m *member) flood(n int) {
	m.tb.Helper()
	for ; n > 0; n -= 100_000 {
		refs := make([]string, min(n, 100_000))
		for i := range refs {
			refs[i] = fmt.Sprintf("%s%036d", []string{"other:", "#else:"}[i%2], unrelatedRefs.Add(1))
		}
		m.invalidate(refs)
	}
}

func itemKeys(ids []int) (refs []string) {
	for _, id := range ids {
		refs = append(refs, service.Key(service.Item, id))
	}
	return refs
}

func tags(ids []int) (refs []string) {
	for _, id := range ids {
		refs = append(refs, service.Tag(id))
	}
	return refs
}

func do(tb testing.TB, server *testserver.Redis, args ...any) {
	tb.Helper()
	must(tb, server.Client().Do(tb.Context(), args...).Err())
}

type logBook struct {
	mu   sync.Mutex // protects text
	text bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// take returns the lines written since the last call.
func (b *logBook) take() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return slices.Collect(strings.Lines(b.text.String()))
}
