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

// A member is one process of a fleet, or a Client that stands for one.
type member struct {
	*fleet
	do func(service.Request) service.Reply

	// These are nil for a member in another process.
	*service.Service
	log *logBook
}

// open starts a member in this process, whether or not it can use Redis.
func (f *fleet) open(url string) *member {
	m, cfg := &member{fleet: f, log: new(logBook)}, f.cfg
	cfg.Namespace, cfg.Logger = f.namespace, slog.New(slog.NewTextHandler(m.log, nil))
	client, err := larder.Open(url, cfg)
	must(f.tb, err)
	m.Service, err = service.New(client, &f.source, f.localEntries)
	must(f.tb, err)
	m.do = func(r service.Request) service.Reply { return m.Do(f.tb.Context(), r) }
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
	_ = m.Client.Close(ctx) // a test may end with Redis gone
	if lines := m.log.take(); m.tb.Failed() && len(lines) > 0 {
		m.tb.Logf("a member's log begins:\n%s", strings.Join(lines[:min(len(lines), 5)], ""))
	}
}

func (m *member) ask(r service.Request) service.Reply {
	m.tb.Helper()
	reply := m.do(r)
	if reply.Err != "" {
		m.tb.Fatalf("%s: %s", r.Op, reply.Err)
	}
	return reply
}

// sync waits until m has applied the log and uses Redis.
func (m *member) sync() {
	m.tb.Helper()
	testserver.Eventually(m.tb, "a member to use Redis", func() bool { return m.do(service.Request{Op: service.Sync}).Err == "" })
}

func (m *member) loads() int { return int(m.do(service.Request{}).Loads) }

// read fails the test unless each cache has the current value of each id. It
// returns the number of loads that took.
func (m *member) read(ids []int, caches ...string) (loads int) {
	m.tb.Helper()
	before := m.loads()
	for _, cache := range caches {
		values := m.ask(service.Request{Op: service.Read, Cache: cache, IDs: ids}).Values
		for _, id := range ids {
			if got, ok := values[id]; !ok || got != m.source.Value(cache, id) {
				m.tb.Fatalf("%s is %d (found: %t); want %d", service.Key(cache, id), got, ok, m.source.Value(cache, id))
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
		loads += m.read(m.ids, caches...)
	}
	return loads
}

// change commits and invalidates refs.
func (m *member) change(refs ...string) {
	m.tb.Helper()
	m.source.Commit(refs...)
	m.ask(service.Request{Op: service.Invalidate, Refs: refs})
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
		m.ask(service.Request{Op: service.Invalidate, Refs: refs})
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
